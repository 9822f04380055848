// WebAssembly's objects, and the module that stands alone.
#include "llvm/BinaryFormat/Wasm.h"

#include <bit>

#include "absl/strings/str_replace.h"
#include "codegen/aot/platforms/format.h"
#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/LEB128.h"
#include "runtime/core/program.h"

namespace tracefuse::aot {
namespace {

using namespace llvm::wasm;  // NOLINT(google-build-using-namespace)

// Kernels do not recurse, and keep little more than a register tile on the stack.
constexpr int kStackBytes = 256 << 10;

std::string Number(uint64_t value) {
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  llvm::encodeULEB128(value, out);
  return bytes;
}

std::string Sized(const std::string& bytes) { return Number(bytes.size()) + bytes; }

// The layout of "linking" is that of Linking.md in WebAssembly's tool conventions.
DataObject WrapData(const std::string& name, uint64_t bytes, const plan::Target& /*target*/) {
  const std::string one = Number(1);
  const std::string zero = Number(0);
  // One segment, for memory 0 at offset 0.
  const std::string data =
      one + zero + Number(WASM_OPCODE_I32_CONST) + zero + Number(WASM_OPCODE_END) + Number(bytes);
  const std::string symbols = one + Number(WASM_SYMBOL_TYPE_DATA) +
                              Number(WASM_SYMBOL_VISIBILITY_HIDDEN) + Sized(name) + zero + zero +
                              Number(bytes);
  const std::string segments = one + Sized(".rodata." + name) +
                               Number(std::countr_zero<unsigned>(TRACEFUSE_ALIGNMENT)) + zero;
  const std::string linking = Sized("linking") + Number(WasmMetadataVersion) +
                              Number(WASM_SYMBOL_TABLE) + Sized(symbols) +
                              Number(WASM_SEGMENT_INFO) + Sized(segments);
  return {BytesOf(WasmMagic) + BytesOf(WasmVersion) + Number(WASM_SEC_DATA) +
              Number(data.size() + bytes) + data,
          Number(WASM_SEC_CUSTOM) + Sized(linking)};
}

absl::StatusOr<std::string> WriteLibc(const LinkJob& job) {
  llvm::LLVMContext context;
  TRACEFUSE_ASSIGN_OR_RETURN(const auto module, ir::LoadRuntime("wasm32_libc", context));
  llvm::cantFail(module->materializeAll());
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object,
                             ir::Compile(*module, job.target, "verify", ir::Output::kObject));
  return job.files.WriteScratch("libc.o", object);
}

absl::Status WriteModule(const std::string& path, const LinkJob& job) {
  TRACEFUSE_ASSIGN_OR_RETURN(
      const std::string imports,
      job.files.WriteScratch(
          "imports",
          absl::StrReplaceAll(job.library.platform->imports[0].functions, {{" ", "\n"}})));
  // With the stack first, one that overflows traps instead of overwriting the weights.
  std::vector<std::string> arguments = {"--no-entry",
                                        "--strip-all",
                                        "--compress-relocations",
                                        "--fatal-warnings",
                                        "--stack-first",
                                        Cat("-zstack-size=", kStackBytes),
                                        "--allow-undefined-file=" + imports,
                                        "--export=aligned_alloc",
                                        "--export=free"};
  for (const std::string& function : job.library.Exports())
    arguments.push_back("--export=" + function);
  arguments.insert(arguments.end(), job.objects.begin(), job.objects.end());
  TRACEFUSE_ASSIGN_OR_RETURN(arguments.emplace_back(), WriteLibc(job));
  return RunLld(Flavor::kWasm, path, job.library.File(&Platform::shared_library), arguments);
}

}  // namespace

const Format kWasm = {WrapData, WriteModule};

}  // namespace tracefuse::aot
