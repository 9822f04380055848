// How each op is applied to a batch. Most ops follow one of a few patterns.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/autodiff/autodiff.h"
#include "graph/ops/rules.h"
#include "tracing/transforms/batching.h"

namespace tracefuse::internal {
namespace {

using Row = const BatchedOp&;
using Result = std::optional<Values>;
using Positions = std::vector<size_t>;

// The node's op on other inputs. Those that the rule has made anew may be of other index types.
Values Again(Row op, Values inputs, const AttrMap& changes = {}) {
  AttrMap attrs = op.node.attrs();
  for (const auto& [name, value] : changes) attrs.Set(name, value);
  return ApplyMulti(op.node.op(), std::move(inputs), std::move(attrs));
}

// Integers to stand in for an input, in its dtype.
Value InsteadOf(Row op, size_t input, const Dims& numbers, std::optional<Dims> dims = {}) {
  return Constant(
      Tensor::FromInts(op[input].dtype(), dims.value_or(Dims{std::ssize(numbers)}), numbers));
}

// The inputs with these batched. Nothing if another one is.
Result WithRows(Row op, const Positions& data) {
  Values inputs = op.values();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::ranges::count(data, i) > 0) {
      inputs[i] = op.rows(i);
    } else if (op.is_batched(i)) {
      return std::nullopt;
    }
  }
  return inputs;
}

Positions AllBut(Row op, size_t excluded) {
  Positions positions;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (i != excluded) positions.push_back(i);
  }
  return positions;
}

// An input that broadcasts against a batch of rows of this rank as it did against one.
Value Aligned(Row op, size_t input, int rank) {
  const Dims& dims = op.node.inputs()[input].dims();
  if (!op.is_batched(input) || std::ssize(dims) >= rank) return op[input];
  return Reshape(op[input], Joined({op.size}, Dims(rank - dims.size(), 1), dims));
}

Value BatchToFront(const Value& x, int64_t axis) {
  if (axis == 0) return x;
  return Transpose(x, Joined({axis}, Sequence(0, axis), Sequence(axis + 1, x.rank())));
}

// Each row's number, as a tensor of `dims` like `indices`.
Value RowNumbers(Row op, const Value& indices, const Dims& dims) {
  const Value numbers = Call("Range", {Scalar(0, indices.dtype()), op.size, 1});
  return BroadcastTo(Reshape(numbers, With(Dims(dims.size(), 1), 0, op.size)), dims);
}

bool IsIndexType(const Value& x) {
  return x.dtype() == DType::kInt32 || x.dtype() == DType::kInt64;
}

// Patterns.

Result Elementwise(Row op) {
  // In TensorFlow the derivative ops, and ClipByValue's bounds, do not broadcast.
  const bool broadcasts = !op.node.op().ends_with("Grad") && op.node.op() != "ClipByValue";
  Values inputs;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Value aligned = Aligned(op, i, op.node.output().rank());
    inputs.push_back(broadcasts || aligned.dims() == op.dims() ? aligned
                                                               : BroadcastTo(aligned, op.dims()));
  }
  return Again(op, inputs);
}

// The op takes any leading axes of these inputs as a batch already. None stands for all.
BatchingRule Leading(Positions data = {}) {
  return [data](Row op) -> Result {
    const Result inputs = WithRows(op, data.empty() ? AllBut(op, SIZE_MAX) : data);
    return inputs ? Result(Again(op, *inputs)) : std::nullopt;
  };
}

// The op has one batch axis in these inputs and its outputs, which the rows' axis joins. The input
// at `shape` holds the shape of the result.
BatchingRule Folded(Positions data, std::optional<size_t> shape = {}) {
  return [data, shape](Row op) -> Result {
    Result inputs = WithRows(op, data);
    if (!inputs) return std::nullopt;
    const auto joined = [](const Dims& dims) { return Joined({dims[0] * dims[1]}, Part(dims, 2)); };
    for (const size_t i : data) (*inputs)[i] = Reshape((*inputs)[i], joined((*inputs)[i].dims()));
    if (shape) (*inputs)[*shape] = InsteadOf(op, *shape, joined(op.dims()));
    Values outputs = Again(op, *inputs);
    for (int i = 0; i < outputs.size(); ++i) outputs[i] = Reshape(outputs[i], op.dims(i));
    return outputs;
  };
}

// The input at `position`, which may count from the end, names axes of the inputs in `data`, or of
// all the others.
BatchingRule AlongAxes(int position, Positions data = {}) {
  return [position, data](Row op) -> Result {
    const size_t at = position < 0 ? op.inputs.size() + position : position;
    Result inputs = WithRows(op, data.empty() ? AllBut(op, at) : data);
    std::optional<Dims> axes = op.ints(at);
    if (!inputs || !axes) return std::nullopt;
    for (int64_t& axis : *axes) axis += axis >= 0 ? 1 : 0;
    (*inputs)[at] = InsteadOf(op, at, *axes, op[at].dims());
    return Again(op, *inputs);
  };
}

BatchingRule AlongAttr(Positions data = {}) {
  return [data](Row op) -> Result {
    const Result inputs = WithRows(op, data.empty() ? AllBut(op, SIZE_MAX) : data);
    const int64_t axis = op.node.attrs().Int("axis");
    return inputs ? Result(Again(op, *inputs, {{"axis", axis >= 0 ? axis + 1 : axis}}))
                  : std::nullopt;
  };
}

// The input at `position` has one entry for each axis of the first, and the batch's gets `entry`.
BatchingRule PerAxis(size_t position, Dims entry) {
  return [position, entry](Row op) -> Result {
    Result inputs = WithRows(op, {0});
    if (!inputs) return std::nullopt;
    const Value first = InsteadOf(op, position, entry, With(op[position].dims(), 0, 1));
    const std::optional<Dims> known = op.ints(position);
    (*inputs)[position] = known ? InsteadOf(op, position, Joined(entry, *known),
                                            With(op[position].dims(), 0, op[position].dim(0) + 1))
                                : Concat({first, op[position]}, 0);
    return Again(op, *inputs);
  };
}

// The three inputs from `begin` on are a strided slice's.
BatchingRule Strided(size_t begin, Positions data, std::optional<size_t> shape = {}) {
  return [=](Row op) -> Result {
    Result inputs = WithRows(op, data);
    if (!inputs) return std::nullopt;
    for (size_t i = begin; i < begin + 3; ++i) {
      const int64_t entry = i == begin + 2 ? 1 : 0;
      const std::optional<Dims> known = op.ints(i);
      (*inputs)[i] = known ? InsteadOf(op, i, Joined({entry}, *known))
                           : Concat({InsteadOf(op, i, {entry}), op[i]}, 0);
    }
    if (shape) (*inputs)[*shape] = InsteadOf(op, *shape, op.dims());
    AttrMap masks;
    for (const char* name : {"ellipsis_mask", "new_axis_mask", "shrink_axis_mask"})
      masks.Set(name, op.node.attrs().Int(name) << 1);
    for (const char* name : {"begin_mask", "end_mask"})
      masks.Set(name, op.node.attrs().Int(name) << 1 | 1);
    return Again(op, *inputs, masks);
  };
}

// The input at `position` holds index vectors, to which the row's number is put first.
BatchingRule Indexed(size_t position, Positions data, std::optional<size_t> shape = {}) {
  return [=](Row op) -> Result {
    Result inputs = WithRows(op, data);
    const bool is_scatter = op.node.op() != "GatherNd";
    if (!inputs || !IsIndexType(op[position])) return std::nullopt;
    Value& indices = (*inputs)[position];
    if (is_scatter && indices.rank() == 2) indices = ExpandDims(indices, 2);
    const Dims column = With(indices.dims(), indices.rank() - 1, 1);
    indices = Concat({RowNumbers(op, indices, column), indices}, -1);
    if (shape) (*inputs)[*shape] = InsteadOf(op, *shape, op.dims());
    return Again(op, *inputs);
  };
}

// For an op without checks whose decomposition has rules.
Result Decomposed(Row op) {
  for (const int position : StaticInputs(op.node)) {
    if (!op.ints(position)) return std::nullopt;
  }
  const NodeSpec& spec = op.node.spec();
  const GraphPtr parts = DecomposeToPublicOps({*spec.def, spec.inputs, spec.attrs, spec.types});
  Values outputs;
  for (const Mapped& output : Batch(*parts, op.inputs, op.size))
    outputs.push_back(AllRows(output, op.size));
  return outputs;
}

// Rules of single ops.

Result Reshaped(Row op) { return Values{Reshape(op.rows(0), op.dims())}; }

BatchingRule Repeated(size_t position) {
  return [position](Row op) -> Result {
    if (!WithRows(op, {position})) return std::nullopt;
    return Values{BroadcastTo(Aligned(op, position, op.node.output().rank()), op.dims())};
  };
}

Result Transposed(Row op) {
  std::optional<Dims> order = op.ints(1);
  if (!order) return std::nullopt;
  for (int64_t& axis : *order) axis = Axis(axis, std::ssize(*order)) + 1;
  return Again(op, {op[0], InsteadOf(op, 1, Joined({0}, *order))});
}

Result Sliced(Row op) {
  const Dims dims = op.node.output().dims();
  if (op.is_batched(2)) return std::nullopt;
  if (!op.is_batched(1)) {
    return Again(op,
                 {op[0], Concat({InsteadOf(op, 1, {0}), op[1]}, 0), InsteadOf(op, 2, op.dims())});
  }
  // Each row has its own start, so this is one gather per axis.
  Value x = op.rows(0);
  for (int axis = 0; axis < dims.size(); ++axis) {
    const Value steps = Call("Range", {Scalar(0, op[1].dtype()), dims[axis], 1});
    x = Gather(x, Index(op[1], {kAll, Span(axis, axis + 1)}) + steps, axis + 1, 1);
  }
  return Values{x};
}

Result Gathered(Row op) {
  const std::optional<Dims> given = op.inputs.size() > 2 ? op.ints(2) : Dims{0};
  if (!given) return std::nullopt;
  const int64_t axis = Axis((*given)[0], op.node.input(0).rank());
  int64_t shared = op.node.attrs().Int("batch_dims");
  if (shared < 0) shared += op.node.input(1).rank();
  if (shared == 0 && !op.is_batched(0))
    return Values{BatchToFront(Gather(op[0], op[1], axis), axis)};
  if (shared == 0 && !op.is_batched(1)) return Values{Gather(op[0], op[1], axis + 1)};
  return Values{Gather(op.rows(0), op.rows(1), axis + 1, shared + 1)};
}

Result GatheredNd(Row op) {
  return op.is_batched(0) ? Indexed(1, {0, 1})(op) : Again(op, op.values());
}

// Each row's segments follow those of the row before.
Result Segmented(Row op) {
  const int64_t count = op.dims()[1];
  if (op.is_batched(2) || !IsIndexType(op[1]) || op.size * count > INT32_MAX) return std::nullopt;
  const Value ids = op.rows(1);
  const Value beyond =
      Scalar(static_cast<double>(op.size * count), ids.dtype());  // Still an error.
  const Value shifted = Select(
      ids < 0, ids, Select(ids < count, ids + RowNumbers(op, ids, ids.dims()) * count, beyond));
  const Value all =
      Again(op, {op.rows(0), shifted, InsteadOf(op, 2, {op.size * count}, Dims{})})[0];
  return Values{Reshape(all, op.dims())};
}

// Where one operand is a single matrix, the other's rows join into one tall product, which is far
// quicker than many small ones.
Result Multiplied(Row op) {
  const AttrMap& attrs = op.node.attrs();
  const bool conjugates = op.node.op() != "MatMul";
  const bool flips_a = attrs.Bool(conjugates ? "adj_x" : "transpose_a");
  const bool flips_b = attrs.Bool(conjugates ? "adj_y" : "transpose_b");
  const auto swapped = [](const Value& x) {
    return Transpose(x, Joined(Sequence(0, x.rank() - 2), {x.rank() - 1, x.rank() - 2}));
  };
  const auto prepared = [&](const Value& x, bool flips) {
    const Value converted = Cast(x, op.node.output().dtype());
    return !flips ? converted : swapped(conjugates ? Conj(converted) : converted);
  };
  const auto tall = [](const Value& many, const Value& one) {
    const Dims rows = Part(many.dims(), 0, -1);
    return Reshape(MatMul(Reshape(many, {ElementCount(rows), many.dim(-1)}), one),
                   Joined(rows, {one.dim(1)}));
  };
  const int rank = op.node.output().rank();
  const Value a = prepared(Aligned(op, 0, rank), flips_a);
  const Value b = prepared(Aligned(op, 1, rank), flips_b);
  if (b.rank() == 2) return Values{tall(a, b)};
  if (a.rank() == 2) return Values{swapped(tall(swapped(b), swapped(a)))};
  return Values{MatMul(a, b)};
}

Result Summed(Row op) {
  const std::string& equation = op.node.attrs().String("equation");
  const absl::string_view letters = "ZYXWVUTSRQPONMLKJIHGFEDCBAzyxwvutsrqponmlkjihgfedcba";
  const size_t unused = letters.find_first_not_of(equation);
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  if (unused == absl::string_view::npos || sides.size() != 2) return std::nullopt;
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  for (size_t i = 0; i < terms.size(); ++i) {
    if (op.is_batched(i)) terms[i].insert(0, 1, letters[unused]);
  }
  return Again(op, op.values(),
               {{"equation", Cat(absl::StrJoin(terms, ","), "->", letters[unused], sides[1])}});
}

Result Asserted(Row op) {
  Values inputs = op.values();
  inputs[0] = All(inputs[0]);
  return Again(op, inputs);
}

// Every row gets numbers of its own.
Result Drawn(Row op) {
  if (!WithRows(op, {})) return std::nullopt;
  Values inputs = op.values();
  inputs[0] = InsteadOf(op, 0, op.dims());
  return Again(op, inputs);
}

using Table = absl::flat_hash_map<std::string, BatchingRule>;

Table MakeTable() {
  Table table;
  const auto add = [&](const BatchingRule& rule, absl::string_view ops) {
    for (const absl::string_view op : absl::StrSplit(ops, ' ')) table[op] = rule;
  };
  add(Leading(),
      "AddN AccumulateNV2 Bitcast CheckNumerics CheckNumericsV2 Cholesky Cross FFT FFT2D FFT3D "
      "HSVToRGB IFFT IFFT2D IFFT3D IdentityN LogSoftmax MatrixDeterminant MatrixDiag "
      "MatrixDiagPart MatrixInverse MatrixSetDiag MatrixSolve MatrixTriangularSolve RGBToHSV "
      "Softmax TopK");
  add(Leading({0}),
      "IRFFT IRFFT2D IRFFT3D MatrixBandPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 "
      "MatrixDiagV3 RFFT RFFT2D RFFT3D TopKV2");
  add(Leading({0, 1}), "MatrixSetDiagV2 MatrixSetDiagV3");
  add(Folded({0}),
      "AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative Dilation2D "
      "ExtractImagePatches LRN MaxPool MaxPool3D MaxPoolV2 ResizeArea ResizeBicubic ResizeBilinear "
      "ResizeNearestNeighbor ResizeNearestNeighborGrad SpaceToDepth");
  add(Folded({0, 1}),
      "InTopK InTopKV2 LowerBound ResizeBicubicGrad ResizeBilinearGrad "
      "SparseSoftmaxCrossEntropyWithLogits UpperBound");
  add(Folded({0, 1, 2}), "MaxPool3DGrad MaxPoolGrad MaxPoolGradV2");
  add(Folded({1}, 0), "AvgPool3DGrad AvgPoolGrad");
  add(Folded({2}, 0),
      "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput");
  add(AlongAxes(-1),
      "All Any ArgMax ArgMin ConcatV2 Cumprod Cumsum CumulativeLogsumexp EuclideanNorm Max Mean "
      "Min Prod ReverseV2 Sum");
  add(AlongAxes(0), "Concat Split");
  add(AlongAxes(2, {0}), "Roll SplitV");
  add(AlongAttr(), "Pack Unpack");
  add(AlongAttr({0}), "OneHot");
  add(PerAxis(1, {1}), "Tile");
  add(PerAxis(1, {0, 0}), "MirrorPad MirrorPadGrad Pad PadV2");
  add(Strided(1, {0}), "StridedSlice");
  add(Strided(1, {4}, 0), "StridedSliceGrad");
  add(Strided(1, {0, 4}), "TensorStridedSliceUpdate");
  add(Indexed(1, {0, 1, 2}),
      "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate");
  add(Indexed(0, {0, 1}, 2), "ScatterNd");
  add(Decomposed,
      "BiasAdd BiasAddGrad BiasAddV1 Diag DiagPart FusedBatchNorm FusedBatchNormV2 "
      "FusedBatchNormV3 L2Loss LinSpace Select SoftmaxCrossEntropyWithLogits");
  add(Reshaped, "EnsureShape ExpandDims Reshape Squeeze");
  add(Repeated(0), "BroadcastTo");
  add(Repeated(1), "Fill");
  add(Transposed, "ConjugateTranspose Transpose");
  add(Sliced, "Slice");
  add(Gathered, "Gather GatherV2");
  add(GatheredNd, "GatherNd");
  add(Segmented, "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum");
  add(Multiplied, "BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul");
  add(Summed, "Einsum");
  add(Asserted, "Assert");
  add(Drawn, "RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal");
  return table;
}

}  // namespace

const BatchingRule* FindBatchingRule(const Node& node) {
  static const auto* const kTable = new Table(MakeTable());
  static const auto* const kElementwise = new BatchingRule(Elementwise);
  if (const auto found = kTable->find(node.op()); found != kTable->end()) return &found->second;
  return node.def()->is_elementwise ? kElementwise : nullptr;
}

}  // namespace tracefuse::internal
