// What decompositions and gradients share. An op family's file includes only this.
#pragma once

#include <limits>

#include "graph/ops/functions.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// For decompositions, where shapes are static.

// The elements of a static input.
Dims Ints(const Value& x);
int64_t Int(const Value& x);
// The one number that `x` repeats, if it is a constant or a broadcast one.
std::optional<double> UniformValue(const Value& x);

// The decomposition that is one elementwise primitive.
Decomposition As(Primitive primitive);

// The identity, with the greatest finite number in the place of infinity.
double FiniteIdentity(Combiner combiner, DType dtype);

Value Full(DType dtype, const Dims& dims, double value);
// Constants, from tables made in C++.
Value IndexTable(DimsView indices);
Value RealTable(DType dtype, Dims dims, const std::vector<double>& values);
// Each element's index along `axis`, in dims that are 1 elsewhere.
Value Positions(const Dims& dims, int axis, DType dtype = DType::kInt32);
// The vector `x` as axis `axis` of `rank` axes.
Value AlongAxis(const Value& x, int axis, int rank);

Value SliceAxis(const Value& x, int axis, int64_t start, int64_t count, int64_t stride = 1);
Value ReverseAxis(const Value& x, int axis);
Value MoveAxis(const Value& x, int from, int to);
// Negative amounts crop.
Value PadOrCrop(const Value& x, const Dims& low, const Dims& high, double fill = 0);
Value PadAxis(const Value& x, int axis, int64_t low, int64_t high, double fill = 0);
// Reduces, and keeps the axes with size 1.
Value ReduceKeeping(const Value& x, Combiner combiner, const Dims& axes);
Value ReduceAll(const Value& x, Combiner combiner);

// `indices` as int32 or int64, whichever holds them and `limit`.
Value AsIndices(const Value& indices, int64_t limit = 0);
// Fails the call unless every index is in [low, limit).
void CheckRange(const Value& indices, int64_t low, int64_t limit, const char* what = "index");
// result[r, j] = x[r, indices[r, j]].
Value GatherInRows(const Value& x, const Value& indices);
// Combines the slices of `updates` into the slices of `x` that `indices` name along axis 0.
Value ScatterRows(const Value& x, const Value& indices, const Value& updates, Combiner combiner);
// The transpose of a gather along `axis`, with a vector of indices, from `length` slices.
Value ScatterAddAxis(const Value& updates, const Value& indices, int axis, int64_t length);
// Applies a linear function to real numbers, or to both parts of complex ones.
Value OnParts(const Value& z, absl::FunctionRef<Value(const Value&)> function);

// A host kernel that runs the op's decomposition, for ops whose static inputs are bulk data.
HostKernel Interpreted(std::string op);

// For gradients, where dims may be unknown. Those of an elementwise op need neither undo
// broadcasting nor conjugate: graph/autodiff/autodiff.h does both.

// Sums `gradient` over the axes along which `x` was broadcast.
Value Unbroadcast(const Value& gradient, const Value& x);
Value ReshapeLike(const Value& gradient, const Value& x);
// Fails the call with `message` unless the bool scalar holds.
void AssertThat(const Value& holds, const std::string& message);
// Applies `name` with those attrs of `op` that it has too, other than types.
Value CallWithAttrs(absl::string_view name, absl::Span<const Input> inputs, Op op,
                    AttrMap more = {});
// The rank of `x`, which the rule cannot do without.
int NeedRank(const Value& x);
// The gradient of the op's decomposition. It needs static shapes.
Values ByDecomposition(Op op, const Values& ys, const Values& dys);

}  // namespace tracefuse
