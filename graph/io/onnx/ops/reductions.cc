// ONNX's reductions, scans, softmax and losses.
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

struct Reduction {
  Value operator()(const char* name, const Value& x, bool always_keeps = false) const {
    return Call(name, {x, axes}, {{"keep_dims", keeps || always_keeps}});
  }
  Value axes;
  bool keeps;
};

// No axes stand for all of them, unless the node says that they stand for none.
Reduction ReductionOf(const Operator& op) {
  Value axes = op.IntsOrInput("axes", 1);
  const bool is_literal = op.Flag("noop_with_empty_axes");
  if (!axes || (!is_literal && axes.dim(0) == 0)) {
    axes = is_literal ? Vector({}) : Count(Call("Rank", {op[0]}));
  } else if (!is_literal && axes.rank() != 0) {
    KnownDim(axes, 0);
  }
  return {axes, op.Flag("keepdims", true)};
}

// Applies a formula for floats to numbers of any type.
Value AsFloats(const Value& x, absl::FunctionRef<Value(const Value&)> formula) {
  return Cast(formula(IsFloat(x.dtype()) ? x : Cast(x, kFloat64)), x.dtype());
}

Value LogSumExp(const Value& x, const Reduction& reduce) {
  const auto finite = [](const Value& most) { return Select(IsFinite(most), most, 0); };
  return Log(reduce("Sum", Exp(x - finite(reduce("Max", x, true))))) + finite(reduce("Max", x));
}

Value Extreme(Operator& op, const char* name) {
  const int64_t axis = op.Int("axis", 0);
  const Value place = op.Flag("select_last_index")
                          ? Dim(op[0], axis) - 1 - Call(name, {Reverse(op[0], {axis}), axis})
                          : Call(name, {op[0], axis});
  return op.Flag("keepdims", true) ? ExpandDims(place, axis) : place;
}

// Applies a function of rows along an axis. Before opset 13, a row is all axes from that one on.
Value OnRows(const Value& x, int64_t axis, int64_t opset, Value (*function)(const Value&)) {
  if (axis == -1 || AxisIn(x, axis) == x.rank() - 1) return function(x);
  if (opset >= 13) return Moved(function(Moved(x, axis, -1)), -1, axis);
  return Reshaped(function(Reshaped(x, Chained(DimsOf(x, 0, axis), {Product(DimsOf(x, axis))}))),
                  DimsOf(x));
}

Value OnRows(const Operator& op, Value (*function)(const Value&)) {
  return OnRows(op[0], op.Int("axis", op.opset < 13 ? 1 : -1), op.opset, function);
}

Value SoftmaxOfRows(const Value& x) { return Softmax(x); }

// The greatest element's term is left out of the sum, so that a probability near 1 keeps the digits
// of its logarithm.
Value LogSoftmaxOfRows(const Value& x) {
  const Value shifted = x - Max(x, -1, true);
  const Value is_greatest = Cast(Equal(shifted, 0), x.dtype());
  return shifted -
         Log1p(Sum(Exp(shifted) - is_greatest, -1, true) + (Sum(is_greatest, -1, true) - 1));
}

Value Hardmax(const Value& x) {
  return Cast(Equal(ExpandDims(ArgMax(x, -1), -1), Count(Dim(x, -1))), x.dtype());
}

Value LikelihoodLoss(const Operator& op, const Value& log_p) {
  const Value counts = op.Has("ignore_index")
                           ? NotEqual(Cast(op[1], kInt64), op.Int("ignore_index"))
                           : Equal(op[1], op[1]);
  const Value label = Select(counts, op[1], 0);
  const Value picked = Squeezed(TakenAlong(log_p, ExpandDims(label, 1), 1), 1);
  const Value weight = Select(counts, op[2] ? Gather(op[2], label) : Scalar(1, log_p.dtype()), 0);
  const Value loss = Select(counts, -picked * weight, 0);
  const std::string reduction = op.Choice("reduction", {"mean", "sum", "none"});
  return reduction == "none" ? loss : reduction == "sum" ? Sum(loss) : Sum(loss) / Sum(weight);
}

void AddReduces(OpTable& ops) {
  const auto add = [&](const char* name, Value (*rule)(const Value&, const Reduction&)) {
    ops.AddClosure(Cat("Reduce", name, "(data axes?) axes keepdims noop_with_empty_axes"),
                   [rule](Operator& op) { return Values{rule(op[0], ReductionOf(op))}; })
        .InFloat32();
  };
  using X = const Value&;
  using R = const Reduction&;
  add("Sum", [](X x, R reduce) { return reduce("Sum", x); });
  add("Mean", [](X x, R reduce) { return reduce("Mean", x); });
  add("Prod", [](X x, R reduce) { return reduce("Prod", x); });
  add("Max", [](X x, R reduce) { return reduce(x.dtype() == kBool ? "Any" : "Max", x); });
  add("Min", [](X x, R reduce) { return reduce(x.dtype() == kBool ? "All" : "Min", x); });
  add("L1", [](X x, R reduce) { return reduce("Sum", Abs(x)); });
  add("SumSquare", [](X x, R reduce) { return reduce("Sum", Square(x)); });
  add("L2", [](X x, R reduce) {
    return AsFloats(x, [&](X y) { return Sqrt(reduce("Sum", Square(y))); });
  });
  add("LogSum",
      [](X x, R reduce) { return AsFloats(x, [&](X y) { return Log(reduce("Sum", y)); }); });
  add("LogSumExp",
      [](X x, R reduce) { return AsFloats(x, [&](X y) { return LogSumExp(y, reduce); }); });
  ops.Add("ArgMax(data) axis keepdims select_last_index",
          [](Operator& op) { return Extreme(op, "ArgMax"); });
  ops.Add("ArgMin(data) axis keepdims select_last_index",
          [](Operator& op) { return Extreme(op, "ArgMin"); });
}

Value Scan(const Operator& op, const char* name) {
  return Call(name, {op[0], AsScalar(op[1])},
              {{"exclusive", op.Flag("exclusive")}, {"reverse", op.Flag("reverse")}});
}

}  // namespace

Value SoftmaxOf(const Value& x, int64_t axis, int64_t opset) {
  if (x.shape().has_rank() || axis == -1 || opset < 13)
    return OnRows(x, axis, opset, SoftmaxOfRows);
  const Value weights = Exp(x - Max(x, axis, true));
  return weights / Sum(weights, axis, true);
}

void AddReductionOps(OpTable& ops) {
  AddReduces(ops);
  ops.Add("CumSum(x axis) exclusive reverse", [](Operator& op) { return Scan(op, "Cumsum"); });
  ops.Add("CumProd(x axis) exclusive reverse", [](Operator& op) { return Scan(op, "Cumprod"); });
  ops.Add("LogCumSumExp(X) axis",
          [](Operator& op) { return Call("CumulativeLogsumexp", {op[0], op.Int("axis", 0)}); });
  ops.Add("Softmax(input) axis",
          [](Operator& op) {
            return SoftmaxOf(op[0], op.Int("axis", op.opset < 13 ? 1 : -1), op.opset);
          })
      .InFloat32();
  ops.Add("LogSoftmax(input) axis", [](Operator& op) { return OnRows(op, LogSoftmaxOfRows); })
      .InFloat32();
  ops.Add("Hardmax(input) axis", [](Operator& op) { return OnRows(op, Hardmax); });
  ops.Add("NegativeLogLikelihoodLoss(input target weight?) ignore_index reduction",
          [](Operator& op) { return LikelihoodLoss(op, op[0]); })
      .InFloat32();
  ops.Add("SoftmaxCrossEntropyLoss(scores labels weights?) ignore_index reduction",
          [](Operator& op) {
            const Value log_p = OnRows(op[0], 1, 13, LogSoftmaxOfRows);
            return Values{LikelihoodLoss(op, log_p), log_p};
          })
      .InFloat32();
}

}  // namespace tracefuse::onnx
