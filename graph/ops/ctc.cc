// Decoders for connectionist temporal classification. Scores are [time, batch, classes].
#include "graph/ops/formulas.h"
#include "graph/ops/structured.h"

namespace tracefuse {
namespace {

using enum DType;
using Results = std::vector<Counted>;

// The labels [batch, time] where `is_kept`, as a sparse tensor with each row's moved to its front.
Results AsSparse(const Value& labels, const Value& is_kept) {
  const Dims& dims = labels.dims();
  const Value ones = Cast(is_kept, kInt64);
  const Value indices = Stack(
      {prim::Broadcast(Positions(dims, 0, kInt64), dims), Cumsum(ones, 1, /*exclusive=*/true)}, 2);
  const int64_t count = ElementCount(dims);
  const Counted kept = TruePositions(Reshape(is_kept, {count}));
  return {Taken(Reshape(indices, {count, 2}), kept),
          Taken(Reshape(Cast(labels, kInt64), {count}), kept),
          {Stack({Input(dims[0]).As(kInt64), Maximum(Max(Sum(ones, 1)), 0)})}};
}

Value IsRepeat(const Value& labels) { return Equal(labels, PadAxis(labels, -1, 1, -1, -1)); }

Results DecodeGreedily(Op op) {
  CheckRange(op[1], 0, op[0].dim(0) + 1, "the length");
  const Value scores = MoveAxis(op[0], 0, 1);
  const Value labels = ArgMax(scores, 2);
  const Value is_inside = Positions(labels.dims(), 1) < ExpandDims(op[1], 1);
  Value is_kept = is_inside & NotEqual(labels, Axis(op.attrs.Int("blank_index"), scores.dim(2)));
  if (op.attrs.Bool("merge_repeated")) is_kept = is_kept & ~IsRepeat(labels);
  Results results = AsSparse(labels, is_kept);
  results.push_back({Sum(Select(is_inside, -Max(scores, 2), 0), 1, true)});
  return results;
}

Value LogAdd(const Value& a, const Value& b) {
  const Value high = Maximum(a, b);
  return Select(high > -kInfinity, high + Log1p(Exp(Minimum(a, b) - high)), high);
}

// x[b, at[b, w]].
Value Picked(const Value& x, const Value& at) { return Gather(x, at, 1, 1); }

// The beams of each sequence, best first. Each tensor is [batch, width], and the labels have a
// further axis. An unused beam has a total of -infinity.
enum Slot : uint8_t {
  kTotal,  // The logarithm of the prefix's probability,
  kBlank,  // of its paths that end in a blank,
  kLabel,  // and of the others.
  kLast,   // Its last label, or -1.
  kLength,
  kHash,      // Of its labels. Equal hashes stand for equal prefixes.
  kPrevious,  // The hash of all but its last label.
  kLabels,
};

Value Extended(const Value& hash, const Value& label) {
  const Value mixed = (hash + Cast(label + 1, kUInt64)) * 0x5851F42D4C957F2D;
  return (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D;
}

// TensorFlow extends the beams one by one, and keeps only the best so far. If a beam has dropped
// out by the time that its parent would extend to it, it is not extended itself. That may depend on
// which earlier beams were, so this repeats until nothing changes.
Value WithoutDroppedBeams(const Value& grown, const Values& beams, const Value& stays,
                          const Value& parents, const Value& has_parent) {
  const int64_t width = grown.dim(1);
  const int64_t labels = grown.dim(2);
  const Value turns = Positions({width * labels}, 0);
  const auto without = [&](const Value& is_dropped) {
    return Select(ExpandDims(is_dropped, 2), -kInfinity, grown);
  };
  const Value may_drop = has_parent & (parents < Positions(stays.dims(), 1));
  const Value dropped = WhileLoop(
      {ZerosLike(may_drop), Any(may_drop)}, [](const Values& now) { return now[1]; },
      [&](const Values& now) {
        const Value all = Reshape(without(now[0]), {-1, 1, width * labels});
        // Whether so many candidates before this turn are as good that the beam is full of them.
        const auto is_crowded_out = [&](const Value& score, const Value& turn, const char* beats) {
          const auto count = [&](const Value& others, const Input& counts) {
            return Sum(Cast(Call(beats, {others, ExpandDims(score, 2)}) & counts, kInt32), 2);
          };
          return count(ExpandDims(stays, 1), true) + count(all, turns < ExpandDims(turn, 2)) >=
                 width;
        };
        const Value is_reached =
            may_drop & ~Picked(now[0], parents) &
            ~is_crowded_out(Picked(beams[kTotal], parents), parents * labels, "GreaterEqual");
        const Value next =
            is_reached & is_crowded_out(stays, parents * labels + beams[kLast], "Greater");
        return Values{next, Any(NotEqual(next, now[0]))};
      })[0];
  return without(dropped);
}

// `scores` are logarithms of probabilities [batch, classes], and the last class is the blank.
Values StepBeams(const Values& beams, const Value& scores) {
  const int64_t width = beams[kTotal].dim(1);
  const int64_t labels = scores.dim(1) - 1;
  const Value is_used = beams[kTotal] > -kInfinity;
  const Value is_child = Equal(ExpandDims(beams[kPrevious], 2), ExpandDims(beams[kHash], 1)) &
                         ExpandDims(is_used & (beams[kLength] > 0), 2) & ExpandDims(is_used, 1);
  const Value has_parent = Any(is_child, 2);
  const Value parents = ArgMax(Cast(is_child, kInt32), 2);
  const Value last = Maximum(beams[kLast], 0);

  // A label that repeats starts anew only after a blank.
  const Value grown = Select(Equal(ExpandDims(beams[kLast], 2), Positions({labels}, 0)),
                             ExpandDims(beams[kBlank], 2), ExpandDims(beams[kTotal], 2)) +
                      ExpandDims(SliceAxis(scores, 1, 0, labels), 1);
  const Value own = parents * labels + last;
  const Value inherited =
      Select(has_parent, Picked(Reshape(grown, {-1, width * labels}), own), -kInfinity);
  const Value label = LogAdd(beams[kLabel] + Picked(scores, last), inherited);
  const Value blank = beams[kTotal] + SliceAxis(scores, 1, labels, 1);
  const Value stays = LogAdd(label, blank);
  const Value taken = Select(has_parent, Positions(own.dims(), 0) * (width * labels) + own, -1);
  const Value fresh =
      Reshape(ScatterRows(Reshape(grown, {-1}), taken, Full(grown.dtype(), own.dims(), -kInfinity),
                          Combiner::kReplace),
              grown.dims());
  const Value candidates =
      Reshape(WithoutDroppedBeams(fresh, beams, stays, parents, has_parent), {-1, width * labels});

  const Values best = CallMulti("TopKV2", {Concat({stays, candidates}, 1), width});
  const Value is_new = best[1] >= width;
  const Value from = Select(is_new, (best[1] - width) / labels, best[1]);
  const Value added = (best[1] - width) % labels;
  const auto old = [&](Slot slot) { return Picked(beams[slot], from); };
  const Value is_end = ExpandDims(is_new, 2) &
                       Equal(Positions(beams[kLabels].dims(), 2), ExpandDims(old(kLength), 2));
  return {best[0],
          Select(is_new, -kInfinity, Picked(blank, from)),
          Select(is_new, best[0], Picked(label, from)),
          Select(is_new, added, old(kLast)),
          old(kLength) + Cast(is_new, kInt32),
          Select(is_new, Extended(old(kHash), added), old(kHash)),
          Select(is_new, old(kHash), old(kPrevious)),
          Select(is_end, ExpandDims(added, 2), old(kLabels))};
}

Results SearchBeams(Op op) {
  const int64_t steps = op[0].dim(0);
  const int64_t paths = op.attrs.Int("top_paths");
  Require(op[0].dim(2) > 1 && op[0].dim(1) > 0,
          "it needs a sequence, and a class besides the blank");
  CheckRange(op[1], 0, steps + 1, "the length");
  const Dims dims = {op[0].dim(1), op.attrs.Int("beam_width")};
  const Value nothing = Full(op[0].dtype(), dims, -kInfinity);
  const Value empty = Select(Equal(Positions(dims, 1), 0), 0, nothing);
  const Value scores = LogSoftmax(op[0]);
  const Values beams = CountedLoop(
      steps,
      {empty, empty, nothing, Full(kInt32, dims, -1), Full(kInt32, dims, 0), Full(kUInt64, dims, 0),
       Full(kUInt64, dims, 0), Full(kInt32, Joined(dims, {steps}), 0)},
      [&](const Value& t, const Values& now) {
        Values next = StepBeams(now, Gather(scores, t));
        for (size_t i = 0; i < next.size(); ++i)
          next[i] = Select(AlongAxis(t < op[1], 0, now[i].rank()), next[i], now[i]);
        return next;
      });
  const Value totals = SliceAxis(beams[kTotal], 1, 0, paths);
  AssertThat(~Any(Equal(totals, -kInfinity)), "there are fewer paths than top_paths");
  Results results(3 * paths);
  for (int64_t path = 0; path < paths; ++path) {
    const Value labels = Index(beams[kLabels], {kAll, path});
    Value is_kept = Positions(labels.dims(), 1) < SliceAxis(beams[kLength], 1, path, 1);
    if (op.attrs.Bool("merge_repeated")) is_kept = is_kept & ~IsRepeat(labels);
    const Results parts = AsSparse(labels, is_kept);
    for (int k = 0; k < 3; ++k) results[k * paths + path] = parts[k];
  }
  results.push_back({totals});
  return results;
}

Types DecodedTypes(Op op, int64_t paths) {
  const int64_t batch = MergeDims(WithRank(op[0], 3)[1], WithRank(op[1], 1)[0], "the batch sizes");
  Types types(paths, {.shape = Dims{kUnknownDim, 2}});
  types.insert(types.end(), paths, {.shape = Shape::OfRank(1)});
  types.insert(types.end(), paths,
               {.shape = Dims{2},
                .elements = {batch == kUnknownDim ? std::nullopt : std::optional(batch), {}}});
  types.push_back({.shape = Dims{batch, paths}});
  return types;
}

}  // namespace

void RegisterCtcOps(OpLibrary& ops) {
  WithCountedResults(ops.Define("CTCGreedyDecoder(inputs: T, sequence_length: int32) -> "
                                "decoded_indices: int64, decoded_values: int64, "
                                "decoded_shape: int64, log_probability: T; T: float32|float64, "
                                "merge_repeated = false, blank_index = -1"),
                     DecodeGreedily)
      .Shape([](Op op) { return DecodedTypes(op, 1); })
      .NoGradient();
  WithCountedResults(ops.Define("CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> "
                                "decoded_indices: top_paths*int64, "
                                "decoded_values: top_paths*int64, decoded_shape: top_paths*int64, "
                                "log_probability: T; T: float32|float64, "
                                "beam_width: int, merge_repeated = true"),
                     SearchBeams)
      .Shape([](Op op) {
        const int64_t paths = op.attrs.Int("top_paths");
        Require(paths > 0 && paths <= op.attrs.Int("beam_width") &&
                    op.attrs.Int("beam_width") <= 1 << 14,
                "top_paths must be from 1 to beam_width, and that at most ", 1 << 14);
        return DecodedTypes(op, paths);
      })
      .NoGradient();
}

}  // namespace tracefuse
