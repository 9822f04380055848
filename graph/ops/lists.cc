// Tensor lists: their types, and the kernels that run them on the host. A list whose length and
// element shape are known never gets here: passes/optimize/densify_lists.h makes it one tensor.
#include <algorithm>
#include <cstring>
#include <set>

#include "graph/base/limits.h"
#include "graph/base/size.h"
#include "graph/ir/list_type.h"
#include "graph/ops/define.h"

namespace tracefuse {
namespace {

// Types.

std::optional<int64_t> KnownScalar(const Value& value) {
  return value.type().elements.size() == 1 ? value.type().elements[0] : std::nullopt;
}

// An `element_shape` input: a vector of dims, or the scalar -1 for an unknown rank.
Shape StatedShape(const Value& value) {
  if (value.rank() != 1 || value.dim(0) == kUnknownDim || value.dim(0) > kMaxRankInFile) return {};
  Dims dims(value.dim(0), kUnknownDim);
  const auto& elements = value.type().elements;
  for (size_t i = 0; i < dims.size() && i < elements.size(); ++i) {
    dims[i] = std::max(elements[i].value_or(kUnknownDim), kUnknownDim);
  }
  return dims;
}

Shape Agreed(const Shape& a, const Shape& b) {
  const std::optional<Shape> both = Refine(a, b);
  Require(both.has_value(), "the list's elements are ", a, ", not ", b);
  return both.value_or(a);
}

Shape Rows(std::optional<int64_t> count, const Shape& row) {
  if (!row.has_rank()) return {};
  Dims dims = row.dims();
  dims.insert(dims.begin(), count.value_or(kUnknownDim));
  return dims;
}

Shape RowOf(const Shape& shape) {
  Require(shape != Shape::Scalar(), "a scalar has no rows");
  return shape.has_rank() ? Shape(Dims(shape.dims().begin() + 1, shape.dims().end())) : Shape();
}

std::optional<int64_t> RowCount(const Value& value) {
  return value.dim(0) == kUnknownDim ? std::nullopt : std::optional(value.dim(0));
}

ListType NewList(Op op, const Value& element_shape, std::optional<int64_t> length) {
  Require(length.value_or(0) >= 0 && Least(length.value_or(0)) <= kMaxListLength,
          "a list's length must be between 0 and the limit of ", kMaxListLength);
  return {op.attrs.Get<DType>("element_dtype"), StatedShape(element_shape), std::nullopt, length};
}

ListType Input(Op op) {
  ListType list = ListType::Of(op[0].type());
  const DType dtype = op.attrs.Get<DType>("element_dtype");
  Require(list.dtype == dtype || list.dtype == DType::kInvalid || dtype == DType::kInvalid,
          "the list holds ", list.dtype, ", not ", dtype);
  if (dtype != DType::kInvalid) list.dtype = dtype;
  return list;
}

ListType Storing(const ListType& list, const Shape& element) {
  return list.With(Agreed(list.declared, element));
}

Shape ReadShape(Op op, const Value& stated) {
  return Agreed(Input(op).element_shape(), StatedShape(stated));
}

// Indices that are only known at run time are taken to fit, if there is room for them all.
Type Scattered(ListType list, const Value& tensor, const Value& indices) {
  if (const Tensor* known = indices.constant(); known != nullptr && list.length) {
    for (int64_t index : known->ToInts()) list.length = Larger(*list.length, index + 1);
  } else if (!RowCount(indices) || !list.length || !MayBeAtMost(*RowCount(indices), *list.length)) {
    list.length.reset();
  }
  return Storing(list, RowOf(tensor.shape())).ToType();
}

Type SetItemType(Op op) {
  ListType list = Storing(Input(op), op[2].shape());
  if (op.attrs.Bool("resize_if_index_out_of_bounds") && list.length) {
    const std::optional<int64_t> index = KnownScalar(op[1]);
    list.length = index ? std::optional(std::max(*list.length, *index + 1)) : std::nullopt;
  }
  return list.ToType();
}

Types ConcatTypes(Op op) {
  const ListType list = Input(op);
  const Shape element = list.element_shape();
  const bool known =
      list.length && element.dim(0) != kUnknownDim && !SetsOtherLengths(op[2], element);
  const int64_t rows = known ? ElementCount({*list.length, element.dim(0)}) : kUnknownDim;
  return {{list.dtype, Rows(rows, RowOf(element))},
          {DType::kInt64, Rows(list.length, Shape::Scalar())}};
}

// Kernels.

struct List {
  DType dtype = DType::kInvalid;
  Shape declared;
  std::vector<Tensor> items;  // One that is not set has an invalid dtype, and reads as zeros.
  int depth = 0;  // Of the lists among the items, which the gradient of nested loops keeps.
};

using Inputs = absl::Span<const Tensor>;
using Outputs = absl::StatusOr<std::vector<Tensor>>;

Tensor Box(List list) {
  Tensor box(DType::kVariant, {});
  box.mutable_elements<std::any>()[0] = std::move(list);
  return box;
}

const List& Unbox(const Tensor& box) {
  static const List kEmpty;
  const List* list =
      box.size() == 1 ? std::any_cast<List>(box.elements<std::any>().data()) : nullptr;
  return list != nullptr ? *list : kEmpty;
}

int64_t First(const Tensor& tensor) { return tensor.size() > 0 ? tensor.IntAt(0) : -1; }

Shape StatedShape(const Tensor& dims) { return dims.rank() == 1 ? Shape(dims.ToInts()) : Shape(); }

List Empty(const AttrMap& attrs, const Tensor& element_shape) {
  return {attrs.Get<DType>("element_dtype"), StatedShape(element_shape)};
}

absl::Status OutOfRange(const List& list, int64_t index) {
  return InvalidArgument("index ", index, " is out of range for a list of ", list.items.size());
}

Outputs Resized(List list, int64_t length) {
  if (length < 0 || length > kMaxListLength) {
    return InvalidArgument("a list's length must be between 0 and the limit of ", kMaxListLength);
  }
  list.items.resize(length);
  return std::vector{Box(std::move(list))};
}

absl::Status Put(List& list, int64_t index, Tensor item, bool may_grow) {
  if (index < 0 || index >= (may_grow ? kMaxListLength : std::ssize(list.items))) {
    return OutOfRange(list, index);
  }
  if (item.dtype() == DType::kString || item.dtype() != list.dtype ||
      !Refine(list.declared, item.dims())) {
    return InvalidArgument("a list of ", Type{list.dtype, list.declared}, " cannot hold a ",
                           Type{item.dtype(), item.dims()});
  }
  if (item.dtype() == DType::kVariant) list.depth = std::max(list.depth, Unbox(item).depth + 1);
  if (list.depth > kMaxNesting)
    return InvalidArgument("lists nest deeper than the limit of ", kMaxNesting);
  if (index >= list.items.size()) list.items.resize(index + 1);
  list.items[index] = std::move(item);
  return absl::OkStatus();
}

// `count` rows from row `first` on, under other dims.
Tensor CopyRows(const Tensor& tensor, int64_t first, Dims dims) {
  Tensor rows(tensor.dtype(), std::move(dims));
  if (rows.bytes() > 0) {
    std::memcpy(rows.mutable_data(), tensor.data() + tensor.bytes() / tensor.dims()[0] * first,
                rows.bytes());
  }
  return rows;
}

Outputs Scatter(List list, const Tensor& tensor, const Dims& indices) {
  if (tensor.rank() == 0 || tensor.dims()[0] != indices.size()) {
    return InvalidArgument(indices.size(), " indices cannot place the rows of ",
                           Shape(tensor.dims()));
  }
  if (!IsNumeric(tensor.dtype()))
    return InvalidArgument("a tensor of ", tensor.dtype(), " has no rows to copy");
  const Dims row(tensor.dims().begin() + 1, tensor.dims().end());
  for (int64_t i = 0; i < indices.size(); ++i) {
    TRACEFUSE_RETURN_IF_ERROR(Put(list, indices[i], CopyRows(tensor, i, row), true));
  }
  return std::vector{Box(std::move(list))};
}

Dims Count(int64_t count) {
  Dims indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = i;
  return indices;
}

Outputs Gather(const List& list, const Dims& indices, const Tensor& stated) {
  if (!IsNumeric(list.dtype))
    return InvalidArgument("a list of ", list.dtype, " cannot be stacked");
  std::optional<Shape> element = Refine(list.declared, StatedShape(stated));
  for (int64_t index : indices) {
    if (index < 0 || index >= list.items.size()) return OutOfRange(list, index);
    const Tensor& item = list.items[index];
    if (element && item.dtype() != DType::kInvalid) element = Refine(*element, item.dims());
  }
  for (const Tensor& item : list.items) {
    if (!element || element->is_static()) break;
    if (item.dtype() != DType::kInvalid) element = Refine(*element, item.dims());
  }
  if (!element) return InvalidArgument("the list's elements differ in shape");
  if (!element->is_static()) {
    return InvalidArgument("no element is set, and their shape is only known to be ", *element);
  }
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor rows,
                             Tensor::Allocate(list.dtype, Rows(indices.size(), *element).dims()));
  for (int64_t i = 0; i < indices.size(); ++i) {
    const Tensor& item = list.items[indices[i]];
    std::copy_n(item.data(), item.bytes(), rows.mutable_data() + i * item.bytes());
  }
  return std::vector{rows};
}

Outputs GetItem(const List& list, int64_t index, const Tensor& stated) {
  if (index >= 0 && index < list.items.size() && list.items[index].dtype() != DType::kInvalid) {
    return std::vector{list.items[index]};
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const auto rows, Gather(list, {index}, stated));
  return std::vector{rows[0].Reshaped(Dims(rows[0].dims().begin() + 1, rows[0].dims().end()))};
}

// An element that is not set has as many rows as `leading_dims` says or, past its end, as all the
// others have.
Outputs Concatenate(const AttrMap&, Inputs inputs) {
  const List& list = Unbox(inputs[0]);
  if (!IsNumeric(list.dtype)) return InvalidArgument("a list of ", list.dtype, " cannot be joined");
  const Shape stated = StatedShape(inputs[1]);
  const auto row_of = [](const Shape& shape) { return shape.rank() > 0 ? RowOf(shape) : Shape(); };
  std::optional<Shape> row = Refine(row_of(list.declared), row_of(stated));
  std::set<int64_t> usual = {list.declared.dim(0), stated.dim(0)};
  for (const Tensor& item : list.items) {
    if (item.dtype() == DType::kInvalid) continue;
    if (item.rank() == 0) return InvalidArgument("scalars cannot be concatenated");
    if (row) row = Refine(*row, RowOf(item.dims()));
    usual.insert(item.dims()[0]);
  }
  usual.erase(kUnknownDim);
  Dims lengths;
  int64_t total = 0;
  for (const Tensor& item : list.items) {
    const int64_t i = std::ssize(lengths);
    int64_t length = usual.size() == 1 ? *usual.begin() : kUnknownDim;
    if (i < inputs[2].size()) length = inputs[2].IntAt(i);
    if (item.dtype() != DType::kInvalid) length = item.dims()[0];
    if (length < 0 || length > kMaxTensorBytes) {
      return InvalidArgument("element ", i, " is not set, and nothing gives its length");
    }
    total += lengths.emplace_back(length);
  }
  if (!row) return InvalidArgument("the list's elements differ in shape after the first dim");
  if (!row->is_static()) return InvalidArgument("no element is set, so their shape is unknown");
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor joined, Tensor::Allocate(list.dtype, Rows(total, *row).dims()));
  std::byte* out = joined.mutable_data();
  for (int64_t i = 0; i < lengths.size() && total > 0; ++i) {
    std::copy_n(list.items[i].data(), list.items[i].bytes(), out);
    out += joined.bytes() / total * lengths[i];
  }
  return std::vector{joined, Tensor::FromInts(DType::kInt64, {std::ssize(lengths)}, lengths)};
}

Outputs Split(const AttrMap& attrs, Inputs inputs) {
  const Tensor& tensor = inputs[0];
  List list = Empty(attrs, inputs[1]);
  const auto misfit = [&] {
    return InvalidArgument("the lengths do not add up to the rows of ", Shape(tensor.dims()));
  };
  int64_t first = 0;
  for (int64_t length : inputs[2].ToInts()) {
    if (!IsNumeric(tensor.dtype()) || tensor.rank() == 0 || length < 0 ||
        length > tensor.dims()[0] - first)
      return misfit();
    Dims dims = tensor.dims();
    dims[0] = length;
    TRACEFUSE_RETURN_IF_ERROR(
        Put(list, std::ssize(list.items), CopyRows(tensor, first, dims), true));
    first += length;
  }
  if (tensor.rank() == 0 || first != tensor.dims()[0]) return misfit();
  return std::vector{Box(std::move(list))};
}

void RegisterMakers(OpLibrary& ops) {
  ops.Define(
         "EmptyTensorList(static element_shape: shape_type, max_num_elements: int32) -> "
         "handle: variant; element_dtype: type, shape_type: index")
      .VariableDims()
      .Shape([](Op op) { return NewList(op, op[0], 0).ToType(); })
      .Host([](const AttrMap& attrs, Inputs in) { return Resized(Empty(attrs, in[0]), 0); });
  ops.Define(
         "TensorListReserve(static element_shape: shape_type, static num_elements: int32) -> "
         "handle: variant; element_dtype: type, shape_type: index")
      .Shape([](Op op) { return NewList(op, op[0], KnownScalar(op[1])).ToType(); })
      .Host([](const AttrMap& attrs, Inputs in) {
        return Resized(Empty(attrs, in[0]), First(in[1]));
      })
      .VariableDims();
  ops.Define(
         "TensorListFromTensor(tensor: element_dtype, static element_shape: shape_type) -> "
         "output_handle: variant; shape_type: index")
      .Shape([](Op op) {
        return Storing(NewList(op, op[1], RowCount(op[0])), RowOf(op[0].shape())).ToType();
      })
      .Host([](const AttrMap& attrs, Inputs in) {
        return Scatter(Empty(attrs, in[1]), in[0], Count(in[0].dims()[0]));
      })
      .VariableDims();
  ops.Define(
         "TensorListScatterV2(tensor: element_dtype, indices: int32, static element_shape: "
         "shape_type, static num_elements: int32) -> output_handle: variant; shape_type: index")
      .VariableDims()
      .Shape([](Op op) {
        const std::optional<int64_t> length = KnownScalar(op[3]);
        return Scattered(NewList(op, op[2], length == -1 ? 0 : length), op[0], op[1]);
      })
      .Host([](const AttrMap& attrs, Inputs in) {
        List list = Empty(attrs, in[2]);
        list.items.resize(std::clamp<int64_t>(First(in[3]), 0, kMaxListLength));
        return Scatter(std::move(list), in[0], in[1].ToInts());
      });
  ops.Define(
         "TensorListSplit(tensor: element_dtype, static element_shape: shape_type, lengths: "
         "int64) -> output_handle: variant; shape_type: index")
      .Shape([](Op op) {
        const Shape element = Rows(std::nullopt, RowOf(op[0].shape()));
        return Storing(NewList(op, op[1], RowCount(op[2])), element).ToType();
      })
      .Host(Split);
}

void RegisterWriters(OpLibrary& ops) {
  ops.Define(
         "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> "
         "output_handle: variant; resize_if_index_out_of_bounds = false")
      .Shape(SetItemType)
      .Host([](const AttrMap& attrs, Inputs in) -> Outputs {
        List list = Unbox(in[0]);
        TRACEFUSE_RETURN_IF_ERROR(
            Put(list, First(in[1]), in[2], attrs.Bool("resize_if_index_out_of_bounds")));
        return std::vector{Box(std::move(list))};
      })
      .VariableDims();
  ops.Define(
         "TensorListPushBack(input_handle: variant, tensor: element_dtype) -> output_handle: "
         "variant")
      .VariableDims()
      .Shape([](Op op) {
        ListType list = Storing(Input(op), op[1].shape());
        if (list.length) list.length = Dim(*list.length) + 1;
        return list.ToType();
      })
      .Host([](const AttrMap&, Inputs in) -> Outputs {
        List list = Unbox(in[0]);
        TRACEFUSE_RETURN_IF_ERROR(Put(list, std::ssize(list.items), in[1], true));
        return std::vector{Box(std::move(list))};
      });
  ops.Define(
         "TensorListPopBack(input_handle: variant, static element_shape: int32) -> "
         "output_handle: variant, tensor: element_dtype")
      .VariableDims()
      .Shape([](Op op) {
        ListType list = Input(op);
        list.length =
            list.length > 0 ? std::optional<int64_t>(Dim(*list.length) - 1) : std::nullopt;
        return Types{list.ToType(), {list.dtype, ReadShape(op, op[1])}};
      })
      .Host([](const AttrMap&, Inputs in) -> Outputs {
        List list = Unbox(in[0]);
        if (list.items.empty()) return InvalidArgument("the list is empty");
        TRACEFUSE_ASSIGN_OR_RETURN(const auto last,
                                   GetItem(list, std::ssize(list.items) - 1, in[1]));
        list.items.pop_back();
        return std::vector{Box(std::move(list)), last[0]};
      });
  ops.Define(
         "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, "
         "indices: int32) -> output_handle: variant")
      .VariableDims()
      .Shape([](Op op) { return Scattered(Input(op), op[1], op[2]); })
      .Host([](const AttrMap&, Inputs in) { return Scatter(Unbox(in[0]), in[1], in[2].ToInts()); });
  ops.Define(
         "TensorListResize(input_handle: variant, static size: int32) -> output_handle: variant")
      .VariableDims()
      .Shape([](Op op) {
        ListType list = Input(op);
        list.length = NewList(op, Value(), KnownScalar(op[1])).length;
        return list.ToType();
      })
      .Host([](const AttrMap&, Inputs in) { return Resized(Unbox(in[0]), First(in[1])); });
}

void RegisterReaders(OpLibrary& ops) {
  ops.Define(
         "TensorListGetItem(input_handle: variant, index: int32, static element_shape: int32) -> "
         "item: element_dtype")
      .Shape([](Op op) { return ReadShape(op, op[2]); })
      .Host([](const AttrMap&, Inputs in) { return GetItem(Unbox(in[0]), First(in[1]), in[2]); })
      .VariableDims();
  ops.Define(
         "TensorListGather(input_handle: variant, indices: int32, static element_shape: int32) -> "
         "values: element_dtype")
      .Shape([](Op op) { return Rows(RowCount(op[1]), ReadShape(op, op[2])); })
      .Host([](const AttrMap&, Inputs in) { return Gather(Unbox(in[0]), in[1].ToInts(), in[2]); })
      .VariableDims();
  ops.Define(
         "TensorListStack(input_handle: variant, static element_shape: int32) -> "
         "tensor: element_dtype; num_elements = -1")
      .Shape([](Op op) {
        const std::optional<int64_t> length = Input(op).length;
        const int64_t expected = op.attrs.Int("num_elements");
        Require(expected < 0 || MayEqual(length.value_or(expected), expected),
                "the list must have ", expected, " elements, but has ", length.value_or(0));
        return Rows(length, ReadShape(op, op[1]));
      })
      .Host([](const AttrMap& attrs, Inputs in) -> Outputs {
        const int64_t length = std::ssize(Unbox(in[0]).items);
        if (const int64_t expected = attrs.Int("num_elements");
            expected >= 0 && expected != length) {
          return InvalidArgument("the list must have ", expected, " elements, but has ", length);
        }
        return Gather(Unbox(in[0]), Count(length), in[1]);
      })
      .VariableDims();
  ops.Define(
         "TensorListConcatV2(input_handle: variant, static element_shape: shape_type, "
         "leading_dims: int64) -> tensor: element_dtype, lengths: int64; shape_type: index")
      .VariableDims()
      .Shape(ConcatTypes)
      .Host(Concatenate);
  ops.Define("TensorListLength(input_handle: variant) -> length: int32")
      .Shape([](Op op) { return Type{DType::kInt32, Shape::Scalar(), {Input(op).length}}; })
      .Host([](const AttrMap&, Inputs in) -> Outputs {
        return std::vector{Tensor::Scalar(static_cast<int32_t>(Unbox(in[0]).items.size()))};
      })
      .VariableDims();
  ops.Define(
         "TensorListElementShape(input_handle: variant) -> element_shape: shape_type; shape_type: "
         "index")
      .Shape([](Op op) {
        // A pass that only needs some shape for the elements may have all that is known.
        const Shape declared =
            op.attrs.Bool("_stored") ? Input(op).element_shape() : Input(op).declared;
        if (!declared.is_static()) return Type();
        return Type{.shape = Dims{declared.rank()},
                    .elements = {declared.dims().begin(), declared.dims().end()}};
      })
      .Host([](const AttrMap& attrs, Inputs in) -> Outputs {
        const Shape& declared = Unbox(in[0]).declared;
        const DType dtype = attrs.Get<DType>("shape_type");
        if (!declared.has_rank()) return std::vector{Tensor::Full(dtype, {}, -1)};
        return std::vector{Tensor::FromInts(dtype, {declared.rank()}, declared.dims())};
      })
      .VariableDims();
}

// TensorFlow 1's arrays, which passes/tensorflow/convert_arrays.h turns into lists.
void RegisterArrays(OpLibrary& ops) {
  constexpr const char* kSignatures[] = {
      "TensorArrayV3(size: int32) -> handle: resource, flow: float32; dtype: type, "
      "element_shape = *, dynamic_size = false",
      "TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> value: dtype",
      "TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> value: dtype; "
      "element_shape = *",
      "TensorArrayConcatV3(handle: resource, flow_in: float32) -> value: dtype, lengths: int64; "
      "element_shape_except0 = *",
      "TensorArraySizeV3(handle: resource, flow_in: float32) -> size: int32",
      "TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32) -> flow_out: "
      "float32",
      "TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32) -> "
      "flow_out: float32",
      "TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32) -> "
      "flow_out: float32",
      "TensorArrayCloseV3(handle: resource)"};
  for (const char* signature : kSignatures) {
    ops.Define(signature).Shape([](Op op) { return Types(op.def.outputs.size()); }).Stateful();
  }
}

}  // namespace

void RegisterListOps(OpLibrary& ops) {
  RegisterMakers(ops);
  RegisterWriters(ops);
  RegisterReaders(ops);
  RegisterArrays(ops);
}

}  // namespace tracefuse
