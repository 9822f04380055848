#include "passes/sizes/bounded_ops.h"

#include "absl/strings/match.h"
#include "graph/autodiff/autodiff.h"
#include "graph/ops/formulas.h"
#include "graph/primitives/sizes.h"
#include "passes/sizes/data_sizes.h"

namespace tracefuse {
namespace {

using Results = std::optional<Values>;
constexpr DType kInt = DType::kInt32;

Value Count(int64_t size) { return Call("Range", {0, size, 1}); }

// Indices out of range are skipped.
Value Scattered(const char* op, const Value& x, const Value& indices, const Value& updates) {
  return Call(op, {x, Reshape(indices, {indices.dim(0), 1}), updates},
              {{"bad_indices_policy", std::string("IGNORE")}});
}

// The positions at which a vector of bools is true.
Value Compacted(const Value& mask, SetSize set_size) {
  const Value ones = Cast(mask, kInt);
  const Value places = Select(mask, Cumsum(ones, 0, /*exclusive=*/true), -1);
  const Value positions =
      Scattered("TensorScatterUpdate", ZerosLike(ones), places, Count(mask.dim(0)));
  return Narrowed(positions, {set_size(Sum(ones), mask.dim(0))});
}

Results Where(Op op, SetSize set_size) {
  const Value x = Reshape(op[0], {ElementCount(op[0].dims())});
  const Value flat = Compacted(NotEqual(x, ZerosLike(x)), set_size);
  Values coordinates = {Zeros(kInt, {flat.dim(0), 0})};
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const int64_t stride = Larger(ElementCount(Part(op[0].dims(), axis + 1)), 1);
    coordinates.push_back(ExpandDims(flat / stride % int64_t{Larger(op[0].dim(axis), 1)}, 1));
  }
  return Values{Cast(Concat(coordinates, 1), DType::kInt64)};
}

// Sorting brings equal elements together, with the one that came first at their front.
Results Unique(Op op, SetSize set_size) {
  const int64_t n = op[0].dim(0);
  const Values sorted =
      CallMulti("TopKV2", {op[0].dtype() == DType::kBool ? Cast(op[0], kInt) : op[0], n});
  const Value i = Count(n);
  const Value leads = Equal(i, 0) | NotEqual(sorted[0], Gather(sorted[0], Maximum(i - 1, 0)));
  const Value run = Cumsum(Cast(leads, kInt), 0) - 1;
  const Value leaders =
      Scattered("TensorScatterUpdate", ZerosLike(i), Select(leads, run, -1), sorted[1]);
  const Value first_equal =
      Scattered("TensorScatterUpdate", ZerosLike(i), sorted[1], Gather(leaders, run));
  const Value is_first = Equal(first_equal, i);
  const Value places = Gather(Cumsum(Cast(is_first, kInt), 0) - 1, first_equal);
  const Value firsts = Compacted(is_first, set_size);
  const Value counts = Scattered("TensorScatterAdd", ZerosLike(firsts), places, OnesLike(i));
  const DType index = op.types[1].dtype;
  Values results = {Gather(op[0], firsts), Cast(places, index), Cast(counts, index)};
  results.resize(op.types.size());
  return results;
}

// `x` with the axes that `leading` has as one.
Value RowsOf(const Value& x, const Value& leading) {
  return Reshape(x, Joined({ElementCount(leading.dims())}, Part(x.dims(), leading.rank())));
}

Results Partition(Op op, SetSize set_size) {
  const Value parts = RowsOf(op[1], op[1]);
  AssertThat(All((parts >= 0) & (parts < std::ssize(op.types))), "a partition is out of range");
  Values results;
  for (int64_t part = 0; part < std::ssize(op.types); ++part)
    results.push_back(Gather(RowsOf(op[0], op[1]), Compacted(Equal(parts, part), set_size)));
  return results;
}

// A size that every index is below, if they are a selection from known ones.
std::optional<int64_t> IndexBound(const Value& indices) {
  if (const Tensor* known = indices.constant())
    return known->size() == 0 ? 0 : std::ranges::max(known->ToInts()) + 1;
  const Node& node = *indices.node();
  if (node.op() == "Range")
    return KnownInt(node.input(2)) > 0 ? KnownInt(node.input(1)) : std::nullopt;
  if (node.op() == "GatherV2" || node.op() == "Reshape") return IndexBound(node.input(0));
  return std::nullopt;
}

Results Stitch(Op op, SetSize set_size) {
  if (op.types[0].shape.is_static()) return std::nullopt;
  const int count = static_cast<int>(op.inputs.size() / 2);
  Value size = Scalar(0, kInt);
  std::optional<int64_t> most = 0;
  for (int i = 0; i < count; ++i) {
    size = Maximum(size, Max(op[i]) + 1);
    const std::optional<int64_t> bound = IndexBound(op[i]);
    most = most && bound ? std::optional<int64_t>(Larger(*most, *bound)) : std::nullopt;
  }
  Value merged = Zeros(op.dtype(), With(op.dims(), 0, set_size(size, most)));
  for (int i = 0; i < count; ++i)
    merged = Call("TensorScatterUpdate",
                  {merged, ExpandDims(RowsOf(op[i], op[i]), 1), RowsOf(op[count + i], op[i])});
  return Values{merged};
}

// As the unsorted op, but an empty segment's extreme is zero.
Results Segments(Op op, SetSize set_size) {
  if (op.types[0].shape.is_static()) return std::nullopt;
  const Value ids = Cast(op[1], DType::kInt64);
  AssertThat(All(ids >= Index(Concat({Zeros(ids.dtype(), {1}), ids}, 0), {Span(0, -1)})),
             "the segment ids must ascend from 0 or more");
  const int64_t count = set_size(Maximum(Max(ids), -1) + 1, std::nullopt);
  const Value sizes = Reshape(Call("UnsortedSegmentSum", {OnesLike(ids), ids, count}),
                              With(Dims(op[0].rank(), 1), 0, count));
  const std::string& name = op.def.name;
  if (name == "SegmentMean")
    return Values{Call("Div", {Call("UnsortedSegmentSum", {op[0], ids, count}),
                               Cast(Maximum(sizes, 1), op.dtype())})};
  const Value y = Call("Unsorted" + name, {op[0], ids, count});
  return Values{name == "SegmentProd" ? y : Select(sizes > 0, y, 0)};
}

// Intersection over union of each of `boxes` with `box`. Corners may be in any order.
Value Overlaps(const Value& boxes, const Value& box) {
  const auto corner = [](const Value& x, int i) { return Index(x, {kEllipsis, i}); };
  const auto shared = [&](int i) {
    const auto low = [&](const Value& x) { return Minimum(corner(x, i), corner(x, i + 2)); };
    const auto high = [&](const Value& x) { return Maximum(corner(x, i), corner(x, i + 2)); };
    return Maximum(Minimum(high(boxes), high(box)) - Maximum(low(boxes), low(box)), 0);
  };
  const auto area = [&](const Value& x) {
    return Abs((corner(x, 2) - corner(x, 0)) * (corner(x, 3) - corner(x, 1)));
  };
  const Value both = shared(0) * shared(1);
  return Select(both > 0, both / (area(boxes) + area(box) - both), 0);
}

// Each trip keeps the best box that is left, and lowers or removes the scores of those it overlaps.
Results Suppress(Op op, SetSize set_size) {
  constexpr DType kFloat = DType::kFloat32;
  const auto option = [&](int i, float otherwise) {
    return i < op.inputs.size() ? Cast(op[i], kFloat) : Scalar(otherwise, kFloat);
  };
  const int64_t n = op[1].dim(0);
  const bool pads = op.attrs.Bool("pad_to_max_output_size");
  const std::optional<int64_t> asked = KnownInt(op[2]);
  if (pads && !asked) return std::nullopt;
  const int64_t most = pads ? *asked : int64_t{Smaller(asked.value_or(n), n)};
  const int64_t room = std::max<int64_t>(Most(most), 1);

  enum { kCount, kKept, kKeptScores, kScores, kBoxes, kLimit, kMaxOverlap, kMinScore, kSigma };
  Values state = {Scalar(0, kInt),
                  Zeros(kInt, {room}),
                  Zeros(kFloat, {room}),
                  Cast(op[1], kFloat),
                  Cast(op[0], kFloat),
                  op[2],
                  option(3, op.attrs.Float("iou_threshold")),
                  option(4, std::numeric_limits<float>::lowest()),
                  option(5, 0)};
  AssertThat(
      (op[2] >= 0) & (state[kMaxOverlap] >= 0) & (state[kMaxOverlap] <= 1) & (state[kSigma] >= 0),
      "the overlap threshold must be in [0, 1], and the size and sigma must not be negative");
  state[kScores] = Select(state[kScores] > state[kMinScore], state[kScores], -kInfinity);
  const auto goes_on = [](const Values& s) {
    return Values{(s[kCount] < s[kLimit]) & (Max(s[kScores]) > s[kMinScore])};
  };
  const auto keep_best = [n](Values s) {
    const Value best = ArgMax(s[kScores], 0);
    const Value place = Reshape(s[kCount], {1});
    s[kKept] = Scattered("TensorScatterUpdate", s[kKept], place, Reshape(best, {1}));
    s[kKeptScores] =
        Scattered("TensorScatterUpdate", s[kKeptScores], place, Reshape(Max(s[kScores]), {1}));
    const Value overlap = Overlaps(s[kBoxes], Gather(s[kBoxes], best));
    const Value lowered =
        Select(s[kSigma] > 0, s[kScores] * Exp(-0.5 / s[kSigma] * overlap * overlap),
               Select(overlap > s[kMaxOverlap], -kInfinity, s[kScores]));
    s[kScores] = Select((lowered > s[kMinScore]) & NotEqual(Count(n), best), lowered, -kInfinity);
    s[kCount] = s[kCount] + 1;
    return s;
  };
  if (n != 0)
    state = ApplyMulti(
        "While", state,
        {{"cond", RecordFunction(state, goes_on)}, {"body", RecordFunction(state, keep_best)}});

  const Dims kept = {pads ? most : set_size(state[kCount], most)};
  Values results = {Narrowed(state[kKept], kept)};
  if (op.types.size() == 3)
    results.push_back(Cast(Narrowed(state[kKeptScores], kept), op[1].dtype()));
  if (op.types.size() > 1) results.push_back(state[kCount]);
  return results;
}

Results ByCountingFormula(Op op, SetSize set_size) {
  absl::flat_hash_map<Value, int64_t> dims;
  Values results;
  for (const auto& [padded, count] : FindCountingFormula(op.def.name)(op)) {
    if (count && !dims.contains(count)) dims[count] = set_size(count, padded.dim(0));
    results.push_back(count ? Narrowed(padded, With(padded.dims(), 0, dims[count])) : padded);
  }
  return results;
}

}  // namespace

BoundedOp FindBoundedOp(absl::string_view op) {
  if (FindCountingFormula(op) != nullptr) return ByCountingFormula;
  if (op == "Where") return Where;
  if (op == "Unique" || op == "UniqueWithCounts") return Unique;
  if (absl::StartsWith(op, "Segment") && !absl::EndsWith(op, "V2")) return Segments;
  if (op == "DynamicPartition") return Partition;
  if (op == "DynamicStitch" || op == "ParallelDynamicStitch") return Stitch;
  return op == "NonMaxSuppression" || absl::StartsWith(op, "NonMaxSuppressionV") ? Suppress
                                                                                 : nullptr;
}

}  // namespace tracefuse
