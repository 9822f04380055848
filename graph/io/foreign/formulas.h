// What the tables of other formats' ops are written with, beyond graph/ops/functions.h.
//
// A model is imported before its shapes are given, so all of this copes with unknown dims. A size
// is an int64 scalar, which is a constant where it is known.
#pragma once

#include <vector>

#include "graph/ops/rules.h"

namespace tracefuse {

// Sizes and plain numbers.
using Sizes = std::vector<Input>;

// These fail the rule if `x` has no rank, or that dim is unknown.
int RankOf(const Value& x);
int AxisIn(const Value& x, int64_t axis);
int64_t KnownDim(const Value& x, int axis);
// `x`, which must have this rank. If its rank is not known yet, that is checked later.
Value OfRank(const Value& x, int rank);

Value AsSize(const Input& number);
// A tensor with one element, as a scalar.
Value AsScalar(const Value& x);
Value Dim(const Value& x, int64_t axis);
// The dims from `begin` up to `end`; both may count from the end.
Sizes DimsOf(const Value& x, int64_t begin = 0, int64_t end = INT64_MAX);
// All dims as an int64 vector. It needs no rank.
Value ShapeVector(const Value& x);
Value Vector(const Sizes& sizes);
// The scalars in a short vector of known length.
Values ElementsOf(const Value& vector);
Sizes Chained(const Sizes& a, const Sizes& b, const Sizes& c = {});
Value Product(const Sizes& sizes);
Value CeilDiv(const Input& a, const Input& b);

// 0, 1, ..., n - 1.
Value Count(const Input& n, DType dtype = DType::kInt32);
Value Filled(const Sizes& dims, const Value& scalar);
Value Reshaped(const Value& x, const Sizes& dims);
Value Squeezed(const Value& x, int64_t axis);
// A vector as axis `axis` of `rank` axes.
Value Along(const Value& vector, int axis, int rank);
Value Moved(const Value& x, int64_t from, int64_t to);
inline Value ToChannelsLast(const Value& x) { return Moved(x, 1, -1); }
inline Value ToChannelsFirst(const Value& x) { return Moved(x, -1, 1); }
// x[..., begin:end, ...] along `axis`, as in Python.
Value Sliced(const Value& x, int64_t axis, const Input& begin, const Input& end);
// With `count` equal parts along `axis`.
Values Parts(const Value& x, int64_t axis, int64_t count);
// The margins are for the axes from `first` on, and are not negative.
Value Padded(const Value& x, int first, const Sizes& low, const Sizes& high, const Input& fill = 0);
// The same with zeros or `fill`, where a negative margin crops.
Value PaddedOrCropped(Value x, int first, const Sizes& low, const Sizes& high,
                      const Input& fill = 0);
// Each slice along `axis`, `times` times in a row.
Value Repeated(const Value& x, int64_t axis, const Input& times);

// Indices into `n` elements, with the negative ones counted from the end.
Value Wrapped(const Value& indices, const Input& n);
// result[i, j] = x[i, indices[i, j]] along `axis`. The other dims must be equal.
Value TakenAlong(const Value& x, const Value& indices, int64_t axis);
// The `k` greatest or least elements along `axis`, in order, and their int32 positions.
Values Top(const Value& x, int64_t axis, const Input& k, bool greatest = true);

// 16-bit floats as float32.
Value Widened(const Value& x);
// `x + y`, or `x` if `y` is absent.
Value PlusAny(const Value& x, const Value& y);
Value Gelu(const Value& x, bool by_tanh = false);
Value HardSwish(const Value& x);

}  // namespace tracefuse
