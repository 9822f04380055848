// The evaluator's loops, one function per group of primitives. Internal to the evaluator.
//
// To keep the code small, arithmetic is only written for four "lane" types: float, double, int64_t
// and uint64_t. Other dtypes are widened before, and narrowed after.
#pragma once

#include <cmath>
#include <type_traits>

#include "graph/ir/graph.h"

namespace tracefuse::evaluator {

using Tensors = absl::Span<const Tensor>;

// Each takes a node that the builder has checked, and throws std::bad_alloc without memory.
Tensor Elementwise(const NodeSpec& node, Tensors inputs);
Tensor Move(const NodeSpec& node, Tensors inputs);
Tensor Accumulate(const NodeSpec& node, Tensors inputs);

// As Primitive::kConvert.
Tensor Convert(const Tensor& x, DType dtype);
Tensor Transpose(const Tensor& x, DimsView permutation);

DType LaneDType(DType dtype);
inline Tensor Widen(const Tensor& x) { return Convert(x, LaneDType(x.dtype())); }

// Calls `visit.operator()<T>()` with the lane type of `dtype`.
template <typename Visitor>
void VisitLane(DType dtype, Visitor&& visit) {
  switch (LaneDType(dtype)) {
    case DType::kFloat32:
      return visit.template operator()<float>();
    case DType::kFloat64:
      return visit.template operator()<double>();
    case DType::kInt64:
      return visit.template operator()<int64_t>();
    default:
      return visit.template operator()<uint64_t>();
  }
}

// The type in which sums and products of T wrap instead of overflowing.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <typename T>
T Max(T a, T b) {
  return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression): true for a NaN.
}

template <typename T>
T Min(T a, T b) {
  return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression): true for a NaN.
}

// Steps `index` through `dims` in row-major order. Returns false when it is back at zero.
inline bool Advance(Dims& index, DimsView dims) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < dims[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace tracefuse::evaluator
