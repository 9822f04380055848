#include "codegen/plan/planner.h"

#include "codegen/plan/lower/bounds.h"
#include "codegen/plan/lower/fusion.h"
#include "codegen/plan/transforms.h"
#include "codegen/plan/verify.h"
#include "graph/base/status.h"
#include "graph/ir/walk.h"
#include "graph/primitives/narrow_forms.h"
#include "runtime/core/cpu_features.h"

namespace tracefuse::plan {
namespace {

// Holds for any graph that passes, so that no size or address in a plan can overflow.
absl::Status CheckPlannable(const Graph& graph) {
  // A value that is fused away may be larger than memory, within reason.
  constexpr int64_t kMostElements = kMaxTensorBytes * 16;
  for (const Node* node : graph.nodes()) {
    if (node->primitive() == Primitive::kNone) return InvalidArgument(*node, " is no primitive");
    for (const Type& type : node->spec().types) {
      if (!IsNumeric(type.dtype) || !type.shape.is_static()) {
        return InvalidArgument(*node, " gives ", type, ", which generated code cannot hold");
      }
      if (ElementCount(type.shape.dims()) > kMostElements) {
        return absl::ResourceExhaustedError(Cat(*node, " gives ", type,
                                                ", which is too large: ", "the memory limit is ",
                                                kMaxTensorBytes >> 30, " GiB"));
      }
    }
    for (const Graph* inner : InnerGraphs(*node)) TRACEFUSE_RETURN_IF_ERROR(CheckPlannable(*inner));
  }
  return absl::OkStatus();
}

}  // namespace

bool GainsFrom(const Graph& primitives, const Target& target, const JitOptions& options) {
  bool gains = target.extension == 0;
  ForEachNestedNode(primitives, [&](const Node& node) {
    if (node.primitive() != Primitive::kDot && node.primitive() != Primitive::kConvolution) return;
    const DType dtype = node.output().dtype();
    gains |= target.extension == TRACEFUSE_CPU_AVX512_BF16
                 ? dtype == DType::kBFloat16 || options.precision == "bf16"
                 : dtype == DType::kInt32 || prim::AsBlocks(node.input(0), 0).has_value();
  });
  return gains;
}

absl::StatusOr<Program> MakePlan(const Graph& primitives, const Options& options) {
  BoundedGraph bounded;
  bool has_variables = false;
  ForEachNestedNode(primitives, [&](const Node& node) {
    has_variables |= node.primitive() == Primitive::kSetSize;
  });
  if (has_variables) {
    TRACEFUSE_ASSIGN_OR_RETURN(bounded, LayOutAtBounds(primitives));
  }
  const Graph& graph = has_variables ? *bounded.graph : primitives;
  TRACEFUSE_RETURN_IF_ERROR(CheckPlannable(graph));

  // One stage, in a kernel of its own, for each value that is worth storing.
  Program program = Fuse(graph, bounded.sizes, options);
  SplitLongReductions(program, options.target);
  if (options.target.IsGpu()) SplitDeepProducts(program);

  // These two move stages down to their readers. That is safe only while nothing that has been read
  // is written again, so they come before buffers are shared.
  MergeEpilogues(program);
  GroupStages(program, options.target);
  ElideCopies(program);

  // Grouping has fixed each kernel's units, so loops can be arranged round them.
  if (options.target.IsGpu()) {
    ArrangeBlocks(program, options);
  } else {
    for (Kernel& kernel : program.kernels) ArrangeLoops(kernel, options.target);
    RearrangeReusedOperands(program, options.target);
    ChooseTiles(program, options.target);
    JoinSmallLoops(program, options.target);
  }
  PlaceBuffers(program);

  if (program.arena_bytes > kMaxTensorBytes) {
    return absl::ResourceExhaustedError(Cat("one call needs ", program.arena_bytes >> 30,
                                            " GiB of memory, which is too large: the limit is ",
                                            kMaxTensorBytes >> 30, " GiB"));
  }
  if (options.target.IsGpu()) TRACEFUSE_RETURN_IF_ERROR(CheckGpuLaunches(program));
  if (options.jit.verify) TRACEFUSE_RETURN_IF_ERROR(VerifyPlan(program));
  return program;
}

}  // namespace tracefuse::plan
