#include "graph/io/foreign/formulas.h"

#include <algorithm>
#include <numbers>

#include "graph/base/limits.h"

namespace tracefuse {

using enum DType;

int RankOf(const Value& x) {
  Require(x.shape().has_rank(), "it needs the rank of its inputs, and the file does not fix that");
  return x.rank();
}

int AxisIn(const Value& x, int64_t axis) { return Axis(axis, RankOf(x)); }

int64_t KnownDim(const Value& x, int axis) {
  Require(x.dim(AxisIn(x, axis)) != kUnknownDim, "dim ", axis, " of ", x.type(),
          " must be fixed by the file");
  return x.dim(axis);
}

Value OfRank(const Value& x, int rank) {
  const Shape shape = WithRank(x, rank);
  return x.shape().has_rank() ? x : Call("EnsureShape", {x}, {{"shape", shape}});
}

Value AsSize(const Input& number) {
  return number.is_literal() ? number.As(kInt64) : Cast(AsScalar(number.value()), kInt64);
}

Value AsScalar(const Value& x) { return x.shape() == Shape::Scalar() ? x : Reshape(x, Dims()); }

Value ShapeVector(const Value& x) { return Call("Shape", {x}, {{"out_type", kInt64}}); }

Value Dim(const Value& x, int64_t axis) {
  if (x.shape().has_rank() && x.dim(AxisIn(x, axis)) != kUnknownDim)
    return AsSize(x.dim(AxisIn(x, axis)));
  return Index(ShapeVector(x), {axis});
}

Sizes DimsOf(const Value& x, int64_t begin, int64_t end) {
  Sizes dims;
  for (const int64_t axis : Part(Sequence(0, RankOf(x)), begin, end)) dims.push_back(Dim(x, axis));
  return dims;
}

Value Vector(const Sizes& sizes) {
  if (sizes.empty()) return Constant(Tensor(kInt64, {0}));
  Values scalars;
  for (const Input& size : sizes) scalars.push_back(AsSize(size));
  return Stack(scalars);
}

Values ElementsOf(const Value& vector) {
  if (vector.shape() == Shape::Scalar()) return {vector};
  Require(vector.rank() == 1 && vector.dim(0) >= 0 && vector.dim(0) <= 2 * kMaxRank,
          "an input must be a short vector whose length the file fixes, but is ", vector.type());
  Values elements;
  for (int64_t i = 0; i < vector.dim(0); ++i) elements.push_back(Index(vector, {i}));
  return elements;
}

Sizes Chained(const Sizes& a, const Sizes& b, const Sizes& c) {
  Sizes all = a;
  all.insert(all.end(), b.begin(), b.end());
  all.insert(all.end(), c.begin(), c.end());
  return all;
}

Value Product(const Sizes& sizes) {
  Value product;
  for (const Input& size : sizes) product = product ? product * AsSize(size) : AsSize(size);
  return product ? product : AsSize(1);
}

Value CeilDiv(const Input& a, const Input& b) {
  return FloorDiv(AsSize(a) + (AsSize(b) - 1), AsSize(b));
}

Value Count(const Input& n, DType dtype) {
  const DType index = dtype == kInt64 ? kInt64 : kInt32;
  return Cast(Call("Range", {0, Cast(AsSize(n), index), 1}), dtype);
}

Value Filled(const Sizes& dims, const Value& scalar) {
  return Call("Fill", {Vector(dims), scalar});
}

Value Reshaped(const Value& x, const Sizes& dims) { return Reshape(x, Vector(dims)); }

Value Squeezed(const Value& x, int64_t axis) {
  return Call("Squeeze", {x}, {{"squeeze_dims", Dims{axis}}});
}

Value Along(const Value& vector, int axis, int rank) {
  return Reshape(vector, With(Dims(rank, 1), axis, vector.rank() == 1 ? vector.dim(0) : -1));
}

Value Moved(const Value& x, int64_t from, int64_t to) {
  if (from == to) return x;
  Dims order = Sequence(0, RankOf(x));
  order.erase(order.begin() + AxisIn(x, from));
  order.insert(order.begin() + AxisIn(x, to), AxisIn(x, from));
  return std::ranges::is_sorted(order) ? x : Transpose(x, order);
}

Value Sliced(const Value& x, int64_t axis, const Input& begin, const Input& end) {
  Require(axis >= -kMaxRankInFile / 2 && axis < kMaxRankInFile / 2, "axis ", axis,
          " is out of range");
  if (x.shape().has_rank()) axis = AxisIn(x, axis);
  // A negative axis comes after an ellipsis.
  const int64_t count = axis >= 0 ? axis + 1 : 1 - axis;
  const int64_t place = axis >= 0 ? axis : 1;
  const int64_t whole = ((int64_t{1} << count) - 1) ^ (int64_t{1} << place);
  const auto at_place = [&](const Input& bound) {
    Sizes bounds(count, 0);
    bounds[place] = bound;
    return Vector(bounds);
  };
  return Call("StridedSlice", {x, at_place(begin), at_place(end), Dims(count, 1)},
              {{"begin_mask", whole}, {"end_mask", whole}, {"ellipsis_mask", axis >= 0 ? 0 : 1}});
}

Values Parts(const Value& x, int64_t axis, int64_t count) {
  return CallMulti("Split", {axis, x}, {{"num_split", count}});
}

Value Padded(const Value& x, int first, const Sizes& low, const Sizes& high, const Input& fill) {
  Require(first + low.size() <= RankOf(x), "it cannot pad ", low.size(), " axes of ", x.type());
  Sizes margins(2 * x.rank(), 0);
  for (size_t i = 0; i < low.size(); ++i) {
    margins[2 * (first + i)] = low[i];
    margins[2 * (first + i) + 1] = high[i];
  }
  const Value pairs = Reshape(Vector(margins), {x.rank(), 2});
  if (KnownInts(pairs) == Dims(margins.size(), 0)) return x;
  return Call("PadV2", {x, pairs, fill});
}

Value PaddedOrCropped(Value x, int first, const Sizes& low, const Sizes& high, const Input& fill) {
  Sizes added[2];
  Values removed[2];
  for (const int side : {0, 1}) {
    for (const Input& margin : side == 0 ? low : high) {
      added[side].push_back(Maximum(AsSize(margin), 0));
      removed[side].push_back(Maximum(0 - AsSize(margin), 0));
    }
  }
  x = Padded(x, first, added[0], added[1], fill);
  for (int i = 0; i < low.size(); ++i) {
    if (KnownInt(removed[0][i]) != 0 || KnownInt(removed[1][i]) != 0)
      x = Sliced(x, first + i, removed[0][i], Dim(x, first + i) - removed[1][i]);
  }
  return x;
}

Value Repeated(const Value& x, int64_t axis, const Input& times) {
  if (KnownInt(AsSize(times)) == 1) return x;
  axis = AxisIn(x, axis);
  const Value copies =
      BroadcastTo(ExpandDims(x, axis + 1),
                  Vector(Chained(DimsOf(x, 0, axis + 1), {times}, DimsOf(x, axis + 1))));
  return Reshaped(copies,
                  Chained(DimsOf(x, 0, axis), {Dim(x, axis) * AsSize(times)}, DimsOf(x, axis + 1)));
}

Value Wrapped(const Value& indices, const Input& n) {
  if (const Tensor* known = indices.constant()) {
    const Dims numbers = known->ToInts();
    const int64_t negative = std::ranges::count_if(numbers, [](int64_t i) { return i < 0; });
    if (negative == 0) return indices;
    if (negative == known->size()) return indices + Cast(n, indices.dtype());
  }
  return Select(indices < 0, indices + Cast(n, indices.dtype()), indices);
}

Value TakenAlong(const Value& x, const Value& indices, int64_t axis) {
  const int last = RankOf(x) - 1;
  return Moved(Gather(Moved(x, axis, -1), Moved(indices, axis, -1), last, last), -1, axis);
}

Values Top(const Value& x, int64_t axis, const Input& k, bool greatest) {
  const auto ordered = [&](const Value& y) { return greatest ? y : IsFloat(y.dtype()) ? -y : ~y; };
  const Values top = CallMulti("TopKV2", {ordered(Moved(x, axis, -1)), Cast(AsSize(k), kInt32)});
  return {Moved(ordered(top[0]), -1, axis), Moved(top[1], -1, axis)};
}

Value Widened(const Value& x) { return x ? Cast(x, ComputeDType(x.dtype())) : x; }

Value PlusAny(const Value& x, const Value& y) { return y ? x + y : x; }

Value Gelu(const Value& x, bool by_tanh) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  // The usual 1 + erf and 1 + tanh would lose most of their digits where x is below -3.
  if (by_tanh) return x * Sigmoid((x + x * x * x * 0.044715) * (2 * sqrt2 * inv_sqrtpi));
  return x * 0.5 * Erfc(x * (-1 / sqrt2));
}

Value HardSwish(const Value& x) { return x * Clip(x * (1.0 / 6) + 0.5, 0, 1); }

}  // namespace tracefuse
