// Ops that take indices as data: gathers, scatters and segments.
#include <algorithm>

#include "graph/autodiff/carried_gradient.h"
#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

int BatchDims(Op op) {
  const int64_t given = op.attrs.Int("batch_dims");
  Require(std::abs(given) <= op[1].rank(), "batch_dims ", given,
          " is out of range for the indices ", op[1].shape());
  return static_cast<int>(given < 0 ? given + op[1].rank() : given);
}

int GatherAxis(Op op) { return Axis(op.inputs.size() > 2 ? Int(op[2]) : 0, op[0].rank()); }

Shape GatherShape(Op op) {
  if (!op[0].shape().has_rank() || !op[1].shape().has_rank() ||
      (op.inputs.size() > 2 && !KnownInt(op[2])))
    return {};
  const int axis = GatherAxis(op);
  const int batch = BatchDims(op);
  Require(batch <= axis, "batch_dims ", batch, " must not exceed the axis ", axis);
  MergeShapes(Part(op[0].dims(), 0, batch), Part(op[1].dims(), 0, batch));
  return Joined(Part(op[0].dims(), 0, axis), Part(op[1].dims(), batch),
                Part(op[0].dims(), axis + 1));
}

Type GatherType(Op op) {
  Type type{.shape = GatherShape(op)};
  const Elements& all = op[0].type().elements;
  if (op[0].rank() != 1 || all.empty() || !type.shape.is_static()) return type;
  for (const std::optional<int64_t>& i : op[1].type().elements) {
    type.elements.push_back(i && *i >= 0 && *i < std::ssize(all) ? all[*i] : std::nullopt);
  }
  return type;
}

Value LowerGather(Op op) {
  const int axis = GatherAxis(op);
  const int batch = BatchDims(op);
  const Dims& dims = op[0].dims();
  CheckRange(op[1], 0, dims[axis]);
  if (dims[axis] == 0) return Full(op.dtype(), op.dims(), 0);
  if (batch == 0) return prim::Gather(op[0], AsIndices(op[1]), axis);
  // Joins the batch with the axis, and offsets each row's indices.
  const int64_t rows = ElementCount(Part(dims, 0, batch));
  const Value x =
      MoveAxis(Reshape(op[0], {rows, ElementCount(Part(dims, batch, axis)), dims[axis], -1}), 0, 1);
  const Value indices = Reshape(AsIndices(op[1], Dim(rows) * dims[axis]), {rows, -1});
  const Value offsets = Positions(indices.dims(), 0, indices.dtype()) * dims[axis];
  return prim::Reshape(
      MoveAxis(prim::Gather(Reshape(x, {x.dim(0), -1, x.dim(3)}), indices + offsets, 1), 1, 0),
      op.dims());
}

Values GatherGradient(Op op, const Values& ys, const Values& dys) {
  if (GatherAxis(op) != 0) return ByDecomposition(op, ys, dys);
  return {Call("UnsortedSegmentSum", {dys[0], op[1], Index(ShapeOf(op[0]), {0})})};
}

batching::Result BatchGather(batching::Rows op) {
  const std::optional<Dims> given = op.inputs.size() > 2 ? op.ints(2) : Dims{0};
  if (!given) return std::nullopt;
  const int64_t axis = Axis((*given)[0], op.node.input(0).rank());
  int64_t shared = op.node.attrs().Int("batch_dims");
  if (shared < 0) shared += op.node.input(1).rank();
  if (shared == 0 && !op.is_batched(0)) {
    const Value y = Gather(op[0], op[1], axis);
    return Values{Transpose(y, Joined({axis}, Sequence(0, axis), Sequence(axis + 1, y.rank())))};
  }
  if (shared == 0 && !op.is_batched(1)) return Values{Gather(op[0], op[1], axis + 1)};
  return Values{Gather(op.rows(0), op.rows(1), axis + 1, shared + 1)};
}

bool LooksUpRows(const Node& node) {
  return batching::RowsAre(node, {1}) && node.attrs().Int("batch_dims") == 0;
}

batching::Result BatchGatherNd(batching::Rows op) {
  return op.is_batched(0) ? batching::Indexed(1, {0, 1}).apply(op) : op.Again(op.values());
}

// The shape of the slices that index vectors pick from `whole`.
Shape PickedShape(const Shape& whole, const Value& indices) {
  if (!whole.has_rank() || !HasRankAtLeast(indices, 1) || indices.dim(-1) == kUnknownDim) return {};
  Require(indices.dim(-1) <= whole.rank(), "the index vectors ", indices.shape(),
          " are too long for ", whole);
  return Joined(Part(indices.dims(), 0, -1), Part(whole.dims(), indices.dim(-1)));
}

constexpr char kBadIndicesPolicy[] = ", bad_indices_policy: ''|'DEFAULT'|'ERROR'|'IGNORE' = ''";

bool IgnoresBadIndices(Op op) { return op.attrs.String("bad_indices_policy") == "IGNORE"; }

// `x` with the axes that index vectors cover joined into one, and the indices into that. A vector
// that is out of range fails the call, or gives -1 if the op ignores those.
std::pair<Value, Value> Flattened(Op op, const Value& x, const Value& indices) {
  const int64_t count = ElementCount(Part(x.dims(), 0, indices.dim(-1)));
  const Value wide = AsIndices(indices, count);
  const Dims outer = Part(indices.dims(), 0, -1);
  Value flat = Full(wide.dtype(), outer, 0);
  for (int i = 0; i < indices.dim(-1); ++i) {
    const Value index = prim::Reshape(SliceAxis(wide, -1, i, 1), outer);
    const Value next = i == 0 ? index : flat * x.dim(i) + index;
    if (IgnoresBadIndices(op)) {
      flat = Select((flat >= 0) & (index >= 0) & (index < x.dim(i)), next, -1);
    } else {
      CheckRange(index, 0, x.dim(i));
      flat = next;
    }
  }
  return {prim::Reshape(x, Joined({count}, Part(x.dims(), indices.dim(-1)))), flat};
}

Value LowerGatherNd(Op op) {
  const auto [rows, flat] = Flattened(op, op[0], op[1]);
  const Value zeros = Full(op.dtype(), op.dims(), 0);
  if (rows.dim(0) == 0) return zeros;
  const Value picked = prim::Gather(rows, flat, 0);
  if (!IgnoresBadIndices(op)) return picked;
  return Select(prim::Reshape(flat >= 0, Joined(flat.dims(), Dims(rows.rank() - 1, 1))), picked,
                zeros);
}

Value ScatterAt(Op op, const Value& x, const Value& indices, const Value& updates,
                Combiner combiner) {
  if (x.dtype() == DType::kBool && combiner == Combiner::kAdd) {
    return ScatterAt(op, Cast(x, DType::kUInt8), indices, Cast(updates, DType::kUInt8),
                     Combiner::kMax) > 0;
  }
  const auto [rows, flat] = Flattened(op, x, indices);
  return prim::Reshape(ScatterRows(rows, flat, updates, combiner), x.dims());
}

// A vector of indices into a vector stands for a column of index vectors.
Value IndexVectors(const Value& indices) {
  return indices.rank() == 1 ? ExpandDims(indices, 1) : indices;
}

// The slices of `x` that a scatter with these indices reaches.
Value Reached(Op op, const Value& x, const Value& indices) {
  return CallWithAttrs("GatherNd", {x, IndexVectors(indices)}, op);
}

Shape ScatteredShape(const Shape& whole, const Value& indices, const Value& updates) {
  MergeShapes(indices.rank() == 1 && whole.has_rank()
                  ? Joined(indices.dims(), Part(whole.dims(), 1))
                  : PickedShape(whole, indices),
              updates.shape());
  return whole;
}

// `x`, whose leading axes are those of `mask`, with zeros where that is false.
Value MaskRows(const Value& mask, const Value& x) {
  Value wide = mask;
  for (int axis = NeedRank(mask); axis < NeedRank(x); ++axis) wide = ExpandDims(wide, -1);
  return Select(wide, x, 0);
}

// Distinct numbers from `first` on, in this shape.
Value Numbered(const Value& shape, const Input& first) {
  const Value zeros = Zeros(DType::kInt32, shape);
  return ReshapeLike(Call("Range", {0, Call("Size", {zeros}), 1}), zeros) + first;
}

// Of several updates to one place only the last reaches the result. Scattering their numbers in the
// same way tells which that is.
Values UpdateGradient(Op op, Value, Value dy) {
  const Value at = IndexVectors(op[1]);
  const Value taken = Reached(op, dy, at);
  if (op.attrs.Bool(kFillsZerosAttr)) return {dy, {}, taken};
  const Value rest = CallWithAttrs(op.def.name, {dy, op[1], ZerosLike(op[2])}, op);
  const Shape count = Part(at.dims(), 0, NeedRank(at) - 1);
  if (count.is_static() && ElementCount(count.dims()) <= 1) return {rest, {}, taken};
  Require(at.dim(-1) != kUnknownDim, "its gradient needs the length of the index vectors");
  const Value numbers = Numbered(Index(ShapeOf(at), {Span(0, -1)}), 0);
  const Value places = Zeros(DType::kInt32, Index(ShapeOf(op[0]), {Span(0, at.dim(-1))}));
  const Value winners = Reached(op, CallWithAttrs(op.def.name, {places, at, numbers}, op), at);
  return {rest, {}, MaskRows(Equal(winners, numbers), taken)};
}

// Likewise, a later row replaces an earlier one with its index.
Values StitchGradient(Op op, Value, Value dy) {
  const size_t count = op.inputs.size() / 2;
  Values operands = op.inputs;
  Value first = Scalar(0, DType::kInt32);
  for (size_t i = 0; i < count; ++i) {
    operands[count + i] = Numbered(ShapeOf(op.inputs[i]), first);
    first = first + Call("Size", {op.inputs[i]});
  }
  const Value winners = Apply(op.def.name, operands);
  Values gradients(count);
  for (size_t i = 0; i < count; ++i) {
    const Value& at = op.inputs[i];
    gradients.push_back(MaskRows(Equal(Gather(winners, at), operands[count + i]), Gather(dy, at)));
  }
  return gradients;
}

void DefineScatters(OpLibrary& ops) {
  const auto define = [&](const char* name, Combiner combiner) {
    return ops
        .Define(name, Cat("(tensor: T, indices: Tindices, updates: T) -> output: T; T: numeric, "
                          "Tindices: integer",
                          kBadIndicesPolicy))
        .Shape([](Op op) { return ScatteredShape(op[0].shape(), op[1], op[2]); })
        .Lower([combiner](Op op) {
          return ScatterAt(op, op[0], IndexVectors(op[1]), op[2], combiner);
        })
        .Batch(batching::Indexed(1, {0, 1, 2}))
        .VariableDims();
  };
  define("TensorScatterAdd", Combiner::kAdd).Gradient([](Op op, Value, Value dy) {
    return Values{dy, {}, Reached(op, dy, op[1])};
  });
  define("TensorScatterSub", Combiner::kAdd)
      .Lower([](Op op) { return CallWithAttrs("TensorScatterAdd", {op[0], op[1], -op[2]}, op); })
      .Gradient([](Op op, Value, Value dy) { return Values{dy, {}, -Reached(op, dy, op[1])}; });
  define("TensorScatterUpdate", Combiner::kReplace).Gradient(UpdateGradient);
  for (const auto& [name, combiner] :
       {std::pair("TensorScatterMax", Combiner::kMax), {"TensorScatterMin", Combiner::kMin}}) {
    define(name, combiner).Gradient([](Op op, Value y, Value dy) {
      const Value kept = Cast(Equal(op[0], y), dy.dtype());
      const Value won = Cast(Equal(op[2], Reached(op, y, op[1])), dy.dtype());
      const Value share = dy / CallWithAttrs("TensorScatterAdd", {kept, op[1], won}, op);
      return Values{kept * share, {}, won * Reached(op, share, op[1])};
    });
  }
  ops.Define(
         "ScatterNd(indices: Tindices, updates: T, static shape: Tindices) -> output: T; T: "
         "numeric, Tindices: integer",
         kBadIndicesPolicy)
      .Shape([](Op op) { return ScatteredShape(HeldShape(op[2]), op[0], op[1]); })
      .Lower([](Op op) {
        return ScatterAt(op, Full(op.dtype(), op.dims(), 0), IndexVectors(op[0]), op[1],
                         Combiner::kAdd);
      })
      .Gradient([](Op op, Value, Value dy) { return Values{{}, Reached(op, dy, op[0])}; })
      .Batch(batching::Indexed(0, {0, 1}, 2))
      .VariableDims();
  ops.Define(
         "SparseToDense(sparse_indices: Tindices, static output_shape: Tindices, sparse_values: T, "
         "default_value: T) -> dense: T; "
         "Tindices: index, validate_indices = true")
      .Shape([](Op op) { return HeldShape(op[1]); })
      .Lower([](Op op) {
        const Value at = op[0].rank() < 2 ? Reshape(op[0], {-1, 1}) : op[0];
        return Call("TensorScatterUpdate",
                    {prim::Broadcast(op[3], op.dims()), at, prim::Broadcast(op[2], {at.dim(0)})});
      })
      .Gradient(ByDecomposition)
      .VariableDims();
  ops.Define("InvertPermutation(x: T) -> y: T; T: index")
      .Shape([](Op op) -> Shape { return WithRank(op[0], 1); })
      .NoGradient()
      .Lower([](Op op) {
        const Value inverse = ScatterRows(Full(op.dtype(), op.dims(), -1), op[0],
                                          Positions(op.dims(), 0, op.dtype()), Combiner::kReplace);
        prim::Check(Min(inverse) >= 0, Scalar(0, DType::kInt64), "the input is not a permutation");
        return inverse;
      })
      .VariableDims();
}

Shape SegmentsShape(const Value& data, const Value& ids, int64_t count) {
  if (!ids.shape().has_rank() || !HasRankAtLeast(data, ids.rank())) return {};
  MergeShapes(Part(data.dims(), 0, ids.rank()), ids.shape());
  return Joined({count}, Part(data.dims(), ids.rank()));
}

// One more than the greatest of sorted ids.
int64_t SegmentCount(const Value& ids) {
  WithRank(ids, 1);
  const std::optional<Dims> known = KnownInts(ids);
  if (!known) return kUnknownDim;
  Require(
      !Varies(*known) && std::ranges::is_sorted(*known) && (known->empty() || known->front() >= 0),
      "the segment ids must ascend from 0 or more");
  return known->empty() ? 0 : AddDims(known->back(), 1);
}

// The number of rows in each of the result's segments, ready to broadcast against it.
Value SegmentSizes(const Value& ids, const Value& like) {
  const Value sizes = Call("UnsortedSegmentSum", {OnesLike(ids), ids, Index(ShapeOf(like), {0})});
  return Reshape(sizes, With(Dims(NeedRank(like), 1), 0, -1));
}

GradientRule SegmentGradient(Combiner combiner) {
  return [combiner](Op op, const Values& ys, const Values& dys) -> Values {
    const Value& ids = op[1];
    // Reads each row's segment, and zeros for a dropped row.
    const auto per_row = [&](const Value& x) {
      return Gather(Concat({ZerosLike(Index(x, {Span(0, 1)})), x}, 0), Maximum(ids, -1) + 1);
    };
    const auto over = [&](const char* name, const Value& x) {
      return Call(name, {x, ids, Index(ShapeOf(ys[0]), {0})});
    };
    if (combiner == Combiner::kAdd) return {per_row(dys[0])};
    if (combiner == Combiner::kMul) {
      const Value zero = Cast(Equal(op[0], 0), op[0].dtype());
      const Value others =
          per_row(over("UnsortedSegmentProd", op[0] + zero) * dys[0]) / (op[0] + zero);
      return {Select(Equal(per_row(over("UnsortedSegmentSum", zero)), zero), others, 0)};
    }
    const Value won = Cast(Equal(op[0], per_row(ys[0])), op[0].dtype());
    return {won * per_row(DivNoNan(dys[0], over("UnsortedSegmentSum", won)))};
  };
}

// Each row's segments follow those of the row before.
batching::Result BatchSegments(batching::Rows op) {
  const int64_t count = op.dims()[1];
  if (op.is_batched(2) || !batching::IsIndexType(op[1].dtype()) || op.size.dim * count > INT32_MAX)
    return std::nullopt;
  const Value ids = op.rows(1);
  const Value beyond = op.size.Count(ids.dtype(), count);  // Still an error.
  const Value shifted = Select(
      ids < 0, ids, Select(ids < count, ids + op.RowNumbers(ids, ids.dims()) * count, beyond));
  const Value all = op.Again({op.rows(0), shifted, op.size.Count(op[2].dtype(), count)})[0];
  return Values{Reshape(all, op.dims())};
}

void DefineSegments(OpLibrary& ops) {
  const auto sorted = [&](const std::string& name) {
    return ops
        .Define(name,
                "(data: T, static segment_ids: Tindices) -> output: T; T: number, Tindices: index")
        .Shape([](Op op) { return SegmentsShape(op[0], op[1], SegmentCount(op[1])); })
        .VariableDims()
        .Host(Interpreted(name));
  };
  for (const auto& [name, combiner] : {std::pair<std::string, Combiner>("Sum", Combiner::kAdd),
                                       {"Prod", Combiner::kMul},
                                       {"Max", Combiner::kMax},
                                       {"Min", Combiner::kMin}}) {
    ops.Define("UnsortedSegment" + name,
               "(data: T, segment_ids: Tindices, static num_segments: Tnumsegments) -> output: T; "
               "T: number, Tindices: integer, Tnumsegments: index")
        .Shape([](Op op) {
          return SegmentsShape(op[0], op[1], KnownSize(op[2], "the number of segments"));
        })
        .Lower([combiner](Op op) {
          CheckRange(Maximum(op[1], 0), 0, op.dims()[0], "the segment id");
          const Value empty = Full(op.dtype(), op.dims(), FiniteIdentity(combiner, op.dtype()));
          return ScatterRows(empty, op[1], op[0], combiner);
        })
        .Gradient(SegmentGradient(combiner))
        .Batch({BatchSegments})
        .VariableDims();
    sorted("Segment" + name)
        .Lower([combiner](Op op) {
          const Value y =
              ScatterRows(Full(op.dtype(), op.dims(), prim::IdentityOf(combiner, op.dtype())),
                          op[1], op[0], combiner);
          return combiner == Combiner::kMax || combiner == Combiner::kMin
                     ? Select(SegmentSizes(op[1], y) > 0, y, 0)
                     : y;
        })
        .Gradient(SegmentGradient(combiner));
  }
  sorted("SegmentMean").InFloat32().Gradient(ByDecomposition).Lower([](Op op) {
    const Value sums = Call("SegmentSum", {op[0], op[1]});
    return sums / Cast(Maximum(SegmentSizes(op[1], sums), 1), sums.dtype());
  });
  for (const std::string kind : {"Sum", "Mean", "SqrtN"}) {
    const auto lower = [kind](Op op) {
      const Value rows = Cast(Gather(op[0], op[1]), ComputeDType(op.dtype()));
      const Value sums = Call("UnsortedSegmentSum", {rows, op[2], op.dims()[0]});
      const Value sizes = Cast(Maximum(SegmentSizes(op[2], sums), 1), sums.dtype());
      return Cast(kind == "Sum" ? sums : sums / (kind == "Mean" ? sizes : Sqrt(sizes)), op.dtype());
    };
    const auto shape = [](Op op) {
      const int64_t count =
          op.inputs.size() > 3 ? KnownSize(op[3], "the number of segments") : SegmentCount(op[2]);
      return HasRankAtLeast(op[0], 1) ? With(op[0].dims(), 0, count) : Shape();
    };
    const std::string name = "SparseSegment" + kind;
    ops.Define(name,
               "(data: T, indices: Tidx, static segment_ids: Tsegmentids) -> output: T; T: real")
        .Shape(shape)
        .Lower(lower)
        .Gradient(ByDecomposition)
        .Host(Interpreted(name));
    ops.Define(name,
               "WithNumSegments(data: T, indices: Tidx, segment_ids: Tsegmentids, static "
               "num_segments: Tnumsegments) -> output: T; T: real")
        .Shape(shape)
        .Lower(lower)
        .Gradient(ByDecomposition);
  }
}

Shape StitchedShape(Op op) {
  const int count = static_cast<int>(op.inputs.size() / 2);
  Shape shape;
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) {
    shape = MergeShapes(shape, SegmentsShape(op[count + i], op[i], kUnknownDim));
    const std::optional<Dims> indices = KnownInts(op[i]);
    if (!indices) rows = kUnknownDim;
    for (const int64_t index : indices.value_or(Dims())) {
      Require(index >= 0 && !Varies(index), "index ", Dim(index), " is out of range");
      if (rows != kUnknownDim) rows = std::max(rows, index + 1);
    }
  }
  return shape.has_rank() ? With(shape.dims(), 0, rows) : shape;
}

Value LowerBincount(Op op) {
  const Value values = op[0].rank() == 2 && op.dims().size() == 2 ? op[0] : Reshape(op[0], {1, -1});
  const int64_t size = op.dims().back();
  CheckRange(Minimum(values, size), 0, size + 1, "the value");
  const Value bins =
      Select(values < size, values + Positions(values.dims(), 0, values.dtype()) * size, -1);
  const bool binary = op.attrs.Bool("binary_output");
  const Value weights =
      binary || ElementCount(op[2].dims()) == 0 ? Full(op.dtype(), bins.dims(), 1) : op[2];
  return prim::Reshape(ScatterRows(Full(op.dtype(), {ElementCount(op.dims())}, 0), bins, weights,
                                   binary ? Combiner::kMax : Combiner::kAdd),
                       op.dims());
}

}  // namespace

void RegisterIndexingOps(OpLibrary& ops) {
  const OpDefiner gather =
      ops.Define(
             "GatherV2(params: Tparams, indices: Tindices, static axis: Taxis) -> output: Tparams; "
             "Tindices: integer, Taxis: index, batch_dims = 0")
          .Shape(GatherType)
          .Lower(LowerGather)
          .Gradient(GatherGradient)
          .Batch({BatchGather, LooksUpRows})
          .VariableDims();
  ops.Define(
         "Gather(params: Tparams, indices: Tindices) -> output: Tparams; Tindices: index, "
         "validate_indices = true")
      .Like(gather);
  ops.Define("GatherNd(params: Tparams, indices: Tindices) -> output: Tparams; Tindices: integer",
             kBadIndicesPolicy)
      .Shape([](Op op) { return PickedShape(op[0].shape(), op[1]); })
      .Lower(LowerGatherNd)
      .Gradient([](Op op, Value, Value dy) {
        const bool single = op[1].rank() == 1;
        return CallWithAttrs("TensorScatterAdd",
                             {ZerosLike(op[0]), single ? ExpandDims(op[1], 0) : op[1],
                              single ? ExpandDims(dy, 0) : dy},
                             op);
      })
      .Batch({BatchGatherNd, LooksUpRows})
      .VariableDims();
  ops.Define(
         "OneHot(indices: TI, static depth: int32, on_value: T, off_value: T) -> output: T; TI: "
         "integer, axis = -1")
      .Shape([](Op op) -> Shape {
        if (!op[0].shape().has_rank()) return {};
        const int axis = Axis(op.attrs.Int("axis"), op[0].rank() + 1);
        return Joined(Part(op[0].dims(), 0, axis), {KnownSize(op[1], "the depth")},
                      Part(op[0].dims(), axis));
      })
      .Lower([](Op op) {
        const int axis = Axis(op.attrs.Int("axis"), op[0].rank() + 1);
        const Value indices = ExpandDims(AsIndices(op[0]), axis);
        return Select(Equal(indices, Positions(op.dims(), axis, indices.dtype())), op[2], op[3]);
      })
      .Gradient(ByDecomposition)
      .Batch(batching::AlongAttr({0}))
      .VariableDims();
  DefineScatters(ops);
  DefineSegments(ops);
  for (const char* name : {"DynamicStitch", "ParallelDynamicStitch"}) {
    ops.Define(name, "(static indices: N*int32, data: N*T) -> merged: T")
        .Shape(StitchedShape)
        .Host(Interpreted(name))
        .Lower([](Op op) {
          const int count = static_cast<int>(op.inputs.size() / 2);
          Value merged = Full(op.dtype(), op.dims(), 0);
          for (int i = 0; i < count; ++i)
            merged = ScatterRows(merged, op[i], op[count + i], Combiner::kReplace);
          return merged;
        })
        .Gradient(StitchGradient)
        .VariableDims();
  }
  const OpDefiner bincount =
      ops.Define("Bincount(arr: int32, static size: int32, weights: T) -> bins: T; T: real")
          .Shape([](Op op) -> Shape { return Dims{KnownSize(op[1], "the size")}; })
          .Lower(LowerBincount)
          .Gradient(ByDecomposition);
  ops.Define(
         "DenseBincount(input: Tidx, static size: Tidx, weights: T) -> output: T; Tidx: index, T: "
         "real, binary_output = false")
      .Like(bincount)
      .Shape([](Op op) {
        return op[0].shape().has_rank() ? Joined(Part(op[0].dims(), 0, op[0].rank() == 2 ? 1 : 0),
                                                 {KnownSize(op[1], "the size")})
                                        : Shape();
      });
}

}  // namespace tracefuse
