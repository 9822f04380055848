// From MLIR through LLVM to machine code.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "codegen/ir/ir.h"
#include "codegen/plan/target.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tracefuse::ir {

enum class Output : uint8_t { kLlvm, kAssembly, kObject };

// Position-independent code in which only exported functions have global symbols. It uses up the
// module's contents.
absl::StatusOr<std::string> Compile(Module& module, Output output);

// The same for LLVM IR, after these passes (in the syntax of `opt -passes`).
absl::StatusOr<std::string> Compile(llvm::Module& module, const plan::Target& target,
                                    const char* passes, Output output);

// Registers LLVM's back ends, once.
void InitializeLlvm();

}  // namespace tracefuse::ir
