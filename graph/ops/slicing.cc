// Ops that cut tensors apart and join them.
#include <algorithm>
#include <bit>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// What a strided slice takes from each axis of its input.
struct Cut {
  Dims starts, strides, sizes;  // A size may be unknown.
  Dims run_time_index;          // The entry of `begin` that picks one element at run time, or -1.
  Shape result;
};

// Counts a negative index from the end.
Dim Wrapped(Dim index, int64_t length) { return index + IsBelow(index, 0) * length; }

Cut ResolveCut(Op op, const Shape& input) {
  const std::optional<Elements> begin = PartialInts(op[1]);
  const std::optional<Elements> end = PartialInts(op[2]);
  const std::optional<Dims> steps = KnownInts(op[3]);
  if (!input.has_rank() || !begin || !end || !steps) return {};
  const int count = static_cast<int>(steps->size());
  Require(begin->size() == count && end->size() == count && count < 63,
          "begin, end and strides must be short vectors of one length");
  const auto mask = [&](const char* name) {
    return static_cast<uint64_t>(op.attrs.Int(name)) & ((uint64_t{1} << count) - 1);
  };
  const uint64_t ellipsis = mask("ellipsis_mask");
  const uint64_t added = mask("new_axis_mask") & ~ellipsis;
  const int spare = input.rank() - (count - std::popcount(ellipsis | added));
  Require(std::popcount(ellipsis) <= 1 && spare >= 0,
          "the slice has too many subscripts or ellipses for ", input);

  Cut cut{Dims(input.rank(), 0), Dims(input.rank(), 1), input.dims(), Dims(input.rank(), -1)};
  Dims dims;
  int axis = 0;
  for (int i = 0; i < count; ++i) {
    const auto has = [i](uint64_t bits) { return (bits >> i & 1) != 0; };
    if (has(ellipsis | added)) {
      dims = Joined(dims, has(added) ? Dims{1} : Part(input.dims(), axis, axis + spare));
      axis += has(added) ? 0 : spare;
      continue;
    }
    const int64_t n = input.dim(axis);
    const int64_t step = std::clamp((*steps)[i], -kMaxTensorBytes, kMaxTensorBytes);
    Require(step != 0 && !Varies((*steps)[i]), "a stride must be fixed, and not 0");
    if (has(mask("shrink_axis_mask"))) {
      const int64_t index = (*begin)[i].value_or(0);
      Require(
          n == kUnknownDim || (MayBeAtMost(0 - Dim(n), index) && MayBeAtMost(Dim(index) + 1, n)),
          "index ", Dim(index), " is out of range for axis ", axis, " of ", input);
      if (!(*begin)[i]) cut.run_time_index[axis] = i;
      cut.starts[axis] = Wrapped(index, n);
      cut.sizes[axis++] = 1;
      continue;
    }
    const int64_t low = step > 0 ? 0 : -1;
    const auto bound = [&](const std::optional<int64_t>& given, bool masked,
                           bool is_low) -> std::optional<int64_t> {
      if (n == kUnknownDim || (!masked && !given)) return std::nullopt;
      return masked ? low + Dim(is_low ? 0 : n) : Clamped(Wrapped(*given, n), low, low + Dim(n));
    };
    std::optional<int64_t> first = bound((*begin)[i], has(mask("begin_mask")), step > 0);
    std::optional<int64_t> last = bound((*end)[i], has(mask("end_mask")), step < 0);
    // A window of a fixed length at a computed place, as in x[i:i+1], must lie inside.
    if (first && last && !has(mask("begin_mask") | mask("end_mask")) && Varies(*(*begin)[i]) &&
        step > 0) {
      if (const Dim length = Dim(*(*end)[i]) - *(*begin)[i]; !Varies(length) && !Varies(n)) {
        first = Wrapped(*(*begin)[i], n);
        last = *first + length;
      }
    }
    cut.starts[axis] = first.value_or(0);
    cut.strides[axis] = step;
    const auto count_taken = [&] {
      return Larger(
          ((Dim(*last) - *first) * (step > 0 ? 1 : -1) + std::abs(step) - 1) / std::abs(step), 0);
    };
    dims.push_back(cut.sizes[axis++] = first && last ? int64_t{count_taken()} : kUnknownDim);
  }
  cut.result = Joined(dims, Part(input.dims(), axis));
  return cut;
}

// The index along `axis` that is only known at run time, checked and counted from the start.
Value RunTimeIndex(Op op, const Cut& cut, int axis, int64_t length) {
  const Value index = SliceAxis(op[1], 0, cut.run_time_index[axis], 1);
  CheckRange(index, 0 - Dim(length), length);
  return Select(index < 0, index + length, index);
}

Value TakeCut(Op op, Value x) {
  const Cut cut = ResolveCut(op, x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (cut.run_time_index[axis] >= 0)
      x = prim::Gather(x, AsIndices(RunTimeIndex(op, cut, axis, x.dim(axis))), axis);
  }
  return prim::Reshape(prim::Slice(x, cut.starts, cut.strides, cut.sizes), cut.result.dims());
}

// Puts `part` where the cut of a tensor of `dims` lies, with zeros around it.
Value PlaceCut(Op op, const Dims& dims, const Value& part) {
  const Cut cut = ResolveCut(op, dims);
  if (ElementCount(cut.sizes) == 0) return Full(part.dtype(), dims, 0);
  Value x = prim::Reshape(prim::Broadcast(part, cut.result.dims()), cut.sizes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (cut.run_time_index[axis] >= 0) {
      x = Select(
          Equal(Positions(dims, axis, op[1].dtype()), RunTimeIndex(op, cut, axis, dims[axis])), x,
          0);
      continue;
    }
    const Dim size = cut.sizes[axis];
    const int64_t step = size == 1 ? 1 : std::abs(cut.strides[axis]);
    const Dim first = cut.starts[axis] - (cut.strides[axis] < 0 ? (size - 1) * step : Dim(0));
    if (cut.strides[axis] < 0) x = ReverseAxis(x, axis);
    x = prim::Reshape(PadAxis(ExpandDims(x, axis + 1), axis + 1, 0, step - 1),
                      With(x.dims(), axis, size * step));
    x = PadAxis(x, axis, first, dims[axis] - first - size * step);
  }
  return x;
}

Elements TakenElements(const Value& x, int64_t start, int64_t stride, int64_t count) {
  Elements taken;
  const Elements& all = x.type().elements;
  if (Varies({start, count})) return taken;
  for (int64_t i = 0; x.rank() == 1 && !all.empty() && i < count; ++i)
    taken.push_back(all[start + i * stride]);
  return taken;
}

// Whether the cut's size is known, so that `begin` and `end` can arrive at run time.
bool HasFixedSize(Op op, int position) {
  if (position != 1 && position != 2) return false;
  const Elements& known = op[position].type().elements;
  const int64_t unread = op.attrs.Int(position == 1 ? "begin_mask" : "end_mask") |
                         op.attrs.Int("shrink_axis_mask") | op.attrs.Int("ellipsis_mask") |
                         op.attrs.Int("new_axis_mask");
  for (int64_t i = 0; i < std::min<int64_t>(op[position].dim(0), 63); ++i) {
    if ((unread >> i & 1) == 0 && (known.empty() || !known[i])) return false;
  }
  return op[position].dim(0) != kUnknownDim;
}

Value Strided(Op op, const Value& x) {
  return CallWithAttrs("StridedSlice", {x, op[1], op[2], op[3]}, op);
}

// The inputs in `data` take the rows. The one at `shape` holds the shape of the result.
BatchingRule BatchStrided(InputPositions data, std::optional<size_t> shape = {}) {
  const auto apply = [=](batching::Rows op) -> batching::Result {
    batching::Result inputs = op.WithRows(data);
    if (!inputs) return std::nullopt;
    for (size_t i = 1; i <= 3; ++i) {
      const int64_t entry = i == 3 ? 1 : 0;
      const std::optional<Dims> known = op.ints(i);
      (*inputs)[i] = known ? op.InsteadOf(i, Joined({entry}, *known))
                           : Concat({op.InsteadOf(i, {entry}), op[i]}, 0);
    }
    if (shape) (*inputs)[*shape] = op.ShapeFor(*shape);
    AttrMap masks;
    for (const char* name : {"ellipsis_mask", "new_axis_mask", "shrink_axis_mask"})
      masks.Set(name, op.node.attrs().Int(name) << 1);
    for (const char* name : {"begin_mask", "end_mask"})
      masks.Set(name, op.node.attrs().Int(name) << 1 | 1);
    return op.Again(*inputs, masks);
  };
  const auto is_batched = [=](const Node& node) {
    const auto first_bit = [&](const char* mask) { return (node.attrs().Int(mask) & 1) != 0; };
    const Tensor* strides = node.input(3).constant();
    return !shape && batching::RowsAre(node, data) && first_bit("begin_mask") &&
           first_bit("end_mask") && !first_bit("ellipsis_mask") && !first_bit("new_axis_mask") &&
           !first_bit("shrink_axis_mask") && strides->size() > 0 && strides->IntAt(0) == 1;
  };
  return {apply, is_batched};
}

void DefineStridedSlices(OpLibrary& ops) {
  const auto define = [&](const char* head, const char* last) {
    OpDefiner op = ops.Define(
        Cat(head, ", static begin: Index, static end: Index, static strides: Index", last,
            ") -> output: T; Index: integer, begin_mask = 0, end_mask = 0, ellipsis_mask = 0, "
            "new_axis_mask = 0, shrink_axis_mask = 0"));
    op.def().waives_static = HasFixedSize;
    return op;
  };
  define("StridedSlice(input: T", "")
      .Shape([](Op op) {
        const Cut cut = ResolveCut(op, op[0].shape());
        const bool follows = cut.sizes.size() == 1 && cut.run_time_index[0] < 0;
        return Type{
            .shape = cut.result,
            .elements = follows ? TakenElements(op[0], cut.starts[0], cut.strides[0], cut.sizes[0])
                                : Elements()};
      })
      .Lower([](Op op) { return TakeCut(op, op[0]); })
      .Gradient([](Op op, Value, Value dy) {
        return CallWithAttrs("StridedSliceGrad",
                             {Cast(ShapeOf(op[0]), op[1].dtype()), op[1], op[2], op[3], dy}, op);
      })
      .Batch(BatchStrided({0}))
      .VariableDims();
  define("StridedSliceGrad(static shape: Index", ", dy: T")
      .Shape([](Op op) {
        MergeShapes(ResolveCut(op, HeldShape(op[0])).result, op[4].shape());
        return HeldShape(op[0]);
      })
      .VariableDims()
      .Lower([](Op op) { return PlaceCut(op, op.dims(), op[4]); })
      .Gradient([](Op op, Value, Value dx) { return Values{{}, {}, {}, {}, Strided(op, dx)}; })
      .Batch(BatchStrided({4}, 0));
  define("TensorStridedSliceUpdate(input: T", ", value: T")
      .Shape(SameShape)
      .VariableDims()
      .Lower([](Op op) {
        return Select(PlaceCut(op, op.dims(), Scalar(1, DType::kBool)),
                      PlaceCut(op, op.dims(), op[4]), op[0]);
      })
      .Gradient([](Op op, Value, Value dy) {
        return Values{CallWithAttrs(op.def.name, {dy, op[1], op[2], op[3], ZerosLike(op[4])}, op),
                      {},
                      {},
                      {},
                      Unbroadcast(Strided(op, dy), op[4])};
      })
      .Batch(BatchStrided({0, 4}));
}

Type SliceType(Op op) {
  const std::optional<Elements> begin = PartialInts(op[1]);
  const std::optional<Elements> size = PartialInts(op[2]);
  if (!begin || !size)
    return {.shape = op[0].shape().has_rank() ? Shape::OfRank(op[0].rank()) : Shape()};
  Dims dims = WithRank(op[0], static_cast<int>(MergeDims(std::ssize(*begin), std::ssize(*size),
                                                         "the lengths of begin and size")));
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t first = (*begin)[i].value_or(0);
    const int64_t count = (*size)[i].value_or(-1);
    Require(first >= 0 && count >= -1 &&
                (dims[i] == kUnknownDim ||
                 MayBeAtMost(Dim(std::max<int64_t>(count, 0)) + first, dims[i])),
            "a slice of ", Dim(count), " from ", Dim(first), " is out of range for axis ", i,
            " of ", op[0].shape());
    dims[i] = count >= 0                                            ? count
              : (*begin)[i] && (*size)[i] && dims[i] != kUnknownDim ? int64_t{Dim(dims[i]) - first}
                                                                    : kUnknownDim;
  }
  const bool follows = dims.size() == 1 && begin->front();
  return {.shape = dims,
          .elements =
              follows ? TakenElements(op[0], begin->front().value_or(0), 1, dims[0]) : Elements()};
}

Value LowerSlice(Op op) {
  const Elements begin = PartialInts(op[1]).value_or(Elements());
  Value x = op[0];
  Dims starts;
  for (int axis = 0; axis < x.rank(); ++axis) {
    starts.push_back(begin[axis].value_or(0));
    if (begin[axis]) continue;
    const Value first = SliceAxis(op[1], 0, axis, 1);
    CheckRange(first, 0, Dim(x.dim(axis)) - op.dims()[axis] + 1, "the slice's start");
    if (op.dims()[axis] != x.dim(axis))
      x = prim::Gather(x, first + Positions({op.dims()[axis]}, 0, first.dtype()), axis);
  }
  return prim::Slice(x, starts, Dims(x.rank(), 1), op.dims());
}

Value SliceGradient(Op op, Value y, Value dy) {
  if (KnownInts(op[1]) || !op[0].shape().is_static() || !y.shape().is_static()) {
    return Call("Pad",
                {dy, Stack({op[1], Cast(ShapeOf(op[0]) - ShapeOf(y), op[1].dtype()) - op[1]}, 1)});
  }
  // Padding by run-time amounts could not be compiled, so this slices a fully padded gradient.
  const Value margin = Cast(ShapeOf(op[0]) - ShapeOf(y), op[1].dtype());
  return Call("Slice",
              {Call("Pad", {dy, Stack({margin, margin}, 1)}), margin - op[1], op[0].dims()});
}

batching::Result BatchSlice(batching::Rows op) {
  const Dims dims = op.node.output().dims();
  if (op.is_batched(2)) return std::nullopt;
  if (!op.is_batched(1)) {
    return op.Again({op[0], Concat({op.InsteadOf(1, {0}), op[1]}, 0), op.ShapeFor(2)});
  }
  // Each row has its own start, so this is one gather per axis.
  Value x = op.rows(0);
  for (int axis = 0; axis < dims.size(); ++axis) {
    const Value steps = Call("Range", {Scalar(0, op[1].dtype()), dims[axis], 1});
    x = Gather(x, Index(op[1], {kAll, Span(axis, axis + 1)}) + steps, axis + 1, 1);
  }
  return Values{x};
}

void DefineConcat(OpLibrary& ops, const char* signature, bool axis_first) {
  const auto parts = [=](Op op) {
    return Values(op.inputs.begin() + (axis_first ? 1 : 0), op.inputs.end() - (axis_first ? 0 : 1));
  };
  const auto axis_of = [=](Op op) { return axis_first ? op.inputs.front() : op.inputs.back(); };
  ops.Define(signature)
      .Shape([=](Op op) -> Type {
        const Values all = parts(op);
        const int rank = std::ranges::max(all, {}, &Value::rank).rank();
        const std::optional<int64_t> given = KnownInt(axis_of(op));
        Require(rank > 0 || !all[0].shape().has_rank(), "it cannot join scalars");
        if (rank == 0 || !given) return {.shape = rank == 0 ? Shape() : Shape::OfRank(rank)};
        const int axis = Axis(*given, rank);
        Shape shape;
        int64_t total = 0;
        for (const Value& part : all) {
          shape = MergeShapes(shape, With(WithRank(part, rank), axis, kUnknownDim));
          total = AddDims(total, part.dim(axis));
        }
        return {.shape = With(shape.dims(), axis, total),
                .elements = axis == 0 ? JoinedElements(all) : Elements()};
      })
      .Lower([=](Op op) {
        return prim::Concat(parts(op), Axis(Int(axis_of(op)), std::ssize(op.dims())));
      })
      .Gradient([=](Op op, Value, Value dy) {
        const int axis = Axis(Int(axis_of(op)), NeedRank(dy));
        Values sizes;
        for (const Value& part : parts(op)) sizes.push_back(Index(ShapeOf(part), {axis}));
        Values gradients =
            CallMulti("SplitV", {dy, Stack(sizes), axis}, {{"num_split", std::ssize(sizes)}});
        if (axis_first) gradients.insert(gradients.begin(), Value());
        return gradients;
      })
      .Batch(batching::AlongAxes(axis_first ? 0 : -1))
      .VariableDims();
}

int64_t OutputCount(Op op, const char* attr) {
  constexpr int64_t kMaxOutputs = 1 << 20;
  const int64_t count = op.attrs.Int(attr);
  Require(count >= 0 && count <= kMaxOutputs, "'", attr, "' must be from 0 to ", kMaxOutputs,
          ", but is ", count);
  return count;
}

Types SplitTypes(Op op, const Value& x, const Value& axis_input, const Value* size_splits) {
  Types types(OutputCount(op, "num_split"));
  const std::optional<int64_t> given = KnownInt(axis_input);
  if (!x.shape().has_rank() || !given) return types;
  const int axis = Axis(*given, x.rank());
  Dims sizes(types.size(), kUnknownDim);
  if (size_splits == nullptr) {
    std::ranges::fill(sizes, DivideDims(x.dim(axis), std::ssize(types), "the dim to split"));
  } else if (const std::optional<Dims> known = KnownInts(*size_splits)) {
    int64_t rest = x.dim(axis);
    for (const int64_t size : sizes = *known) rest = Dim(rest) - std::max<int64_t>(size, 0);
    const int64_t free = std::ranges::count(sizes, -1);
    Require(sizes.size() == types.size() && free <= 1 &&
                (x.dim(axis) == kUnknownDim || (free == 1 ? Most(rest) >= 0 : MayEqual(rest, 0))),
            "cannot split axis ", axis, " of ", x.shape(), " into ", types.size(), " parts of ",
            sizes);
    if (x.dim(axis) != kUnknownDim) std::ranges::replace(sizes, -1, rest);
  }
  for (size_t i = 0; i < types.size(); ++i) types[i].shape = With(x.dims(), axis, sizes[i]);
  return types;
}

Values Pieces(Op op, const Value& x, int64_t given) {
  const int axis = Axis(given, x.rank());
  Values pieces;
  int64_t start = 0;
  for (const Type& type : op.types) {
    const int64_t size = type.shape.rank() == x.rank() ? type.shape.dim(axis) : 1;
    pieces.push_back(prim::Reshape(SliceAxis(x, axis, start, size), type.shape.dims()));
    start = Dim(start) + size;
  }
  prim::CheckEqual(start, x.dim(axis), "the parts must make up the whole");
  return pieces;
}

void DefineSplits(OpLibrary& ops) {
  ops.Define("Split(static split_dim: int32, value: T) -> output: num_split*T")
      .Shape([](Op op) { return SplitTypes(op, op[1], op[0], nullptr); })
      .Lower([](Op op) { return Pieces(op, op[1], Int(op[0])); })
      .Gradient(
          [](Op op, const Values&, const Values& dys) { return Values{{}, Concat(dys, op[0])}; })
      .Batch(batching::AlongAxes(0))
      .VariableDims();
  ops.Define(
         "SplitV(value: T, static size_splits: Tlen, static split_dim: int32) -> output: "
         "num_split*T; Tlen: integer")
      .Shape([](Op op) { return SplitTypes(op, op[0], op[2], &op[1]); })
      .Lower([](Op op) { return Pieces(op, op[0], Int(op[2])); })
      .Gradient([](Op op, const Values&, const Values& dys) {
        return Values{Concat(dys, op[2]), {}, {}};
      })
      .Batch(batching::AlongAxes(2, {0}))
      .VariableDims();
  ops.Define("Unpack(value: T) -> output: num*T; axis = 0")
      .Shape([](Op op) {
        Types types(OutputCount(op, "num"));
        if (!op[0].shape().has_rank()) return types;
        const int axis = Axis(op.attrs.Int("axis"), op[0].rank());
        MergeDims(op[0].dim(axis), std::ssize(types),
                  "the dim to unpack and the number of outputs");
        for (int64_t i = 0; i < std::ssize(types); ++i) {
          types[i] = {.shape = Joined(Part(op[0].dims(), 0, axis), Part(op[0].dims(), axis + 1)),
                      .elements = TakenElements(op[0], i, 1, 1)};
        }
        return types;
      })
      .Lower([](Op op) { return Pieces(op, op[0], op.attrs.Int("axis")); })
      .Gradient([](Op op, const Values&, const Values& dys) {
        return Values{Stack(dys, op.attrs.Int("axis"))};
      })
      .Batch(batching::AlongAttr())
      .VariableDims();
}

// The known elements of a stack, which takes `run` of them from each part in turn.
Elements StackedElements(const Values& parts, int64_t run) {
  const Elements joined = JoinedElements(parts);
  const int64_t count = std::ssize(parts);
  const int64_t each = std::ssize(joined) / count;
  Elements stacked;
  for (int64_t i = 0; i < std::ssize(joined); ++i)
    stacked.push_back(joined[i / run % count * each + i / run / count * run + i % run]);
  return stacked;
}

}  // namespace

void RegisterSlicingOps(OpLibrary& ops) {
  DefineStridedSlices(ops);
  ops.Define("Slice(input: T, static begin: Index, static size: Index) -> output: T; Index: index")
      .Shape(SliceType)
      .Lower(LowerSlice)
      .Gradient(SliceGradient)
      .Batch({BatchSlice})
      .VariableDims()
      .def()
      .waives_static = [](Op op, int position) {
    const Elements& size = op[2].type().elements;
    return position == 1 && !size.empty() &&
           std::ranges::all_of(size, [](auto n) { return n.value_or(-1) >= 0; });
  };
  DefineConcat(ops, "ConcatV2(values: N*T, static axis: Tidx) -> output: T; Tidx: index", false);
  DefineConcat(ops, "Concat(static concat_dim: int32, values: N*T) -> output: T", true);
  DefineSplits(ops);
  ops.Define("Pack(values: N*T) -> output: T; axis = 0")
      .Shape([](Op op) -> Type {
        const Shape part = CommonShape(op);
        if (!part.has_rank()) return {};
        const int axis = Axis(op.attrs.Int("axis"), part.rank() + 1);
        return {.shape = Joined(Part(part.dims(), 0, axis), {std::ssize(op.inputs)},
                                Part(part.dims(), axis)),
                .elements = StackedElements(op.inputs, ElementCount(Part(part.dims(), axis)))};
      })
      .Lower([](Op op) {
        const int axis = Axis(op.attrs.Int("axis"), std::ssize(op.dims()));
        Values parts;
        for (const Value& x : op.inputs)
          parts.push_back(prim::Reshape(x, With(op.dims(), axis, 1)));
        return prim::Concat(parts, axis);
      })
      .Gradient([](Op op, Value, Value dy) {
        return CallMulti("Unpack", {dy},
                         {{"num", std::ssize(op.inputs)}, {"axis", op.attrs.Int("axis")}});
      })
      .Batch(batching::AlongAttr())
      .VariableDims();
}

}  // namespace tracefuse
