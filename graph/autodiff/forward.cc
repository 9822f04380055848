#include "graph/autodiff/forward.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/ir/extract.h"
#include "graph/ir/transform.h"
#include "graph/ir/walk.h"
#include "graph/ops/rules.h"
#include "graph/ops/seeding.h"

namespace tracefuse {
namespace {

using Flags = std::vector<bool>;

// An op that is linear in all its float inputs together is its own tangent. For these that beats
// transposing the gradient, which would touch a whole tensor to read or write one row.
bool IsLinear(const NodeSpec& spec) {
  static const auto* const kOps =
      new absl::flat_hash_set<absl::string_view>{"ConcatV2",
                                                 "ExpandDims",
                                                 "GatherNd",
                                                 "GatherV2",
                                                 "Identity",
                                                 "Pack",
                                                 "Reshape",
                                                 "Slice",
                                                 "Split",
                                                 "Squeeze",
                                                 "StridedSlice",
                                                 "Sum",
                                                 "TensorScatterAdd",
                                                 "TensorScatterUpdate",
                                                 "TensorStridedSliceUpdate",
                                                 "Transpose",
                                                 "Unpack"};
  return kOps->contains(spec.op);
}

Values ApplyToTangents(const NodeSpec& spec, Values tangents) {
  for (size_t i = 0; i < tangents.size(); ++i) {
    const Value& x = spec.inputs[i];
    if (!tangents[i]) tangents[i] = IsDifferentiable(x.dtype()) ? ZerosLike(x) : x;
  }
  return ApplyMulti(spec.op, std::move(tangents), spec.attrs);
}

class Recorder : public Builder {
 public:
  Values Emit(NodeSpec spec) override {
    Values outputs = Builder::Emit(std::move(spec));
    if (!outputs.empty() && outputs[0]) steps.push_back({outputs[0].node()->spec(), outputs});
    return outputs;
  }

  std::vector<RecordedOp> steps;
};

// The gradient is built in a graph of its own, of which only what its transpose reads is kept.
Values TransposeGradient(const RecordedOp& step, const Values& tangents) {
  Builder& outer = Builder::Current();
  Values arguments;
  std::vector<size_t> moved;  // Among the outputs.
  absl::StatusOr<GraphPtr> graph;
  {
    Recorder recorder;
    const auto take = [&](const Value& x) {
      const Tensor* known = IsDifferentiable(x.dtype()) ? nullptr : x.constant();
      return known != nullptr ? Constant(*known)
                              : recorder.Parameter(arguments.emplace_back(x).type());
    };
    Values results;
    recorder.Guard([&] {
      RecordedOp own = step;
      Values sources, seeds, ys, dys;
      for (size_t i = 0; i < tangents.size(); ++i) {
        own.spec.inputs[i] = take(step.spec.inputs[i]);
        if (!tangents[i]) continue;
        sources.push_back(own.spec.inputs[i]);
        seeds.push_back(take(tangents[i]));
      }
      for (size_t i = 0; i < own.outputs.size(); ++i) {
        own.outputs[i] = take(step.outputs[i]);
        if (!IsDifferentiable(own.outputs[i].dtype())) continue;
        moved.push_back(i);
        dys.push_back(OnesLike(ys.emplace_back(own.outputs[i])));
      }
      const Values dxs = Backpropagate({&own, 1}, ys, dys, sources);
      Require(recorder.status().ok());
      results = Backpropagate(std::exchange(recorder.steps, {}), dxs, seeds, dys);
    });
    graph = recorder.Finish(results);
  }
  outer.Propagate(graph.status());
  Require(graph.ok());
  const Values made =
      outer.Inline(*Extract(**graph, (*graph)->results, {}, (*graph)->parameters), arguments);
  Values all(step.outputs.size());
  for (size_t i = 0; i < moved.size(); ++i) all[moved[i]] = made[i];
  return all;
}

Flags Present(const Values& values) {
  Flags flags;
  for (const Value& value : values) flags.push_back(static_cast<bool>(value));
  return flags;
}

Flags Either(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

// `values`, and then the flagged tangents, which have the types of `like`.
Values Packed(Values values, const Values& tangents, const Values& like, const Flags& flags) {
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) values.push_back(tangents[i] ? tangents[i] : ZerosLike(like[i]));
  }
  return values;
}

// The tangents at the end of `packed`, each in its own place.
Values Unpacked(const Values& packed, const Flags& flags) {
  Values tangents(flags.size());
  auto next = packed.end() - std::ranges::count(flags, true);
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) tangents[i] = *next++;
  }
  return tangents;
}

// The graph's results and their tangents. Its effects have happened when the op itself ran.
std::pair<Values, Values> Repeat(const Graph& graph, Values arguments, const Values& tangents) {
  Require(!DrawsRandomNumbers(graph),
          "its tangent would draw other random numbers; draw them outside it, or use the stateless "
          "random ops");
  // One value may be passed twice, and each use has its own tangent.
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (tangents[i] && std::ranges::count(arguments, arguments[i]) > 1)
      arguments[i] = Identity(arguments[i]);
  }
  std::vector<RecordedOp> steps;
  const Values results =
      Replay(*Extract(graph, graph.results, {}, graph.parameters), arguments, steps);
  Require(Builder::Current().status().ok());
  return {results, PushForward(steps, arguments, tangents, results)};
}

Values BranchTangent(const NodeSpec& spec, const Values& all_tangents) {
  const Values operands(spec.inputs.begin() + 1, spec.inputs.end());
  const Values tangents(all_tangents.begin() + 1, all_tangents.end());
  const Flags given = Present(tangents);
  Flags made(spec.types.size());
  for (const GraphPtr& branch : Bodies(spec.attrs))
    made = Either(made, VaryingResults(*branch, given));
  Values inputs = Packed(operands, tangents, operands, given);
  AttrMap attrs = *MapBodies(spec.attrs, [&](const GraphPtr& branch) {
    return RecordFunction(inputs,
                          [&](const Values& all) {
                            const auto [ys, tys] =
                                Repeat(*branch, {all.begin(), all.begin() + std::ssize(operands)},
                                       Unpacked(all, given));
                            return Packed({}, tys, ys, made);
                          })
        .body;
  });
  std::vector<DType> dtypes;
  for (const Value& result : Bodies(attrs)[0]->results) dtypes.push_back(result.dtype());
  attrs.Erase("Tin");
  attrs.Erase("output_shapes");
  attrs.Set("Tout", dtypes);
  inputs.insert(inputs.begin(), spec.inputs[0]);
  return Unpacked(ApplyMulti(spec.op, inputs, attrs), made);
}

Values LoopTangent(const NodeSpec& spec, const Values& tangents) {
  const Graph& cond = *spec.attrs.Get<FunctionAttr>("cond").body;
  const Graph& body = *spec.attrs.Get<FunctionAttr>("body").body;
  Flags flags = Present(tangents);
  for (Flags before; before != flags;) {
    before = flags;
    flags = Either(flags, VaryingResults(body, flags));
  }
  const Values start = Packed(spec.inputs, tangents, spec.inputs, flags);
  const auto own = [&](const Values& all) {
    return Values(all.begin(), all.begin() + std::ssize(flags));
  };
  AttrMap attrs = {
      {"cond", RecordFunction(start,
                              [&](const Values& all) {
                                return Repeat(cond, own(all), Values(flags.size())).first;
                              })},
      {"body", RecordFunction(start, [&](const Values& all) {
         const auto [ys, tys] = Repeat(body, own(all), Unpacked(all, flags));
         return Packed(ys, tys, ys, flags);
       })}};
  if (const Attr* limit = spec.attrs.Find(kMaxIterationsAttr))
    attrs.Set(kMaxIterationsAttr, *limit);
  return Unpacked(ApplyMulti("While", start, std::move(attrs)), flags);
}

Values Tangents(const RecordedOp& step, const Values& tangents) {
  const NodeSpec& spec = step.spec;
  if (step.tangent)
    return step.tangent({*spec.def, spec.inputs, spec.attrs, spec.types}, step.outputs, tangents);
  if (spec.op.ends_with("While")) return LoopTangent(spec, tangents);
  if (spec.op.ends_with("If") || spec.op.ends_with("Case")) return BranchTangent(spec, tangents);
  if (spec.op.ends_with("PartitionedCall"))
    return GraphTangent(*spec.attrs.Get<FunctionAttr>("f").body, spec.inputs, tangents);
  return IsLinear(spec) ? ApplyToTangents(spec, tangents) : TransposeGradient(step, tangents);
}

// Those of a step's inputs through which its outputs have a derivative.
Values Determinants(const RecordedOp& step) {
  if (step.spec.def->stops_gradient && !step.tangent) return {};
  Values inputs = step.spec.inputs;
  if (const std::optional<CarriedGradient> carried = CarriedGradient::Of(step.spec.attrs)) {
    std::fill_n(inputs.begin(), carried->outputs, Value());
    inputs.resize(carried->outputs + carried->rule->results.size());
  }
  return inputs;
}

}  // namespace

Values PushForward(absl::Span<const RecordedOp> steps, const Values& sources,
                   const Values& tangents, const Values& targets) {
  // A step that no target needs may have no derivative, as inside a custom gradient.
  absl::flat_hash_set<Value> needed(targets.begin(), targets.end());
  std::vector<const RecordedOp*> path;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const auto is_needed = [&](const Value& y) {
      return IsDifferentiable(y.dtype()) && needed.contains(y);
    };
    if (std::ranges::none_of(step->outputs, is_needed)) continue;
    path.push_back(&*step);
    for (const Value& x : Determinants(*step)) needed.insert(x);
  }

  absl::flat_hash_map<Value, Value> known;
  const auto note = [&](const Values& values, const Values& theirs) {
    for (size_t i = 0; i < std::min(values.size(), theirs.size()); ++i) {
      if (theirs[i] && IsDifferentiable(values[i].dtype())) known[values[i]] = theirs[i];
    }
  };
  const auto look_up = [&](Values values) {
    for (Value& x : values) x = known.contains(x) ? known.at(x) : Value();
    return values;
  };
  note(sources, tangents);
  for (auto step = path.rbegin(); step != path.rend(); ++step) {
    Values given = look_up(Determinants(**step));
    if (std::ranges::count(Present(given), true) == 0) continue;
    given.resize((*step)->spec.inputs.size());
    if (!Builder::Current().Guard([&] { note((*step)->outputs, Tangents(**step, given)); },
                                  &(*step)->spec))
      return Values(targets.size());
  }
  return look_up(targets);
}

Values GraphTangent(const Graph& graph, const Values& arguments, const Values& tangents) {
  return Repeat(graph, arguments, tangents).second;
}

std::vector<bool> VaryingResults(const Graph& graph, const std::vector<bool>& parameters) {
  Flags of_node(graph.nodes().size());
  for (size_t i = 0; i < parameters.size(); ++i)
    of_node[graph.parameters[i].node()->id()] = parameters[i];
  const auto varies = [&](const Value& x) {
    return IsDifferentiable(x.dtype()) && of_node[x.node()->id()];
  };
  // A list is no float, but may hold some.
  const auto passes_on = [&](const Value& x) {
    return varies(x) || (x.dtype() == DType::kVariant && of_node[x.node()->id()]);
  };
  for (const Node* node : graph.nodes()) {
    if (!node->def()->stops_gradient && std::ranges::any_of(node->inputs(), passes_on))
      of_node[node->id()] = true;
  }
  Flags results;
  for (const Value& result : graph.results) results.push_back(varies(result));
  return results;
}

}  // namespace tracefuse
