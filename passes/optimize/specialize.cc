#include "passes/optimize/specialize.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/base/limits.h"
#include "graph/ir/list_type.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/sizes.h"
#include "passes/optimize/narrow_weights.h"
#include "passes/sizes/control_flow.h"
#include "passes/sizes/growing_lists.h"
#include "passes/tensorflow/flatten_variants.h"

namespace tracefuse {
namespace {

// A result that is larger than its inputs is folded up to this many elements. Past it, a broadcast
// or an iota is cheaper to compute where it is used than to load.
constexpr int64_t kMaxExpandedElements = 1024;
// The same for a value that a shape depends on.
constexpr int64_t kMaxExpandedStaticElements = 1 << 22;
// Unrolling stops after this many iterations or new nodes, so that compile time stays bounded.
constexpr int kMaxUnrolledIterations = 256;
constexpr size_t kMaxUnrolledNodes = 50'000;
// Nodes visited in all. A loop's body is visited until its types settle, so nesting multiplies.
constexpr int64_t kMaxVisits = 4 * kMaxNodes;

bool PassesInputOn(const Node& node, bool keeps_gradients) {
  static const auto* const kOps = new absl::flat_hash_set<absl::string_view>{
      "Identity", "RefIdentity", "Snapshot", "PlaceholderWithDefault"};
  return kOps->contains(node.op()) ||
         (!keeps_gradients && (node.op() == "StopGradient" || node.op() == "PreventGradient"));
}

// By node id: whether a shape, a branch taken or a trip count may depend on the node's value.
std::vector<bool> ShapeDeciders(const Graph& graph, bool is_nested) {
  std::vector<bool> decides(graph.nodes().size());
  const auto mark_unless_float = [&](const Values& values) {
    for (const Value& value : values) {
      if (!IsFloat(value.dtype())) decides[value.node()->id()] = true;
    }
  };
  if (is_nested) mark_unless_float(graph.results);
  for (auto each = graph.nodes().rbegin(); each != graph.nodes().rend(); ++each) {
    const Node& node = **each;
    if (!Bodies(node.attrs()).empty() || node.op().starts_with("TensorList")) {
      mark_unless_float(node.inputs());
    } else if (decides[node.id()] && node.op() != "Shape" && node.op() != "Size" &&
               node.op() != "Rank") {
      for (const Value& input : node.inputs()) decides[input.node()->id()] = true;
    }
    for (int position : StaticInputs(node)) {
      if (position < node.inputs().size()) decides[node.input(position).node()->id()] = true;
    }
  }
  return decides;
}

std::optional<Dims> KnownValue(const Type& type) {
  if (!IsInteger(type.dtype) || !type.shape.is_static() || type.elements.empty() ||
      type.elements.size() != ElementCount(type.shape.dims())) {
    return std::nullopt;
  }
  Dims values;
  for (const std::optional<int64_t>& element : type.elements) {
    if (!element) return std::nullopt;
    values.push_back(*element);
  }
  return values;
}

Argument ArgumentFor(const Value& value) {
  const Tensor* constant = value.constant();
  return {value.type(), constant != nullptr ? std::optional(*constant) : std::nullopt};
}

bool IsFixed(const Type& type) {
  return IsList(type) ? ListType::Of(type).length &&
                            ListType::Of(type).stored.value_or(Shape::Scalar()).is_static()
                      : type.shape.is_static();
}

// Whether it is min(n, max(n, x)), which is how TensorFlow's bincount spells a fixed length.
bool IsPinned(const Node& node, const Values& inputs) {
  if (node.op() != "Minimum" || inputs.size() != 2 || inputs[1].node()->op() != "Maximum")
    return false;
  const Tensor* most = inputs[0].constant();
  const Tensor* least = inputs[1].node()->input(0).constant();
  return most != nullptr && least != nullptr && *most == *least && IsInteger(most->dtype()) &&
         inputs[1].shape() == inputs[0].shape();
}

struct Context {
  bool fold_all = true;
  bool keeps_gradients = false;
  int64_t visits = 0;
  std::optional<DataSizes> data_sizes;
};

class Specializer : public Rewriter {
 public:
  explicit Specializer(Context& context) : context_(context) {}

  // A constant argument keeps its parameter only at the top, where the caller passes it anyway.
  Values Enter(const Graph& old, absl::Span<const Argument> arguments, bool is_nested) {
    if (arguments.size() != old.parameters.size()) {
      Propagate(InvalidArgument("the graph takes ", old.parameters.size(), " inputs, but gets ",
                                arguments.size()));
      return {};
    }
    bound_.clear();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const std::string& name = old.parameters[i].node()->name();
      const auto& [type, value] = arguments[i];
      bound_.push_back(value && is_nested ? Value() : Parameter(type, name));
      if (value) bound_.back() = NamedConstant(*value, name);
      if (const std::optional<Dims> sizes = KnownValue(type); sizes && Varies(*sizes))
        bound_.back() = prim::Sizes(type.dtype, type.shape.dims(), *sizes);
    }
    return Expand(old, bound_, is_nested);
  }

 private:
  Values Expand(const Graph& old, const Values& arguments, bool is_nested = true) {
    if ((context_.visits += std::ssize(old.nodes())) > kMaxVisits) {
      Propagate(InvalidArgument("the nesting of loops exceeds the limit of ", kMaxVisits,
                                " specialised nodes"));
    }
    const std::vector<bool> decides = ShapeDeciders(old, is_nested);
    return Walk(old, arguments, [&](const Node& node, const Values& inputs) -> Values {
      if (PassesInputOn(node, context_.keeps_gradients)) return inputs;
      if (node.op() == "IdentityN" && HasCarriedGradient(node.attrs()))
        return Carrier(node, inputs);
      if (IsWhile(node)) return Loop(node, inputs);
      if (IsIf(node) || IsCase(node)) return Branch(node, inputs);
      if (node.op() == "TensorListPopBack" && inputs[0].node()->op() == "TensorListPushBack") {
        return inputs[0].node()->inputs();
      }
      if (IsPinned(node, inputs)) return {inputs[0]};
      return Compute(node, inputs, decides[node.id()]);
    });
  }

  Value NamedConstant(Tensor value, const std::string& name, const std::string& origin = "") {
    NodeSpec spec = ConstantSpec(std::move(value));
    spec.name = name;
    spec.origin = origin;
    return Emit(std::move(spec))[0];
  }

  Values Compute(const Node& node, const Values& inputs, bool decides_shape) {
    NodeSpec spec = WithInputs(node, inputs);
    if (!Infer(spec)) return {};
    if (spec.op == "Const") return Append(std::move(spec));
    if (spec.op == "EnsureShape" && inputs[0].shape().is_static()) return inputs;
    if (const Tensor* holds = spec.op == "Assert" ? inputs[0].constant() : nullptr) {
      if (holds->size() == 1 && holds->IntAt(0) != 0) return {};
    }

    std::optional<Values> sized;
    if (!Guard([&] { sized = WithVariableDims(spec); }, &node.spec())) return {};
    if (sized) return *std::move(sized);

    std::vector<Tensor> known;
    for (const Type& type : spec.types) {
      if (const std::optional<Dims> value = KnownValue(type))
        known.push_back(Tensor::FromInts(type.dtype, type.shape.dims(), *value));
    }
    if (known.empty() || known.size() != spec.types.size() || spec.def->has_effect) {
      if (!ShouldFold(spec, decides_shape)) return Append(std::move(spec));
      std::vector<Tensor> tensors;
      for (const Value& input : spec.inputs) tensors.push_back(*input.constant());
      absl::StatusOr<std::vector<Tensor>> folded = EvaluateOp(spec, tensors);
      // The fault is reported if and when the node runs: its branch may never be taken.
      if (!folded.ok()) return Append(std::move(spec));
      known = *std::move(folded);
    }
    Values outputs;
    for (Tensor& value : known) {
      const std::string name =
          outputs.empty() ? node.name() : Cat(node.name(), "/", outputs.size());
      outputs.push_back(NamedConstant(std::move(value), name, node.origin()));
    }
    return outputs;
  }

  // The node's results if they are sizes, or have sizes that depend on data. It may also give the
  // node sizes for inputs.
  std::optional<Values> WithVariableDims(NodeSpec& spec) {
    const auto holds_sizes = [](const Type& type) {
      return std::ranges::any_of(type.elements, [](auto n) { return Varies(n.value_or(0)); });
    };
    if (std::ranges::all_of(spec.types,
                            [](const Type& type) { return KnownValue(type).has_value(); }) &&
        std::ranges::any_of(spec.types, holds_sizes)) {
      Values sizes;
      for (const Type& type : spec.types)
        sizes.push_back(prim::Sizes(type.dtype, type.shape.dims(), *KnownValue(type)));
      return sizes;
    }
    if (std::optional<Values> folded = FoldWithSizes(spec)) return folded;
    if (!context_.data_sizes ||
        std::ranges::all_of(spec.inputs, [](const Value& x) { return x.constant() != nullptr; }))
      return std::nullopt;
    if (std::optional<Values> bounded = context_.data_sizes->Bounded(spec)) return bounded;
    context_.data_sizes->Resolve(spec, [&] { Require(Infer(spec)); });
    return std::nullopt;
  }

  // A custom gradient needs types as the graph does, to be mapped or differentiated again.
  Values Carrier(const Node& node, const Values& inputs) {
    if (!context_.keeps_gradients) return inputs;
    NodeSpec spec = WithInputs(node, inputs);
    const std::optional<CarriedGradient> carried = CarriedGradient::Of(node.attrs());
    if (!carried ||
        carried->rule->parameters.size() + carried->rule->results.size() != inputs.size())
      return Emit(std::move(spec));
    std::vector<Argument> arguments;
    for (size_t i = 0; i < carried->outputs; ++i)
      arguments.push_back({{inputs[i].dtype(), inputs[i].shape()}});
    for (const Value& other : carried->Others(inputs)) arguments.push_back({other.type()});
    spec.attrs = Checked(MapBodies(spec.attrs, [&](const GraphPtr& rule) {
      Specializer inner(context_);
      return inner.Finish(inner.Enter(*rule, arguments, true));
    }));
    return Emit(std::move(spec));
  }

  bool ShouldFold(const NodeSpec& spec, bool decides_shape) const {
    if ((!context_.fold_all && !decides_shape) || spec.def->is_stateful) return false;
    if (!decides_shape && WidensNarrowWeights(spec)) return false;
    int64_t given = 0;
    for (const Value& input : spec.inputs) {
      if (input.constant() == nullptr) return false;
      given += input.constant()->size();
    }
    const int64_t limit =
        std::max(given, decides_shape ? kMaxExpandedStaticElements : kMaxExpandedElements);
    return std::ranges::all_of(spec.types, [&](const Type& type) {
      return IsNumeric(type.dtype) &&
             (!type.shape.is_static() || ElementCount(type.shape.dims()) <= limit);
    });
  }

  // Branches.

  Values Branch(const Node& node, const Values& inputs) {
    const std::vector<GraphPtr> old = Branches(node);
    const Values operands(inputs.begin() + 1, inputs.end());
    if (const Tensor* selector = inputs[0].constant()) {
      return Expand(*old[SelectedBranch(node, *selector)], operands);
    }
    std::vector<Argument> arguments;
    Values kept = {inputs[0]};
    for (const Value& operand : operands) {
      if (!arguments.emplace_back(ArgumentFor(operand)).value) kept.push_back(operand);
    }
    std::vector<GraphOr> attempts;
    for (const GraphPtr& branch : old) {
      Specializer inner(context_);
      attempts.push_back(inner.Finish(inner.Enter(*branch, arguments, true)));
    }
    MatchStandIns(old, attempts);
    const auto sound =
        std::ranges::find_if(attempts, [](const GraphOr& each) { return each.ok(); });
    std::vector<GraphPtr> branches;
    for (GraphOr attempt : attempts) {
      if (!attempt.ok() && sound != attempts.end() && context_.visits <= kMaxVisits) {
        attempt = FailingBranch(node, attempt.status(), ***sound);
      }
      Propagate(attempt.status());
      if (!attempt.ok()) return {};
      branches.push_back(*attempt);
    }
    if (!context_.data_sizes) return Emit(BranchSpec(node, IsIf(node), kept, branches));
    Values results;
    Guard([&] { results = BranchAnySizes(*context_.data_sizes, node, kept, branches); },
          &node.spec());
    return results;
  }

  // A branch that does not fit these shapes is an error only when it is taken.
  static GraphOr FailingBranch(const Node& node, const absl::Status& error, const Graph& sound) {
    Rewriter rewriter;
    rewriter.CopyParameters(sound);
    Tensor message(DType::kString, {});
    message.mutable_elements<std::string>()[0] = std::string(error.message());
    rewriter.Emit({.name = node.name(),
                   .op = "Assert",
                   .inputs = {Constant(Tensor::Scalar(false)), Constant(message)}});
    Values results;
    for (const Value& result : sound.results) {
      if (!IsNumeric(result.dtype())) return error;
      Dims dims = result.dims();
      std::ranges::replace(dims, kUnknownDim, 0);
      results.push_back(Apply("Fill", {IndexVector(dims), Constant(Tensor(result.dtype(), {}))}));
    }
    return rewriter.Finish(results);
  }

  // Loops.

  struct LoopPlan {
    std::vector<Argument> arguments;
    std::vector<bool> is_invariant;
    GraphPtr body;
  };

  // Specialises the body until the types of the state hold for every iteration.
  absl::StatusOr<LoopPlan> Settle(const Node& node, const Graph& body, const Values& inputs) {
    LoopPlan plan;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_invariant = SkipIdentities(body.results[i]) == body.parameters[i];
      plan.is_invariant.push_back(is_invariant);
      plan.arguments.push_back(is_invariant
                                   ? ArgumentFor(inputs[i])
                                   : Argument{JoinTypes(inputs[i].type(), inputs[i].type())});
    }
    while (true) {
      Specializer inner(context_);
      const Values next = inner.Enter(body, plan.arguments, true);
      TRACEFUSE_RETURN_IF_ERROR(inner.status());
      bool settled = true;
      Values results;
      for (size_t i = 0; i < inputs.size(); ++i) {
        Argument& argument = plan.arguments[i];
        if (!argument.value) results.push_back(next[i]);
        if (plan.is_invariant[i]) continue;
        if (next[i].dtype() != argument.type.dtype) {
          return InvalidArgument(node, ": state ", i, " starts as ", argument.type,
                                 ", but becomes ", next[i].type());
        }
        if (next[i] == inner.bound_[i]) {  // It only passed through an inner loop.
          plan.is_invariant[i] = true;
          argument = ArgumentFor(inputs[i]);
          settled = settled && !argument.value && SameType(argument.type, next[i].type());
        } else if (Type joined = JoinTypes(argument.type, next[i].type());
                   !SameType(joined, argument.type)) {
          argument.type = std::move(joined);
          settled = false;
        }
      }
      if (!settled) continue;
      TRACEFUSE_ASSIGN_OR_RETURN(plan.body, inner.Finish(results));
      return plan;
    }
  }

  // Whether only the loop itself keeps shapes from being known.
  static bool UnrollingHelps(const Graph& body) {
    const auto varies = [](const Node& node) {
      return !std::ranges::all_of(node.spec().types, IsFixed);
    };
    const auto depends_on_data = [](const Node& node) {
      return node.def()->host_kernel && !node.def()->decomposition &&
             !node.op().starts_with("TensorList") && node.op() != "EmptyTensorList";
    };
    return Contains(body, varies) && !Contains(body, depends_on_data);
  }

  Values Loop(const Node& node, Values state, bool may_unroll = true) {
    const Graph& cond = *node.attrs().Get<FunctionAttr>("cond").body;
    const Graph& body = *node.attrs().Get<FunctionAttr>("body").body;
    const absl::StatusOr<LoopPlan> plan = Settle(node, body, state);
    if (may_unroll && (!plan.ok() || UnrollingHelps(*plan->body))) {
      const size_t first_node = graph().nodes().size();
      int done = 0;
      for (;
           done < kMaxUnrolledIterations && graph().nodes().size() - first_node < kMaxUnrolledNodes;
           ++done) {
        const Tensor* test = Expand(cond, state)[0].constant();
        if (test == nullptr || test->rank() != 0 || test->dtype() != DType::kBool) break;
        if (test->IntAt(0) == 0) return state;
        state = Expand(body, state);
      }
      if (!status().ok()) return {};
      if (done > 0) return Loop(node, state, false);
    }
    Propagate(plan.status());
    if (!plan.ok()) return {};
    if (context_.data_sizes && ChangesSizes(state, plan->arguments))
      return GrowingLoop(node, state, plan->arguments);

    GraphOr test;
    {
      Specializer inner(context_);
      test = inner.Finish(inner.Enter(cond, plan->arguments, true));
    }
    Propagate(test.status());
    if (!test.ok()) return {};
    Values operands;
    for (size_t i = 0; i < state.size(); ++i) {
      if (!plan->arguments[i].value) operands.push_back(state[i]);
    }
    const Values outputs = Emit(WhileSpec(node, operands, *test, plan->body));
    for (size_t i = 0, position = 0; i < state.size() && status().ok(); ++i) {
      if (!plan->is_invariant[i]) state[i] = outputs[position];
      if (!plan->arguments[i].value) ++position;
    }
    return state;
  }

  Values GrowingLoop(const Node& node, const Values& state, absl::Span<const Argument> settled) {
    const auto call = [&](const char* attr, const Values& operands) {
      std::vector<Argument> arguments;
      for (const Value& operand : operands)
        arguments.push_back({{operand.dtype(), operand.shape()}});
      GraphOr function;
      {
        Specializer inner(context_);
        function =
            inner.Finish(inner.Enter(*node.attrs().Get<FunctionAttr>(attr).body, arguments, true));
      }
      Builder::Current().Propagate(function.status());
      Require(function.ok());
      return Builder::Current().Inline(**function, operands);
    };
    Values results;
    Guard([&] { results = LoopAnySizes(*context_.data_sizes, node, state, settled, call); },
          &node.spec());
    return results;
  }

  Context& context_;
  Values bound_;  // What Enter() gave for each of the old graph's parameters.
};

}  // namespace

GraphOr Specialize(const Graph& graph, absl::Span<const Argument> arguments, bool fold_all,
                   const DataSizes::Ranges* ranges) {
  const auto specialize = [&](const Graph& source) {
    Context context{fold_all};
    if (ranges != nullptr) context.data_sizes.emplace(*ranges);
    Specializer specializer(context);
    return specializer.Finish(specializer.Enter(source, arguments, false));
  };
  const Node* loop = ranges != nullptr ? FindLoopThatGrowsList(graph) : nullptr;
  if (loop == nullptr) return specialize(graph);
  std::optional<int64_t> capacity;
  if (const auto range = ranges->find(loop->origin()); range != ranges->end()) {
    capacity = range->second.second;
  } else {
    // A loop that is unrolled needs no bound, and one that counts its trips has its own.
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr typed, Specialize(graph, arguments, fold_all));
    if (FindLoopThatGrowsList(*typed) == nullptr) return specialize(graph);
    capacity = LongestList(*typed);
  }
  if (!capacity) return InvalidArgument(*loop, ": ", AskForRange(loop->origin()));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr bounded, BoundLists(graph, *capacity));
  return specialize(*bounded);
}

GraphOr SpecializeForGradients(const Graph& graph, absl::Span<const Argument> arguments) {
  Context context{.fold_all = false, .keeps_gradients = true};
  Specializer specializer(context);
  return specializer.Finish(specializer.Enter(graph, arguments, false));
}

}  // namespace tracefuse
