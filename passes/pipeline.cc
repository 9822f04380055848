#include "passes/pipeline.h"

#include <algorithm>
#include <chrono>

#include "passes/normalize/inline_calls.h"
#include "passes/normalize/prune.h"
#include "passes/normalize/rotate_loops.h"
#include "passes/normalize/share_loops.h"
#include "passes/normalize/trim_control_flow.h"
#include "passes/optimize/densify_lists.h"
#include "passes/optimize/dilate_convolutions.h"
#include "passes/optimize/fold_batch_norm.h"
#include "passes/optimize/fold_padding.h"
#include "passes/optimize/merge_common.h"
#include "passes/optimize/share_heads.h"
#include "passes/optimize/simplify_algebra.h"
#include "passes/optimize/sink_transposes.h"
#include "passes/optimize/specialize.h"
#include "passes/partition/cluster.h"
#include "passes/primitives/defer_softmax.h"
#include "passes/primitives/hoist_products.h"
#include "passes/primitives/merge_products.h"
#include "passes/primitives/narrow_to_slices.h"
#include "passes/primitives/simplify_primitives.h"
#include "passes/primitives/stack_updates.h"
#include "passes/quantized/narrow_products.h"
#include "passes/quantized/requantize.h"
#include "passes/quantized/shrink_weights.h"
#include "passes/quantized/tabulate.h"
#include "passes/registry.h"
#include "passes/rewriting/verify.h"
#include "passes/tensorflow/convert_arrays.h"
#include "passes/tensorflow/flatten_variants.h"
#include "passes/tensorflow/functionalize.h"

namespace tracefuse {
namespace {

// What the passes of one step know besides the graph.
struct Job {
  const PipelineOptions& options;
  const Graph* source = nullptr;
  VariableReader read_variable;
  absl::Span<const Argument> arguments;
  std::vector<StateValue> state;  // What "resolve-state" has made explicit.
};

struct Pass {
  PassInfo info;
  GraphOr (*run)(const GraphPtr&, Job&);
  absl::Status (*precondition)(const Graph&) = nullptr;
};

constexpr bool kRequired = false;
constexpr bool kOptional = true;

template <GraphOr (*kRun)(const GraphPtr&)>
GraphOr Plain(const GraphPtr& graph, Job&) {
  return kRun(graph);
}

constexpr Pass kNormalizing[] = {
    {{"prune", "Keep what the outputs need", kRequired},
     [](const GraphPtr&, Job& job) { return Prune(*job.source); }},
    // An array's handle is traced to its maker while both are still in one graph.
    {{"convert-arrays", "Turn TensorFlow 1's tensor arrays into lists", kRequired},
     Plain<ConvertArrays>,
     CheckInlinedSize},
    // Control edges say which branch a node is in, and inlining drops them.
    {{"functionalize", "Turn Switch, Merge, Enter and Exit into If and While", kRequired},
     Plain<Functionalize>},
    {{"inline-calls", "Replace calls by their functions' nodes", kRequired},
     [](const GraphPtr& graph, Job& job) {
       return InlineCalls(graph, job.options.keep_gradients);
     }},
    {{"flatten-variants", "Turn the optionals of stored gradients into tensors", kRequired},
     Plain<FlattenVariants>},
    {{"share-loops", "Run a differentiated loop forwards only once", kOptional}, Plain<ShareLoops>},
    {{"trim-control-flow", "Drop the unread results of loops and branches", kOptional},
     Plain<TrimControlFlow>},
    // Only now are the nodes gone that feed unread results, and so need no support.
    {{"rotate-loops", "Take writes and random draws out of loops' conditions", kRequired},
     [](const GraphPtr& graph, Job& job) {
       return RotateLoops(graph, job.options.keep_random_ops);
     },
     CheckSupported},
    // Rotating has copied conditions, which may nest.
    {{"resolve-state", "Make variables constants, and what changes explicit", kRequired},
     [](const GraphPtr& graph, Job& job) -> GraphOr {
       TRACEFUSE_ASSIGN_OR_RETURN(
           PureGraph pure, ResolveState(graph, job.read_variable, job.options.keep_random_ops,
                                        job.options.shared_variables));
       job.state = std::move(pure.state);
       return pure.graph;
     },
     CheckInlinedSize},
};

constexpr Pass kSpecializing[] = {
    {{"specialize", "Infer shapes from the inputs', and fold constants", kRequired},
     [](const GraphPtr& graph, Job& job) {
       return Specialize(*graph, job.arguments, job.options.jit.constant_folding,
                         job.options.ranges ? &*job.options.ranges : nullptr);
     }},
};

constexpr Pass kSimplifying[] = {
    {{"densify-lists", "Store lists of known shape as plain tensors", kOptional},
     Plain<DensifyLists>},
    {{"simplify-algebra", "Remove ops that change nothing", kOptional}, Plain<SimplifyAlgebra>},
    // The passes below know convolutions only with their channels last, and with nothing between.
    {{"sink-transposes", "Cancel the transposes of channels-first graphs", kOptional},
     Plain<SinkTransposes>},
    // A batch norm meets its convolution only once BatchToSpaceND is out of the way.
    {{"dilate-convolutions", "Turn SpaceToBatchND round a convolution into dilation", kOptional},
     Plain<DilateConvolutions>},
    {{"fold-padding", "Fold zero padding into convolutions", kOptional}, Plain<FoldPadding>},
    {{"share-heads", "Multiply by repeated matrices without copying them", kOptional},
     Plain<ShareHeads>},
    // Before merging, which would give a convolution a second reader.
    {{"fold-batch-norm", "Fold constant scales into weights", kOptional}, Plain<FoldBatchNorm>},
    {{"merge-common", "Compute equal nodes once", kOptional}, Plain<MergeCommonNodes>},
};

constexpr Pass kPartitioning[] = {
    {{"cluster", "Divide the graph between the compiler and the host", kRequired},
     [](const GraphPtr& graph, Job& job) {
       return Cluster(graph, job.options.jit.min_cluster_size);
     }},
};

constexpr Pass kLowering[] = {
    {{"lower", "Decompose ops into primitives", kRequired},
     [](const GraphPtr& graph, Job&) { return Lower(*graph); }},
    {{"simplify-primitives", "Fold constants, join moves, hoist loop invariants", kOptional},
     [](const GraphPtr& graph, Job& job) {
       return SimplifyPrimitives(graph, job.options.jit.constant_folding);
     }},
    {{"defer-softmax", "Divide attention's result instead of its weights", kOptional},
     [](const GraphPtr& graph, Job& job) -> GraphOr {
       // A GPU's kernel for attention defers the division by itself.
       return job.options.jit.device.starts_with("cuda") ? graph : DeferSoftmax(graph);
     }},
    {{"hoist-products", "Multiply a recurrent loop's inputs before the loop", kOptional},
     Plain<HoistProducts>},
    {{"stack-updates", "Add a loop's thin products to a matrix many at a time", kOptional},
     Plain<StackUpdates>},
    {{"merge-primitives", "Compute equal primitives once", kOptional}, Plain<MergeCommonNodes>},
    // After merging, so that slices which are equal count as one; and before products grow wider.
    {{"narrow-to-slices", "Compute only the part of a value that is read", kOptional},
     Plain<NarrowToSlices>},
    {{"merge-products", "Join products that share their left operand", kOptional},
     Plain<MergeProducts>},
    // These come last, since folding constants would undo them.
    {{"narrow-products", "Multiply quantised numbers as they are stored", kOptional},
     Plain<NarrowProducts>},
    {{"tabulate-activations", "Look up costly functions of quantised bytes", kOptional},
     Plain<TabulateActivations>},
    {{"requantize", "Gather the scales between quantised values into one", kOptional},
     Plain<Requantize>},
    {{"shrink-weights", "Store weights in fewer bits, if asked to or if that is exact", kOptional},
     [](const GraphPtr& graph, Job& job) { return ShrinkWeights(graph, job.options.jit); }},
};

// Built-in passes, and the phase whose custom passes follow them.
struct PassGroup {
  absl::Span<const Pass> passes;
  std::optional<Phase> phase;
};

constexpr PassGroup kNormalize{kNormalizing};
constexpr PassGroup kSpecialize{kSpecializing, Phase::kSpecialized};
constexpr PassGroup kSimplify{kSimplifying, Phase::kOptimized};
constexpr PassGroup kPartition{kPartitioning};
constexpr PassGroup kLower{kLowering, Phase::kLowered};

// Runs one pass unless it is disabled, and lets the verifier and the observer see its graph.
GraphOr RunPass(const char* name, const GraphPtr& before, const PipelineOptions& options,
                absl::FunctionRef<GraphOr()> pass) {
  if (std::ranges::count(options.jit.disabled_passes, name) > 0) return before;
  const auto start = std::chrono::steady_clock::now();
  TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr graph, pass());
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const PassInfo* info = FindPass(name);
  if (info == nullptr) return graph;  // Another thread has unregistered it.
  if (options.jit.verify) {
    absl::Status sound = VerifyStructure(*graph);
    if (sound.ok() && GivesTypes(*info)) sound = VerifyTypes(*graph);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(sound, "the pass '", name, "' left a faulty graph"));
  }
  if (options.observer) options.observer(*info, graph, elapsed.count());
  return graph;
}

GraphOr RunGroup(const PassGroup& group, GraphPtr graph, Job& job) {
  for (const Pass& pass : group.passes) {
    if (pass.precondition != nullptr) TRACEFUSE_RETURN_IF_ERROR(pass.precondition(*graph));
    TRACEFUSE_ASSIGN_OR_RETURN(
        graph, RunPass(pass.info.name, graph, job.options, [&] { return pass.run(graph, job); }));
  }
  if (!group.phase || !job.options.custom_passes) return graph;
  for (const CustomPass& pass : CustomPassesOf(*group.phase)) {
    TRACEFUSE_ASSIGN_OR_RETURN(graph, RunPass(pass.name.c_str(), graph, job.options,
                                              [&] { return RunCustomPass(pass, graph); }));
  }
  return graph;
}

}  // namespace

std::vector<PassInfo> ListPasses(
    absl::FunctionRef<void(Phase, std::vector<PassInfo>&)> add_custom) {
  std::vector<PassInfo> list;
  for (const PassGroup& group : {kNormalize, kSpecialize, kSimplify, kPartition, kLower}) {
    for (const Pass& pass : group.passes) list.push_back(pass.info);
    if (group.phase) add_custom(*group.phase, list);
  }
  return list;
}

bool GivesTypes(const PassInfo& pass) {
  return std::ranges::none_of(kNormalizing, [&](const Pass& early) {
    return absl::string_view(early.info.name) == pass.name;
  });
}

absl::StatusOr<PureGraph> Normalize(const Graph& graph, const VariableReader& read_variable,
                                    const PipelineOptions& options) {
  TRACEFUSE_RETURN_IF_ERROR(CheckOptions(options));
  Job job{.options = options, .source = &graph, .read_variable = read_variable};
  TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr pure, RunGroup(kNormalize, nullptr, job));
  return PureGraph{std::move(pure), std::move(job.state)};
}

GraphOr Optimize(const GraphPtr& graph, absl::Span<const Argument> arguments,
                 const PipelineOptions& options) {
  Job job{.options = options, .arguments = arguments};
  TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr specialized, RunGroup(kSpecialize, graph, job));
  return RunGroup(kSimplify, std::move(specialized), job);
}

GraphOr Partition(const GraphPtr& graph, const PipelineOptions& options) {
  Job job{options};
  return RunGroup(kPartition, graph, job);
}

GraphOr ToPrimitives(const GraphPtr& graph, const PipelineOptions& options) {
  Job job{options};
  return RunGroup(kLower, graph, job);
}

}  // namespace tracefuse
