// Reductions, scans, softmax and losses.
#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

Dims SortedAxes(Dims axes, int rank) {
  for (int64_t& axis : axes) axis = Axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

Dims AxesOf(Op op) { return SortedAxes(Ints(op[1]), NeedRank(op[0])); }

Shape ReducedShape(Op op) {
  const bool keep = op.attrs.Bool("keep_dims");
  const std::optional<Dims> known = KnownInts(op[1]);
  if (!op[0].shape().has_rank()) return {};
  if (!known) return keep ? Shape::OfRank(op[0].rank()) : Shape();
  const Dims axes = SortedAxes(*known, op[0].rank());
  Dims dims;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (!reduced || keep) dims.push_back(reduced ? 1 : op[0].dim(axis));
  }
  return dims;
}

// Halves each row until one element is left.
Value ComplexProduct(Value x, const Dims& axes) {
  for (const int64_t axis : axes) {
    Require(!Varies(x.dim(axis)), "a product of complex numbers needs a fixed length");
    if (x.dim(axis) == 0) x = PadAxis(x, axis, 0, 1, 1);
    while (x.dim(axis) > 1) {
      x = PadAxis(x, axis, 0, x.dim(axis) % 2, 1);
      const int64_t half = x.dim(axis) / 2;
      x = SliceAxis(x, axis, 0, half) * SliceAxis(x, axis, half, half);
    }
  }
  return x;
}

Value Reduced(Op op, const Value& x, Combiner combiner) {
  const Dims axes = AxesOf(op);
  if (IsComplex(x.dtype()) && combiner == Combiner::kMul)
    return prim::Reshape(ComplexProduct(x, axes), op.dims());
  return prim::Reshape(
      OnParts(x, [&](const Value& part) { return prim::Reduce(part, combiner, axes); }), op.dims());
}

OpDefiner Reduction(OpLibrary& ops, const char* name, const std::string& dtypes,
                    Combiner combiner) {
  const std::string type = dtypes == "bool" ? dtypes : "T";
  return ops
      .Define(name, "(input: " + type + ", static reduction_indices: Tidx) -> output: " + type +
                        "; Tidx: index, keep_dims = false" + (type == "T" ? ", T: " + dtypes : ""))
      .Shape(ReducedShape)
      .Lower([combiner](Op op) { return Reduced(op, op[0], combiner); })
      .Batch(batching::AlongAxes(-1))
      .VariableDims();
}

// `y`, which has the result's shape, with the reduced axes back at size 1.
Value Kept(Op op, Value y) {
  if (op.attrs.Bool("keep_dims")) return y;
  for (const int64_t axis : AxesOf(op)) y = ExpandDims(y, axis);
  return y;
}

Value Spread(Op op, const Value& dy) { return BroadcastTo(Kept(op, dy), ShapeOf(op[0])); }

Value ExtremeGradient(Op op, Value y, Value dy) {
  const Value chosen = Cast(Equal(op[0], Kept(op, y)), dy.dtype());
  return chosen * (Kept(op, dy) / Sum(chosen, op[1], true));
}

Value LowerMean(Op op) {
  int64_t count = 1;
  for (const int64_t axis : AxesOf(op)) count = Dim(count) * op[0].dims()[axis];
  if (!IsInteger(op.dtype())) return Reduced(op, op[0], Combiner::kAdd) / count;
  const DType wide = IsSigned(op.dtype()) ? DType::kInt64 : DType::kUInt64;
  return Cast(Reduced(op, Cast(op[0], wide), Combiner::kAdd) / int64_t{Larger(count, 1)},
              op.dtype());
}

// Multiplies the other elements without dividing, so that zeros are harmless.
Value ProductGradient(Op op, Value, Value dy) {
  Value gradient = Kept(op, dy);
  Value x = op[0];
  for (const int64_t axis : AxesOf(op)) {
    const Value before = Call("Cumprod", {x, axis}, {{"exclusive", true}});
    const Value after = Call("Cumprod", {x, axis}, {{"exclusive", true}, {"reverse", true}});
    gradient = gradient * Conj(before * after);
    x = Prod(x, axis, true);
  }
  return gradient;
}

void DefineReductions(OpLibrary& ops) {
  Reduction(ops, "Sum", "number", Combiner::kAdd).Gradient([](Op op, Value, Value dy) {
    return Spread(op, dy);
  });
  Reduction(ops, "Prod", "number", Combiner::kMul).Gradient(ProductGradient);
  Reduction(ops, "Max", "real", Combiner::kMax).Gradient(ExtremeGradient);
  Reduction(ops, "Min", "real", Combiner::kMin).Gradient(ExtremeGradient);
  Reduction(ops, "All", "bool", Combiner::kMin).NoGradient();
  Reduction(ops, "Any", "bool", Combiner::kMax).NoGradient();
  Reduction(ops, "Mean", "number", Combiner::kAdd)
      .InFloat32()
      .Lower(LowerMean)
      .Gradient([](Op op, Value, Value dy) {
        // A 16-bit float may not hold the count, nor an int32.
        const DType wide = ComputeDType(dy.dtype());
        const Value count = Prod(Cast(Gather(ShapeOf(op[0]), AxesOf(op)), DType::kInt64));
        return Spread(op, Cast(Cast(dy, wide) / Cast(count, wide), dy.dtype()));
      });
  Reduction(ops, "EuclideanNorm", "inexact", Combiner::kAdd)
      .InFloat32()
      .Lower([](Op op) { return Sqrt(Reduced(op, op[0] * Conj(op[0]), Combiner::kAdd)); })
      .Gradient([](Op op, Value y, Value dy) { return op[0] * Kept(op, dy / y); });
  ops.Define("L2Loss(t: T) -> output: T; T: floating")
      .Shape(ScalarShape)
      .InFloat32()
      .Lower([](Op op) { return Sum(Square(op[0])) * 0.5; })
      .Gradient([](Op op, Value, Value dy) { return op[0] * dy; })
      .Batch(batching::Decomposed())
      .VariableDims();

  for (const auto& [name, combiner] :
       {std::pair("ArgMax", Combiner::kMax), {"ArgMin", Combiner::kMin}}) {
    ops.Define(name,
               "(input: T, static dimension: Tidx) -> output: output_type; T: real|bool, Tidx: "
               "integer, "
               "output_type: integer = int64")
        .Shape([](Op op) {
          const std::optional<int64_t> axis = KnownInt(op[1]);
          if (!axis && HasRankAtLeast(op[0], 1)) return Shape::OfRank(op[0].rank() - 1);
          Require(!axis || op[0].dim(static_cast<int>(*axis)) != 0,
                  "the axis to search is empty in ", op[0].shape());
          return ReducedShape(op);
        })
        .NoGradient()
        .Lower([combiner](Op op) {
          const int axis = Axis(Int(op[1]), op[0].rank());
          prim::CheckAtMost(1, op[0].dim(axis), "the axis to search is empty");
          RequireFits(Most(op[0].dim(axis)) - 1, op.dtype(), "the last index");
          const Value& x = op[0];
          // TensorFlow passes over a NaN, and takes the first element if it finds nothing better.
          const double worst = prim::IdentityOf(combiner, x.dtype());
          const Value best =
              ReduceKeeping(IsFloat(x.dtype()) ? Select(IsNan(x), worst, x) : x, combiner, {axis});
          const Value positions = Positions(
              x.dims(), axis, Most(x.dim(axis)) > INT32_MAX ? DType::kInt64 : DType::kInt32);
          const Value first = Min(Select(Equal(x, best), positions, x.dim(axis)), axis);
          if (!IsFloat(x.dtype())) return Cast(first, op.dtype());
          return Cast(Select(Equal(prim::Reshape(best, op.dims()), worst), 0, first), op.dtype());
        })
        .Batch(batching::AlongAxes(-1))
        .VariableDims();
  }
}

OpDefiner Scan(OpLibrary& ops, const char* name, const std::string& dtypes, Combiner combiner) {
  return ops
      .Define(name,
              "(x: T, static axis: Tidx) -> out: T; Tidx: index, exclusive = false, reverse = "
              "false, T: " +
                  dtypes)
      .Shape(SameShape)
      .Lower([combiner](Op op) {
        const int axis = Axis(Int(op[1]), op[0].rank());
        const auto oriented = [&](const Value& x) {
          return op.attrs.Bool("reverse") ? ReverseAxis(x, axis) : x;
        };
        Value x = oriented(op[0]);
        if (op.attrs.Bool("exclusive"))
          x = PadAxis(x, axis, 1, -1, prim::IdentityOf(combiner, x.dtype()));
        if (IsComplex(x.dtype()) && combiner == Combiner::kMul) {
          for (int64_t step = 1; step < Most(x.dim(axis)); step *= 2)
            x = x * PadAxis(x, axis, step, -step, 1);
          return oriented(x);
        }
        return oriented(
            OnParts(x, [&](const Value& part) { return prim::Scan(part, combiner, axis); }));
      })
      .Batch(batching::AlongAxes(-1))
      .VariableDims();
}

Value ScanBack(const char* name, Op op, const Value& x) {
  return CallWithAttrs(name, {x, op[1]}, op, {{"reverse", !op.attrs.Bool("reverse")}});
}

// dx[i] is the product before i, times r[i] = dy[i] + x[i+1] * r[i+1]. Each step doubles how far
// that recurrence reaches. Nothing is divided, so derivatives of every order are right at zeros.
Value RunningProductGradient(Op op, Value /*y*/, Value dy) {
  const Value x = Conj(Cast(op[0], ComputeDType(dy.dtype())));
  const Value& axis = op[1];
  const int64_t direction = op.attrs.Bool("reverse") ? 1 : -1;
  const auto ahead = [&](const Value& v, int64_t step) {
    return Call("Roll", {v, direction * step, axis});
  };
  const Value remaining = Call("Cumsum", {Cast(OnesLike(x), DType::kInt32), axis},
                               {{"exclusive", true}, {"reverse", !op.attrs.Bool("reverse")}});
  Value r = Cast(dy, x.dtype());
  if (op.attrs.Bool("exclusive")) r = Select(remaining > 0, ahead(r, 1), 0);
  const std::optional<int64_t> known = KnownInt(axis);
  const int64_t length =
      known && x.shape().has_rank() ? x.dim(Axis(*known, x.rank())) : kUnknownDim;
  // Where the length is not known yet, the steps beyond it fold away once it is.
  const Value size =
      length == kUnknownDim
          ? Gather(ShapeOf(x), FloorMod(Cast(axis, DType::kInt32), Call("Rank", {x})))
          : Value();
  Value factor = ahead(x, 1);
  for (int64_t step = 1; step < (size ? INT32_MAX : Most(length)); step *= 2) {
    const Value further = Select(remaining >= step, r + factor * ahead(r, step), r);
    r = size ? Select(size > step, further, r) : further;
    factor = Select(remaining - step >= step, factor * ahead(factor, step), 0);
  }
  const Value before = CallWithAttrs("Cumprod", {x, axis}, op, {{"exclusive", true}});
  return Cast(Call("MulNoNan", {r, before}), dy.dtype());
}

void DefineScans(OpLibrary& ops) {
  Scan(ops, "Cumsum", "number", Combiner::kAdd).Gradient([](Op op, Value, Value dy) {
    return ScanBack("Cumsum", op, dy);
  });
  Scan(ops, "Cumprod", "number", Combiner::kMul).Gradient(RunningProductGradient);
  Scan(ops, "CumulativeLogsumexp", "floating", Combiner::kLogAddExp)
      .Gradient([](Op op, Value y, Value dy) {
        const auto positive_part = [&](const Value& d) {
          return Exp(ScanBack("CumulativeLogsumexp", op,
                              Select((d > 0) & IsFinite(y), Log(d) - y, -kInfinity)) +
                     op[0]);
        };
        return positive_part(dy) - positive_part(-dy);
      });
}

Shape RowsShape(Op op) {
  HasRankAtLeast(op[0], 1);
  return op[0].shape();
}

Value Shifted(const Value& logits) { return logits - Max(logits, -1, true); }

Values LossGradient(Op op, const Values& ys, const Values& dys) {
  const Value p = Softmax(op[0]);
  const Value dloss = ExpandDims(dys[0], -1);
  const Value dlogits = dloss * ys[1] + (dys[1] - Sum(dys[1] * p, -1, true)) * p;
  if (!IsFloat(op[1].dtype())) return {dlogits, {}};
  return {Unbroadcast(dlogits, op[0]), Unbroadcast(-dloss * LogSoftmax(op[0]) - dys[1], op[1])};
}

void DefineSoftmax(OpLibrary& ops) {
  ops.Define("Softmax(logits: T) -> softmax: T; T: floating")
      .Shape(RowsShape)
      .InFloat32()
      .Lower([](Op op) {
        const Value weights = Exp(Shifted(op[0]));
        return weights * Reciprocal(Sum(weights, -1, true));
      })
      .Gradient([](Op, Value y, Value dy) { return (dy - Sum(dy * y, -1, true)) * y; })
      .Batch(batching::Leading(1))
      .VariableDims();
  ops.Define("LogSoftmax(logits: T) -> logsoftmax: T; T: floating")
      .Shape(RowsShape)
      .InFloat32()
      .Lower([](Op op) {
        const Value shifted = Shifted(op[0]);
        return shifted - Log(Sum(Exp(shifted), -1, true));
      })
      .Gradient([](Op, Value y, Value dy) { return dy - Sum(dy, -1, true) * Exp(y); })
      .Batch(batching::Leading(1))
      .VariableDims();
  ops.Define(
         "SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> loss: T, backprop: T; T: "
         "floating")
      .Shape([](Op op) {
        const Shape shape = MergeShapes(BroadcastShape(op), Shape::OfRank(2));
        return Types{{.shape = Dims{shape.dim(0)}}, {.shape = shape}};
      })
      .InFloat32()
      .Lower([](Op op) {
        const Value log_p = LogSoftmax(prim::Broadcast(op[0], op.types[1].shape.dims()));
        return Values{Sum(op[1] * -log_p, 1), Exp(log_p) - op[1]};
      })
      .Gradient(LossGradient)
      .Batch(batching::Decomposed())
      .VariableDims();
  ops.Define(
         "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> loss: T, backprop: "
         "T; T: floating, Tlabels: index")
      .Shape([](Op op) {
        const int64_t batch =
            MergeDims(WithRank(op[0], 2)[0], WithRank(op[1], 1)[0], "the batch sizes");
        return Types{{.shape = Dims{batch}}, {.shape = Dims{batch, op[0].dim(1)}}};
      })
      .InFloat32()
      .Lower([](Op op) {
        CheckRange(op[1], 0, op[0].dim(1), "label");
        const Value log_p = LogSoftmax(op[0]);
        const Value is_label =
            Equal(Positions(op[0].dims(), 1, op[1].dtype()), ExpandDims(op[1], 1));
        return Values{Sum(Select(is_label, -log_p, 0), 1),
                      Exp(log_p) - Cast(is_label, log_p.dtype())};
      })
      .Gradient(LossGradient)
      .Batch(batching::Folded({0, 1}))
      .VariableDims();
}

}  // namespace

void RegisterReductionOps(OpLibrary& ops) {
  DefineReductions(ops);
  DefineScans(ops);
  DefineSoftmax(ops);
}

}  // namespace tracefuse
