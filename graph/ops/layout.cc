// Ops that permute, repeat and pad elements.
#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/windows.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

Shape TransposedShape(Op op) {
  std::optional<Dims> order = KnownInts(op[1]);
  if (!order) return op[0].shape().has_rank() ? Shape::OfRank(op[0].rank()) : Shape();
  const Dims dims = WithRank(op[0], static_cast<int>(order->size()));
  for (int64_t& axis : *order) axis = Axis(axis, std::ssize(dims));
  Require(std::ranges::is_permutation(*order, Sequence(0, std::ssize(dims))), *order,
          " is not a permutation");
  for (int64_t& axis : *order) axis = dims[axis];
  return *order;
}

Value Transposed(Op op) {
  Dims order = Ints(op[1]);
  for (int64_t& axis : order) axis = Axis(axis, op[0].rank());
  return prim::Transpose(op[0], order);
}

batching::Result BatchTranspose(batching::Rows op) {
  std::optional<Dims> order = op.ints(1);
  if (!order) return std::nullopt;
  for (int64_t& axis : *order) axis = Axis(axis, std::ssize(*order)) + 1;
  return op.Again({op[0], op.InsteadOf(1, Joined({0}, *order))});
}

// Column `side` of an [n, 2] input.
Dims Margins(const Value& pairs, int side) {
  const Dims all = Ints(pairs);
  Dims margins;
  for (size_t i = side; i < all.size(); i += 2) margins.push_back(all[i]);
  return margins;
}

// `dims` with `sign` times both margins added to those from `first` on.
Dims Grown(Dims dims, const Value& pairs, int first, int64_t count, int sign) {
  MergeShapes(pairs.shape(), Dims{count, 2});
  const Elements amounts = PartialInts(pairs).value_or(Elements(2 * count));
  for (int64_t i = 0; i < 2 * count; ++i) {
    int64_t& dim = dims[first + i / 2];
    const int64_t amount = amounts[i].value_or(0);
    const Dim grown = dim + sign * Dim(amount);
    Require(amount >= 0 && Least(amount) <= kMaxTensorBytes && (dim == kUnknownDim || grown >= 0),
            "the margin ", Dim(amount), " is out of range");
    dim = amounts[i] && dim != kUnknownDim ? int64_t{grown} : kUnknownDim;
  }
  return dims;
}

Shape PaddedShape(Op op) {
  return op[0].shape().has_rank() ? Grown(op[0].dims(), op[1], 0, op[0].rank(), 1) : Shape();
}

Value Unpadded(Op op, const Value& dy) {
  return Call("Slice", {dy, Index(op[1], {kAll, 0}), Cast(ShapeOf(op[0]), op[1].dtype())});
}

// Mirror-pads each axis of `inner` dims with `apply(x, table, axis)`.
Value Mirrored(Op op, const Dims& inner,
               absl::FunctionRef<Value(const Value&, const Value&, int)> apply) {
  const int64_t skip = op.attrs.String("mode") == "REFLECT" ? 1 : 0;
  const Dims low = Margins(op[1], 0);
  const Dims high = Margins(op[1], 1);
  Value x = op[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (low[axis] == 0 && high[axis] == 0) continue;
    const int64_t n = inner[axis];
    const Dim least = Larger(low[axis], high[axis]) + skip;
    Require(MayBeAtMost(least, n), "axis ", axis, " of ", inner, " is too short to mirror so far");
    prim::CheckAtMost(least, n, "the axis is too short to mirror so far");
    const Value i = Positions({Dim(n) + low[axis] + high[axis]}, 0) - low[axis];
    x = apply(x, Select(i < 0, skip - 1 - i, Select(i < n, i, int64_t{2 * Dim(n) - 1 - skip} - i)),
              axis);
  }
  return x;
}

void DefinePadding(OpLibrary& ops) {
  const OpDefiner pad =
      ops.Define("Pad(input: T, static paddings: Tpaddings) -> output: T; Tpaddings: index")
          .Shape(PaddedShape)
          .Lower([](Op op) {
            return prim::Pad(op[0], op.inputs.size() > 2 ? op[2] : Scalar(0, op.dtype()),
                             Margins(op[1], 0), Margins(op[1], 1));
          })
          .Gradient([](Op op, Value, Value dy) { return Unpadded(op, dy); })
          .Batch(batching::PerAxis(1, {0, 0}))
          .VariableDims();
  ops.Define(
         "PadV2(input: T, static paddings: Tpaddings, constant_values: T) -> output: T; Tpaddings: "
         "index")
      .Like(pad)
      .Gradient([](Op op, Value, Value dy) {
        return Values{Unpadded(op, dy), {}, Sum(dy * Call("PadV2", {ZerosLike(op[0]), op[1], 1}))};
      });
  const char* mirror =
      "(input: T, static paddings: Tpaddings) -> output: T; Tpaddings: index, mode: "
      "'REFLECT'|'SYMMETRIC'";
  ops.Define("MirrorPad", mirror)
      .Shape(PaddedShape)
      .Lower([](Op op) { return Mirrored(op, op[0].dims(), prim::Gather); })
      .Gradient(
          [](Op op, Value, Value dy) { return CallWithAttrs("MirrorPadGrad", {dy, op[1]}, op); })
      .Batch(batching::PerAxis(1, {0, 0}))
      .VariableDims();
  ops.Define("MirrorPadGrad", mirror)
      .Shape([](Op op) {
        return op[0].shape().has_rank() ? Grown(op[0].dims(), op[1], 0, op[0].rank(), -1) : Shape();
      })
      .Lower([](Op op) {
        return Mirrored(op, op.dims(), [&](const Value& x, const Value& table, int axis) {
          return ScatterAddAxis(x, table, axis, op.dims()[axis]);
        });
      })
      .Gradient([](Op op, Value, Value dy) { return CallWithAttrs("MirrorPad", {dy, op[1]}, op); })
      .Batch(batching::PerAxis(1, {0, 0}));
}

// The block, from an input or, in the first versions, from an attr.
std::optional<Dims> BlockOf(Op op) {
  const std::optional<Dims> block =
      op.inputs.size() == 3 ? KnownInts(op[1]) : Dims(2, op.attrs.Int("block_size"));
  for (const int64_t size : block.value_or(Dims()))
    Require(size > 0 && !Varies(size), "a block's size must be positive, but is ", size);
  return block;
}

Shape BlockedShape(Op op, bool to_batch) {
  const std::optional<Dims> block = BlockOf(op);
  if (!block || !HasRankAtLeast(op[0], static_cast<int>(block->size()) + 1)) return {};
  Dims dims = op[0].dims();
  if (to_batch) dims = Grown(dims, op.inputs.back(), 1, std::ssize(*block), 1);
  for (size_t i = 0; i < block->size(); ++i) {
    int64_t& shrinking = dims[to_batch ? i + 1 : 0];
    int64_t& growing = dims[to_batch ? 0 : i + 1];
    shrinking = DivideDims(shrinking, (*block)[i], to_batch ? "a padded dim" : "the batch size");
    growing = MultiplyDims(growing, (*block)[i]);
  }
  return to_batch ? dims : Grown(dims, op.inputs.back(), 1, std::ssize(*block), -1);
}

// Moves between [n, (outer, block)..., rest] and [block..., n, outer..., rest].
Value LowerBlocked(Op op, bool to_batch) {
  const Dims block = BlockOf(op).value_or(Dims());
  const int count = static_cast<int>(block.size());
  const Dims& batched = to_batch ? op.dims() : op[0].dims();
  const Dims rest = Part(batched, count + 1);
  Dims split = {Dim(batched[0]) / ElementCount(block)};
  Dims padded = split;
  Dims order(2 * count + 2, 0);
  order.back() = 2 * count + 1;
  for (int i = 0; i < count; ++i) {
    split = Joined(split, {batched[i + 1], block[i]});
    padded.push_back(Dim(batched[i + 1]) * block[i]);
    order[i] = 2 * i + 2;
    order[count + 1 + i] = 2 * i + 1;
  }
  split.push_back(ElementCount(rest));
  const Dims low = Joined({0}, Margins(op.inputs.back(), 0), Dims(rest.size(), 0));
  const Dims high = Joined({0}, Margins(op.inputs.back(), 1), Dims(rest.size(), 0));
  if (to_batch)
    return prim::Reshape(prim::Transpose(prim::Reshape(PadOrCrop(op[0], low, high), split), order),
                         batched);
  Dims moved, back(order.size());
  for (int i = 0; i < order.size(); ++i) {
    moved.push_back(split[order[i]]);
    back[order[i]] = i;
  }
  const Value whole =
      prim::Reshape(prim::Transpose(prim::Reshape(op[0], moved), back), Joined(padded, rest));
  return prim::Slice(whole, low, Dims(low.size(), 1), op.dims());
}

void DefineBlocks(OpLibrary& ops, bool from_space) {
  const auto define = [&](const char* signature, const char* inverse) {
    ops.Define(signature)
        .Shape([=](Op op) { return BlockedShape(op, from_space); })
        .Lower([=](Op op) { return LowerBlocked(op, from_space); })
        .Gradient([=](Op op, Value, Value dy) {
          return Call(inverse, {dy, BlockOf(op).value_or(Dims()), op.inputs.back()});
        })
        .VariableDims();
  };
  if (from_space) {
    define(
        "SpaceToBatchND(input: T, static block_shape: Tblock_shape, static paddings: Tpaddings) -> "
        "output: T",
        "BatchToSpaceND");
    define("SpaceToBatch(input: T, static paddings: Tpaddings) -> output: T; block_size: int",
           "BatchToSpaceND");
  } else {
    define(
        "BatchToSpaceND(input: T, static block_shape: Tblock_shape, static crops: Tcrops) -> "
        "output: T",
        "SpaceToBatchND");
    define("BatchToSpace(input: T, static crops: Tidx) -> output: T; block_size: int",
           "SpaceToBatchND");
  }
  ops.Define(from_space ? "SpaceToDepth" : "DepthToSpace",
             "(input: T) -> output: T; block_size: int, data_format: 'NHWC'|'NCHW' = 'NHWC'")
      .Shape([=](Op op) -> Shape {
        const int64_t block = BlockOf(op).value_or(Dims())[0];
        Dims dims = WithRank(op[0], 4);
        for (const int spatial : {2, ChannelsFirst(op) ? 3 : 1}) {
          const int channel = ChannelsFirst(op) ? 1 : 3;
          dims[from_space ? spatial : channel] = DivideDims(dims[from_space ? spatial : channel],
                                                            block, "the dim to divide into blocks");
          dims[from_space ? channel : spatial] =
              MultiplyDims(dims[from_space ? channel : spatial], block);
        }
        return dims;
      })
      .Lower([=](Op op) {
        const int64_t b = op.attrs.Int("block_size");
        const Value x = ChannelsFirst(op) ? MoveAxis(op[0], 1, 3) : op[0];
        const Dim n = x.dim(0), h = x.dim(1), w = x.dim(2), c = x.dim(3);
        const Value swapped =
            prim::Transpose(prim::Reshape(x, from_space ? Dims{n, h / b, b, w / b, b * c}
                                                        : Dims{n, h, w, b, c / b}),
                            {0, 1, 3, 2, 4});
        const Value y = prim::Reshape(swapped, from_space ? Dims{n, h / b, w / b, c * b * b}
                                                          : Dims{n, h * b, w * b, c / b / b});
        return ChannelsFirst(op) ? MoveAxis(y, 3, 1) : y;
      })
      .Gradient([=](Op op, Value, Value dy) {
        return CallWithAttrs(from_space ? "DepthToSpace" : "SpaceToDepth", {dy}, op);
      })
      .Batch(batching::Folded({0}))
      .VariableDims();
}

// The gradient of an op that is its own inverse.
Value Again(Op op, Value, Value dy) { return CallWithAttrs(op.def.name, {dy, op[1]}, op); }

Value LowerReverseSequence(Op op) {
  const int time = Axis(op.attrs.Int("seq_dim"), op[0].rank());
  const int batch = Axis(op.attrs.Int("batch_dim"), op[0].rank());
  Require(time != batch && Refine(op[1].shape(), Dims{op[0].dim(batch)}),
          "it needs two different axes, and one length per row");
  CheckRange(op[1], 0, Dim(op[0].dim(time)) + 1, "the sequence length");
  const int moved_time = time < batch ? time + 1 : time;
  const Value x = MoveAxis(MoveAxis(op[0], batch, 0), moved_time, 1);
  const Value t = Positions({1, x.dim(1)}, 1, op[1].dtype());
  const Value length = ExpandDims(op[1], 1);
  return MoveAxis(MoveAxis(Gather(x, Select(t < length, length - 1 - t, t), 1, 1), 1, moved_time),
                  0, batch);
}

void DefineOrderings(OpLibrary& ops) {
  const char* permuting = "(x: T, static perm: Tperm) -> y: T; Tperm: index";
  const OpDefiner transpose =
      ops.Define("Transpose", permuting)
          .Shape(TransposedShape)
          .Lower(Transposed)
          .Gradient([](Op op, Value, Value dy) {
            const Dims order = Ints(op[1]);
            Dims inverse = order;
            for (size_t i = 0; i < order.size(); ++i)
              inverse[Axis(order[i], std::ssize(order))] = static_cast<int64_t>(i);
            return Call(op.def.name, {dy, inverse});
          })
          .Batch({BatchTranspose, [](const Node& node) { return batching::RowsAre(node, {0}); }})
          .VariableDims();
  ops.Define("ConjugateTranspose", permuting).Like(transpose).Lower([](Op op) {
    return Conj(Transposed(op));
  });
  ops.Define("ReverseV2(tensor: T, static axis: Tidx) -> output: T; Tidx: index")
      .Shape(SameShape)
      .Gradient(Again)
      .Lower([](Op op) {
        Value x = op[0];
        for (const int64_t axis : Ints(op[1])) x = ReverseAxis(x, Axis(axis, x.rank()));
        return x;
      })
      .Batch(batching::AlongAxes(-1))
      .VariableDims();
  ops.Define("Reverse(tensor: T, static dims: bool) -> output: T")
      .Shape(SameShape)
      .Gradient(Again)
      .VariableDims()
      .Lower([](Op op) {
        Value x = op[0];
        const Dims flags = Ints(op[1]);
        for (int axis = 0; axis < flags.size(); ++axis)
          x = flags[axis] != 0 ? ReverseAxis(x, axis) : x;
        return x;
      });
  ops.Define(
         "ReverseSequence(input: T, seq_lengths: Tlen) -> output: T; Tlen: index, seq_dim: int, "
         "batch_dim = 0")
      .Shape(SameShape)
      .Lower(LowerReverseSequence)
      .Gradient(Again)
      .VariableDims();
  ops.Define(
         "Roll(input: T, shift: Tshift, static axis: Taxis) -> output: T; Tshift: index, Taxis: "
         "index")
      .Shape(SameShape)
      .Lower([](Op op) {
        const Dims axes = Ints(op[2]);
        Require(op[1].dims() == op[2].dims(), "it needs one shift per axis");
        Value x = op[0];
        for (int i = 0; i < axes.size(); ++i) {
          const int axis = Axis(axes[i], x.rank());
          const int64_t n = x.dim(axis);
          const Value shift = FloorMod(SliceAxis(Reshape(op[1], {-1}), 0, i, 1), n);
          const std::optional<int64_t> k = KnownInt(shift);
          x = k ? prim::Concat(
                      {SliceAxis(x, axis, Dim(n) - *k, *k), SliceAxis(x, axis, 0, Dim(n) - *k)},
                      axis)
                : prim::Gather(x, FloorMod(Positions({n}, 0, shift.dtype()) - shift, n), axis);
        }
        return x;
      })
      .Gradient([](Op op, Value, Value dy) { return Call("Roll", {dy, -op[1], op[2]}); })
      .Batch(batching::AlongAxes(2, {0}))
      .VariableDims();
}

}  // namespace

void RegisterLayoutOps(OpLibrary& ops) {
  DefineOrderings(ops);
  DefinePadding(ops);
  DefineBlocks(ops, true);
  DefineBlocks(ops, false);
  ops.Define("Tile(input: T, static multiples: Tmultiples) -> output: T; Tmultiples: index")
      .Shape([](Op op) -> Shape {
        const Shape multiples = HeldShape(op[1]);
        if (!multiples.has_rank()) return {};
        Dims dims = WithRank(op[0], multiples.rank());
        std::ranges::transform(dims, multiples.dims(), dims.begin(), MultiplyDims);
        return dims;
      })
      .Lower([](Op op) {
        Dims once, repeated;
        for (int axis = 0; axis < op[0].rank(); ++axis) {
          once = Joined(once, {1, op[0].dim(axis)});
          repeated = Joined(repeated, {Ints(op[1])[axis], op[0].dim(axis)});
        }
        return prim::Reshape(prim::Broadcast(prim::Reshape(op[0], once), repeated), op.dims());
      })
      .Gradient([](Op op, Value, Value dy) {
        Dims copies = Sequence(0, NeedRank(op[0]));
        for (int64_t& axis : copies) axis *= 2;
        return Sum(
            Reshape(dy, Reshape(Stack({Cast(op[1], DType::kInt32), ShapeOf(op[0])}, 1), {-1})),
            copies);
      })
      .Batch(batching::PerAxis(1, {1}))
      .VariableDims();
}

}  // namespace tracefuse
