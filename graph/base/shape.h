// Shapes, known and partly known.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace tracefuse {

// A short list of integers: sizes, axes, strides or an index.
using Dims = absl::InlinedVector<int64_t, 6>;
using DimsView = absl::Span<const int64_t>;

inline constexpr int64_t kUnknownDim = -1;

// The product of known dims. It saturates at INT64_MAX instead of overflowing.
int64_t ElementCount(DimsView dims);
// The distance, in elements, between neighbours along each axis of a dense row-major array.
Dims RowMajorStrides(DimsView dims);
// "[2,3]". Negative numbers are printed as they are.
std::string ToString(DimsView dims);

// A shape whose rank, or some of whose dims, may be unknown.
class Shape {
 public:
  Shape() = default;  // Unknown rank.
  Shape(Dims dims) : dims_(std::move(dims)), has_rank_(true) {}
  static Shape Scalar() { return {Dims{}}; }
  static Shape OfRank(int rank) { return {Dims(rank, kUnknownDim)}; }

  bool has_rank() const { return has_rank_; }
  // 0 without a rank.
  int rank() const { return static_cast<int>(dims_.size()); }
  const Dims& dims() const { return dims_; }
  // A negative axis counts from the end. An axis that the shape lacks gives kUnknownDim.
  int64_t dim(int axis) const;
  bool is_static() const;

  bool operator==(const Shape&) const = default;

 private:
  Dims dims_;
  bool has_rank_ = false;
};

// What two descriptions of one shape say together, or nothing if they contradict each other.
std::optional<Shape> Refine(const Shape& a, const Shape& b);
// What holds for a shape that is either `a` or `b`.
Shape Generalize(const Shape& a, const Shape& b);

// "[2,?]", or "[*]" without a rank.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace tracefuse
