// Ragged tensors: flat values, and for each ragged axis a vector that divides the next into rows.
#include <algorithm>
#include <cmath>

#include "graph/ops/formulas.h"

namespace tracefuse {
namespace {

using enum DType;

Value Starts(const Value& splits) { return Index(splits, {Span(0, -1)}); }
Value Lengths(const Value& splits) { return Index(splits, {Span(1, {})}) - Starts(splits); }
// The row of each of these elements.
Value RowsOf(const Value& splits, const Value& elements) {
  return CountBelow(splits, elements, true) - 1;
}

// RaggedTensorToTensor's vectors, one for each ragged axis.
class Partitions {
 public:
  static constexpr int kFirstInput = 3;

  explicit Partitions(Op op)
      : op_(op), kinds_(op.attrs.Get<std::vector<std::string>>("row_partition_types")) {
    Require(kinds_.size() + kFirstInput == op.inputs.size(), "it needs a type for each partition");
    has_count_ = !kinds_.empty() && kinds_[0] == "FIRST_DIM_SIZE";
    Require(levels() > 0 && (has_count_ || kinds_[0] == "ROW_SPLITS"),
            "it cannot tell the number of rows");
    for (int level = 0; level < levels(); ++level) {
      Require(is_splits(level) || kinds_[level + has_count_] == "VALUE_ROWIDS",
              "the partition type '", kinds_[level + has_count_], "' is not supported");
      Require(WithRank(vector(level), 1)[0] != 0 || !is_splits(level),
              "row splits cannot be empty");
    }
  }

  int levels() const { return static_cast<int>(kinds_.size()) - (has_count_ ? 1 : 0); }
  bool has_count() const { return has_count_; }
  bool is_splits(int level) const { return kinds_[level + has_count_] == "ROW_SPLITS"; }
  const Value& vector(int level) const { return op_[kFirstInput + level + has_count_]; }

  int64_t RowCount() const {
    if (has_count_) return KnownSize(op_[kFirstInput], "the number of rows");
    return vector(0).dim(0) == kUnknownDim ? kUnknownDim : vector(0).dim(0) - 1;
  }

  int64_t LongestRow(int level) const {
    const std::optional<Dims> known = KnownInts(vector(level));
    if (!known) return kUnknownDim;
    int64_t longest = 0;
    for (size_t i = 0, first = 0; i < known->size(); ++i) {
      if ((*known)[i] != (*known)[first]) first = i;
      const int64_t gap =
          i == 0 ? 0 : std::max<int64_t>((*known)[i], 0) - std::max<int64_t>((*known)[i - 1], 0);
      longest = std::max(longest, is_splits(level) ? gap : static_cast<int64_t>(i - first + 1));
    }
    return longest;
  }

  // Where these rows start, or where they end.
  Value Edge(int level, const Value& rows, bool is_end) const {
    if (!is_splits(level)) return CountBelow(vector(level), rows, is_end);
    return Cast(Gather(vector(level), Maximum(rows + (is_end ? 1 : 0), 0)), kInt32);
  }

 private:
  Op op_;
  const std::vector<std::string>& kinds_;
  bool has_count_;
};

// The dims that the op asks for, with -1 for those that fit the data. A scalar leaves all to that.
Elements WantedDims(Op op, int rank) {
  if (op[0].shape() == Shape::Scalar()) return Elements(rank, -1);
  const Elements wanted = PartialInts(op[0]).value_or(Elements(rank));
  Require(wanted.size() == rank, "the shape must have ", rank, " dims, but has ", wanted.size());
  return wanted;
}

Shape DenseShape(Op op) {
  const Partitions partitions(op);
  if (!HasRankAtLeast(op[1], 1)) return {};
  const int levels = partitions.levels();
  const Elements wanted = WantedDims(op, levels + op[1].rank());
  Dims dims;
  for (int axis = 0; axis < wanted.size(); ++axis) {
    Require(wanted[axis].value_or(0) >= -1, "a dim must not be less than -1");
    dims.push_back(wanted[axis] != -1 ? wanted[axis].value_or(kUnknownDim)
                   : axis == 0        ? partitions.RowCount()
                   : axis <= levels   ? partitions.LongestRow(axis - 1)
                                      : op[1].dim(axis - levels));
  }
  return dims;
}

// A partition's values only matter for a dim that is left to fit the data.
bool IsShapeGiven(Op op, int position) {
  const Elements& wanted = op[0].type().elements;
  const auto& kinds = op.attrs.Get<std::vector<std::string>>("row_partition_types");
  const int axis =
      position - Partitions::kFirstInput + (!kinds.empty() && kinds[0] == "FIRST_DIM_SIZE" ? 0 : 1);
  return position > 0 && axis < std::ssize(wanted) && wanted[axis].value_or(-1) >= 0;
}

// Each place of the result follows the partitions down to a value, or to -1 for the default.
Values ToDense(Op op) {
  const Partitions partitions(op);
  const Dims& dims = op.dims();
  Value at = Call("Range", {0, dims[0], 1});
  at = Select(
      at < (partitions.has_count() ? Cast(op[3], kInt32) : Input(partitions.RowCount()).As()), at,
      -1);
  for (int level = 0; level < partitions.levels(); ++level) {
    const Value rows = ExpandDims(at, -1);
    const Value next = partitions.Edge(level, rows, false) + Call("Range", {0, dims[level + 1], 1});
    at = Select((rows >= 0) & (next < partitions.Edge(level, rows, true)), next, -1);
  }
  // The default fills also what the values' own axes lack.
  const Dims inner = Part(dims, partitions.levels() + 1);
  Dims paddings = {1, 0};
  for (size_t axis = 0; axis < inner.size(); ++axis)
    paddings = Joined(
        paddings, {0, std::max<int64_t>(inner[axis] - op[1].dim(static_cast<int>(axis) + 1), 0)});
  const auto fitted = [&](const Value& x) {
    return Call("Slice", {Call("Pad", {x, Reshape(paddings, {-1, 2})}), Dims(x.rank(), 0),
                          Joined({-1}, inner)});
  };
  const Value is_value = fitted(BroadcastTo(true, op[1].dims()));
  return {Gather(Select(is_value, fitted(op[1]), op[2]), at + 1)};
}

Values ToSparse(Op op) {
  const Value& values = op.inputs.back();
  const int levels = static_cast<int>(op.inputs.size()) - 1;
  Value place = Call("Range", {0, ElementCount(values.dims()), 1});
  Values columns;
  Values dims;
  for (int axis = values.rank() - 1; axis > 0; --axis) {
    dims.push_back(Input(values.dim(axis)).As(kInt64));
    columns.push_back(place % std::max<int64_t>(values.dim(axis), 1));
    place = place / std::max<int64_t>(values.dim(axis), 1);
  }
  for (int level = levels - 1; level >= 0; --level) {
    const Value rows = RowsOf(op[level], place);
    dims.push_back(Cast(Maximum(Max(Lengths(op[level])), 0), kInt64));
    columns.push_back(place - Cast(Gather(op[level], rows), kInt32));
    place = rows;
  }
  dims.push_back(Input(op[0].dim(0) - 1).As(kInt64));
  columns.push_back(place);
  return {Cast(Stack({columns.rbegin(), columns.rend()}, 1), kInt64),
          Reshape(values, {ElementCount(values.dims())}), Stack({dims.rbegin(), dims.rend()})};
}

// What RaggedGather picks, from indices and splits that are known.
struct Picked {
  std::vector<Dims> splits;
  Dims rows;  // Of the flat values.
};

std::optional<Picked> Pick(Op op) {
  const Value& indices = op.inputs.back();
  const std::optional<Dims> known = KnownInts(indices);
  if (!known) return std::nullopt;
  Picked picked{.rows = *known};
  for (int axis = 1; axis < indices.rank(); ++axis) {
    Dims& splits =
        picked.splits.emplace_back(Sequence(0, ElementCount(Part(indices.dims(), 0, axis)) + 1));
    for (int64_t& split : splits) split *= indices.dim(axis);
  }
  for (size_t level = 0; level + 2 < op.inputs.size(); ++level) {
    const std::optional<Dims> given = KnownInts(op.inputs[level]);
    if (!given) return std::nullopt;
    Require(std::ranges::is_sorted(*given) && !given->empty() && given->front() >= 0,
            "row splits must ascend from 0 or more");
    Dims next;
    Dims& splits = picked.splits.emplace_back(1, 0);
    for (const int64_t row : picked.rows) {
      Require(row >= 0 && row + 1 < std::ssize(*given), "index ", row, " is out of range [0, ",
              given->size() - 1, ")");
      Require((*given)[row + 1] - (*given)[row] <= INT32_MAX - std::ssize(next),
              "the result is too large");
      for (int64_t i = (*given)[row]; i < (*given)[row + 1]; ++i) next.push_back(i);
      splits.push_back(std::ssize(next));
    }
    picked.rows = std::move(next);
  }
  return picked;
}

Types GatheredTypes(Op op) {
  const int64_t levels = op.attrs.Int("OUTPUT_RAGGED_RANK");
  const Value& values = op.inputs.end()[-2];
  Require(levels >= 0 && levels <= kMaxRank, "it cannot have ", levels, " ragged axes");
  const std::optional<Picked> picked = Pick(op);
  Types types(levels, {.shape = Shape::OfRank(1)});
  // A scalar index drops the outermost axis.
  Require(!picked || std::ssize(picked->splits) == levels + (op.inputs.back().rank() == 0 ? 1 : 0),
          "OUTPUT_RAGGED_RANK does not fit the indices");
  for (int64_t i = 0; picked && i < levels; ++i)
    types[i].shape = Dims{std::ssize(picked->splits.end()[i - levels])};
  types.push_back(
      {.shape = HasRankAtLeast(values, 1)
                    ? With(values.dims(), 0, picked ? std::ssize(picked->rows) : kUnknownDim)
                    : Shape()});
  return types;
}

Values Gathered(Op op) {
  const std::optional<Picked> picked = Pick(op);
  Require(picked.has_value(), "its indices and splits must be known");
  const auto [splits, rows] = picked.value_or(Picked());
  Values results;
  for (auto each = splits.end() - op.attrs.Int("OUTPUT_RAGGED_RANK"); each != splits.end(); ++each)
    results.push_back(Input(*each).As(op[0].dtype()));
  results.push_back(Gather(op.inputs.end()[-2], rows));
  return results;
}

// The ends of RaggedRange's rows, after a zero, if its inputs are known.
std::optional<Dims> RangeSplits(Op op) {
  const Shape rows = BroadcastShape(op);
  Require(rows.rank() <= 1, "its inputs must be scalars or vectors");
  for (const Value& x : op.inputs) {
    if (x.handle() != nullptr) static_cast<void>(x.handle()->Read());
    if (x.constant() == nullptr) return std::nullopt;
  }
  Dims splits = {0};
  for (int64_t row = 0; row < ElementCount(rows.dims()); ++row) {
    const auto number = [&](int i) {
      return op[i].constant()->DoubleAt(row % op[i].constant()->size());
    };
    Require(number(2) != 0, "a step must not be 0");
    double steps = (number(1) - number(0)) / number(2);
    if (op[0].dtype() == kFloat32)
      steps = static_cast<float>(number(1) - number(0)) / static_cast<float>(number(2));
    Require(steps < INT32_MAX - static_cast<double>(splits.back()), "the result is too large");
    splits.push_back(splits.back() + static_cast<int64_t>(std::ceil(std::max(steps, 0.0))));
  }
  return splits;
}

Values LowerRange(Op op) {
  const Dims known = RangeSplits(op).value_or(Dims{0});
  const Value splits = Input(known).As(op.dtype());
  const Value places = Positions({known.back()}, 0);
  const Value rows = RowsOf(splits, places);
  const auto each = [&](const Value& x) {
    return Gather(prim::Broadcast(x, {std::ssize(known) - 1}), rows);
  };
  return {splits,
          each(op[0]) +
              Cast(Cast(places, op.dtype()) - Gather(splits, rows), op[0].dtype()) * each(op[2])};
}

// Counts each row's values, or adds their weights. A value that is too large is dropped.
Value CountInRows(Op op, const Value& rows, const Value& values, const Value& weights) {
  const int64_t size = op.dims().back();
  AssertThat(All(values >= 0), "a value is negative");
  const bool is_binary = op.attrs.Bool("binary_output");
  const Value bins = Select(values < size, Cast(rows, kInt64) * size + Cast(values, kInt64), -1);
  const Value terms = is_binary || ElementCount(weights.dims()) == 0
                          ? BroadcastTo(Scalar(1, op.dtype()), values.dims())
                          : weights;
  const Value sums =
      Reshape(Call("UnsortedSegmentSum", {terms, bins, ElementCount(op.dims())}), op.dims());
  return is_binary ? Minimum(sums, 1) : sums;
}

void DefineCounts(OpLibrary& ops) {
  const std::string rest =
      "static size: Tidx, weights: T) -> output: T; Tidx: index, T: real, binary_output = false";
  ByFormula(ops.Define("RaggedBincount(splits: int64, values: Tidx, " + rest), [](Op op) {
    return Values{
        CountInRows(op, RowsOf(op[0], Call("Range", {0, op[1].dim(0), 1})), op[1], op[3])};
  }).Shape([](Op op) -> Shape {
    const int64_t splits = WithRank(op[0], 1)[0];
    WithRank(op[1], 1);
    Require(splits != 0, "row splits cannot be empty");
    return Dims{splits == kUnknownDim ? splits : splits - 1, KnownSize(op[2], "the size")};
  });
  ByFormula(
      ops.Define("SparseBincount(indices: int64, values: Tidx, static dense_shape: int64, " + rest),
      [](Op op) {
        return Values{CountInRows(
            op, op.dims().size() == 1 ? Scalar(0, kInt64) : Index(op[0], {kAll, 0}), op[1], op[4])};
      })
      .Shape([](Op op) -> Shape {
        const Shape whole = HeldShape(op[2]);
        MergeShapes(op[0].shape(), Dims{WithRank(op[1], 1)[0], WithRank(op[2], 1)[0]});
        if (!whole.has_rank()) return {};
        return Joined(Part(whole.dims(), 0, whole.rank() > 1 ? 1 : 0),
                      {KnownSize(op[3], "the size")});
      });
}

}  // namespace

void RegisterRaggedOps(OpLibrary& ops) {
  ByFormula(
      ops.Define(
          "RaggedTensorToTensor(static shape: Tshape, values: T, default_value: T, static "
          "row_partition_tensors: num_row_partition_tensors*Tindex) -> result: T; T: numeric, "
          "Tindex: index, Tshape: index, row_partition_types: strings"),
      ToDense)
      .Shape(DenseShape)
      .Host(Interpreted("RaggedTensorToTensor"))
      .def()
      .waives_static = IsShapeGiven;
  ByFormula(
      ops.Define(
          "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T) -> "
          "sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64; T: numeric, "
          "Tsplits: index"),
      ToSparse)
      .Shape([](Op op) {
        const Value& values = op.inputs.back();
        for (size_t level = 0; level + 1 < op.inputs.size(); ++level)
          Require(WithRank(op.inputs[level], 1)[0] != 0, "row splits cannot be empty");
        const bool has_rank = HasRankAtLeast(values, 1);
        const int64_t count = has_rank ? ProductOfDims(values.dims()) : kUnknownDim;
        const int64_t rank = has_rank ? std::ssize(op.inputs) - 1 + values.rank() : kUnknownDim;
        return Types{{.shape = Dims{count, rank}}, {.shape = Dims{count}}, {.shape = Dims{rank}}};
      });
  ByFormula(
      ops.Define("RaggedGather(static params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, "
                 "params_dense_values: Tvalues, "
                 "static indices: Tindices) -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, "
                 "output_dense_values: Tvalues; Tvalues: numeric, Tindices: index, Tsplits: index"),
      Gathered)
      .Shape(GatheredTypes)
      .Host(Interpreted("RaggedGather"));
  ops.Define(
         "RaggedRange(static starts: T, static limits: T, static deltas: T) -> rt_nested_splits: "
         "Tsplits, "
         "rt_dense_values: T; T: real, Tsplits: index = int64")
      .Shape([](Op op) {
        const std::optional<Dims> splits = RangeSplits(op);
        const Shape rows = BroadcastShape(op);
        return Types{
            {.shape = Dims{rows.has_rank() ? AddDims(ProductOfDims(rows.dims()), 1) : kUnknownDim}},
            {.shape = Dims{splits ? splits->back() : kUnknownDim}}};
      })
      .Lower(LowerRange)
      .Host(Interpreted("RaggedRange"))
      .NoGradient();
  DefineCounts(ops);
}

}  // namespace tracefuse
