// What an op's first call finds out is kept as a plan, so that a later one on inputs of the same
// types checks and decomposes nothing.
#include "tracing/eager/eager_op.h"

#include <algorithm>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "graph/base/recent_cache.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "graph/primitives/evaluator.h"
#include "runtime/buffers.h"
#include "runtime/flops.h"
#include "runtime/kernels.h"
#include "tracing/eager/jit_graph.h"

namespace tracefuse::internal {
namespace {

using Tensors = absl::Span<const Tensor>;

// Up to these, evaluating an op takes well under a hundredth of the time to compile it.
constexpr int64_t kMaxEvaluatedElements = 1 << 14;
constexpr double kMaxEvaluatedFlops = 1 << 18;
// Enough for the shapes of one op in a deep network's training step.
constexpr size_t kMaxPlansPerOp = 32;
// Likewise for its distinct large ops.
constexpr size_t kMaxPrograms = 512;

// Without any of the three ways to run it, the op is decomposed anew for each call.
struct Plan {
  struct Operand {
    DType dtype;
    Dims dims;
    std::optional<Tensor> value;  // Set if the plan depends on it.
  };

  bool Fits(const AttrMap& given, Tensors inputs) const {
    const auto fits = [](const Operand& operand, const Tensor& input) {
      return operand.dtype == input.dtype() && operand.dims == input.dims() &&
             (!operand.value || *operand.value == input);
    };
    return std::ranges::equal(operands, inputs, fits) && attrs == given;
  }

  AttrMap attrs;  // As the caller gives them.
  std::vector<Operand> operands;
  GraphPtr primitives;
  std::shared_ptr<JitGraph> jit;
  BoundKernel kernel;
};

// One program serves every shape and thread.
absl::StatusOr<std::shared_ptr<JitGraph>> SharedJitGraph(const NodeSpec& checked) {
  struct Entry {
    std::string op;
    AttrMap attrs;
    std::shared_ptr<JitGraph> jit;
  };
  static std::mutex mutex;
  static auto* const cache = new RecentCache<Entry, kMaxPrograms>;
  const std::lock_guard lock(mutex);
  const auto found = cache->Find(
      [&](const Entry& entry) { return entry.op == checked.op && entry.attrs == checked.attrs; });
  if (found != nullptr) return found->jit;
  Builder builder;
  Values parameters;
  for (const Value& input : checked.inputs)
    parameters.push_back(builder.Parameter({.dtype = input.dtype()}));
  TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr graph,
                             builder.Finish(ApplyMulti(checked.op, parameters, checked.attrs)));
  return cache->Add({checked.op, checked.attrs, std::make_shared<JitGraph>(std::move(graph))})->jit;
}

bool IsLarge(const NodeSpec& checked) {
  const auto is_large = [](const Type& type) {
    return ElementCount(type.shape.dims()) > kMaxEvaluatedElements;
  };
  return std::ranges::any_of(checked.types, is_large) ||
         std::ranges::any_of(checked.inputs, is_large, &Value::type);
}

// The op in primitives. Its static inputs become part of the plan.
absl::StatusOr<GraphPtr> Decompose(const NodeSpec& checked, Tensors inputs, Plan& plan) {
  Builder builder(Builder::Mode::kLower);
  Values operands;
  for (const ArgDef& arg : checked.def->inputs) {
    for (int64_t count = ArgCount(arg, checked.attrs); count > 0; --count) {
      const Tensor& input = inputs[operands.size()];
      Value operand = builder.Parameter({input.dtype(), input.dims()});
      if (arg.is_static) {
        operand = Constant(plan.operands[operands.size()].value.emplace(CopyOf(input)));
      }
      operands.push_back(operand);
    }
  }
  return builder.Finish(
      builder.Emit({.op = checked.op, .inputs = operands, .attrs = checked.attrs}));
}

absl::StatusOr<Plan> MakePlan(const NodeSpec& spec, Tensors inputs) {
  Plan plan{spec.attrs};
  GraphPtr recorded;
  {
    Builder builder;
    NodeSpec call{.name = spec.name, .op = spec.op, .attrs = spec.attrs, .location = spec.location};
    for (const Tensor& input : inputs) {
      plan.operands.push_back({input.dtype(), input.dims()});
      call.inputs.push_back(Constant(input));
    }
    TRACEFUSE_ASSIGN_OR_RETURN(recorded, builder.Finish(builder.Emit(std::move(call))));
  }
  const NodeSpec& checked = recorded->nodes().back()->spec();
  const OpDef& def = *checked.def;
  if (def.host_kernel || def.primitive != Primitive::kNone) {
    TRACEFUSE_ASSIGN_OR_RETURN(plan.kernel,
                               CreateKernel({.op = checked.op, .attrs = checked.attrs}));
    return plan;
  }
  bool compiles = def.is_stateful || !Bodies(checked.attrs).empty();
  if (!compiles && (def.outputs.empty() || !std::ranges::all_of(inputs, IsNumeric, &Tensor::dtype)))
    return plan;  // The decomposition reads its constant inputs, as Assert's does for a message.
  if (!compiles && !IsLarge(checked)) {
    TRACEFUSE_ASSIGN_OR_RETURN(plan.primitives, Decompose(checked, inputs, plan));
    double flops = 0;
    for (const Node* node : plan.primitives->nodes()) flops += Flops(*node);
    if (flops <= kMaxEvaluatedFlops) return plan;
    plan.primitives = nullptr;
  }
  TRACEFUSE_ASSIGN_OR_RETURN(plan.jit, SharedJitGraph(checked));
  return plan;
}

absl::StatusOr<std::shared_ptr<const Plan>> FindPlan(const NodeSpec& spec, Tensors inputs) {
  thread_local absl::flat_hash_map<std::string, RecentCache<Plan, kMaxPlansPerOp>> cache;
  const auto fits = [&](const Plan& plan) { return plan.Fits(spec.attrs, inputs); };
  if (auto known = cache[spec.op].Find(fits)) return known;
  TRACEFUSE_ASSIGN_OR_RETURN(Plan plan, MakePlan(spec, inputs));
  return cache[spec.op].Add(std::move(plan));
}

Reach OwnReach(const OpDef* def) {
  if (def == nullptr || !def->is_stateful) return Reach::kInputs;
  return def->name.starts_with("Collective") ? Reach::kOtherReplicas : Reach::kRandomState;
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> RunOp(const NodeSpec& spec, const Site& site, Tensors inputs) {
  // It may carry a gradient's graph, which is no reason to compile.
  if (spec.op == "IdentityN") return std::vector(inputs.begin(), inputs.end());
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, FindPlan(spec, inputs));
  if (!plan->primitives && !plan->jit && !plan->kernel) return EvaluateOp(spec, inputs);
  absl::StatusOr<std::vector<Tensor>> results = plan->primitives
                                                    ? Evaluate(*plan->primitives, inputs)
                                                : plan->jit ? plan->jit->Run(site, inputs)
                                                            : plan->kernel(inputs);
  if (results.ok() || spec.location.empty()) return results;
  return WithContext(results.status(), spec.location);  // A plan serves many lines.
}

Reach ReachOf(const Graph& graph) {
  Reach reach = Reach::kInputs;
  ForEachNestedNode(graph,
                    [&](const Node& node) { reach = std::max(reach, OwnReach(node.def())); });
  return reach;
}

Reach ReachOf(const NodeSpec& spec) {
  Reach reach = OwnReach(FindOp(spec.op));
  for (const GraphPtr& body : Bodies(spec.attrs)) reach = std::max(reach, ReachOf(*body));
  return reach;
}

}  // namespace tracefuse::internal
