// The C API: statuses, values, lists, attrs and ops.
#include "graph/ir/signature.h"
#include "tracing/c/bridge.h"
#include "tracing/eager/handles.h"

namespace tracefuse::c {
namespace {

thread_local std::string next_location;

void Set(tracefuse_status* out, const absl::Status& status) {
  if (out == nullptr) return;
  out->status = status;
  out->message = std::string(status.message());
}

DType DTypeFrom(const char* name) {
  const DType dtype = DTypeFromName(Text(name)).value_or(DType::kInvalid);
  if (dtype == DType::kInvalid) Must(InvalidArgument("'", name, "' is not a dtype"));
  return dtype;
}

const char* NameOf(DType dtype) { return Name(dtype).data(); }

Tensor NewTensor(const tracefuse_type& given) {
  const Type type = From(given);
  if (!IsNumeric(type.dtype) || !type.shape.is_static())
    Must(InvalidArgument("a value cannot be made of the type ", type));
  return Must(Tensor::Allocate(type.dtype, type.shape.dims()));
}

// It lasts as long as the value.
const Tensor& TensorOf(const tracefuse_value* value) {
  const Tensor tensor = Must(Read(From(value)));
  if (!IsNumeric(tensor.dtype()))
    Must(InvalidArgument("C cannot read a value of ", tensor.dtype()));
  return *From(value).constant();
}

// Attrs are spelt as a signature's defaults are.
AttrMap ParseAttrs(const char* text) {
  if (text == nullptr || *text == '\0') return {};
  const absl::StatusOr<OpDef> parsed = ParseSignature(Cat("Attrs();", text));
  if (!parsed.ok() ||
      std::ssize(parsed->attrs) != parsed->defaults.end() - parsed->defaults.begin())
    Must(InvalidArgument("cannot read the attrs \"", text, "\""));
  return parsed->defaults;
}

Values ApplyHere(const char* op, AttrMap attrs, Values inputs) {
  return Builder::Current().Emit({.op = Text(op),
                                  .inputs = std::move(inputs),
                                  .attrs = std::move(attrs),
                                  .location = std::exchange(next_location, "")});
}

void CheckIndex(size_t index, size_t size) {
  if (index < size) return;
  Must(absl::OutOfRangeError(
      Cat("index ", index, " is out of range: the list has ", size, " elements")));
}

void CheckSound(const Values& values) {
  Must(Builder::Current().status());
  Must(internal::FirstFailure(values));
}

void SetAttr(tracefuse_attrs* attrs, const char* name, tracefuse_status* status,
             absl::FunctionRef<Attr()> value) {
  Guarded(status, [&] { const_cast<AttrMap&>(From(attrs)).Set(Text(name), value()); });
}

template <typename T>
const T& AttrOf(const tracefuse_attrs* attrs, const char* name) {
  static const Attr kEmpty(std::in_place_type<T>);
  return std::get<T>(*Must(internal::FindAttrLike(From(attrs), Text(name), kEmpty)));
}

template <typename List>
const auto& ElementOf(const tracefuse_attrs* attrs, const char* name, size_t index) {
  const List& list = AttrOf<List>(attrs, name);
  CheckIndex(index, list.size());
  return list[index];
}

}  // namespace

void Must(const absl::Status& status) {
  if (!status.ok()) throw Failure{status};
}

void RunGuarded(tracefuse_status* status, absl::FunctionRef<void()> work) {
  try {
    work();
    if (status != nullptr && !status->status.ok()) Set(status, absl::OkStatus());
  } catch (const Failure& failure) {
    if (!failure.is_null_argument || tracefuse_status_code(status) == TRACEFUSE_OK)
      Set(status, failure.status);
  } catch (const std::bad_alloc&) {
    Set(status, absl::ResourceExhaustedError("out of memory"));
  } catch (const std::exception& exception) {
    Set(status, absl::UnknownError(exception.what()));
  } catch (...) {
    // An op that fails inside a rule leaves that rule by a throw. Its builder keeps the error.
    absl::Status error = Builder::Current().status();
    error.Update(absl::UnknownError("an unknown exception"));
    Set(status, error);
  }
}

std::vector<std::string> Texts(const char* const* texts, size_t count) {
  std::vector<std::string> strings;
  for (const char* text : Array(texts, count)) strings.emplace_back(text != nullptr ? text : "");
  return strings;
}

Values From(tracefuse_values values, size_t count) {
  Values all;
  for (const tracefuse_value* value : Array(values, count)) all.push_back(From(value));
  return all;
}

Shape ShapeFrom(int rank, const int64_t* dims) {
  if (rank < 0) return {};
  const absl::Span<const int64_t> list = Array(dims, rank);
  return Dims(list.begin(), list.end());
}

Type From(const tracefuse_type& type) {
  return {DTypeFrom(type.dtype), ShapeFrom(type.rank, type.dims)};
}

tracefuse_value* New(const Value& value) {
  CheckSound({value});
  return new tracefuse_value{value};
}

tracefuse_list* New(const Values& values) {
  CheckSound(values);
  return new tracefuse_list(values);
}

tracefuse_type Borrow(const Type& type) {
  return {NameOf(type.dtype), type.shape.has_rank() ? type.shape.rank() : -1,
          type.shape.dims().data()};
}

absl::StatusOr<Values> CallBack(
    const Values& arguments,
    absl::FunctionRef<void(tracefuse_values, size_t, tracefuse_list*, tracefuse_status*)>
        callback) {
  const tracefuse_list borrowed(arguments);
  tracefuse_list results;
  tracefuse_status status;
  callback(borrowed.values.data(), arguments.size(), &results, &status);
  TRACEFUSE_RETURN_IF_ERROR(status.status);
  return From(results.values.data(), results.values.size());
}

Options& Options::Take(const char* name, int& option) {
  int64_t wide = option;
  Take(name, wide);
  option = static_cast<int>(std::clamp<int64_t>(wide, INT32_MIN, INT32_MAX));
  return *this;
}

Options& Options::Take(const char* name, double& option) {
  if (std::get_if<int64_t>(left_.Find(name)) != nullptr)
    left_.Set(name, static_cast<float>(left_.Int(name)));
  auto narrow = static_cast<float>(option);
  Take(name, narrow);
  option = narrow;
  return *this;
}

void Options::Finish() const {
  if (!left_.empty()) Must(InvalidArgument("there is no option '", left_.begin()->first, "'"));
}

}  // namespace tracefuse::c

// NOLINTBEGIN(google-build-using-namespace): C has no namespaces.
using namespace tracefuse;
using namespace tracefuse::c;
// NOLINTEND(google-build-using-namespace)

tracefuse_list::tracefuse_list(const Values& all) {
  values.reserve(all.size());
  for (const Value& value : all) values.push_back(new tracefuse_value{value});
}

tracefuse_list::~tracefuse_list() {
  for (const tracefuse_value* value : values) delete value;
}

const char* tracefuse_version() { return TRACEFUSE_VERSION; }

tracefuse_status* tracefuse_status_new() { return new (std::nothrow) tracefuse_status; }
void tracefuse_status_delete(tracefuse_status* status) { delete status; }
int tracefuse_status_code(const tracefuse_status* status) {
  return status != nullptr ? status->status.raw_code() : 0;
}
const char* tracefuse_status_error(const tracefuse_status* status) {
  return tracefuse_status_code(status) != TRACEFUSE_OK ? status->message.c_str() : nullptr;
}
void tracefuse_status_set(tracefuse_status* status, int code, const char* message) {
  Guarded(status,
          [&] { Must({static_cast<absl::StatusCode>(code), message != nullptr ? message : ""}); });
}

tracefuse_value* tracefuse_value_new(tracefuse_type type, const void* data,
                                     tracefuse_status* status) {
  return Guarded(status, [&] {
    Tensor tensor = NewTensor(type);
    std::ranges::copy(Array(static_cast<const std::byte*>(data), tensor.bytes()),
                      tensor.mutable_data());
    return new tracefuse_value{ToValue(tensor)};
  });
}

tracefuse_value* tracefuse_value_allocate(tracefuse_type type, void** data,
                                          tracefuse_status* status) {
  return Guarded(status, [&] {
    Tensor tensor = NewTensor(type);
    Need(data, "the place for the data") = tensor.mutable_data();
    return new tracefuse_value{ToValue(tensor)};
  });
}

tracefuse_value* tracefuse_scalar(const char* dtype, double number, tracefuse_status* status) {
  return Guarded(status, [&] {
    return new tracefuse_value{ToValue(Tensor::Full(NewTensor({dtype}).dtype(), {}, number))};
  });
}

tracefuse_value* tracefuse_value_copy(const tracefuse_value* value, tracefuse_status* status) {
  return Guarded(status, [&] { return new tracefuse_value{From(value)}; });
}

void tracefuse_value_delete(tracefuse_value* value) { delete value; }
tracefuse_type tracefuse_value_type(const tracefuse_value* value) {
  return value != nullptr ? Borrow(value->value.type()) : tracefuse_type();
}
int tracefuse_value_is_ready(const tracefuse_value* value) {
  return value != nullptr && IsReady(value->value);
}

const void* tracefuse_value_data(const tracefuse_value* value, size_t* bytes,
                                 tracefuse_status* status) {
  return Guarded(status, [&] {
    const Tensor& tensor = TensorOf(value);
    if (bytes != nullptr) *bytes = tensor.bytes();
    return tensor.data();
  });
}

void tracefuse_value_read(const tracefuse_value* value, void* data, size_t bytes,
                          tracefuse_status* status) {
  Guarded(status, [&] {
    const Tensor& tensor = TensorOf(value);
    if (tensor.bytes() != bytes)
      Must(InvalidArgument("the value has ", tensor.bytes(), " bytes, not ", bytes));
    if (bytes > 0)
      std::copy_n(tensor.data(), bytes, &Need(static_cast<std::byte*>(data), "the buffer"));
  });
}

tracefuse_list* tracefuse_list_new() { return new (std::nothrow) tracefuse_list; }
void tracefuse_list_delete(tracefuse_list* list) { delete list; }
size_t tracefuse_list_size(const tracefuse_list* list) {
  return list != nullptr ? list->values.size() : 0;
}
tracefuse_values tracefuse_list_values(const tracefuse_list* list) {
  return list != nullptr ? list->values.data() : nullptr;
}

const tracefuse_value* tracefuse_list_at(const tracefuse_list* list, size_t index,
                                         tracefuse_status* status) {
  return Guarded(status, [&] {
    CheckIndex(index, Need(list, "the list").values.size());
    return list->values[index];
  });
}

void tracefuse_list_give(tracefuse_list* list, tracefuse_value* value, tracefuse_status* status) {
  Guarded(status, [&] {
    Need(list, "the list").values.push_back(&Need(value, "a value"));
    value = nullptr;
  });
  delete value;
}

tracefuse_attrs* tracefuse_attrs_new(const char* text, tracefuse_status* status) {
  return Guarded(status,
                 [&] { return reinterpret_cast<tracefuse_attrs*>(new AttrMap(ParseAttrs(text))); });
}
void tracefuse_attrs_delete(tracefuse_attrs* attrs) { delete reinterpret_cast<AttrMap*>(attrs); }

void tracefuse_attrs_set_int(tracefuse_attrs* attrs, const char* name, int64_t value,
                             tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return value; });
}
void tracefuse_attrs_set_float(tracefuse_attrs* attrs, const char* name, float value,
                               tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return value; });
}
void tracefuse_attrs_set_bool(tracefuse_attrs* attrs, const char* name, int value,
                              tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return value != 0; });
}
void tracefuse_attrs_set_string(tracefuse_attrs* attrs, const char* name, const char* value,
                                tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return Text(value); });
}
void tracefuse_attrs_set_dtype(tracefuse_attrs* attrs, const char* name, const char* value,
                               tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return DTypeFrom(value); });
}
void tracefuse_attrs_set_shape(tracefuse_attrs* attrs, const char* name, int rank,
                               const int64_t* dims, tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return ShapeFrom(rank, dims); });
}
void tracefuse_attrs_set_tensor(tracefuse_attrs* attrs, const char* name,
                                const tracefuse_value* value, tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return Must(Read(From(value))); });
}
void tracefuse_attrs_set_ints(tracefuse_attrs* attrs, const char* name, const int64_t* values,
                              size_t count, tracefuse_status* status) {
  SetAttr(attrs, name, status,
          [&] { return Dims(Array(values, count).begin(), Array(values, count).end()); });
}
void tracefuse_attrs_set_floats(tracefuse_attrs* attrs, const char* name, const float* values,
                                size_t count, tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] {
    return std::vector<float>(Array(values, count).begin(), Array(values, count).end());
  });
}
void tracefuse_attrs_set_strings(tracefuse_attrs* attrs, const char* name,
                                 const char* const* values, size_t count,
                                 tracefuse_status* status) {
  SetAttr(attrs, name, status, [&] { return Texts(values, count); });
}

size_t tracefuse_attrs_size(const tracefuse_attrs* attrs) {
  return attrs != nullptr ? From(attrs).end() - From(attrs).begin() : 0;
}
const char* tracefuse_attrs_name_at(const tracefuse_attrs* attrs, size_t index,
                                    tracefuse_status* status) {
  return Guarded(status, [&] { return Must(AttrAt(From(attrs), index))->first.c_str(); });
}
const char* tracefuse_attrs_kind(const tracefuse_attrs* attrs, const char* name,
                                 tracefuse_status* status) {
  return Guarded(status, [&] { return KindName(*Must(FindAttr(From(attrs), Text(name)))); });
}

size_t tracefuse_attrs_length(const tracefuse_attrs* attrs, const char* name,
                              tracefuse_status* status) {
  const auto length = [&]<typename T>(const T& attr) -> size_t {
    if constexpr (requires { attr.begin(); } && !std::is_same_v<T, std::string>) return attr.size();
    throw Failure{InvalidArgument("attr '", name, "' is not a list")};
  };
  return Guarded(status,
                 [&] { return std::visit(length, *Must(FindAttr(From(attrs), Text(name)))); });
}

int64_t tracefuse_attrs_int(const tracefuse_attrs* attrs, const char* name,
                            tracefuse_status* status) {
  return Guarded(status, [&] { return AttrOf<int64_t>(attrs, name); });
}
float tracefuse_attrs_float(const tracefuse_attrs* attrs, const char* name,
                            tracefuse_status* status) {
  return Guarded(status, [&] { return AttrOf<float>(attrs, name); });
}
int tracefuse_attrs_bool(const tracefuse_attrs* attrs, const char* name, tracefuse_status* status) {
  return Guarded(status, [&] { return AttrOf<bool>(attrs, name); });
}
const char* tracefuse_attrs_string(const tracefuse_attrs* attrs, const char* name,
                                   tracefuse_status* status) {
  return Guarded(status, [&] { return AttrOf<std::string>(attrs, name).c_str(); });
}
const char* tracefuse_attrs_dtype(const tracefuse_attrs* attrs, const char* name,
                                  tracefuse_status* status) {
  return Guarded(status, [&] { return NameOf(AttrOf<DType>(attrs, name)); });
}
tracefuse_type tracefuse_attrs_shape(const tracefuse_attrs* attrs, const char* name,
                                     tracefuse_status* status) {
  return Guarded(status, [&] {
    const auto& shape = AttrOf<Shape>(attrs, name);
    return tracefuse_type{nullptr, shape.has_rank() ? shape.rank() : -1, shape.dims().data()};
  });
}
tracefuse_value* tracefuse_attrs_tensor(const tracefuse_attrs* attrs, const char* name,
                                        tracefuse_status* status) {
  return Guarded(status, [&] { return new tracefuse_value{ToValue(AttrOf<Tensor>(attrs, name))}; });
}
const tracefuse_graph* tracefuse_attrs_graph(const tracefuse_attrs* attrs, const char* name,
                                             tracefuse_status* status) {
  return Guarded(status, [&] {
    return Borrow(Need(AttrOf<FunctionAttr>(attrs, name).body.get(), "its graph"));
  });
}
int64_t tracefuse_attrs_int_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                               tracefuse_status* status) {
  return Guarded(status, [&] { return ElementOf<Dims>(attrs, name, index); });
}
float tracefuse_attrs_float_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                               tracefuse_status* status) {
  return Guarded(status, [&] { return ElementOf<std::vector<float>>(attrs, name, index); });
}
const char* tracefuse_attrs_string_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                                      tracefuse_status* status) {
  return Guarded(status,
                 [&] { return ElementOf<std::vector<std::string>>(attrs, name, index).c_str(); });
}
const char* tracefuse_attrs_dtype_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                                     tracefuse_status* status) {
  return Guarded(status, [&] { return NameOf(ElementOf<std::vector<DType>>(attrs, name, index)); });
}

tracefuse_list* tracefuse_apply(const char* op, const tracefuse_attrs* attrs,
                                tracefuse_values inputs, size_t count, tracefuse_status* status) {
  return Guarded(status, [&] {
    return New(ApplyHere(op, attrs != nullptr ? From(attrs) : AttrMap(), From(inputs, count)));
  });
}

tracefuse_value* tracefuse_op(const char* op, const char* attrs, tracefuse_values inputs,
                              size_t count, tracefuse_status* status) {
  return Guarded(status, [&] {
    const Values outputs = ApplyHere(op, ParseAttrs(attrs), From(inputs, count));
    return outputs.empty() ? nullptr : New(outputs[0]);
  });
}

void tracefuse_locate(const char* file, int line) {
  Guarded(nullptr, [&] { next_location = Cat(Text(file), ":", line); });
}
