// From MLIR through LLVM to machine code.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "codegen/emit/ir.h"
#include "codegen/plan/target.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tracefuse::ir {

// For a GPU, the assembly is PTX and there is no object. A simulation is an object for this
// machine, made from the same LLVM IR, whose kernels take their arguments as cuLaunchKernel does.
enum class Output : uint8_t { kLlvm, kAssembly, kObject, kSimulation };

// What a simulation imports, besides libm and the shared memory.
inline constexpr const char* kSimulatedThreadId = "simulated.thread_id";
inline constexpr const char* kSimulatedBlockId = "simulated.block_id";
inline constexpr const char* kSimulatedBarrier = "simulated.barrier";
inline constexpr const char* kSimulatedShuffle = "simulated.shuffle";
inline constexpr const char* kSimulatedMultiply = "simulated.multiply";
inline constexpr const char* kSimulatedLoadMatrices = "simulated.load_matrices";
inline constexpr const char* kSimulatedRoundToTf32 = "simulated.round_to_tf32";
inline constexpr const char* kSimulatedStartCopy = "simulated.start_copy";
inline constexpr const char* kSimulatedEndCopyGroup = "simulated.end_copy_group";
inline constexpr const char* kSimulatedWaitForCopies = "simulated.wait_for_copies";
inline constexpr const char* kSimulatedAccess = "simulated.access";

// Position-independent code in which only exported functions have global symbols. It uses up the
// module's contents.
absl::StatusOr<std::string> Compile(Module& module, Output output);

// The same for LLVM IR, after these passes (in the syntax of `opt -passes`).
absl::StatusOr<std::string> Compile(llvm::Module& module, const plan::Target& target,
                                    const char* passes, Output output);

// In lower_gpu.cc. The first replaces the calls to libm, and fails if there are any and no
// libdevice.
absl::Status LinkLibdevice(llvm::Module& module);
void RetargetToSimulator(llvm::Module& module);
// Below $CUDA_HOME, or else where the Toolkit installs itself.
std::string CudaToolkitFile(const char* name);

// In portable.cc. The first reads bitcode that runtime/core/CMakeLists.txt names, and leaves each
// function's body until it is needed.
absl::StatusOr<std::unique_ptr<llvm::Module>> LoadRuntime(const char* name,
                                                          llvm::LLVMContext& context);
// Spells out what the target has neither an instruction nor a library for.
absl::Status MakePortable(llvm::Module& module, const plan::Target& target);
// Lets loads and stores take their constant offsets with them.
void UseWasmOffsets(llvm::Module& module);

// Registers LLVM's back ends, once.
void InitializeLlvm();

}  // namespace tracefuse::ir
