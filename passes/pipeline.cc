#include "passes/pipeline.h"

#include <algorithm>
#include <chrono>

#include "graph/suggest.h"
#include "passes/cluster.h"
#include "passes/convert_arrays.h"
#include "passes/densify_lists.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_padding.h"
#include "passes/functionalize.h"
#include "passes/hoist_products.h"
#include "passes/inline_calls.h"
#include "passes/merge_common.h"
#include "passes/merge_products.h"
#include "passes/narrow_to_slices.h"
#include "passes/prune.h"
#include "passes/registry.h"
#include "passes/simplify_algebra.h"
#include "passes/simplify_primitives.h"
#include "passes/specialize.h"
#include "passes/trim_control_flow.h"
#include "passes/verify.h"

namespace tracefuse {
namespace {

// Carries a graph, or the first error, from pass to pass.
class Passes {
 public:
  Passes(GraphPtr graph, const PipelineOptions& options)
      : graph_(std::move(graph)), options_(options) {}

  void Run(const char* name, absl::FunctionRef<GraphOr(const GraphPtr&)> pass) {
    if (!graph_.ok() || std::ranges::count(options_.disabled_passes, name) > 0) return;
    const auto start = std::chrono::steady_clock::now();
    graph_ = pass(*graph_);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const PassInfo* info = FindPass(name);
    if (info == nullptr) return;  // Another thread has unregistered it.
    if (graph_.ok() && options_.verify) {
      Check(VerifyStructure);
      if (GivesTypes(*info)) Check(VerifyTypes);
      if (!graph_.ok())
        graph_ = WithContext(graph_.status(), "the pass '", name, "' left a faulty graph");
    }
    if (graph_.ok() && options_.observer) options_.observer(*info, *graph_, elapsed.count());
  }

  void Run(Phase phase) {
    if (!options_.custom_passes) return;
    for (const CustomPass& pass : CustomPassesOf(phase))
      Run(pass.name.c_str(), [&](const GraphPtr& graph) { return RunCustomPass(pass, graph); });
  }

  void Check(absl::Status (*check)(const Graph&)) {
    if (!graph_.ok()) return;
    if (absl::Status status = check(**graph_); !status.ok()) graph_ = std::move(status);
  }

  const GraphOr& result() const { return graph_; }

 private:
  GraphOr graph_;
  const PipelineOptions& options_;
};

}  // namespace

absl::Status CheckOptions(const PipelineOptions& options) {
  for (const std::string& name : options.disabled_passes) {
    const PassInfo* pass = FindPass(name);
    if (pass != nullptr && pass->is_optional) continue;
    if (pass != nullptr) return InvalidArgument("the pass '", name, "' cannot be disabled");
    std::vector<absl::string_view> names;
    for (const PassInfo& each : AllPasses()) names.emplace_back(each.name);
    return InvalidArgument("there is no pass '", name, "'", DidYouMean(name, names));
  }
  return absl::OkStatus();
}

absl::StatusOr<PureGraph> Normalize(const Graph& graph, const VariableReader& read_variable,
                                    const PipelineOptions& options) {
  TRACEFUSE_RETURN_IF_ERROR(CheckOptions(options));
  PureGraph pure;
  Passes passes(nullptr, options);
  passes.Run("prune", [&](const GraphPtr&) { return Prune(graph); });
  passes.Check(CheckInlinedSize);
  // An array's handle is traced to its maker while both are still in one graph.
  passes.Run("convert-arrays", ConvertArrays);
  // Control edges say which branch a node is in, and inlining drops them.
  passes.Run("functionalize", Functionalize);
  passes.Run("inline-calls", InlineCalls);
  passes.Run("trim-control-flow", TrimControlFlow);
  // Only now are the nodes gone that feed unread results.
  passes.Check(CheckSupported);
  passes.Run("resolve-state", [&](const GraphPtr& inlined) -> GraphOr {
    TRACEFUSE_ASSIGN_OR_RETURN(pure, ResolveState(inlined, read_variable, options.keep_random_ops));
    return pure.graph;
  });
  TRACEFUSE_RETURN_IF_ERROR(passes.result().status());
  return pure;
}

GraphOr Optimize(const GraphPtr& graph, absl::Span<const Argument> arguments,
                 const PipelineOptions& options) {
  Passes passes(graph, options);
  passes.Run("specialize", [&](const GraphPtr& g) {
    return Specialize(*g, arguments, options.constant_folding);
  });
  passes.Run(Phase::kSpecialized);
  passes.Run("densify-lists", DensifyLists);
  passes.Run("simplify-algebra", SimplifyAlgebra);
  // A batch norm meets its convolution only once BatchToSpaceND is out of the way.
  passes.Run("dilate-convolutions", DilateConvolutions);
  passes.Run("fold-padding", FoldPadding);
  // Before merging, which would give a convolution a second reader.
  passes.Run("fold-batch-norm", FoldBatchNorm);
  passes.Run("merge-common", MergeCommonNodes);
  passes.Run(Phase::kOptimized);
  return passes.result();
}

GraphOr Partition(const GraphPtr& graph, const PipelineOptions& options) {
  Passes passes(graph, options);
  passes.Run("cluster", [&](const GraphPtr& g) { return Cluster(g, options.min_cluster_size); });
  return passes.result();
}

GraphOr ToPrimitives(const GraphPtr& graph, const PipelineOptions& options) {
  Passes passes(graph, options);
  passes.Run("lower", [](const GraphPtr& g) { return Lower(*g); });
  passes.Run("simplify-primitives",
             [&](const GraphPtr& g) { return SimplifyPrimitives(g, options.constant_folding); });
  passes.Run("hoist-products", HoistProducts);
  passes.Run("merge-primitives", MergeCommonNodes);
  // After merging, so that slices which are equal count as one; and before products grow wider.
  passes.Run("narrow-to-slices", NarrowToSlices);
  passes.Run("merge-products", MergeProducts);
  passes.Run(Phase::kLowered);
  return passes.result();
}

}  // namespace tracefuse
