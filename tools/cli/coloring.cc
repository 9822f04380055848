#include "tools/cli/coloring.h"

#include "tools/cli/stages.h"

namespace tracefuse::cli {

absl::StatusOr<Coloring> ColorByCluster(const OpenModel& model, const ModelFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr clustered, GraphAfter(model, flags, "cluster"));
  constexpr const char* kNotes[] = {"compiled once", "compiled for a few counts of rows",
                                    "specialised to each call's shapes", "evaluated"};
  Coloring coloring;
  int count = 0;
  ForEachNestedNode(*clustered, [&](const Node& node) {
    if (node.inputs().empty() && !IsCall(node)) return;
    if (node.attrs().Find(kClusterKindAttr) == nullptr) {
      coloring.emplace(node.origin(), Paint{"host", "runs on the host"});
      return;
    }
    const Paint paint{Cat("cluster ", count++), kNotes[node.attrs().Int(kClusterKindAttr)]};
    ForEachNestedNode(*Bodies(node.attrs())[0], [&](const Node& member) {
      if (!member.inputs().empty()) coloring[member.origin()] = paint;
    });
  });
  return coloring;
}

absl::StatusOr<Coloring> ColorByKernel(const OpenModel& model, const ModelFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(const WholeGraph whole, model.Whole({flags.jit}));
  TRACEFUSE_ASSIGN_OR_RETURN(const PlanSummary plan, SummarizePlan(*whole.graph, flags.jit));
  Coloring coloring;
  for (const KernelInfo& kernel : plan.kernels) {
    const std::string end = kernel.boundary.empty() ? "" : "; fusion ends: " + kernel.boundary;
    for (const std::string& origin : kernel.origins)
      coloring[origin] = {kernel.name, kernel.kind + end};
  }
  return coloring;
}

double ShareOfOrigin(const KernelInfo& kernel, size_t origin) {
  return kernel.shares.empty() ? 1.0 / static_cast<double>(kernel.origins.size())
                               : kernel.shares[origin];
}

}  // namespace tracefuse::cli
