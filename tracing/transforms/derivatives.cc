#include "tracing/transforms/derivatives.h"

#include <algorithm>

#include "graph/autodiff/carried_gradient.h"
#include "graph/autodiff/forward.h"
#include "graph/ops/shape_rules.h"
#include "tracing/eager/handles.h"
#include "tracing/transforms/tape.h"

namespace tracefuse {
namespace {

using internal::Both;
using internal::Failures;
using internal::Some;

absl::Status CheckFit(const Values& given, const Values& like, const char* what) {
  TRACEFUSE_RETURN_IF_ERROR(internal::FirstFailure(like));
  if (given.size() != like.size())
    return InvalidArgument("there are ", given.size(), " ", what, "s for ", like.size(), " values");
  for (size_t i = 0; i < like.size(); ++i) {
    if (!given[i]) continue;
    TRACEFUSE_RETURN_IF_ERROR(internal::FirstFailure({given[i]}));
    if (IsDifferentiable(like[i].dtype()) &&
        (given[i].dtype() != like[i].dtype() || !Refine(given[i].shape(), like[i].shape())))
      return InvalidArgument(what, " ", i, " must be ", like[i].type(), ", but is ",
                             given[i].type());
  }
  return absl::OkStatus();
}

Values Completed(const Values& made, const Values& like) {
  return Builder::Current().status().ok() ? WithZeros(made, like) : Failures(like.size());
}

// Applies a linear map to each unit vector like `values[index]`, with zeros for the other values.
// Its results get the vectors as their first or their last axis.
Values OnBasis(const Function& map, const Values& values, size_t index, int axis) {
  const Value& like = values[index];
  const int64_t count = ElementCount(like.dims());
  const Value numbers = Call("Range", {0, count, 1});
  const Value basis = Cast(Equal(ExpandDims(numbers, 1), numbers), like.dtype());
  const auto apply = [&](const Value& unit) {
    Values all(values.size());
    all[index] = Reshape(unit, like.dims());
    return map.Call(all);
  };
  return count == 1 ? apply(basis) : Vmap(apply, {.out = {axis}}).Call({basis});
}

Values Jacobians(const Function& function, const Values& given, const std::vector<int>& positions,
                 bool is_forward) {
  Values xs;
  for (const int position : positions) {
    if (position < 0 || position >= std::ssize(given))
      return Failures(positions.size(), InvalidArgument("there is no argument ", position));
    xs.push_back(given[position]);
  }
  const auto of_chosen = [&](const Values& chosen) {
    Values all = given;
    for (size_t i = 0; i < chosen.size(); ++i) all[positions[i]] = chosen[i];
    return function.Call(all);
  };
  const Linearization linear(of_chosen, xs);
  const Values& ys = linear.results();
  absl::Status status = internal::FirstFailure(Both(xs, ys));
  for (const Value& x : Both(xs, ys)) {
    if (!IsDifferentiable(x.dtype()) || !x.shape().is_static())
      status.Update(InvalidArgument("a Jacobian needs floats of known shapes, not ", x.type()));
  }
  const auto is_complex = [](const Value& x) { return IsComplex(x.dtype()); };
  if (std::ranges::any_of(is_forward ? xs : ys, is_complex) &&
      !std::ranges::all_of(is_forward ? ys : xs, is_complex))
    status.Update(
        InvalidArgument("between real and complex numbers, take the Jacobian in the other mode"));
  Values blocks(xs.size() * ys.size());
  if (!status.ok()) return Failures(blocks.size(), status);

  for (size_t j = 0; is_forward && j < xs.size(); ++j) {
    const Values column = OnBasis([&](const Values& t) { return linear.Jvp(t); }, xs, j, -1);
    for (size_t i = 0; i < ys.size(); ++i)
      blocks[i * xs.size() + j] = column[std::min(i, column.size() - 1)];
  }
  for (size_t i = 0; !is_forward && i < ys.size(); ++i) {
    const Values row = OnBasis([&](const Values& t) { return linear.Vjp(t); }, ys, i, 0);
    for (size_t j = 0; j < xs.size(); ++j)
      blocks[i * xs.size() + j] = Conj(row[std::min(j, row.size() - 1)]);
  }
  for (size_t k = 0; k < blocks.size(); ++k)
    blocks[k] = Reshape(blocks[k], Joined(ys[k / xs.size()].dims(), xs[k % xs.size()].dims()));
  return blocks;
}

Function JacobianOf(const Function& function, std::vector<int> positions, bool is_forward) {
  const auto call = [=, positions = std::move(positions)](const Values& arguments) {
    return Jacobians(function, arguments, positions, is_forward);
  };
  return Function(call).Named(function.input_names());
}

// A true that no pass can fold, and that is the same for all rows of a Vmap.
Value OpaqueTrue() {
  return While([](const Value& done) { return ~done; }, [](const Value& done) { return ~done; },
               {Scalar(0, DType::kBool)}, 1)[0];
}

}  // namespace

Linearization::Linearization(const Function& function, Values arguments)
    : arguments_(std::move(arguments)) {
  // Values of their own, in case one is passed twice or captured.
  for (Value& x : arguments_) {
    if (IsDifferentiable(x.dtype())) x = Identity(x);
  }
  GradientTape tape;
  for (const Value& x : arguments_) tape.Watch(x);
  results_ = function.Call(arguments_);
  steps_ = std::make_shared<const std::vector<RecordedOp>>(tape.TakeSteps());
}

Values Linearization::Jvp(const Values& tangents) const {
  absl::Status status = CheckFit(tangents, arguments_, "tangent");
  status.Update(internal::FirstFailure(results_));
  if (!status.ok()) return Failures(results_.size(), status);
  return Completed(PushForward(*steps_, arguments_, tangents, results_), results_);
}

Values Linearization::Vjp(const Values& cotangents) const {
  if (const absl::Status status = CheckFit(cotangents, results_, "cotangent"); !status.ok())
    return Failures(arguments_.size(), status);
  Values targets, seeds;
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!cotangents[i]) continue;
    targets.push_back(results_[i]);
    seeds.push_back(cotangents[i]);
  }
  return Completed(Backpropagate(*steps_, targets, seeds, arguments_), arguments_);
}

Values Jvp(const Function& function, const Values& arguments, const Values& tangents) {
  const Linearization linear(function, arguments);
  return Both(linear.results(), linear.Jvp(tangents));
}

Values Vjp(const Function& function, const Values& arguments, const Values& cotangents) {
  const Linearization linear(function, arguments);
  return Both(linear.results(), linear.Vjp(cotangents));
}

Function JacFwd(const Function& function, std::vector<int> positions) {
  return JacobianOf(function, std::move(positions), /*is_forward=*/true);
}

Function JacRev(const Function& function, std::vector<int> positions) {
  return JacobianOf(function, std::move(positions), /*is_forward=*/false);
}

Function Hessian(const Function& function, std::vector<int> positions) {
  const Function gradient = JacRev(function, positions);
  return JacFwd(gradient, std::move(positions));
}

// The function sees its arguments as constants, and its results are among the rule's inputs. So
// whatever it captures still gets the derivative of its ops.
Function CustomVjp(const Function& function, const Function& rule) {
  const auto call = [function, rule](const Values& arguments) {
    Values stopped = arguments;
    for (Value& x : stopped) x = StopGradient(x);
    const Values results = function.Call(stopped);
    if (!internal::FirstFailure(results).ok()) return results;
    return CustomGradient(Both(arguments, results), results, [=](const Values& given) {
      const Values dys = WithZeros(given, results);
      const Values dxs = rule.Call(Both(arguments, dys));
      if (const absl::Status status = CheckFit(dxs, arguments, "the rule's cotangent");
          !status.ok())
        return Failures(arguments.size() + dys.size(), status);
      return Both(dxs, dys);
    });
  };
  return Function(call).Named(function.input_names(), function.output_names());
}

Function CustomJvp(const Function& function, const Function& rule) {
  const auto call = [function, rule](const Values& arguments) {
    const auto transposed = [rule, count = arguments.size()](const Values& all) {
      const Values xs = Some(all, 0, count);
      Values ones = xs;
      for (Value& x : ones) x = OnesLike(x);
      const auto linear = [&](const Values& tangents) { return rule.Call(Both(xs, tangents)); };
      return Linearization(linear, ones).Vjp(Some(all, count, all.size()));
    };
    return CustomVjp(function, transposed).Call(arguments);
  };
  return Function(call).Named(function.input_names(), function.output_names());
}

// The gradient of a branch runs that branch again, and nothing is shared between branches.
Function Rematerialize(const Function& function) {
  const auto call = [function](const Values& arguments) {
    if (internal::CurrentEagerContext() != nullptr) return function.Call(arguments);
    const TracedFunctionPtr traced = function.Trace(internal::TypesOf(arguments));
    if (!traced->status().ok()) return traced->Call(arguments);
    const auto never = [&](const Values& same) {
      Values zeros;
      for (const Value& y : Some(traced->graph().results, 0, traced->output_names().size())) {
        if (!y.shape().is_static()) return traced->Call(same);
        zeros.push_back(Zeros(y.dtype(), y.dims()));
      }
      return zeros;
    };
    return Cond(OpaqueTrue(), traced, never, arguments);
  };
  return Function(call).Named(function.input_names(), function.output_names());
}

}  // namespace tracefuse
