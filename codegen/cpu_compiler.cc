#include "codegen/cpu_compiler.h"

namespace tracefuse {

std::vector<std::string> HostCpuLevels() { return {}; }

absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const CpuOptions&) {
  return absl::UnimplementedError("this build has no CPU back end; use --device reference");
}

absl::StatusOr<std::string> DumpCode(GraphPtr, const CpuOptions& options, CodeFormat) {
  return MakeCpuCompiler(options).status();
}

}  // namespace tracefuse
