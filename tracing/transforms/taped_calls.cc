#include "tracing/transforms/taped_calls.h"

#include <mutex>

#include "graph/autodiff/carried_gradient.h"
#include "graph/autodiff/forward.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/function.h"
#include "tracing/transforms/tape.h"

namespace tracefuse::internal {
namespace {

using Flags = std::vector<bool>;

Values Picked(const Values& values, const Flags& flags) {
  Values picked;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) picked.push_back(values[i]);
  }
  return picked;
}

// The inverse of Picked, with default Values in the other places.
Values Spread(const Values& picked, const Flags& flags) {
  Values values(flags.size());
  for (size_t i = 0, next = 0; i < flags.size(); ++i) {
    if (flags[i]) values[i] = picked[std::min(next++, picked.size() - 1)];
  }
  return values;
}

}  // namespace

// Both functions take the operands first. The gradient then takes the varying results' cotangents,
// and the tangent the watched operands' tangents.
class TapedCalls::Derivatives {
 public:
  Derivatives(GraphPtr graph, const TracedParts& function, const Values& operands, Flags watched)
      : watched(std::move(watched)),
        varying(VaryingResults(*graph, this->watched)),
        graph_(std::move(graph)),
        options_(function.options),
        types_(TypesOf(operands)) {
    gradient = Trace(Picked(graph_->results, varying), [&](const Values& xs, const Values& dys) {
      std::vector<RecordedOp> steps;
      const Values ys = Replay(*graph_, xs, steps);
      return Backpropagate(steps, Picked(ys, varying), dys, Picked(xs, this->watched));
    });
  }

  const TracedFunction& tangent() {
    std::call_once(has_tangent_, [&] {
      tangent_ =
          Trace(Picked(graph_->parameters, watched), [&](const Values& xs, const Values& txs) {
            std::vector<RecordedOp> steps;
            const Values ys = Picked(Replay(*graph_, xs, steps), varying);
            return WithZeros(PushForward(steps, Picked(xs, watched), txs, ys), ys);
          });
    });
    return *tangent_;
  }

  const Flags watched;  // Of the operands.
  const Flags varying;  // Of the results.
  TracedFunctionPtr gradient;

 private:
  TracedFunctionPtr Trace(const Values& like,
                          absl::FunctionRef<Values(const Values&, const Values&)> body) const {
    std::vector<Type> types = types_;
    for (const Type& type : TypesOf(like)) types.push_back(type);
    const auto split = [&](const Values& all) {
      return body(Some(all, 0, types_.size()), Some(all, types_.size(), all.size()));
    };
    return Function(split).WithOptions(options_).Trace(types);
  }

  GraphPtr graph_;
  decltype(TracedParts::options) options_;
  std::vector<Type> types_;
  std::once_flag has_tangent_;
  TracedFunctionPtr tangent_;
};

std::shared_ptr<TapedCalls::Derivatives> TapedCalls::Find(const TracedParts& function,
                                                          const Values& operands) {
  std::vector<Argument> signature;
  Flags watched;
  for (const Value& x : operands) {
    signature.push_back({{x.dtype(), x.shape()}});
    watched.push_back(CarriesGradient(x));
  }
  signature.push_back({{.shape = Dims(watched.begin(), watched.end())}});
  using Result = SpecializationCache<Derivatives>::Result;
  const Result found = cache_.GetOrMake(signature, [&]() -> Result {
    TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr graph, CheckedGraph(function, operands));
    return std::make_shared<Derivatives>(std::move(graph), function, operands, watched);
  });
  return found.ok() && (*found)->gradient->status().ok() ? *found : nullptr;
}

void TapedCalls::Record(std::shared_ptr<Derivatives> derivatives, const Values& operands,
                        const Values& results) {
  RecordedOp step{
      .spec = {.op = "PartitionedCall", .def = FindOp("PartitionedCall"), .inputs = operands},
      .outputs = Picked(results, derivatives->varying)};
  step.gradient = [derivatives](const OpCall& op, const Values&, const Values& dys) {
    const Values dxs = derivatives->gradient->Call(Both(op.inputs, dys));
    Builder::Current().Propagate(FirstFailure(dxs));
    return Spread(dxs, derivatives->watched);
  };
  step.tangent = [derivatives](const OpCall& op, const Values&, const Values& tangents) {
    const Flags& watched = derivatives->watched;
    const Values tys = derivatives->tangent().Call(
        Both(op.inputs, WithZeros(Picked(tangents, watched), Picked(op.inputs, watched))));
    Builder::Current().Propagate(FirstFailure(tys));
    return tys;
  };
  GradientTape::RecordEverywhere(step);
}

}  // namespace tracefuse::internal
