// Sizes, paddings and starts, which a module may compute from its dims or from a loop's counter.
//
// StableHLO clamps every start, and JAX passes dims round in vectors. Following what is known of
// each number leaves plain slices and gathers, which later passes can fold, fuse and hoist.
#pragma once

#include <optional>
#include <vector>

#include "graph/ops/functions.h"

namespace tracefuse::stablehlo {

// An int32 scalar with bounds. Its arithmetic adds nodes only where the result is not known.
class Integer {
 public:
  Integer(int64_t known = 0) : offset_(known), low_(known), high_(known) {}

  // An element of a small integer tensor, in row-major order. A wider number saturates.
  static Integer Element(const Value& x, int64_t index = 0);
  static Integer Dim(const Value& x, int axis);

  std::optional<int64_t> known() const { return base_ ? std::nullopt : std::optional(offset_); }
  int64_t low() const { return low_; }
  int64_t high() const { return high_; }
  Value value() const;

  // Whether the two are sure to be equal.
  bool operator==(const Integer& other) const {
    return base_ == other.base_ && offset_ == other.offset_;
  }

  friend Integer operator+(const Integer& a, const Integer& b);
  friend Integer operator-(const Integer& a, const Integer& b);
  friend Integer operator*(const Integer& a, const Integer& b);
  friend Integer Least(const Integer& a, const Integer& b);
  friend Integer Greatest(const Integer& a, const Integer& b);
  // Rounds down. `a` must not be negative, and `b` must be positive.
  friend Integer Quotient(const Integer& a, const Integer& b);

 private:
  // Bounds past int32's range mean that the number may have wrapped.
  Integer(Value base, int64_t offset, int64_t low, int64_t high);
  static Integer Follow(const Value& x, int64_t index, int depth);

  Value base_;  // The number is this, if it is set, plus the offset.
  int64_t offset_;
  int64_t low_;
  int64_t high_;
};

using Integers = std::vector<Integer>;

Integers IntegersOf(DimsView numbers);
Integers ElementsOf(const Value& x);
Integers DimsOf(const Value& x);
// An int32 vector.
Value VectorOf(const Integers& numbers);
Integer Product(const Integers& numbers);
// 0, 1, ..., count - 1.
Value Count(const Integer& count);

// `counter`, for a graph in which it is known to lie between these bounds.
Value Bounded(const Value& counter, int64_t low, int64_t high);

}  // namespace tracefuse::stablehlo
