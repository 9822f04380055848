// How a graph of primitives spells products of narrow numbers, so that a back end can find them.
//
// They are ordinary products, which any back end may compute as written. An operand is one of
// these:
//
//   integers      an int32 value whose range, as IntegerRange finds it, is that of fewer bits
//   widened       convert(w), with w a constant of 8 or 16 bits, perhaps seen through moves
//   in blocks     (convert(q) - spread(zeros)) * spread(scales), where spread repeats each number
//                 for a block of the depth, and the zeros may be left out
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace tracefuse::prim {

// Marks the rounding by which a quantised model takes a real number to its levels. Such a model's
// arithmetic is defined on real numbers, so its scales may be gathered into one.
inline constexpr const char* kQuantizesAttr = "_quantizes";

// Both ends are included.
struct Range {
  int64_t low = 0;
  int64_t high = 0;

  bool IsWithin(const Range& other) const { return low >= other.low && high <= other.high; }
};

// For an integer dtype of at most 32 bits.
Range RangeOf(DType dtype);
// Holds every element of such an integer value, as far as the few nodes before it show.
Range IntegerRange(const Value& x);

// The constant that `x` is, or that it shows through reshapes, transposes, slices and broadcasts.
const Tensor* ShownConstant(Value x);

// Each block of a left operand's row has one scale, and they are [rows, blocks]. Those of a right
// operand are constants of [blocks, columns], as are its zeros. Both may have any real dtype.
struct Blocks {
  Value numbers;
  Value scales;
  Value zeros;
  int64_t size = 0;
};

// The float32 operand that the blocks stand for. `side` is 0 for the left one, and 1 for the right.
Value InBlocks(const Blocks& blocks, int side);
std::optional<Blocks> AsBlocks(const Value& operand, int side);

}  // namespace tracefuse::prim
