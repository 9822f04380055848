// ONNX's ops that take indices as data, or give them.
#include "graph/io/foreign/control_flow.h"
#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// Each element's position along `axis`, with the shape of `like`.
Value Places(const Value& like, int axis) {
  return BroadcastTo(Along(Count(Dim(like, axis), like.dtype()), axis, like.rank()),
                     ShapeVector(like));
}

Value GatherElements(Operator& op) {
  const Value indices = OfRank(op[1], RankOf(op[0]));
  const int axis = AxisIn(op[0], op.Int("axis", 0));
  Value x = op[0];
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && (x.dim(other) == kUnknownDim || x.dim(other) != indices.dim(other)))
      x = Sliced(x, other, 0, Dim(indices, other));
  }
  return TakenAlong(x, Wrapped(indices, Dim(x, axis)), axis);
}

// Index vectors into the axes of `x` from `first` on, with none of their numbers negative.
Value WrappedVectors(const Value& vectors, const Value& x, int64_t first) {
  return Wrapped(vectors, Sliced(ShapeVector(x), 0, first, Dim(vectors, -1) + first));
}

Value GatherNdOf(Operator& op) {
  const int64_t batch = op.Int("batch_dims", 0);
  Require(batch == 0 || (batch > 0 && batch < RankOf(op[1])), "batch_dims ", batch,
          " is out of range");
  Values columns;
  for (int axis = 0; axis < batch; ++axis) columns.push_back(Places(Sliced(op[1], -1, 0, 1), axis));
  columns.push_back(WrappedVectors(op[1], op[0], batch));
  return GatherNd(op[0], Concat(columns, -1));
}

Value Scattered(const Operator& op, const Value& at) {
  const std::string reduction =
      op.Choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  const Value x = op[0];
  const Value updates = op[2];
  if (reduction == "none") return Call("TensorScatterUpdate", {x, at, updates});
  if (reduction == "add") return Call("TensorScatterAdd", {x, at, updates});
  if (reduction == "max") return Call("TensorScatterMax", {x, at, updates});
  if (reduction == "min") return Call("TensorScatterMin", {x, at, updates});
  if (reduction == "mul") {
    const Sizes indexed = DimsOf(x, 0, KnownDim(at, -1));
    const Value slices = GatherNd(Reshaped(Count(Product(indexed), kInt64), indexed), at);
    return x * ReshapeLike(Call("UnsortedSegmentProd", {updates, slices, Product(indexed)}), x);
  }
  const DType wide = IsFloat(x.dtype()) ? kFloat64 : IsSigned(x.dtype()) ? kInt64 : kUInt64;
  const Value sums = Call("TensorScatterAdd", {Cast(x, wide), at, Cast(updates, wide)});
  const Value counts =
      Call("TensorScatterAdd", {OnesLike(sums), at, OnesLike(Cast(updates, wide))});
  return Cast(IsFloat(wide) ? sums / counts : FloorDiv(sums, counts), x.dtype());
}

Value ScatterElements(Operator& op) {
  const Value indices = OfRank(op[1], RankOf(op[0]));
  const int axis = AxisIn(op[0], op.Int("axis", 0));
  Values coordinates;
  for (int each = 0; each < indices.rank(); ++each)
    coordinates.push_back(each == axis ? Wrapped(indices, Dim(op[0], axis))
                                       : Places(indices, each));
  return Scattered(op, Stack(coordinates, -1));
}

// Each row of the batch writes its update into the cache, from its own position on.
Value TensorScatter(Operator& op) {
  const int axis = AxisIn(op[0], op.Int("axis", -2));
  Require(axis > 0, "the sequence cannot lie along the batch's axis");
  const Value update = Moved(op[1], axis, 1);
  const Value starts = op[2] ? op[2] : Filled({Dim(update, 0)}, AsSize(0));
  Value places = ExpandDims(starts, 1) + Count(Dim(update, 1), kInt64);
  if (op.Choice("mode", {"linear", "circular"}) == "circular")
    places = FloorMod(places, Dim(op[0], axis));
  const Value at = Stack({Places(places, 0), places}, -1);
  return Moved(Call("TensorScatterUpdate", {Moved(op[0], axis, 1), at, update}), 1, axis);
}

Value TruePlaces(const Value& mask) { return Squeezed(Call("Where", {OfRank(mask, 1)}), 1); }

// For each slice along the first axis, how many others come before it in lexicographic order.
Value Standings(const Value& x) {
  const Value rows = Reshaped(x, {Dim(x, 0), Product(DimsOf(x, 1))});
  const Value a = ExpandDims(rows, 0);
  const Value b = ExpandDims(rows, 1);
  const auto first = [&](const Value& holds) {
    return Min(Select(holds, Count(Dim(rows, 1)), INT32_MAX), 2);
  };
  return Sum(Cast(first(a < b) < first(b < a), kInt32), 1);
}

Values Unique(Operator& op) {
  const int64_t axis = op.Int("axis", 0);
  const Value x = op.Has("axis") ? op[0] : Reshape(op[0], {-1});
  const Value numbers = x.dtype() == kBool ? Cast(x, kInt32) : x;
  const Value keys = RankOf(x) == 1 ? numbers : Standings(Moved(numbers, axis, 0));
  const Values found = CallMulti("UniqueWithCounts", {keys}, {{"out_idx", kInt64}});
  const Value count = Dim(found[0], 0);
  Value firsts = Call("UnsortedSegmentMin", {Count(Dim(keys, 0), kInt64), found[1], count});
  Value places = found[1];
  Value counts = found[2];
  if (op.Flag("sorted", true)) {
    const Value order = Top(found[0], 0, count, /*greatest=*/false)[1];
    firsts = Gather(firsts, order);
    places = Cast(Gather(Call("InvertPermutation", {order}), places), kInt64);
    counts = Gather(counts, order);
  }
  return {Gather(x, firsts, axis), firsts, places, counts};
}

// Gives a row [image, class, box] for each box that is kept.
Value NonMaxSuppression(Operator& op) {
  Value boxes = OfRank(op[0], 3);
  const Value scores = OfRank(op[1], 3);
  if (op.Flag("center_point_box")) {
    const Values halves = Parts(boxes, 2, 2);
    boxes = Concat({halves[0] - halves[1] * 0.5, halves[0] + halves[1] * 0.5}, 2);
  }
  const auto option = [&](int i, const Value& fallback) {
    return op[i] && op[i].dim(0) != 0 ? AsScalar(op[i]) : fallback;
  };
  const Value most = Cast(Clip(option(2, AsSize(0)), 0, Dim(boxes, 1)), kInt32);
  const Value overlap = option(3, Scalar(0, kFloat32));
  const Value least_score = option(4, Scalar(-kInfinity, kFloat32));
  const Value classes = Dim(scores, 1);
  const Value groups = Dim(scores, 0) * classes;
  const Value rows = Reshaped(scores, {groups, Dim(scores, 2)});
  // Each image and class fills a row of one length, which has -1 after its last box.
  const Value kept = Stacked(Repeat(groups, {}, {}, [&](const Value& i, const Values&) {
    const Values found = CallMulti(
        "NonMaxSuppressionV4",
        {Gather(boxes, FloorDiv(i, classes)), Gather(rows, i), most, overlap, least_score},
        {{"pad_to_max_output_size", true}});
    return Trip{.rows = {Select(Count(most) < found[1], found[0], -1)}};
  })[0]);
  const Value at = Call("Where", {kept >= 0});
  const Value group = Index(at, {kAll, 0});
  return Stack(
      {FloorDiv(group, classes), FloorMod(group, classes), Cast(GatherNd(kept, at), kInt64)}, 1);
}

// How often each of `grams`, which is [count, n], occurs in each row with its words `gap` apart.
Value Occurrences(const Value& rows, const Value& grams, int64_t gap) {
  const Value starts = Count(Maximum(Dim(rows, 1) - (grams.dim(1) - 1) * gap, 0));
  const Value windows = Gather(rows, ExpandDims(starts, 1) + Count(grams.dim(1)) * gap, 1);
  return Sum(Cast(All(Equal(ExpandDims(windows, 2), grams), 3), kFloat32), 1);
}

// The pool lists the n-grams of one word, then those of two, and so on.
Value TfIdfVectorizer(Operator& op) {
  constexpr int64_t kMaxSkips = 64;
  const Dims pool = op.Ints("pool_int64s");
  const Dims starts = op.Ints("ngram_counts");
  const Dims places = op.Ints("ngram_indexes");
  const int64_t skips = op.Int("max_skip_count");
  Require(!places.empty() && !starts.empty() && skips <= kMaxSkips,
          "it needs n-grams, and may skip at most ", kMaxSkips, " words");
  const Value rows = Cast(RankOf(op[0]) == 2 ? op[0] : Reshape(op[0], {1, -1}), kInt64);
  Values counts;
  for (int64_t n = 1; n <= starts.size(); ++n) {
    const Dims words = Part(pool, starts[n - 1], n < starts.size() ? starts[n] : INT64_MAX);
    const Value grams = Reshape(Input(words).As(kInt64), {std::ssize(words) / n, n});
    Value count = Filled({Dim(rows, 0), grams.dim(0)}, Scalar(0, kFloat32));
    const bool is_wanted = n >= op.Int("min_gram_length") && n <= op.Int("max_gram_length");
    for (int64_t gap = 1; is_wanted && gap <= (n == 1 ? 1 : skips + 1); ++gap)
      count = count + Occurrences(rows, grams, gap);
    counts.push_back(count);
  }
  const Value size = AsSize(std::ranges::max(places)) + 1;
  Value y = Moved(Call("UnsortedSegmentSum", {Moved(Concat(counts, 1), 1, 0), places, size}), 0, 1);
  const std::string mode = op.Choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = Minimum(y, 1);
  if (const std::vector<float> weights = op.Floats("weights"); mode != "TF" && !weights.empty())
    y = y * Tensor::Of({std::ssize(weights)}, weights);
  return op[0].rank() == 2 ? y : Squeezed(y, 0);
}

}  // namespace

void AddIndexingOps(OpTable& ops) {
  ops.Add(
      "TfIdfVectorizer(X) max_gram_length max_skip_count min_gram_length mode ngram_counts "
      "ngram_indexes pool_int64s weights",
      TfIdfVectorizer);
  ops.Add("Gather(data indices) axis", [](Operator& op) {
    const int64_t axis = op.Int("axis", 0);
    return Gather(op[0], Wrapped(op[1], Dim(op[0], axis)), axis);
  });
  ops.Add("GatherElements(data indices) axis", GatherElements);
  ops.Add("GatherND(data indices) batch_dims", GatherNdOf);
  ops.Add("Scatter(data indices updates) axis", ScatterElements);
  ops.Add("ScatterElements(data indices updates) axis reduction", ScatterElements);
  ops.Add("ScatterND(data indices updates) reduction", [](Operator& op) {
    Value at = WrappedVectors(op[1], op[0], 0);
    if (at.rank() != 1) return Scattered(op, at);
    op.inputs[2] = ExpandDims(op[2], 0);
    return Scattered(op, ExpandDims(at, 0));
  });
  ops.Add("TensorScatter(past_cache update write_indices?) axis mode", TensorScatter);
  // The results are in order even if `sorted` does not ask for that.
  ops.Add("TopK(X K?) axis k largest sorted", [](Operator& op) {
    const Values top = Top(op[0], op.Int("axis", -1), op[1] ? AsSize(op[1]) : AsSize(op.Int("k")),
                           op.Flag("largest", true));
    return Values{top[0], Cast(top[1], kInt64)};
  });
  ops.Add("NonZero(X)", [](Operator& op) { return Transpose(Call("Where", {op[0]}), {1, 0}); });
  ops.Add("Compress(input condition) axis", [](Operator& op) {
    return Gather(op.Has("axis") ? op[0] : Reshape(op[0], {-1}), TruePlaces(op[1]),
                  op.Int("axis", 0));
  });
  ops.Add("Unique(X) axis sorted", Unique);
  ops.Add(
      "NonMaxSuppression(boxes scores max_output_boxes_per_class? iou_threshold? score_threshold?) "
      "center_point_box",
      NonMaxSuppression);
}

}  // namespace tracefuse::onnx
