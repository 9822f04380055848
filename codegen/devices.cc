#include "codegen/devices.h"

#include "absl/strings/str_join.h"
#include "graph/status.h"
#include "runtime/reference_compiler.h"

namespace tracefuse {

std::vector<std::string> DeviceNames() { return {"cpu", "reference"}; }

absl::StatusOr<std::unique_ptr<Compiler>> MakeCompiler(absl::string_view device,
                                                       const CpuOptions& options) {
  if (device == "cpu") return MakeCpuCompiler(options);
  if (device == "reference") return MakeReferenceCompiler();
  return InvalidArgument("unknown device '", device, "': choose from ",
                         absl::StrJoin(DeviceNames(), ", "));
}

}  // namespace tracefuse
