#include "graph/io/tensorflow/proto_values.h"

#include <algorithm>
#include <cstring>

#include "graph/base/limits.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

constexpr int kReferenceOffset = 100;

// Stores a list of values, `per_element` to an element. The last element fills what is left.
template <typename Stored, typename List>
absl::Status Expand(const List& values, Tensor& tensor, int per_element = 1) {
  const int64_t total = tensor.size() * per_element;
  if (values.size() > total || values.size() % per_element != 0) {
    return InvalidArgument("a ", tensor.dtype(), Shape(tensor.dims()), " constant cannot have ",
                           values.size(), " values");
  }
  if (values.empty()) return absl::OkStatus();
  auto* out = reinterpret_cast<Stored*>(tensor.mutable_data());
  std::transform(values.begin(), values.end(), out,
                 [](const auto& v) { return static_cast<Stored>(v); });
  for (int64_t i = values.size(); i < total; ++i) out[i] = out[i - per_element];
  return absl::OkStatus();
}

absl::Status ExpandValues(const proto::TensorProto& from, Tensor& to) {
  switch (to.dtype()) {
    case DType::kFloat32:
      return Expand<float>(from.float_val(), to);
    case DType::kFloat64:
      return Expand<double>(from.double_val(), to);
    case DType::kFloat16:
    case DType::kBFloat16:
      return Expand<uint16_t>(from.half_val(), to);
    case DType::kInt8:
    case DType::kUInt8:
      return Expand<uint8_t>(from.int_val(), to);
    case DType::kInt16:
    case DType::kUInt16:
      return Expand<uint16_t>(from.int_val(), to);
    case DType::kInt32:
      return Expand<int32_t>(from.int_val(), to);
    case DType::kInt64:
      return Expand<int64_t>(from.int64_val(), to);
    case DType::kUInt32:
      return Expand<uint32_t>(from.uint32_val(), to);
    case DType::kUInt64:
      return Expand<uint64_t>(from.uint64_val(), to);
    case DType::kBool:
      return Expand<bool>(from.bool_val(), to);
    case DType::kComplex64:
      return Expand<float>(from.scomplex_val(), to, 2);
    case DType::kComplex128:
      return Expand<double>(from.dcomplex_val(), to, 2);
    default:
      return Expand<std::string>(from.string_val(), to);
  }
}

template <typename T, typename List, typename Convert>
absl::StatusOr<Attr> TakeList(List& list, Convert convert) {
  std::vector<T> values;
  for (auto& element : list) {
    TRACEFUSE_ASSIGN_OR_RETURN(T value, absl::StatusOr<T>(convert(element)));
    values.push_back(std::move(value));
  }
  return Attr(std::move(values));
}

FunctionAttr FunctionFromProto(const proto::NameAttrList& function) { return {function.name()}; }

absl::StatusOr<Attr> TakeListAttr(proto::AttrValue::ListValue& list) {
  if (list.s_size()) return Attr(std::vector<std::string>(list.s().begin(), list.s().end()));
  if (list.f_size()) return Attr(std::vector<float>(list.f().begin(), list.f().end()));
  if (list.b_size()) return Attr(std::vector<bool>(list.b().begin(), list.b().end()));
  if (list.type_size()) return TakeList<DType>(list.type(), DTypeFromProto);
  if (list.shape_size()) return TakeList<Shape>(list.shape(), ShapeFromProto);
  if (list.tensor_size()) return TakeList<Tensor>(*list.mutable_tensor(), TakeTensor);
  if (list.func_size()) return TakeList<FunctionAttr>(list.func(), FunctionFromProto);
  return Attr(Dims(list.i().begin(), list.i().end()));
}

void ToProto(const Tensor& tensor, proto::TensorProto& out) {
  out.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
  ShapeToProto(tensor.dims(), *out.mutable_tensor_shape());
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.elements<std::string>()) out.add_string_val(text);
  } else if (tensor.size() == 1 && tensor.dtype() == DType::kFloat32) {  // Readable as text.
    out.add_float_val(tensor.elements<float>()[0]);
  } else if (tensor.size() == 1 && tensor.dtype() == DType::kInt32) {
    out.add_int_val(tensor.elements<int32_t>()[0]);
  } else if (tensor.bytes() > 0) {
    out.set_tensor_content(tensor.data(), tensor.bytes());
  }
}

struct AttrWriter {
  void operator()(int64_t value) { out.set_i(value); }
  void operator()(float value) { out.set_f(value); }
  void operator()(bool value) { out.set_b(value); }
  void operator()(const std::string& value) { out.set_s(value); }
  void operator()(DType value) { out.set_type(static_cast<proto::DataType>(value)); }
  void operator()(const Shape& value) { ShapeToProto(value, *out.mutable_shape()); }
  void operator()(const Tensor& value) { ToProto(value, *out.mutable_tensor()); }
  void operator()(const FunctionAttr& value) { out.mutable_func()->set_name(name_function(value)); }
  template <typename List>
  void operator()(const List& values) {
    proto::AttrValue::ListValue& list = *out.mutable_list();
    for (const typename List::value_type& value : values) Append(value, list);
  }

  using List = proto::AttrValue::ListValue;
  static void Append(int64_t value, List& list) { list.add_i(value); }
  static void Append(float value, List& list) { list.add_f(value); }
  static void Append(bool value, List& list) { list.add_b(value); }
  static void Append(const std::string& value, List& list) { list.add_s(value); }
  static void Append(DType value, List& list) {
    list.add_type(static_cast<proto::DataType>(value));
  }
  static void Append(const Shape& value, List& list) { ShapeToProto(value, *list.add_shape()); }
  static void Append(const Tensor& value, List& list) { ToProto(value, *list.add_tensor()); }
  void Append(const FunctionAttr& value, List& list) {
    list.add_func()->set_name(name_function(value));
  }

  absl::FunctionRef<std::string(const FunctionAttr&)> name_function;
  proto::AttrValue& out;
};

}  // namespace

DType DTypeFromProto(int dtype) {
  if (dtype < 0 || dtype >= 2 * kReferenceOffset) return DType::kInvalid;
  return static_cast<DType>(dtype % kReferenceOffset);
}

absl::StatusOr<Shape> ShapeFromProto(const proto::TensorShapeProto& shape) {
  if (shape.unknown_rank()) return Shape();
  if (shape.dim_size() > kMaxRankInFile) {
    return InvalidArgument("the rank ", shape.dim_size(), " exceeds the limit of ", kMaxRankInFile);
  }
  Dims dims;
  for (const auto& dim : shape.dim()) dims.push_back(std::max(dim.size(), kUnknownDim));
  return Shape(std::move(dims));
}

void ShapeToProto(const Shape& shape, proto::TensorShapeProto& out) {
  out.set_unknown_rank(!shape.has_rank());
  for (int64_t dim : shape.dims()) out.add_dim()->set_size(dim);
}

double ExpandedBytes(const proto::TensorProto& tensor) {
  double count = 1;
  for (const auto& dim : tensor.tensor_shape().dim())
    count *= static_cast<double>(std::max<int64_t>(dim.size(), 0));
  const DType dtype = DTypeFromProto(tensor.dtype());
  if (dtype != DType::kString) return IsNumeric(dtype) ? count * SizeOf(dtype) : 0;
  const auto& texts = tensor.string_val();
  const double last = texts.empty() ? 0 : static_cast<double>(texts.rbegin()->size());
  return count * sizeof(std::string) + std::max(count - texts.size(), 0.0) * last;
}

absl::StatusOr<Tensor> TakeTensor(proto::TensorProto& tensor) {
  const DType dtype = DTypeFromProto(tensor.dtype());
  TRACEFUSE_ASSIGN_OR_RETURN(const Shape shape, ShapeFromProto(tensor.tensor_shape()));
  if (!IsNumeric(dtype) && dtype != DType::kString) {
    return InvalidArgument("constants of type ", proto::DataType_Name(tensor.dtype()),
                           " are not supported");
  }
  if (!shape.is_static()) return InvalidArgument("a constant cannot have the shape ", shape);
  if (ExpandedBytes(tensor) > kMaxConstantBytes) {
    return InvalidArgument("a ", dtype, shape, " constant exceeds the limit of ", kMaxConstantBytes,
                           " bytes");
  }
  if (tensor.tensor_content().empty()) {
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(dtype, shape.dims()));
    TRACEFUSE_RETURN_IF_ERROR(ExpandValues(tensor, result));
    return result;
  }
  if (dtype == DType::kString) return InvalidArgument("packed string constants are not supported");
  if (const int64_t needed = ElementCount(shape.dims()) * SizeOf(dtype);
      tensor.tensor_content().size() != needed) {
    return InvalidArgument("a ", dtype, shape, " constant needs ", needed, " bytes, but has ",
                           tensor.tensor_content().size());
  }
  const auto bytes = std::make_shared<std::string>(std::move(*tensor.mutable_tensor_content()));
  if (dtype == DType::kBool) {
    for (char& byte : *bytes) byte = static_cast<char>(byte != 0);
  }
  return Tensor::Wrap(dtype, shape.dims(), {bytes, bytes->data()});
}

absl::StatusOr<Attr> TakeAttr(proto::AttrValue& attr) {
  switch (attr.value_case()) {
    case proto::AttrValue::kS:
      return Attr(attr.s());
    case proto::AttrValue::kI:
      return Attr(attr.i());
    case proto::AttrValue::kF:
      return Attr(attr.f());
    case proto::AttrValue::kB:
      return Attr(attr.b());
    case proto::AttrValue::kType:
      return Attr(DTypeFromProto(attr.type()));
    case proto::AttrValue::kShape:
      return ShapeFromProto(attr.shape());
    case proto::AttrValue::kTensor:
      return TakeTensor(*attr.mutable_tensor());
    case proto::AttrValue::kFunc:
      return Attr(FunctionFromProto(attr.func()));
    case proto::AttrValue::kPlaceholder:
      return InvalidArgument("functions with attrs of their own are not supported");
    default:
      return TakeListAttr(*attr.mutable_list());
  }
}

void AttrToProto(const Attr& attr,
                 absl::FunctionRef<std::string(const FunctionAttr&)> name_function,
                 proto::AttrValue& out) {
  std::visit(AttrWriter{name_function, out}, attr);
}

}  // namespace tracefuse
