#include "graph/autodiff/autodiff.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/ir/transform.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// The gradients of one step's inputs.
Values Differentiate(const RecordedOp& step, Values dys) {
  const OpDef& def = *step.spec.def;
  const Values& inputs = step.spec.inputs;
  const GradientRule& rule = step.gradient ? step.gradient : def.gradient;
  Require(static_cast<bool>(rule), "the op ", def.name, " has no gradient");
  const auto* plain = rule.target<Values (*)(Op, const Values&, const Values&)>();
  const bool is_formula =
      def.is_elementwise && !step.gradient && (plain == nullptr || *plain != ByDecomposition);
  // A formula gives the derivative, but the gradient of a holomorphic function has its conjugate.
  const bool conjugates =
      is_formula && IsComplex(dys[0].dtype()) && IsComplex(inputs.back().dtype());
  if (conjugates) dys[0] = Conj(dys[0]);
  Values gradients = rule({def, inputs, step.spec.attrs, step.spec.types}, step.outputs, dys);
  gradients.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value& gradient = gradients[i];
    if (!gradient || !IsDifferentiable(inputs[i].dtype())) continue;
    if (conjugates) gradient = Conj(gradient);
    if (is_formula && inputs.size() > 1) gradient = Unbroadcast(gradient, inputs[i]);
    Require(gradient.dtype() == inputs[i].dtype() && Refine(gradient.shape(), inputs[i].shape()),
            "the gradient of input ", i, " is ", gradient.type(), " instead of ", inputs[i].type());
  }
  return gradients;
}

// Whether the step picks whole rows of its first input.
bool GathersRows(const RecordedOp& step) {
  const NodeSpec& spec = step.spec;
  const auto is_index = [](DType dtype) {
    return dtype == DType::kInt32 || dtype == DType::kInt64;
  };
  return spec.op == "GatherV2" && !step.gradient && spec.attrs.Int("batch_dims") == 0 &&
         KnownInt(spec.inputs[2]) == 0 && is_index(spec.inputs[1].dtype()) &&
         spec.inputs[1].shape().is_static() && step.outputs[0].shape().is_static();
}

// Adds the gradient of such a step to `sum`, touching only its rows. A loop that reads one row per
// iteration would otherwise make and add a whole tensor each time.
Value AddRows(const Value& sum, const RecordedOp& step, const Value& dy) {
  const Value& indices = step.spec.inputs[1];
  const int64_t count = ElementCount(indices.dims());
  return Call("TensorScatterAdd",
              {sum, Reshape(indices, {count, 1}),
               Reshape(dy, Joined({count}, Part(step.outputs[0].dims(), indices.rank())))});
}

}  // namespace

Values Backpropagate(absl::Span<const RecordedOp> steps, const Values& targets, const Values& seeds,
                     const Values& sources) {
  Builder& builder = Builder::Current();
  absl::flat_hash_set<Value> varying(sources.begin(), sources.end());
  const auto varies = [&](const Value& x) {
    return IsDifferentiable(x.dtype()) && varying.contains(x);
  };
  std::vector<const RecordedOp*> path;
  for (const RecordedOp& step : steps) {
    if ((step.spec.def->stops_gradient && !step.gradient) ||
        std::ranges::none_of(step.spec.inputs, varies))
      continue;
    varying.insert(step.outputs.begin(), step.outputs.end());
    path.push_back(&step);
  }

  absl::flat_hash_map<Value, Value> sums;
  const auto add = [&](const Value& x, const Value& gradient) {
    if (!gradient || !varies(x)) return;
    const auto [entry, is_new] = sums.emplace(x, gradient);
    if (!is_new) entry->second = entry->second + gradient;
  };
  const auto total = [&](const Value& x) {
    const auto found = sums.find(x);
    return found != sums.end()           ? found->second
           : IsDifferentiable(x.dtype()) ? ZerosLike(x)
                                         : Value();
  };
  for (size_t i = 0; i < targets.size(); ++i) {
    if (varies(targets[i]))
      add(targets[i], i < seeds.size() && seeds[i] ? seeds[i] : OnesLike(targets[i]));
  }
  for (auto step = path.rbegin(); step != path.rend(); ++step) {
    const Values& outputs = (*step)->outputs;
    if (std::ranges::none_of(outputs, [&](const Value& y) { return sums.contains(y); })) continue;
    const auto rule = [&] {
      Values dys(outputs.size());
      std::ranges::transform(outputs, dys.begin(), total);
      if (const auto sum = sums.find((*step)->spec.inputs[0]);
          sum != sums.end() && GathersRows(**step)) {
        sum->second = AddRows(sum->second, **step, dys[0]);
        return;
      }
      const Values gradients = Differentiate(**step, std::move(dys));
      for (size_t i = 0; i < gradients.size(); ++i) add((*step)->spec.inputs[i], gradients[i]);
    };
    if (!builder.Guard(rule, &(*step)->spec)) return Values(sources.size());
  }
  Values gradients(sources.size());
  std::ranges::transform(sources, gradients.begin(), total);
  return gradients;
}

Values Replay(const Graph& graph, const Values& arguments, std::vector<RecordedOp>& steps) {
  return Transform(graph, arguments, [&](const Node& node, const Values& inputs) {
    NodeSpec spec = WithInputs(node, inputs);
    const Values results = Builder::Current().Emit(spec);
    for (size_t i = 0; i < std::min(results.size(), spec.types.size()); ++i)
      spec.types[i] = results[i].type();
    steps.push_back({std::move(spec), results});
    return IfSound(results);
  });
}

Values GraphGradient(const Graph& graph, const Values& arguments, const Values& seeds) {
  // One value may be passed twice, and each use has its own gradient.
  Values sources = arguments;
  for (Value& source : sources) {
    if (IsDifferentiable(source.dtype())) source = Identity(source);
  }
  std::vector<RecordedOp> steps;
  const Values results = Replay(graph, sources, steps);
  return Backpropagate(steps, results, seeds, sources);
}

Values ByDecomposition(Op op, const Values&, const Values& dys) {
  return GraphGradient(*DecomposeToPublicOps(op), op.inputs, dys);
}

}  // namespace tracefuse
