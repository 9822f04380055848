// Takes a value apart that is (convert(numbers) - zero) * scale, through any moves after that:
//
//   transpose(convert(q[n, k]) * broadcast(s[n, 1]))    =>    numbers transpose(q), scale s[1, n]
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace tracefuse {

// A value whose element at i is compact[i / repeats], on each axis, but for a widening of its
// dtype.
struct Factor {
  Value compact;
  Dims repeats;

  // Whether it is the same all along an axis, and whether `compact` simply broadcasts to it.
  bool IsEvenAlong(int axis) const { return compact.dim(axis) == 1; }
  bool Broadcasts() const;
};

struct Dequantized {
  Value numbers;  // Of 8 bits.
  std::optional<Factor> zero;
  std::optional<Factor> scale;
};

// These add the moves of the parts to the current builder.
std::optional<Dequantized> AsDequantized(const Value& x);
Factor AsFactor(const Value& x);

// An op with the attrs of a node, on inputs that may have another dtype than that had.
Value EmitRetyped(const std::string& op, Values inputs, AttrMap attrs);

// Whether `x` is a few moves and elementwise ops on constants. If so, Folded gives it as a
// constant, and otherwise as it is.
bool IsFoldable(const Value& x);
Value Folded(const Value& x);

// The number that every element of `x` is, if it is known to be one.
std::optional<double> AsNumber(Value x);

}  // namespace tracefuse
