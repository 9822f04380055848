// The one spelling of quantised numbers in public ops, whichever format they come from.
//
// A quantised convolution or product is the float one between these:
//
//   Quantized(Conv2D(Dequantized(x), Dequantized(w)) + Dequantized(b))
//
// One that gives its integer sums multiplies Centered() operands of int32. Every use of quantised
// weights starts with a Cast of the stored bytes, which passes/optimize/narrow_weights.h keeps from
// being folded. passes/quantized/ turns them into products of the stored numbers.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse {

// The real numbers (q - zero) * scale. Both broadcast against q, and `zero` may be absent.
struct Quantization {
  Value scale;
  Value zero;
};

// The least and greatest integers of a quantised type.
struct Levels {
  Levels(DType dtype, int bits = 0);  // Without `bits`, all of the dtype's.
  DType dtype;
  double low;
  double high;
};

enum class Ties : uint8_t { kToEven, kAwayFromZero };

// Cast(q) - Cast(zero), or only the first if `zero` is known to be 0.
Value Centered(const Value& q, const Value& zero, DType dtype);
// Centered(q) * scale, in float32.
Value Dequantized(const Value& q, const Quantization& by);
// Cast(Clip(Round(x / scale) + zero)).
Value Quantized(const Value& x, const Quantization& by, const Levels& levels,
                Ties ties = Ties::kToEven);

// Float32 `x`, with each block of `size` along its last axis rounded to int8 by a scale of its own.
Value RoundedInBlocks(const Value& x, int64_t size);

// The numbers of 2, 4 or 8 bits in uint8 `bytes`, lowest bits first, as bytes. The last axis grows.
Value Unpacked(const Value& bytes, int64_t bits, bool is_signed = false);
// A tensor of such numbers from a vector of all its bytes, as int8 or uint8.
Value UnpackedTensor(const Value& bytes, int bits, DType dtype, const Dims& dims);
// One number for each block of `size` along `axis`, as one for each of the `length` elements.
Value PerBlock(const Value& numbers, int64_t axis, int64_t size, const Value& length);

}  // namespace tracefuse
