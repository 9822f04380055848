// What shape rules share. All of it copes with unknown dims and ranks, and fails the rule on a
// fault.
#pragma once

#include <optional>
#include <vector>

#include "graph/ops/define.h"

namespace tracefuse {

// The elements of a small integer tensor, as far as they are known.
using Elements = std::vector<std::optional<int64_t>>;
// The most elements that a Type follows: enough for the paddings of a high rank.
inline constexpr int64_t kMaxFollowedElements = 32;
// The highest rank that an op may make. TensorFlow has the same limit.
inline constexpr int64_t kMaxRank = 254;

// The first input's shape.
Shape SameShape(Op op);
// The shape that all inputs broadcast to.
Shape BroadcastShape(Op op);
// The shape that all inputs must share.
Shape CommonShape(Op op);
Shape ScalarShape(Op op);
// The shape that the first input holds.
Shape GivenShape(Op op);

Shape Broadcast(const Shape& a, const Shape& b);
Shape MergeShapes(const Shape& a, const Shape& b);
// `what` is a plural, such as "the batch sizes".
int64_t MergeDims(int64_t a, int64_t b, const char* what);
int64_t AddDims(int64_t a, int64_t b);
int64_t MultiplyDims(int64_t a, int64_t b);
// `a` must be a multiple of `b`, which must be positive.
int64_t DivideDims(int64_t a, int64_t b, const char* what);
int64_t ProductOfDims(DimsView dims);
// Refuses a size or an index that would wrap in an integer dtype.
void RequireFits(int64_t number, DType dtype, const char* what);

// The dims of `x`, which must have this rank if its rank is known.
Dims WithRank(const Value& x, int rank);
// Whether `x` has a rank, which must then be at least this.
bool HasRankAtLeast(const Value& x, int rank);
// Counts a negative axis from the end, and checks the range.
int Axis(int64_t axis, int64_t rank);

// One entry per element, if their number is known and they are few or constant.
std::optional<Elements> PartialInts(const Value& x);
std::optional<Dims> KnownInts(const Value& x);
std::optional<int64_t> KnownInt(const Value& x);
// A scalar that must not be negative, or kUnknownDim.
int64_t KnownSize(const Value& x, const char* what);
// The shape that a vector holds.
Shape HeldShape(const Value& x);
// The elements of all `parts` in a row, or nothing.
Elements JoinedElements(absl::Span<const Value> parts);
// The type of `x` as `dtype`.
Type CastType(const Value& x, DType dtype);

// Dims from `begin` up to `end`; both may count from the end.
Dims Part(DimsView dims, int64_t begin, int64_t end = INT64_MAX);
Dims Joined(DimsView a, DimsView b, DimsView c = {});
// `dims` with another entry at `axis`.
Dims With(Dims dims, int axis, int64_t entry);
// begin, begin + 1, ..., end - 1.
Dims Sequence(int64_t begin, int64_t end);

}  // namespace tracefuse
