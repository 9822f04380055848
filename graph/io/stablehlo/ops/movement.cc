// Constants, and the ops that move elements by amounts that follow from attributes or from dims.
#include <algorithm>

#include "graph/io/stablehlo/idioms.h"
#include "graph/io/stablehlo/translator.h"

namespace tracefuse::stablehlo {
namespace {

Integers StaticDims(const Site& op) {
  Require(op.type(0).shape.is_static(), "its result must have a static shape");
  return IntegersOf(op.dims());
}

// The result's dims from an operand that holds them. The declared ones need no computing.
Integers GivenDims(const Site& op, const Value& shape) {
  Integers dims = ElementsOf(shape);
  RequireCount(dims.size(), op.dims().size(), "dims");
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (op.dims()[axis] != kUnknownDim) dims[axis] = op.dims()[axis];
  }
  return dims;
}

Value ConstantOf(const Site& op) {
  const Attribute& value = op.Get("value", Attribute::Kind::kTensor);
  const Tensor elements = op.translator.table().Elements(value);
  const Dims& dims = value.type->tensors[0].shape.dims();
  if (elements.size() == ElementCount(dims)) return Constant(elements.Reshaped(dims));
  return Broadcasted(Constant(elements), IntegersOf(dims));
}

Value BroadcastInDim(const Site& op, const Integers& dims) {
  const int rank = static_cast<int>(dims.size());
  const Dims axes = op.Axes("broadcast_dimensions", rank);
  RequireCount(axes.size(), op[0].rank(), "broadcast dimensions");
  const Value source = Unbroadcasted(op[0]);
  return Broadcasted(Placed(source, Part(axes, op[0].rank() - source.rank()), rank), dims);
}

Value Iota(const Site& op, const Integers& dims) {
  const int rank = static_cast<int>(dims.size());
  const int axis = op.Axis("iota_dimension", rank);
  return Broadcasted(Placed(Cast(Count(dims[axis]), op.dtype()), {axis}, rank), dims);
}

Value SliceByAttributes(const Site& op) {
  if (op[0].shape().is_static() && op[0].dims() == op.dims()) return op[0];
  return Call("StridedSlice",
              {op[0], op.Ints("start_indices"), op.Ints("limit_indices"), op.Ints("strides")});
}

// JAX gives the limits as the starts plus the sizes. Taking the sum apart again gives sizes that
// are known even where the starts are data.
Integers Spans(const Value& starts, const Value& limits) {
  const Node& sum = *limits.node();
  if (sum.op() == "AddV2" && sum.input(0) == starts && sum.input(1).shape() == starts.shape())
    return ElementsOf(sum.input(1));
  const Integers first = ElementsOf(starts);
  Integers spans = ElementsOf(limits);
  RequireCount(spans.size(), first.size(), "limits");
  for (size_t axis = 0; axis < spans.size(); ++axis) spans[axis] = spans[axis] - first[axis];
  return spans;
}

Value SliceByOperands(const Site& op) {
  const Integers strides = ElementsOf(op[3]);
  Integers spans = Spans(op[1], op[2]);
  RequireCount(spans.size(), op.dims().size(), "limits");
  RequireCount(strides.size(), spans.size(), "strides");
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    if (strides[axis] == 1 && op.dims()[axis] != kUnknownDim) spans[axis] = op.dims()[axis];
  }
  Value y = Window(op[0], ElementsOf(op[1]), spans);
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (strides[axis] == 1) continue;
    y = Sliced(y, axis, 0, Quotient(spans[axis] + strides[axis] - 1, strides[axis]), strides[axis]);
  }
  return y;
}

Value TupleElement(const Site& op, size_t tensor) {
  const ModuleType& tuple = op.translator.table().TypeAt(At(op.operation.operands, 0).type);
  const auto index = static_cast<size_t>(op.Int("index"));
  RequireSound(index < tuple.members.size());
  for (size_t i = 0; i < index; ++i) tensor += tuple.members[i]->tensors.size();
  return op[tensor];
}

}  // namespace

void AddMovementOps(OpTable& table) {
  table.Add("constant_v1", "value", ConstantOf);
  // A buffer that is not initialised.
  table.Add("@AllocateBuffer", "", [](const Site& op) {
    return Broadcasted(Scalar(0, op.dtype()),
                       op.inputs.empty() ? StaticDims(op) : GivenDims(op, op[0]));
  });
  table.Add("iota_v1", "iota_dimension", [](const Site& op) { return Iota(op, StaticDims(op)); });
  table.Add("dynamic_iota_v1", "iota_dimension",
            [](const Site& op) { return Iota(op, GivenDims(op, op[0])); });
  table.Add("get_dimension_size_v1", "dimension",
            [](const Site& op) { return Extent(op[0], op.Axis("dimension", op[0].rank())); });
  table.Add("set_dimension_size_v1", "dimension", [](const Site& op) {
    return Sliced(op[0], op.Axis("dimension", op[0].rank()), 0, Integer::Element(op[1]));
  });

  table.Add("broadcast_v1", "broadcast_sizes", [](const Site& op) {
    Integers dims = IntegersOf(op.Ints("broadcast_sizes"));
    std::ranges::copy(DimsOf(op[0]), std::back_inserter(dims));
    return Broadcasted(op[0], dims);
  });
  table.Add("broadcast_in_dim_v1", "broadcast_dimensions",
            [](const Site& op) { return BroadcastInDim(op, StaticDims(op)); });
  // The lists of known dimensions are hints about which axes stretch.
  table.Add("dynamic_broadcast_in_dim_v1",
            "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
            [](const Site& op) { return BroadcastInDim(op, GivenDims(op, op[1])); });
  table.Add("reshape_v1", "", [](const Site& op) { return Reshaped(op[0], StaticDims(op)); });
  table.Add("dynamic_reshape_v1", "",
            [](const Site& op) { return Reshaped(op[0], GivenDims(op, op[1])); });
  table.Add("transpose_v1", "permutation", [](const Site& op) {
    const Dims permutation = op.Axes("permutation", op[0].rank());
    const Value product = AsEinsum(op[0], permutation);
    return product ? product : Transposed(op[0], permutation);
  });
  table.Add("reverse_v1", "dimensions", [](const Site& op) {
    const Dims axes = op.Axes("dimensions", op[0].rank());
    return axes.empty() ? op[0] : Reverse(op[0], axes);
  });
  table.Add("concatenate_v1", "dimension",
            [](const Site& op) { return Concat(op.inputs, op.Axis("dimension", op[0].rank())); });

  table.Add("slice_v1", "limit_indices start_indices strides", SliceByAttributes);
  table.Add("real_dynamic_slice_v1", "", SliceByOperands);
  table.Add("pad_v1", "edge_padding_high edge_padding_low interior_padding", [](const Site& op) {
    return Padded(op[0], op[1], IntegersOf(op.Ints("edge_padding_low")),
                  IntegersOf(op.Ints("edge_padding_high")),
                  IntegersOf(op.Ints("interior_padding")));
  });
  table.Add("dynamic_pad_v1", "", [](const Site& op) {
    return Padded(op[0], op[1], ElementsOf(op[2]), ElementsOf(op[3]), ElementsOf(op[4]));
  });

  table.Add("tuple_v1", "", [](const Site& op) { return op.inputs; });
  table.Add("get_tuple_element_v1", "index", [](const Site& op) {
    Values tensors;
    while (tensors.size() < op.types.size()) tensors.push_back(TupleElement(op, tensors.size()));
    return tensors;
  });
}

}  // namespace tracefuse::stablehlo
