// Sparse tensors, which are three tensors: int64 indices [entries, rank], values, and a dense
// shape.
#include <algorithm>

#include "graph/ops/formulas.h"

namespace tracefuse {
namespace {

using enum DType;
using Results = std::vector<Counted>;

struct Sparse {
  Value indices;
  Value values;
  Value shape;

  // The three inputs from `first` on.
  static Sparse Of(Op op, int first = 0) { return {op[first], op[first + 1], op[first + 2]}; }

  // The numbers of entries and of axes.
  Dims Check() const {
    return MergeShapes(indices.shape(), Dims{WithRank(values, 1)[0], WithRank(shape, 1)[0]}).dims();
  }
  Value Column(int64_t axis) const { return Index(indices, {kAll, axis}); }
};

Value Strides(const Value& shape) {
  return Call("Cumprod", {shape, 0}, {{"exclusive", true}, {"reverse", true}});
}

// Each entry's place in the dense tensor, in row-major order.
Value Flat(const Value& indices, const Value& shape) { return Sum(indices * Strides(shape), 1); }

Value Unflattened(const Value& places, const Value& shape) {
  return ExpandDims(places, 1) / Maximum(Strides(shape), 1) % Maximum(shape, 1);
}

Sparse Reordered(const Sparse& x) {
  const Value order = AscendingOrder(Flat(x.indices, x.shape));
  return {Gather(x.indices, order), Gather(x.values, order), x.shape};
}

// The types of a sparse result's first two tensors.
Types Entries(int64_t count, int64_t rank) {
  return {{.shape = Dims{count, rank}}, {.shape = Dims{count}}};
}

Types WithShape(Types types) {
  types.push_back({.shape = Dims{types[0].shape.dim(1)}});
  return types;
}

Types ReshapedTypes(Op op) {
  const int64_t count = MergeShapes(op[0].shape(), Dims{kUnknownDim, WithRank(op[1], 1)[0]}).dim(0);
  Type shape{.shape = WithRank(op[2], 1), .elements = op[2].type().elements};
  const std::optional<Dims> from = KnownInts(op[1]);
  std::optional<Dims> to = KnownInts(op[2]);
  if (to) std::ranges::replace(*to, -1, 1);
  const bool is_known = from && to && Shape(*from).is_static() &&
                        std::ranges::all_of(*to, [](int64_t n) { return n > 0; });
  for (std::optional<int64_t>& dim : shape.elements) {
    if (dim == -1)
      dim = is_known ? std::optional(ElementCount(*from) / ElementCount(*to)) : std::nullopt;
  }
  return {{.shape = Dims{count, op[2].dim(0)}}, shape};
}

Values LowerReshape(Op op) {
  const Value is_free = Equal(op[2], -1);
  const Value shape =
      Select(is_free, Prod(op[1]) / Maximum(Prod(Select(is_free, 1, op[2])), 1), op[2]);
  AssertThat(Equal(Prod(shape), Prod(op[1])) & All(shape >= 0) & (Sum(Cast(is_free, kInt32)) <= 1),
             "the new shape must hold as many elements as the old");
  return {Unflattened(Flat(op[0], op[1]), shape), shape};
}

Values Concatenated(Op op) {
  const int count = static_cast<int>(op.inputs.size() / 3);
  const Value is_joined =
      Equal(Call("Range", {0, op[0].dim(1), 1}), Axis(op.attrs.Int("concat_dim"), op[0].dim(1)));
  Value shape = Select(is_joined, 0, op[2 * count]);
  Values indices;
  for (int i = 0; i < count; ++i) {
    AssertThat(All(is_joined | Equal(shape, op[2 * count + i])), "the other dims must agree");
    indices.push_back(op[i] + Select(is_joined, shape, 0));
    shape = shape + Select(is_joined, op[2 * count + i], 0);
  }
  const Values values(op.inputs.begin() + count, op.inputs.begin() + 2L * count);
  const Sparse joined = Reordered({Concat(indices, 0), Concat(values, 0), shape});
  return {joined.indices, joined.values, shape};
}

// Entries stay in their order within each row, and an empty row gets one in its first column.
Results FillEmptyRows(const Value& rows, const Value& indices, const Value& values,
                      int64_t row_count, const Value& fill) {
  CheckRange(rows, 0, row_count, "the row");
  const int64_t count = values.dim(0);
  const Value numbers = Positions({row_count}, 0, kInt64);
  const Value order = AscendingOrder(rows);
  const Value before = CountBelow(Gather(rows, order), numbers);
  const Value is_empty = Equal(before, CountBelow(Gather(rows, order), numbers, true));
  const Value added = Cumsum(Cast(is_empty, kInt32), 0, /*exclusive=*/true);
  const Value places = Call("InvertPermutation", {order}) + Gather(added, rows);
  const auto placed = [&](const Value& given, const Value& defaults) {
    const Value room = Full(given.dtype(), With(given.dims(), 0, count + row_count), 0);
    const Value filled = ScatterRows(room, before + added,
                                     prim::Broadcast(defaults, With(given.dims(), 0, row_count)),
                                     Combiner::kReplace);
    return Counted{ScatterRows(filled, places, given, Combiner::kReplace),
                   Sum(Cast(is_empty, kInt32)) + count};
  };
  const Value firsts =
      indices.rank() == 1 ? numbers : PadAxis(ExpandDims(numbers, 1), 1, 0, indices.dim(1) - 1);
  return {placed(indices, firsts), placed(values, fill), {is_empty}, {Cast(places, kInt64)}};
}

Values FillEmptyRowsGradient(Op op) {
  const Value is_given =
      Call("UnsortedSegmentSum", {OnesLike(op[0]), op[0], Call("Size", {op[1]})}) > 0;
  return {Gather(op[1], op[0]), Sum(Select(is_given, 0, op[1]))};
}

void DefineFilling(OpLibrary& ops) {
  const auto gradient = [](Op op, const Values& ys, const Values& dys) {
    const Values slopes = CallMulti(op.def.name + "Grad", {ys[3], dys[1]});
    return Values{{}, slopes[0], {}, slopes[1]};
  };
  WithCountedResults(ops.Define("SparseFillEmptyRows(indices: int64, values: T, static "
                                "dense_shape: int64, default_value: T) -> "
                                "output_indices: int64, output_values: T, empty_row_indicator: "
                                "bool, reverse_index_map: int64; T: numeric"),
                     [](Op op) {
                       return FillEmptyRows(Sparse::Of(op).Column(0), op[0], op[1], Ints(op[2])[0],
                                            op[3]);
                     })
      .Shape([](Op op) {
        const Dims sizes = Sparse::Of(op).Check();
        Require(sizes[1] != 0, "it needs an axis of rows");
        WithRank(op[3], 0);
        Types types = Entries(kUnknownDim, sizes[1]);
        types.insert(types.end(),
                     {{.shape = Dims{HeldShape(op[2]).dim(0)}}, {.shape = Dims{sizes[0]}}});
        return types;
      })
      .Gradient(gradient);
  WithCountedResults(ops.Define("RaggedFillEmptyRows(value_rowids: int64, values: T, static nrows: "
                                "int64, default_value: T) -> "
                                "output_value_rowids: int64, output_values: T, "
                                "empty_row_indicator: bool, reverse_index_map: int64; T: numeric"),
                     [](Op op) { return FillEmptyRows(op[0], op[0], op[1], Int(op[2]), op[3]); })
      .Shape([](Op op) {
        WithRank(op[3], 0);
        const Type grown{.shape = Shape::OfRank(1)};
        return Types{grown,
                     grown,
                     {.shape = Dims{KnownSize(op[2], "the number of rows")}},
                     {.shape = MergeShapes(WithRank(op[0], 1), op[1].shape())}};
      })
      .Gradient(gradient);
  for (const char* name : {"SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"}) {
    ByFormula(ops.Define(name,
                         "(reverse_index_map: int64, grad_values: T) -> d_values: T, "
                         "d_default_value: T; T: number"),
              FillEmptyRowsGradient)
        .Shape([](Op op) {
          WithRank(op[1], 1);
          return Types{{.shape = WithRank(op[0], 1)}, {.shape = Shape::Scalar()}};
        });
  }
}

Results Window(const Sparse& x, const Value& start, const Value& size) {
  const Value shape = Maximum(Minimum(size, x.shape - start), 0);
  const Value moved = x.indices - start;
  const Counted inside = TruePositions(All((moved >= 0) & (moved < shape), 1));
  return {Taken(moved, inside), Taken(x.values, inside), {shape}};
}

// The first parts are longer by one if the axis does not divide evenly.
Results Split(Op op) {
  const Sparse x = Sparse::Of(op, 1);
  const int64_t parts = op.attrs.Int("num_split");
  const int axis = Axis(Int(op[0]), x.indices.dim(1));
  const Value is_split = Equal(Positions(x.shape.dims(), 0), axis);
  const auto start = [&](int64_t i) { return x.shape / parts * i + Minimum(x.shape % parts, i); };
  Results results(3 * parts);
  for (int64_t i = 0; i < parts; ++i) {
    const Results part = Window(x, Select(is_split, start(i), 0),
                                Select(is_split, start(i + 1) - start(i), x.shape));
    for (int k = 0; k < 3; ++k) results[k * parts + i] = part[k];
  }
  return results;
}

// The entry of `among` with each of these indices, or a place past its end. It must be in order.
Value PlacesAmong(const Value& indices, const Value& among) {
  const Value shape = Max(Concat({indices, among}, 0), 0) + 1;
  const Value sorted = Flat(among, shape);
  const Value first = CountBelow(sorted, Flat(indices, shape));
  return Select(first < CountBelow(sorted, Flat(indices, shape), true), first,
                Call("Size", {sorted}));
}

// The values of `among` at these indices, and zero where it has none.
Value ValuesAt(const Value& indices, const Value& among, const Value& values) {
  return Gather(Concat({values, Zeros(values.dtype(), {1})}, 0), PlacesAmong(indices, among));
}

// Combines two tensors that are in order, at every index that either has.
Results Merged(Op op, absl::FunctionRef<Value(const Value&, const Value&)> combine,
               absl::FunctionRef<Value(const Value&)> is_kept) {
  const Sparse a = Sparse::Of(op);
  const Sparse b = Sparse::Of(op, 3);
  AssertThat(All(Equal(a.shape, b.shape)), "the shapes must be equal");
  const Value both =
      Reordered({Concat({a.indices, b.indices}, 0), Concat({a.values, b.values}, 0), a.shape})
          .indices;
  const Value values =
      combine(ValuesAt(both, a.indices, a.values), ValuesAt(both, b.indices, b.values));
  const Value numbers = Positions({both.dim(0)}, 0);
  const Value places = Flat(both, a.shape);
  const Value is_alone = Equal(CountBelow(places, places, true), CountBelow(places, places) + 1);
  const Counted kept =
      TruePositions(Equal(CountBelow(places, places), numbers) & (is_alone | is_kept(values)));
  return {Taken(both, kept), Taken(values, kept), {a.shape}};
}

Types MergedTypes(Op op) {
  return WithShape(Entries(kUnknownDim, MergeDims(Sparse::Of(op).Check()[1],
                                                  Sparse::Of(op, 3).Check()[1], "the ranks")));
}

void DefineSelections(OpLibrary& ops) {
  WithCountedResults(
      ops.Define(
          "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) -> "
          "output_indices: int64, output_values: T, output_shape: int64; T: numeric"),
      [](Op op) { return Window(Sparse::Of(op), op[3], op[4]); })
      .Shape([](Op op) {
        MergeShapes(op[2].shape(), MergeShapes(op[3].shape(), op[4].shape()));
        return WithShape(Entries(kUnknownDim, Sparse::Of(op).Check()[1]));
      })
      .Gradient([](Op op, const Values& ys, const Values& dys) {
        return Values{{}, Call("SparseSliceGrad", {dys[1], op[0], op[3], ys[0]})};
      });
  ByFormula(
      ops.Define("SparseSliceGrad(backprop_val_grad: T, input_indices: int64, input_start: int64, "
                 "output_indices: int64) -> val_grad: T; T: number"),
      [](Op op) { return Values{ValuesAt(op[1], op[3] + op[2], op[0])}; })
      .Shape([](Op op) -> Shape {
        return Dims{
            MergeShapes(op[1].shape(), Dims{kUnknownDim, Sparse{op[3], op[0], op[2]}.Check()[1]})
                .dim(0)};
      });
  WithCountedResults(
      ops.Define("SparseSplit(static split_dim: int64, indices: int64, values: T, shape: int64) -> "
                 "output_indices: num_split*int64, output_values: num_split*T, output_shape: "
                 "num_split*int64; T: numeric"),
      Split)
      .Shape([](Op op) {
        const int64_t parts = op.attrs.Int("num_split");
        Require(parts > 0 && parts <= 1 << 16, "it cannot make ", parts, " parts");
        Types types;
        for (const Type& type : WithShape(Entries(kUnknownDim, Sparse::Of(op, 1).Check()[1])))
          types.insert(types.end(), parts, type);
        return types;
      })
      .NoGradient();

  const std::string pair =
      "(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: "
      "int64";
  WithCountedResults(ops.Define("SparseAdd" + pair,
                                ", thresh: Treal) -> sum_indices: int64, sum_values: T, sum_shape: "
                                "int64; T: real, Treal: real"),
                     [](Op op) {
                       return Merged(
                           op, [](const Value& a, const Value& b) { return a + b; },
                           [&](const Value& sum) { return Abs(sum) >= Cast(op[6], sum.dtype()); });
                     })
      .Shape([](Op op) {
        WithRank(op[6], 0);
        return MergedTypes(op);
      })
      .Gradient([](Op op, const Values& ys, const Values& dys) {
        const Values slopes = CallMulti("SparseAddGrad", {dys[1], op[0], op[3], ys[0]});
        return Values{{}, slopes[0], {}, {}, slopes[1]};
      });
  ByFormula(
      ops.Define("SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, "
                 "sum_indices: int64) -> "
                 "a_val_grad: T, b_val_grad: T; T: number"),
      [](Op op) { return Values{ValuesAt(op[1], op[3], op[0]), ValuesAt(op[2], op[3], op[0])}; })
      .Shape([](Op op) {
        MergeDims(WithRank(op[0], 1)[0], WithRank(op[3], 2)[0], "the numbers of entries");
        return Types{{.shape = Dims{WithRank(op[1], 2)[0]}},
                     {.shape = Dims{WithRank(op[2], 2)[0]}}};
      });
  for (const char* name : {"SparseSparseMaximum", "SparseSparseMinimum"}) {
    WithCountedResults(
        ops.Define(name + pair, ") -> output_indices: int64, output_values: T; T: real"),
        [](Op op) {
          Results results = Merged(
              op,
              [&](const Value& a, const Value& b) {
                return op.def.name.ends_with("Maximum") ? Maximum(a, b) : Minimum(a, b);
              },
              [](const Value&) { return Scalar(1, kBool); });
          results.pop_back();
          return results;
        })
        .Shape([](Op op) { return Entries(kUnknownDim, MergedTypes(op)[0].shape.dim(1)); })
        .NoGradient();
  }
}

Dims ReducedAxes(Op op, int rank) {
  Dims axes = Ints(op[3]);
  for (int64_t& axis : axes) axis = Axis(axis, rank);
  return axes;
}

Shape ReducedShape(Op op) {
  Sparse::Of(op).Check();
  const Shape whole = HeldShape(op[2]);
  if (!whole.has_rank() || !KnownInts(op[3])) return {};
  const Dims axes = ReducedAxes(op, whole.rank());
  Dims dims;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced || op.attrs.Bool("keep_dims")) dims.push_back(is_reduced ? 1 : whole.dim(axis));
  }
  return dims;
}

// Only entries take part, and a result without any is zero.
Values Reduced(Op op) {
  Dims kept = Ints(op[2]);
  for (const int64_t axis : ReducedAxes(op, static_cast<int>(kept.size()))) kept[axis] = 1;
  const Value shape = Input(kept).As(kInt64);
  AssertThat(All((op[0] >= 0) & (op[0] < op[2])), "an index is out of range");
  const Value places = Flat(Minimum(op[0], shape - 1), shape);
  const auto over = [&](const char* name, const Value& x) {
    return Call(name, {x, places, ElementCount(kept)});
  };
  if (op.def.name.ends_with("Sum")) return {Reshape(over("UnsortedSegmentSum", op[1]), op.dims())};
  return {Reshape(Select(over("UnsortedSegmentSum", OnesLike(places)) > 0,
                         over("UnsortedSegmentMax", op[1]), 0),
                  op.dims())};
}

Results ReducedToSparse(Op op) {
  const Dims axes = ReducedAxes(op, static_cast<int>(op[2].dim(0)));
  Dims kept = Ints(op[2]);
  for (const int64_t axis : axes) kept[axis] = 1;
  const Value whole = Input(kept).As(kInt64);
  AssertThat(All((op[0] >= 0) & (op[0] < op[2])), "an index is out of range");
  const auto [places, entries] = DistinctAscending(Flat(Minimum(op[0], whole - 1), whole));
  const Value shape = Input(ReducedShape(op).dims()).As(kInt64);
  const char* name =
      op.def.name == "SparseReduceSumSparse" ? "UnsortedSegmentSum" : "UnsortedSegmentMax";
  return {{Unflattened(places.padded, shape), places.count},
          {Call(name, {op[1], entries, op[1].dim(0)}), places.count},
          {shape}};
}

// Over the entries of each row along the last axis. As in TensorFlow, the result is in order.
Values SoftmaxOfRows(Op op) {
  const Sparse x = Reordered(Sparse::Of(op));
  const Value rows = Flat(x.indices, x.shape) / Maximum(Index(x.shape, {-1}), 1);
  const Value groups = CountBelow(rows, rows);
  const auto over = [&](const char* name, const Value& y) {
    return Gather(Call(name, {y, groups, y.dim(0)}), groups);
  };
  const Value powers = Exp(x.values - StopGradient(over("UnsortedSegmentMax", x.values)));
  return {powers / over("UnsortedSegmentSum", powers)};
}

Values TimesDense(Op op) {
  const Sparse a = Sparse::Of(op);
  const bool flips = op.attrs.Bool("adjoint_a");
  const Value b = op.attrs.Bool("adjoint_b") ? Conj(Transpose(op[3], {1, 0})) : op[3];
  const Value rows = a.Column(flips ? 1 : 0);
  AssertThat(All(rows >= 0), "an index is negative");
  const Value terms =
      ExpandDims(flips ? Conj(a.values) : a.values, 1) * Gather(b, a.Column(flips ? 0 : 1));
  return {Call("UnsortedSegmentSum", {terms, rows, op.dims()[0]})};
}

// The dense operand broadcasts to the sparse one.
Values WithDense(Op op) {
  const Value& dense = op[3];
  const int64_t rank = op[0].dim(1);
  Require(dense.rank() <= rank, "the dense operand ", dense.shape(), " has too many axes");
  const Value dims = Input(dense.dims()).As(kInt64);
  AssertThat(All(Equal(dims, 1) | Equal(dims, Index(op[2], {Span(rank - dense.rank(), {})}))),
             "the dense operand must broadcast to the sparse one");
  const Value at = Select(Equal(dims, 1), 0, Index(op[0], {kAll, Span(rank - dense.rank(), {})}));
  const Value y = dense.rank() == 0 ? dense : GatherNd(dense, at);
  const std::string& name = op.def.name;
  return {name.ends_with("Add") ? op[1] + y : name.ends_with("Mul") ? op[1] * y : op[1] / y};
}

void DefineArithmetic(OpLibrary& ops) {
  const auto of_entries = [](Op op) -> Shape { return Dims{Sparse::Of(op).Check()[0]}; };
  for (const char* name : {"SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv"}) {
    ByFormula(
        ops.Define(
            name,
            "(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> output: T; T: number"),
        WithDense)
        .Shape(of_entries);
  }
  ByFormula(ops.Define("SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> output: "
                       "T; T: floating"),
            SoftmaxOfRows)
      .Shape(of_entries)
      .InFloat32();
  for (const char* name : {"SparseReduceSum", "SparseReduceMax"}) {
    ByFormula(ops.Define(name,
                         "(input_indices: int64, input_values: T, static input_shape: int64, "
                         "static reduction_axes: int32) -> "
                         "output: T; T: number, keep_dims = false"),
              Reduced)
        .Shape(ReducedShape);
    WithCountedResults(
        ops.Define(name,
                   "Sparse(input_indices: int64, input_values: T, input_shape: int64, "
                   "reduction_axes: int32) -> output_indices: int64, output_values: T, "
                   "output_shape: int64; T: number, keep_dims = false"),
        ReducedToSparse)
        .Shape([](Op op) {
          const Shape shape = ReducedShape(op);
          return WithShape(Entries(kUnknownDim, shape.has_rank() ? shape.rank() : kUnknownDim));
        })
        .NoGradient();
  }
  ByFormula(ops.Define("SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, "
                       "b: T) -> output: T; T: number, Tindices: index"),
            [](Op op) {
              AssertThat(All(Equal(op[2], Input(op[3].dims()).As(op[2].dtype()))),
                         "the shapes must be equal");
              return Values{Call("TensorScatterAdd", {op[3], op[0], op[1]})};
            })
      .Shape([](Op op) {
        Sparse::Of(op).Check();
        return MergeShapes(HeldShape(op[2]), op[3].shape());
      });
  ByFormula(ops.Define("SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, static a_shape: "
                       "int64, b: T) -> product: T; "
                       "T: number, Tindices: index, adjoint_a = false, adjoint_b = false"),
            TimesDense)
      .InFloat32()
      .Shape([](Op op) -> Shape {
        MergeDims(Sparse::Of(op).Check()[1], 2, "the rank and 2");
        const Shape a = HeldShape(op[2]);
        const Dims b = WithRank(op[3], 2);
        const int inner = op.attrs.Bool("adjoint_a") ? 0 : 1;
        const int outer = op.attrs.Bool("adjoint_b") ? 0 : 1;
        MergeDims(a.dim(inner), b[1 - outer], "the inner dims");
        return Dims{a.dim(1 - inner), b[outer]};
      });
}

}  // namespace

void RegisterSparseOps(OpLibrary& ops) {
  ops.Define(
         "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) -> "
         "output_indices: int64, output_shape: int64")
      .Shape(ReshapedTypes)
      .Lower(LowerReshape)
      .NoGradient();
  ByFormula(ops.Define("SparseReorder(input_indices: int64, input_values: T, input_shape: int64) "
                       "-> output_indices: int64, output_values: T; T: numeric"),
            [](Op op) {
              const Sparse x = Reordered(Sparse::Of(op));
              return Values{x.indices, x.values};
            })
      .Shape([](Op op) {
        const Dims sizes = Sparse::Of(op).Check();
        return Entries(sizes[0], sizes[1]);
      });
  ByFormula(
      ops.Define(
          "SparseConcat(indices: N*int64, values: N*T, shapes: N*int64) -> output_indices: int64, "
          "output_values: T, output_shape: int64; T: numeric, concat_dim: int"),
      Concatenated)
      .Shape([](Op op) {
        const int count = static_cast<int>(op.inputs.size() / 3);
        Dims total = {0, kUnknownDim};
        for (int i = 0; i < count; ++i) {
          const Dims sizes = Sparse{op[i], op[count + i], op[2 * count + i]}.Check();
          total = {AddDims(total[0], sizes[0]), MergeDims(total[1], sizes[1], "the ranks")};
        }
        return WithShape(Entries(total[0], total[1]));
      });
  DefineFilling(ops);
  DefineSelections(ops);
  DefineArithmetic(ops);
}

}  // namespace tracefuse
