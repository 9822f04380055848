#include "graph/io/foreign/quantized.h"

#include <algorithm>
#include <cmath>

#include "graph/io/foreign/formulas.h"
#include "graph/primitives/narrow_forms.h"

namespace tracefuse {
namespace {

using enum DType;

bool IsZero(const Value& zero) {
  const Tensor* known = zero.constant();
  return !zero || (known != nullptr && *known == Tensor(known->dtype(), known->dims()));
}

// Weights get a byte for each number, which moves can then rearrange. A back end packs them again.
Tensor UnpackedWeights(const Tensor& bytes, int bits, bool is_signed) {
  const int count = 8 / bits;
  Tensor numbers(is_signed ? kInt8 : kUInt8, With(bytes.dims(), -1, bytes.dims().back() * count));
  auto* to = reinterpret_cast<uint8_t*>(numbers.mutable_data());
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  const int mask = (1 << bits) - 1;
  for (const uint8_t byte : bytes.elements<uint8_t>()) {
    for (int shift = 0; shift < 8; shift += bits) *to++ = ((byte >> shift & mask) ^ sign) - sign;
  }
  return numbers;
}

}  // namespace

Levels::Levels(DType dtype, int bits) : dtype(dtype) {
  Require(IsInteger(dtype), "quantised numbers must be integers, but are ", dtype);
  const double count = std::ldexp(1, bits > 0 ? bits : 8 * SizeOf(dtype));
  low = IsSigned(dtype) ? -count / 2 : 0;
  high = low + count - 1;
}

Value Centered(const Value& q, const Value& zero, DType dtype) {
  return IsZero(zero) ? Cast(q, dtype) : Cast(q, dtype) - Cast(zero, dtype);
}

Value Dequantized(const Value& q, const Quantization& by) {
  return Centered(q, by.zero, kFloat32) * Cast(by.scale, kFloat32);
}

Value Quantized(const Value& x, const Quantization& by, const Levels& levels, Ties ties) {
  const Value steps = Cast(Cast(x, by.scale.dtype()) / by.scale, kFloat32);
  const AttrMap marked = {{prim::kQuantizesAttr, true}};
  Value whole = ties == Ties::kToEven
                    ? Call("Rint", {steps}, marked)
                    : Select(steps < 0, Ceil(steps - 0.5), Call("Floor", {steps + 0.5}, marked));
  if (!IsZero(by.zero)) whole = whole + Cast(by.zero, kFloat32);
  return Cast(Clip(whole, levels.low, levels.high), levels.dtype);
}

Value Unpacked(const Value& bytes, int64_t bits, bool is_signed) {
  Require(bits == 2 || bits == 4 || bits == 8, "numbers of ", bits,
          " bits are not supported; those of 2, 4 and 8 are");
  Require(bytes.dtype() == kUInt8, "packed numbers must be uint8, but are ", bytes.type());
  if (bits == 8) return Cast(bytes, is_signed ? kInt8 : kUInt8);
  if (const Tensor* known = bytes.constant(); known != nullptr && known->rank() > 0)
    return Constant(UnpackedWeights(*known, static_cast<int>(bits), is_signed));
  Value numbers = Cast(bytes, kInt32);
  numbers = (ExpandDims(numbers, -1) >> Count(8 / bits) * bits) & ((1 << bits) - 1);
  numbers = Reshaped(numbers, Chained(DimsOf(bytes, 0, -1), {Dim(bytes, -1) * (8 / bits)}));
  const int sign = 1 << (bits - 1);
  return is_signed ? Cast((numbers ^ sign) - sign, kInt8) : Cast(numbers, kUInt8);
}

Value RoundedInBlocks(const Value& x, int64_t size) {
  const Value blocks = Reshaped(x, {Product(DimsOf(x, 0, -1)), KnownDim(x, -1) / size, size});
  const Value largest = Max(Abs(blocks), 2, true);
  // A block of zeros, or of numbers too small to have a reciprocal, has the numbers 0.
  const Value steps = blocks * Select(largest < 1e-35, 0, 127 / largest);
  const Value numbers = Cast(Cast(Call("Rint", {steps}), kInt8), kFloat32);
  return Reshaped(numbers * (largest / 127), DimsOf(x));
}

Value UnpackedTensor(const Value& bytes, int bits, DType dtype, const Dims& dims) {
  const Value numbers = Sliced(Unpacked(bytes, bits, IsSigned(dtype)), 0, 0, ElementCount(dims));
  return Cast(Reshape(numbers, dims), dtype);
}

Value PerBlock(const Value& numbers, int64_t axis, int64_t size, const Value& length) {
  if (!numbers) return numbers;
  Require(size > 0, "a block's size must be positive, but is ", size);
  return Sliced(Repeated(numbers, axis, size), axis, 0, length);
}

}  // namespace tracefuse
