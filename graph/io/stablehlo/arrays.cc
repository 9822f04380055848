#include "graph/io/stablehlo/arrays.h"

#include <algorithm>

namespace tracefuse::stablehlo {
namespace {

bool AreZero(const Integers& numbers) {
  return std::ranges::count(numbers, 0) == std::ssize(numbers);
}

Value PaddedAtEdges(const Value& x, const Value& fill, const Integers& low, const Integers& high) {
  if (AreZero(low) && AreZero(high)) return x;
  Integers pairs;
  for (size_t axis = 0; axis < low.size(); ++axis)
    pairs.insert(pairs.end(), {low[axis], high[axis]});
  return Call("PadV2", {x, Reshape(VectorOf(pairs), {-1, 2}), fill});
}

// Turns over all but the sign of negative numbers, which is its own inverse.
Value FlipNegatives(const Value& bits) {
  const int64_t magnitude = INT64_MAX >> (64 - 8 * SizeOf(bits.dtype()));
  return Select(bits < 0, bits ^ magnitude, bits);
}

}  // namespace

bool Has(DimsView axes, int64_t axis) { return std::ranges::count(axes, axis) > 0; }

int PositionOf(DimsView axes, int64_t axis) {
  Require(Has(axes, axis), "its dimension numbers do not fit each other");
  return static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
}

Dims OtherAxes(DimsView axes, int rank) {
  Dims others;
  for (int axis = 0; axis < rank; ++axis) {
    if (!Has(axes, axis)) others.push_back(axis);
  }
  return others;
}

Dims Inverse(DimsView permutation) {
  Dims inverse;
  for (size_t axis = 0; axis < permutation.size(); ++axis)
    inverse.push_back(PositionOf(permutation, static_cast<int64_t>(axis)));
  return inverse;
}

void RequireCount(size_t count, size_t wanted, const char* what) {
  Require(count == wanted, "it needs ", wanted, " ", what, ", but has ", count);
}

Value Transposed(const Value& x, const Dims& permutation) {
  return permutation == Sequence(0, x.rank()) ? x : Transpose(x, permutation);
}

Value Reshaped(const Value& x, const Integers& dims) {
  if (x.shape().is_static() && IntegersOf(x.dims()) == dims) return x;
  return Reshape(x, VectorOf(dims));
}

Value Squeezed(const Value& x, const Dims& axes) {
  return axes.empty() ? x : Call("Squeeze", {x}, {{"squeeze_dims", axes}});
}

Value Placed(const Value& x, const Dims& axes, int rank) {
  RequireCount(axes.size(), x.rank(), "axes");
  if (axes.empty()) return x;
  Dims sorted = axes;
  std::ranges::sort(sorted);
  Dims order;
  for (const int64_t axis : sorted) order.push_back(PositionOf(axes, axis));
  Value placed = Transposed(x, order);
  for (int64_t axis = sorted[0]; axis < rank; ++axis) {
    if (!Has(axes, axis)) placed = ExpandDims(placed, axis - sorted[0]);
  }
  return placed;
}

Value Broadcasted(const Value& x, const Integers& dims) {
  if (x.shape().is_static() && IntegersOf(x.dims()) == dims) return x;
  return BroadcastTo(x, VectorOf(dims));
}

Value Unbroadcasted(const Value& x) {
  Value source = x;
  while (source.node()->op() == "BroadcastTo") source = source.node()->input(0);
  return source;
}

Value Elementwise(const Values& operands, absl::FunctionRef<Value(const Values&)> function) {
  Require(!operands.empty(), "it has no operands");
  const Value& widest = *std::ranges::max_element(operands, {}, &Value::rank);
  Values sources;
  bool has_whole = false;
  for (const Value& operand : operands) {
    has_whole |=
        sources.emplace_back(Unbroadcasted(operand)) == operand && operand.rank() == widest.rank();
  }
  const Value result = function(sources);
  return has_whole ? result : BroadcastTo(result, widest.node()->input(1));
}

std::optional<double> Uniform(const Value& x) {
  const Tensor* tensor = Unbroadcasted(x).constant();
  if (tensor == nullptr || tensor->size() != 1 || IsComplex(x.dtype())) return std::nullopt;
  return tensor->DoubleAt(0);
}

Value Sliced(const Value& x, const Integers& starts, const Integers& sizes) {
  RequireCount(starts.size(), x.rank(), "starts");
  RequireCount(sizes.size(), x.rank(), "sizes");
  if (x.shape().is_static() && IntegersOf(x.dims()) == sizes) return x;
  return Call("Slice", {x, VectorOf(starts), VectorOf(sizes)});
}

Value Sliced(const Value& x, int axis, const Integer& start, const Integer& count,
             const Integer& stride) {
  Integers starts(x.rank(), 0);
  starts[axis] = start;
  if (stride == 1 || count == 0 || count == 1) {
    Integers sizes = DimsOf(x);
    sizes[axis] = count;
    return Sliced(x, starts, sizes);
  }
  Integers ends(x.rank(), 0);
  Integers strides(x.rank(), 1);
  ends[axis] = start + count * stride;
  strides[axis] = stride;
  Require(x.rank() < 63, "its rank is too high");
  const int64_t others = ((int64_t{1} << x.rank()) - 1) ^ int64_t { 1 } << axis;
  return Call("StridedSlice", {x, VectorOf(starts), VectorOf(ends), VectorOf(strides)},
              {{"end_mask", others}});
}

Value Window(const Value& x, Integers starts, const Integers& sizes) {
  RequireCount(starts.size(), x.rank(), "starts");
  RequireCount(sizes.size(), x.rank(), "sizes");
  Value y = x;
  // One row at a counter is a gather in a TensorFlow loop too, where hoisting looks for it.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (starts[axis].known() || sizes[axis] != 1) continue;
    y = ExpandDims(Gather(y, std::exchange(starts[axis], 0).value(), axis), axis);
  }
  return Sliced(y, starts, sizes);
}

Value Padded(const Value& x, const Value& fill, Integers low, Integers high,
             const Integers& interior) {
  RequireCount(low.size(), x.rank(), "paddings");
  RequireCount(high.size(), x.rank(), "paddings");
  if (!interior.empty()) RequireCount(interior.size(), x.rank(), "paddings");
  Value y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!interior.empty() && interior[axis] != 0) {
      // Every element gets a gap after it, and the last gap counts towards the edge.
      Integers dims = DimsOf(y);
      Integers gaps(x.rank() + 1, 0);
      gaps[axis + 1] = interior[axis];
      dims[axis] = dims[axis] * (interior[axis] + 1);
      y = Reshaped(PaddedAtEdges(ExpandDims(y, axis + 1), fill, Integers(gaps.size(), 0), gaps),
                   dims);
      high[axis] = high[axis] - Least(interior[axis], dims[axis]);
    }
    if (low[axis].low() >= 0 && high[axis].low() >= 0) continue;
    const Integer size = Integer::Dim(y, axis);
    const Integer total = size + low[axis] + high[axis];
    const Integer start = Least(Greatest(0 - low[axis], 0), size);
    low[axis] = Least(Greatest(low[axis], 0), total);
    const Integer kept = Least(size - start, total - low[axis]);
    high[axis] = total - low[axis] - kept;
    y = Sliced(y, axis, start, kept);
  }
  return PaddedAtEdges(y, fill, low, high);
}

Value Bitcast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : Call("Bitcast", {x}, {{"type", dtype}});
}

DType IntegerDType(int bytes, bool is_signed) {
  using enum DType;
  if (is_signed) return bytes == 1 ? kInt8 : bytes == 2 ? kInt16 : bytes == 4 ? kInt32 : kInt64;
  return bytes == 1 ? kUInt8 : bytes == 2 ? kUInt16 : bytes == 4 ? kUInt32 : kUInt64;
}

Value TotalOrder(const Value& x) {
  if (!IsFloat(x.dtype())) return x;
  return FlipNegatives(Bitcast(x, IntegerDType(SizeOf(x.dtype()), true)));
}

Value FromTotalOrder(const Value& keys, DType dtype) {
  return IsFloat(dtype) ? Bitcast(FlipNegatives(keys), dtype) : keys;
}

}  // namespace tracefuse::stablehlo
