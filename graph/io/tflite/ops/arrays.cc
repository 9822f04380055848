// TensorFlow Lite's ops that make, reshape, cut, join and index tensors.
#include <algorithm>

#include "graph/io/foreign/quantized.h"
#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

using enum DType;

// The options, where they are TensorFlow's attrs in name and kind.
AttrMap OwnAttrs(Operator& op) { return op.node->attrs; }

// For an op that joins tensors. Those with the result's own levels need not become real numbers.
Values Joinable(Operator& op) {
  const auto is_alike = [&](int input) {
    return input < 0 || op.graph->tensors[input].scaling == op.Result().scaling;
  };
  op.sees_stored = !op.Flag("activation") && std::ranges::all_of(op.node->inputs, is_alike);
  return op.All();
}

// The oldest files have the shape as an option, in which [0] stands for a scalar.
Value ReshapeOf(Operator& op) {
  if (op[1].rank() == 1 && op[1].dtype() == kInt32) return Reshape(op[0], op[1]);
  const Dims& dims = op.node->attrs.Ints("new_shape");
  return Reshape(op[0], dims == Dims{0} ? Dims() : dims);
}

Value StridedSlice(Operator& op) {
  AttrMap masks = op.node->attrs;
  masks.Erase("offset");
  return Call("StridedSlice", {op[0], op[1], op.Flag("offset") ? op[1] + op[2] : op[2], op[3]},
              masks);
}

// The update is moved back as far as it must be to fit.
Value DynamicUpdateSlice(Operator& op) {
  const Values starts = ElementsOf(op[2]);
  Require(starts.size() == RankOf(op[0]), "it needs one start for each axis");
  const Value update = OfRank(op[1], op[0].rank());
  const auto room = [&](int axis) { return Dim(op[0], axis) - Dim(op[1], axis); };
  // As a scatter of the rows that it fills whole, it can write in place.
  int leading = update.rank();
  while (leading > 0 && KnownInt(room(leading - 1)) == 0) --leading;
  if (leading == 0) return update;
  const Value grid = Index(ShapeOf(update), {Span(0, leading)});
  Values places;
  for (int axis = 0; axis < leading; ++axis) {
    const Value start = Cast(Clip(AsSize(starts[axis]), 0, room(axis)), kInt32);
    places.push_back(
        Call("BroadcastTo", {Along(Count(Dim(update, axis)) + start, axis, leading), grid}));
  }
  return Call("TensorScatterUpdate", {op[0], Stack(places, -1), update});
}

// Only the rows that are asked for become real numbers.
Value EmbeddingLookup(Operator& op) {
  const Scaling& scaling = op.Info(1).scaling;
  if (scaling.block_size > 0) return Gather(op.Real(1), op[0]);
  const Value rows = Gather(op.Stored(1), op[0]);
  if (!IsFloat(op.Result().dtype)) return rows;
  if (scaling.scales.size() <= 1 || scaling.axis != 0) return RealOf(rows, scaling);
  const Dims column = With(Dims(RankOf(op.Stored(1)), 1), 0, std::ssize(scaling.scales));
  return Dequantized(rows, {Gather(Tensor::Of(column, scaling.scales), op[0]),
                            Gather(Tensor::FromInts(kInt32, column, scaling.zeros), op[0])});
}

void AddShapes(OpTable& ops) {
  ops.AddSame("SHAPE", 1, "Shape",
              [](Operator& op) { return AttrMap{{"out_type", op.Result().dtype}}; })
      .Moves();
  ops.AddSame("RANK", 1, "Rank").Moves();
  ops.Add("RESHAPE", 1, ReshapeOf).Moves();
  ops.AddSame("SQUEEZE", 1, "Squeeze", OwnAttrs).Moves();
  ops.AddSame("EXPAND_DIMS", 2, "ExpandDims").Moves();
  ops.AddSame("BROADCAST_TO", 2, "BroadcastTo").Moves();
  ops.AddSame("BROADCAST_ARGS", 2, "BroadcastArgs");
  ops.AddSame("FILL", 2, "Fill").Moves();
  ops.AddSame("RANGE", 3, "Range");
  ops.AddSame("ONE_HOT", 4, "OneHot", OwnAttrs).Moves();
}

void AddLayouts(OpTable& ops) {
  ops.AddSame("TRANSPOSE", 2, "Transpose").Moves();
  ops.AddSame("TILE", 2, "Tile").Moves();
  ops.AddSame("REVERSE_V2", 2, "ReverseV2").Moves();
  ops.AddSame("REVERSE_SEQUENCE", 2, "ReverseSequence", OwnAttrs).Moves();
  ops.AddSame("DEPTH_TO_SPACE", 1, "DepthToSpace", OwnAttrs).Moves();
  ops.AddSame("SPACE_TO_DEPTH", 1, "SpaceToDepth", OwnAttrs).Moves();
  ops.AddSame("BATCH_TO_SPACE_ND", 3, "BatchToSpaceND").Moves();
  // These fill with a real zero, which is not a stored one.
  ops.AddSame("SPACE_TO_BATCH_ND", 3, "SpaceToBatchND");
  ops.AddSame("MATRIX_DIAG", 1, "MatrixDiag");
  for (const char* name : {"PAD", "PADV2"}) {
    ops.Add(name, 2, [](Operator& op) {
      return op[2] ? Call("PadV2", {op[0], op[1], AsScalar(op[2])}) : Call("Pad", {op[0], op[1]});
    });
  }
  ops.AddSame("MATRIX_SET_DIAG", 2, "MatrixSetDiag").Moves();
  ops.AddSame(
         "MIRROR_PAD", 2, "MirrorPad",
         [](Operator& op) { return AttrMap{{"mode", op.Flag("mode") ? "SYMMETRIC" : "REFLECT"}}; })
      .Moves();
  ops.Add("CONCATENATION", 1,
          [](Operator& op) { return op.Activated(Concat(Joinable(op), op.Int("axis"))); });
  ops.Add("PACK", 1, [](Operator& op) { return Stack(Joinable(op), op.Int("axis")); });
  ops.AddSame("UNPACK", 1, "Unpack", OwnAttrs).Moves();
  const auto splits = [](Operator& op) { return AttrMap{{"num_split", op.Int("num_splits")}}; };
  ops.AddSame("SPLIT", 2, "Split", splits).Moves();
  ops.AddSame("SPLIT_V", 3, "SplitV", splits).Moves();
  ops.AddSame("SLICE", 3, "Slice").Moves();
  ops.Add("STRIDED_SLICE", 4, StridedSlice).Moves();
  ops.Add("DYNAMIC_UPDATE_SLICE", 3, DynamicUpdateSlice).Moves();
}

void AddIndexing(OpTable& ops) {
  ops.Add("GATHER", 2,
          [](Operator& op) { return Gather(op[0], op[1], op.Int("axis"), op.Int("batch_dims")); })
      .Moves();
  ops.AddSame("GATHER_ND", 2, "GatherNd").Moves();
  ops.Add("EMBEDDING_LOOKUP", 2, EmbeddingLookup);
  ops.AddSame("SCATTER_ND", 3, "ScatterNd");
  ops.AddSame(
         "SPARSE_TO_DENSE", 4, "SparseToDense",
         [](Operator& op) { return AttrMap{{"validate_indices", op.Flag("validate_indices")}}; })
      .Moves();
  ops.AddSame("SELECT", 3, "Select");
  ops.AddSame("SELECT_V2", 3, "SelectV2");
  ops.AddSame("WHERE", 1, "Where");
  ops.AddSame("UNIQUE", 1, "Unique",
              [](Operator& op) { return AttrMap{{"out_idx", op.Result(1).dtype}}; })
      .Moves();
  ops.AddSame("TOPK_V2", 2, "TopKV2",
              [](Operator& op) { return AttrMap{{"index_type", op.Result(1).dtype}}; })
      .Moves();
}

}  // namespace

void AddArrayOps(OpTable& ops) {
  AddShapes(ops);
  AddLayouts(ops);
  AddIndexing(ops);
}

}  // namespace tracefuse::tflite
