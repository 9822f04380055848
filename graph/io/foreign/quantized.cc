#include "graph/io/foreign/quantized.h"

#include <algorithm>
#include <cmath>

#include "graph/io/foreign/formulas.h"

namespace tracefuse {
namespace {

using enum DType;

bool IsZero(const Value& zero) {
  const Tensor* known = zero.constant();
  return !zero || (known != nullptr && *known == Tensor(known->dtype(), known->dims()));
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
  Value whole = ties == Ties::kToEven ? Round(steps)
                                      : Select(steps < 0, Ceil(steps - 0.5), Floor(steps + 0.5));
  if (!IsZero(by.zero)) whole = whole + Cast(by.zero, kFloat32);
  return Cast(Clip(whole, levels.low, levels.high), levels.dtype);
}

Value Unpacked(const Value& bytes, int64_t bits, bool is_signed) {
  Require(bits == 2 || bits == 4 || bits == 8, "numbers of ", bits,
          " bits are not supported; those of 2, 4 and 8 are");
  Require(bytes.dtype() == kUInt8, "packed numbers must be uint8, but are ", bytes.type());
  Value numbers = Cast(bytes, kInt32);
  if (bits < 8) {
    numbers = (ExpandDims(numbers, -1) >> Count(8 / bits) * bits) & ((1 << bits) - 1);
    numbers = Reshaped(numbers, Chained(DimsOf(bytes, 0, -1), {Dim(bytes, -1) * (8 / bits)}));
  }
  const int sign = 1 << (bits - 1);
  return is_signed ? (numbers ^ sign) - sign : numbers;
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
