// ONNX's ops that cut, join, permute and pad.
#include <algorithm>

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// A backward slice that starts before the first element takes that element, unlike Python's.
Value FirstOf(const Value& x, int64_t axis, const Value& start, const Value& step) {
  if (KnownInt(step) > 0 || KnownInt(start) >= -1) return start;
  return Select(step < 0, Maximum(start, -Dim(x, axis)), start);
}

// With one start, end and step for each of the first axes or, after an ellipsis, of the last.
Value Strided(const Value& x, const Values& starts, const Values& ends, const Values& steps,
              bool from_end) {
  const int count = static_cast<int>(starts.size());
  Sizes parts[3] = {Sizes(from_end, 0), Sizes(from_end, 0), Sizes(from_end, 1)};
  int64_t begin_mask = 0;
  int64_t end_mask = 0;
  for (int i = 0; i < count; ++i) {
    const Value step = AsSize(steps[i]);
    const int64_t bit = int64_t{1} << std::min<size_t>(parts[0].size(), 62);
    if (KnownInt(step) > 0 && KnownInt(starts[i]) == 0) begin_mask |= bit;
    if (KnownInt(step) > 0 && KnownInt(ends[i]) >= INT32_MAX) end_mask |= bit;
    parts[0].push_back(FirstOf(x, from_end ? i - count : i, AsSize(starts[i]), step));
    parts[1].push_back(ends[i]);
    parts[2].push_back(step);
  }
  return Call(
      "StridedSlice", {x, Vector(parts[0]), Vector(parts[1]), Vector(parts[2])},
      {{"begin_mask", begin_mask}, {"end_mask", end_mask}, {"ellipsis_mask", int64_t{from_end}}});
}

Value Slice(Operator& op) {
  const Value starts = op.IntsOrInput("starts", 1);
  const Value ends = op.IntsOrInput("ends", 2);
  const Value axes = op.IntsOrInput("axes", 3);
  Require(starts && ends, "it lacks its starts or its ends");
  const Value steps = op[4] ? op[4] : Filled({Dim(starts, 0)}, AsSize(1));
  // Without a rank, the axes must all count from one end.
  int count = op[0].rank();
  bool from_end = false;
  if (!op[0].shape().has_rank()) {
    const Dims known = axes ? Ints(axes) : Sequence(0, std::ssize(ElementsOf(starts)));
    if (known.empty()) return op[0];
    const auto [least, most] = std::ranges::minmax(known);
    from_end = most < 0;
    count = least < -kMaxRank || most >= kMaxRank || (least < 0 && !from_end)
                ? RankOf(op[0])
                : static_cast<int>(from_end ? -least : most + 1);
  }
  return Strided(op[0], PerAxis(starts, axes, count, 0),
                 PerAxis(Cast(ends, kInt64), axes, count, INT64_MAX),
                 PerAxis(steps, axes, count, 1), from_end);
}

Values Split(Operator& op) {
  const int64_t axis = op.Int("axis", 0);
  const int64_t count = std::ssize(op.wanted);
  Require(count > 0 && op.Int("num_outputs", count) == count, "it has ", count, " outputs");
  Value sizes = op.IntsOrInput("split", 1);
  if (!sizes || sizes.dim(0) == 0) {
    if (op.opset < 18) return Parts(op[0], axis, count);
    const Value length = Dim(op[0], axis);
    const Value each = CeilDiv(length, count);
    sizes = Vector(Chained(Sizes(count - 1, each), {length - each * (count - 1)}));
  }
  return CallMulti("SplitV", {op[0], sizes, axis}, {{"num_split", count}});
}

// Which of `n` elements a place before, within or after them shows.
Value Source(const std::string& mode, const Value& place, const Value& n) {
  if (mode == "edge") return Clip(place, 0, n - 1);
  if (mode == "wrap") return FloorMod(place, n);
  const Value period = Maximum(2 * (n - 1), 1);
  const Value phase = FloorMod(place, period);
  return Minimum(phase, period - phase);
}

Value Pad(Operator& op) {
  const Value pads = op.IntsOrInput("pads", 1);
  Require(static_cast<bool>(pads), "it lacks its pads");
  const int64_t half = std::ssize(ElementsOf(pads)) / 2;
  Value x = op[0];
  if (!op[3]) x = OfRank(x, static_cast<int>(half));
  const Values before = PerAxis(Sliced(pads, 0, 0, half), op[3], RankOf(x), 0);
  const Values after = PerAxis(Sliced(pads, 0, half, INT32_MAX), op[3], RankOf(x), 0);
  const Sizes low(before.begin(), before.end());
  const Sizes high(after.begin(), after.end());
  const std::string mode = op.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    const bool is_given = op[2] && op[2].dim(0) != 0;
    return PaddedOrCropped(x, 0, low, high,
                           is_given ? AsScalar(op[2]) : Scalar(op.Float("value", 0), x.dtype()));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (KnownInt(before[axis]) == 0 && KnownInt(after[axis]) == 0) continue;
    x = PaddedOrCropped(x, axis, {Minimum(before[axis], 0)}, {Minimum(after[axis], 0)});
    const Value n = Dim(x, axis);
    const Value added = Maximum(before[axis], 0);
    const Value places = Count(n + added + Maximum(after[axis], 0)) - Cast(added, kInt32);
    x = Gather(x, Source(mode, places, Cast(n, kInt32)), axis);
  }
  return x;
}

Value CenterCropPad(Operator& op) {
  const Value axes = op.Has("axes") ? Input(op.Ints("axes")).As(kInt64) : Value();
  const Values sizes = PerAxis(Cast(op[1], kInt64), axes, RankOf(op[0]), -1);
  Sizes low;
  Sizes high;
  for (const Value& size : sizes) {
    const Value change =
        KnownInt(size) == -1 ? AsSize(0) : size - Dim(op[0], static_cast<int>(low.size()));
    low.push_back(change / 2);
    high.push_back(change - change / 2);
  }
  return PaddedOrCropped(op[0], 0, low, high);
}

// TensorFlow's ops have the order DCR, in which a block's place varies more slowly than the
// channel. This turns channels [outer, inner] into [inner, outer].
Value SwappedChannels(const Value& x, const Input& outer, const Input& inner) {
  const Value split = Reshaped(x, Chained(DimsOf(x, 0, 3), {outer, inner}));
  return Reshaped(Moved(split, -1, -2), DimsOf(x));
}

Value MoveBlocks(Operator& op, bool to_space) {
  const int64_t block = op.Int("blocksize");
  Require(block > 0 && block <= INT32_MAX, "the block's size is ", block);
  const bool is_swapped = op.Choice("mode", {"DCR", "CRD"}) == "CRD";
  Value x = ToChannelsLast(OfRank(op[0], 4));
  if (is_swapped && to_space)
    x = SwappedChannels(x, FloorDiv(Dim(x, 3), block * block), block * block);
  x = Call(to_space ? "DepthToSpace" : "SpaceToDepth", {x}, {{"block_size", block}});
  if (is_swapped && !to_space) x = SwappedChannels(x, block * block, Dim(op[0], 1));
  return ToChannelsFirst(x);
}

}  // namespace

void AddLayoutOps(OpTable& ops) {
  ops.Add("Slice(data starts? ends? axes? steps?) starts ends axes", Slice);
  ops.Add("Split(input split?) axis split num_outputs", Split);
  ops.Add("Concat(inputs*) axis", [](Operator& op) { return Concat(op.inputs, op.Int("axis")); });
  ops.Add("Tile(input repeats)", [](Operator& op) { return Tile(op[0], op[1]); });
  ops.Add("Transpose(data) perm", [](Operator& op) {
    if (op.Has("perm")) return Transpose(op[0], op.Ints("perm"));
    Dims order = Sequence(0, RankOf(op[0]));
    std::ranges::reverse(order);
    return Transpose(op[0], order);
  });
  ops.Add("Pad(data pads? constant_value? axes?) mode pads value", Pad);
  ops.Add("CenterCropPad(input_data shape) axes", CenterCropPad);
  ops.Add("DepthToSpace(input) blocksize mode", [](Operator& op) { return MoveBlocks(op, true); });
  ops.Add("SpaceToDepth(input) blocksize mode", [](Operator& op) { return MoveBlocks(op, false); });
  ops.Add("ReverseSequence(input sequence_lens) batch_axis time_axis", [](Operator& op) {
    return Call("ReverseSequence", {op[0], op[1]},
                {{"batch_dim", op.Int("batch_axis", 1)}, {"seq_dim", op.Int("time_axis", 0)}});
  });
}

}  // namespace tracefuse::onnx
