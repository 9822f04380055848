#include "codegen/devices.h"

#include "absl/strings/str_join.h"
#include "codegen/aot/platforms/platform.h"
#include "codegen/assemble.h"
#include "codegen/gpu_compiler.h"
#include "codegen/launch_log.h"
#include "codegen/plan/planner.h"
#include "codegen/plan/print.h"
#include "graph/base/status.h"
#include "runtime/reference_compiler.h"

namespace tracefuse {
namespace {

absl::StatusOr<plan::Target> TargetOf(const JitOptions& options, const std::string& triple) {
  return IsGpu(options.device) ? plan::GpuTarget() : aot::FindTarget(triple, options.cpu);
}

}  // namespace

std::vector<std::string> DeviceNames() { return {"cpu", "reference", "cuda", "cuda-sim"}; }

bool IsGpu(const std::string& device) { return GpuName::Parse(device).has_value(); }

absl::StatusOr<std::unique_ptr<Compiler>> MakeCompiler(const JitOptions& options) {
  const std::string& device = options.device;
  if (device == "cpu") return MakeCpuCompiler(options);
  if (device == "reference") return MakeReferenceCompiler();
  if (const auto gpu = GpuName::Parse(device)) return MakeGpuCompiler(options, *gpu);
  return InvalidArgument("unknown device '", device, "': choose from ",
                         absl::StrJoin(DeviceNames(), ", "));
}

absl::StatusOr<PlanSummary> SummarizePlan(const Graph& primitives, const JitOptions& options) {
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target target, TargetOf(options, ""));
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Program program,
                             plan::MakePlan(primitives, {target, options}));
  const LaunchLog log(program, Assembler("kernel").Add(program, target).launched);
  return PlanSummary{{log.kernels().begin(), log.kernels().end()}, program.arena_bytes};
}

absl::StatusOr<std::string> DumpCode(GraphPtr primitives, const JitOptions& options,
                                     CodeFormat format, const std::string& triple) {
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target target, TargetOf(options, triple));
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Program program,
                             plan::MakePlan(*primitives, {target, options}));
  if (format == CodeFormat::kPlan) return ToString(program);
  Assembler assembler("kernel");
  assembler.Add(program, target);
  if (format == CodeFormat::kMlir) return assembler.MlirText();
  const ir::Output output = format == CodeFormat::kLlvm ? ir::Output::kLlvm : ir::Output::kAssembly;
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                             assembler.Build(output, nullptr));
  return absl::StrJoin(parts, "\n");
}

}  // namespace tracefuse
