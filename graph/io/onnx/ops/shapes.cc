// ONNX's ops that read shapes, change them without moving elements, or make tensors from them.
#include <algorithm>

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

bool HasKnownLength(const Value& vector) { return vector.rank() == 1 && vector.dim(0) >= 0; }

Value ConstantOf(Operator& op) {
  Require(std::ranges::distance(op.attrs) == 1, "it must have exactly one attribute");
  if (op.Has("value_float")) return Constant(Tensor::Scalar(op.Float("value_float")));
  if (op.Has("value_int")) return AsSize(op.Int("value_int"));
  if (op.Has("value_ints")) return Input(op.Ints("value_ints")).As(kInt64);
  if (op.Has("value_floats")) {
    const std::vector<float> numbers = op.Floats("value_floats");
    return Constant(Tensor::Of({std::ssize(numbers)}, numbers));
  }
  op.narrow_result = op.TensorAttr(op.Has("value") ? "value" : "sparse_value");
  return op.narrow_result->value;
}

// A zero stands for the input's dim at that place. Each size is decided by itself, so that what is
// known of the others stays known.
Value ReshapeOf(Operator& op) {
  const Value x = op[0];
  if (op.Flag("allowzero")) return Reshape(x, op[1]);
  if (!x.shape().has_rank() || !HasKnownLength(op[1])) {
    const std::optional<Dims> known = KnownInts(op[1]);
    if (known && std::ranges::count(*known, 0) == 0) return Reshape(x, op[1]);
    const Value own = Sliced(Concat({ShapeVector(x), op[1]}, 0), 0, 0, Dim(op[1], 0));
    const Value sizes = Select(Equal(op[1], 0), own, op[1]);
    return Reshape(x, Call("EnsureShape", {sizes}, {{"shape", op[1].shape()}}));
  }
  Sizes dims;
  for (const Value& size : ElementsOf(op[1])) {
    const int axis = static_cast<int>(dims.size());
    const std::optional<int64_t> known = KnownInt(size);
    if (axis >= x.rank() || known.value_or(0) != 0) {
      dims.push_back(size);
    } else {
      dims.push_back(known ? Dim(x, axis) : Select(Equal(size, 0), Dim(x, axis), size));
    }
  }
  return Reshaped(x, dims);
}

Value Flatten(Operator& op) {
  const int64_t axis = op.Int("axis", 1);
  if (!op[0].shape().has_rank()) {
    const Value shape = ShapeVector(op[0]);
    return Reshaped(op[0],
                    {Prod(Sliced(shape, 0, 0, axis)), Prod(Sliced(shape, 0, axis, INT32_MAX))});
  }
  Require(axis >= -op[0].rank() && axis <= op[0].rank(), "axis ", axis, " is out of range for ",
          op[0].type());
  const Value columns = Product(DimsOf(op[0], axis));
  const bool rows_follow = KnownInt(columns) > 0;
  return Reshaped(op[0], {rows_follow ? AsSize(-1) : Product(DimsOf(op[0], 0, axis)), columns});
}

// For each of `rank` axes, whether `axes` names it.
Value IsAmong(const Value& axes, int64_t rank) {
  return Any(Equal(ExpandDims(Count(rank, axes.dtype()), 1), Wrapped(axes, rank)), 1);
}

Value Squeeze(Operator& op) {
  const Value axes = op.IntsOrInput("axes", 1);
  if (const std::optional<Dims> known = axes ? KnownInts(axes) : Dims())
    return Call("Squeeze", {op[0]}, {{"squeeze_dims", *known}});
  const int rank = RankOf(op[0]);
  const Value kept = Top(Cast(~IsAmong(axes, rank), kInt32), 0, rank - Dim(axes, 0))[1];
  return Reshape(op[0], Gather(ShapeVector(op[0]), kept));
}

Value Unsqueeze(Operator& op) {
  const Value axes = op.IntsOrInput("axes", 1);
  Require(static_cast<bool>(axes), "it lacks its axes");
  Value x = op[0];
  std::optional<Dims> known = KnownInts(axes);
  if (!known) {
    const Value is_new = IsAmong(axes, RankOf(x) + std::ssize(ElementsOf(axes)));
    const Value source = Select(is_new, 0, Cumsum(Cast(~is_new, kInt32), 0));
    return Reshape(x, Gather(Concat({Vector({1}), ShapeVector(x)}, 0), source));
  }
  // The axes count in the result, so those that are nearest to their end go in first.
  const auto is_negative = [](int64_t axis) { return axis < 0; };
  if (std::ranges::all_of(*known, is_negative)) {
    std::ranges::sort(*known, std::greater());
  } else {
    for (int64_t& axis : *known)
      axis = axis < 0 ? Axis(axis, RankOf(x) + std::ssize(*known)) : axis;
    std::ranges::sort(*known);
  }
  Require(std::ranges::adjacent_find(*known) == known->end() && known->size() <= kMaxRank,
          "the axes ", *known, " repeat");
  for (const int64_t axis : *known) x = ExpandDims(x, axis);
  return x;
}

// The input and the shape broadcast against each other.
Value Expand(Operator& op) {
  const Value x = op[0];
  if (!x.shape().has_rank() || !HasKnownLength(op[1]))
    return BroadcastTo(x, Call("BroadcastArgs", {ShapeVector(x), op[1]}));
  const Values wanted = ElementsOf(op[1]);
  Sizes dims;
  for (int back = std::max<int>(x.rank(), wanted.size()); back > 0; --back) {
    const Value size = back <= wanted.size() ? wanted.end()[-back] : AsSize(1);
    const Value own = back <= x.rank() ? Dim(x, -back) : AsSize(1);
    const std::optional<int64_t> known = KnownInt(size);
    if (known || KnownInt(own) == 1) {
      dims.push_back(known == 1 ? own : size);
    } else {
      dims.push_back(KnownInt(own) ? own : Select(Equal(size, 1), own, size));
    }
  }
  return BroadcastTo(x, Vector(dims));
}

// A limit on the wrong side of the start gives nothing.
Value Range(Operator& op) {
  const Value start = AsScalar(op[0]);
  const Value limit = AsScalar(op[1]);
  const Value delta = AsScalar(op[2]);
  const Value rises = delta > 0;
  if (rises.constant() == nullptr)
    return Call("Range",
                {start, Select(rises, Maximum(limit, start), Minimum(limit, start)), delta});
  return Call("Range",
              {start, Int(rises) != 0 ? Maximum(limit, start) : Minimum(limit, start), delta});
}

// For each element of the last two axes, its column less its row.
Value Diagonals(const Value& x) {
  return Count(Dim(x, -1), kInt64) - ExpandDims(Count(Dim(x, -2), kInt64), 1);
}

Value OneHot(Operator& op) {
  const Value depth = AsSize(op[1]);
  return Call("OneHot",
              {Wrapped(Cast(op[0], kInt64), depth), Cast(depth, kInt32), Index(op[2], {1}),
               Index(op[2], {0})},
              {{"axis", op.Int("axis", -1)}});
}

}  // namespace

void AddShapeOps(OpTable& ops) {
  ops.Add("Constant() value sparse_value value_float value_floats value_int value_ints",
          ConstantOf);
  ops.Add("ConstantOfShape(input) value", [](Operator& op) {
    return Call("Fill", {op[0], op.Has("value") ? AsScalar(op.TensorAttr("value").value)
                                                : Scalar(0, kFloat32)});
  });
  ops.Add("Shape(data) start end", [](Operator& op) {
    const Value shape = ShapeVector(op[0]);
    if (!op.Has("start") && !op.Has("end")) return shape;
    return Sliced(shape, 0, op.Int("start", 0), op.Int("end", INT32_MAX));
  });
  ops.Add("Size(data)", [](Operator& op) { return Call("Size", {op[0]}, {{"out_type", kInt64}}); });
  ops.Add("Reshape(data shape) allowzero", ReshapeOf);
  ops.Add("Flatten(input) axis", Flatten);
  ops.Add("Squeeze(data axes?) axes", Squeeze);
  ops.Add("Unsqueeze(data axes?) axes", Unsqueeze);
  ops.Add("Expand(input shape)", Expand);
  // The elements are computed from their positions, so no sum is stashed.
  ops.Add("Range(start limit delta) stash_type", Range);
  ops.Add("OneHot(indices depth values) axis", OneHot);
  ops.Add("EyeLike(input) dtype k", [](Operator& op) {
    return Cast(Equal(Diagonals(op[0]), op.Int("k", 0)), op.Type("dtype", op[0].dtype()));
  });
  for (const std::string domain : {"", "com.microsoft."}) {
    ops.Add(domain + "Trilu(input k?) upper", [](Operator& op) {
      const Value k = op[1] ? AsSize(op[1]) : AsSize(0);
      return Select(op.Flag("upper", true) ? Diagonals(op[0]) >= k : Diagonals(op[0]) <= k, op[0],
                    0);
    });
  }
}

}  // namespace tracefuse::onnx
