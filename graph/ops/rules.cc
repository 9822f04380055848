#include "graph/ops/rules.h"

#include <algorithm>

#include "graph/base/size.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse {

Dims Ints(const Value& x) {
  const std::optional<Dims> ints = KnownInts(x);
  Require(ints.has_value(), "the value of '", x.name(), "' must be known when the graph is built");
  return ints.value_or(Dims());
}

int64_t Int(const Value& x) {
  KnownInt(x);
  return Ints(x)[0];
}

std::optional<double> UniformValue(const Value& x) {
  Value source = x;
  while (source.node() != nullptr && (source.node()->primitive() == Primitive::kBroadcast ||
                                      source.node()->primitive() == Primitive::kReshape)) {
    source = source.node()->input(0);
  }
  const Tensor* tensor = source.constant();
  if (tensor == nullptr || tensor->size() != 1 || IsComplex(x.dtype())) return std::nullopt;
  return tensor->DoubleAt(0);
}

Decomposition As(Primitive primitive) {
  return [primitive](Op op) { return Values{prim::Elementwise(primitive, op.inputs)}; };
}

double FiniteIdentity(Combiner combiner, DType dtype) {
  double greatest = std::numeric_limits<double>::max();
  if (dtype == DType::kFloat32) greatest = std::numeric_limits<float>::max();
  if (dtype == DType::kFloat16) greatest = 65504;
  if (dtype == DType::kBFloat16) greatest = 0x1.FEp127;
  return std::clamp(prim::IdentityOf(combiner, dtype), -greatest, greatest);
}

Value Full(DType dtype, const Dims& dims, double value) {
  return prim::Broadcast(Scalar(value, dtype), dims);
}

Value IndexTable(DimsView indices) { return Input(Dims(indices.begin(), indices.end())).As(); }

Value RealTable(DType dtype, Dims dims, const std::vector<double>& values) {
  if (dtype == DType::kFloat64) return Constant(Tensor::Of(std::move(dims), values));
  return Cast(Tensor::Of(std::move(dims), std::vector<float>(values.begin(), values.end())), dtype);
}

Value Positions(const Dims& dims, int axis, DType dtype) {
  axis = Axis(axis, std::ssize(dims));
  const Dims line = With(Dims(dims.size(), 1), axis, dims[axis]);
  const bool wide = dtype == DType::kInt64 || Most(dims[axis]) > INT32_MAX;
  return Cast(prim::Iota(wide ? DType::kInt64 : DType::kInt32, line, axis), dtype);
}

Value AlongAxis(const Value& x, int axis, int rank) {
  return prim::Reshape(x, With(Dims(rank, 1), axis, x.dim(0)));
}

Value SliceAxis(const Value& x, int axis, int64_t start, int64_t count, int64_t stride) {
  return prim::Slice(x, With(Dims(x.rank(), 0), axis, count == 0 ? 0 : start),
                     With(Dims(x.rank(), 1), axis, stride), With(x.dims(), axis, count));
}

Value ReverseAxis(const Value& x, int axis) {
  return SliceAxis(x, axis, Dim(x.dim(axis)) - 1, x.dim(axis), -1);
}

Value MoveAxis(const Value& x, int from, int to) {
  Dims order = Sequence(0, x.rank());
  from = Axis(from, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + Axis(to, x.rank()), from);
  return prim::Transpose(x, order);
}

Value PadOrCrop(const Value& x, const Dims& low, const Dims& high, double fill) {
  Dims starts = low;
  Dims kept = low;
  Dims before = low;
  Dims after = low;
  for (int i = 0; i < x.rank(); ++i) {
    const Dim total = Dim(x.dim(i)) + low[i] + high[i];
    starts[i] = Clamped(0 - Dim(low[i]), 0, x.dim(i));
    before[i] = Clamped(low[i], 0, Larger(total, 0));
    kept[i] = Smaller(Dim(x.dim(i)) - starts[i], total - before[i]);
    after[i] = total - before[i] - kept[i];
  }
  return prim::Pad(prim::Slice(x, starts, Dims(x.rank(), 1), kept), Scalar(fill, x.dtype()), before,
                   after);
}

Value PadAxis(const Value& x, int axis, int64_t low, int64_t high, double fill) {
  const Dims none(x.rank(), 0);
  return PadOrCrop(x, With(none, axis, low), With(none, axis, high), fill);
}

Value ReduceKeeping(const Value& x, Combiner combiner, const Dims& axes) {
  Dims kept = x.dims();
  for (const int64_t axis : axes) kept[axis] = 1;
  return prim::Reshape(prim::Reduce(x, combiner, axes), kept);
}

Value ReduceAll(const Value& x, Combiner combiner) {
  return prim::Reduce(x, combiner, Sequence(0, x.rank()));
}

Value AsIndices(const Value& indices, int64_t limit) {
  const bool narrow = SizeOf(indices.dtype()) < 4 || indices.dtype() == DType::kInt32;
  return prim::Convert(indices, narrow && Most(limit) <= INT32_MAX ? DType::kInt32 : DType::kInt64);
}

void CheckRange(const Value& indices, int64_t low, int64_t limit, const char* what) {
  if (ElementCount(indices.dims()) == 0) return;
  if (const Tensor* known = indices.constant()) {
    if (std::ranges::all_of(known->ToInts(),
                            [&](int64_t i) { return i >= Most(low) && i < Least(limit); }))
      return;
  }
  const Value least = Cast(ReduceAll(indices, Combiner::kMin), DType::kInt64);
  const Value most = Cast(ReduceAll(indices, Combiner::kMax), DType::kInt64);
  prim::Check((least >= low) & (most < limit), Select(least < low, least, most),
              Cat(what, " {} is out of range [", Dim(low), ", ", Dim(limit), ")"));
}

Value GatherInRows(const Value& x, const Value& indices) {
  const int64_t count = ElementCount(x.dims());
  const Value columns = AsIndices(indices, count);
  return prim::Gather(prim::Reshape(x, {count}),
                      Positions(indices.dims(), 0, columns.dtype()) * x.dim(1) + columns, 0);
}

Value OnParts(const Value& z, absl::FunctionRef<Value(const Value&)> function) {
  if (!IsComplex(z.dtype())) return function(z);
  const Value real = function(Real(z));
  return Complex(real, function(Imag(z)));
}

Value ScatterRows(const Value& x, const Value& indices, const Value& updates, Combiner combiner) {
  if (IsComplex(x.dtype()) && combiner != Combiner::kReplace) {
    Require(combiner == Combiner::kAdd, "complex numbers can only be added or replaced here");
    const Value real = ScatterRows(Real(x), indices, Real(updates), combiner);
    return Complex(real, ScatterRows(Imag(x), indices, Imag(updates), combiner));
  }
  const int64_t count = ElementCount(indices.dims());
  const int64_t width = ElementCount(Part(x.dims(), 1));
  const Value rows =
      prim::Scatter(prim::Reshape(x, {x.dim(0), width}), prim::Reshape(AsIndices(indices), {count}),
                    prim::Reshape(updates, {count, width}), combiner);
  return prim::Reshape(rows, x.dims());
}

Value ScatterAddAxis(const Value& updates, const Value& indices, int axis, int64_t length) {
  const Value rows = MoveAxis(updates, axis, 0);
  const Value zeros = Full(rows.dtype(), With(rows.dims(), 0, length), 0);
  return MoveAxis(ScatterRows(zeros, indices, rows, Combiner::kAdd), 0, axis);
}

HostKernel Interpreted(std::string op) {
  return [op = std::move(op)](const AttrMap& attrs, absl::Span<const Tensor> inputs) {
    return EvaluateOp({.op = op, .attrs = attrs}, inputs);
  };
}

Value Unbroadcast(const Value& gradient, const Value& x) {
  if (!gradient.shape().is_static() || !x.shape().is_static()) {
    const Value shape = ShapeOf(x);
    return Reshape(Sum(gradient, Call("BroadcastGradientArgs", {shape, ShapeOf(gradient)})), shape);
  }
  Dims axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    const int own = axis - (gradient.rank() - x.rank());
    if (own < 0 || x.dim(own) != gradient.dim(axis)) axes.push_back(axis);
  }
  return ReshapeLike(axes.empty() ? gradient : Sum(gradient, axes), x);
}

Value ReshapeLike(const Value& gradient, const Value& x) {
  return x.shape().is_static() && gradient.shape() == x.shape() ? gradient
                                                                : Reshape(gradient, ShapeOf(x));
}

void AssertThat(const Value& holds, const std::string& message) {
  Tensor text(DType::kString, {});
  text.mutable_elements<std::string>()[0] = message;
  CallMulti("Assert", {holds, text});
}

Value CallWithAttrs(absl::string_view name, absl::Span<const Input> inputs, Op op, AttrMap more) {
  for (const AttrDef& attr : FindOp(name)->attrs) {
    const Attr* value = op.attrs.Find(attr.name);
    if (value != nullptr && !std::holds_alternative<DType>(*value) &&
        more.Find(attr.name) == nullptr) {
      more.Set(attr.name, *value);
    }
  }
  return Call(name, inputs, std::move(more));
}

int NeedRank(const Value& x) {
  Require(x.shape().has_rank(), "its gradient needs the rank of '", x.name(), "'");
  return x.rank();
}

}  // namespace tracefuse
