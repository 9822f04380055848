#include "tracing/c_api.h"

#include <algorithm>
#include <exception>

#include "graph/signature.h"
#include "tracing/tracefuse.h"

// NOLINTBEGIN(readability-identifier-naming): these are C's names.
struct tracefuse_status {
  std::optional<std::string> error;
};
struct tracefuse_value {
  tracefuse::Value value;
};
struct tracefuse_function {
  tracefuse::Function function;
};
// NOLINTEND(readability-identifier-naming)

namespace tracefuse {
namespace {

// Runs `work`, and keeps its errors and exceptions from crossing into C.
void Guarded(tracefuse_status* status, absl::FunctionRef<absl::Status()> work) {
  status->error.reset();
  try {
    if (const absl::Status result = work(); !result.ok())
      status->error = std::string(result.message());
  } catch (const std::exception& exception) {
    status->error = exception.what();
  }
}

absl::StatusOr<Values> Unwrap(tracefuse_value* const* handles, size_t count) {
  Values values;
  for (size_t i = 0; i < count; ++i) {
    if (handles[i] == nullptr) return InvalidArgument("value ", i, " is NULL");
    values.push_back(handles[i]->value);
  }
  return values;
}

// Maps handles to new handles through `function`, and gives their number.
size_t Map(absl::FunctionRef<absl::StatusOr<Values>(const Values&)> function,
           tracefuse_value* const* inputs, size_t count, tracefuse_value** results, size_t capacity,
           tracefuse_status* status) {
  size_t written = 0;
  Guarded(status, [&]() -> absl::Status {
    TRACEFUSE_ASSIGN_OR_RETURN(const Values operands, Unwrap(inputs, count));
    TRACEFUSE_ASSIGN_OR_RETURN(const Values values, function(operands));
    TRACEFUSE_RETURN_IF_ERROR(Builder::Current().status());
    for (const Value& value : values) {
      if (value.dtype() == DType::kInvalid) return Read(value).status();
    }
    if (values.size() > capacity)
      return InvalidArgument("there are ", values.size(), " results, and room for ", capacity);
    for (const Value& value : values) results[written++] = new tracefuse_value{value};
    return absl::OkStatus();
  });
  return written;
}

absl::Status CheckFunction(const tracefuse_function* function) {
  return function != nullptr ? absl::OkStatus() : InvalidArgument("the function is NULL");
}

tracefuse_function* Transform(const tracefuse_function* function, tracefuse_status* status,
                              absl::FunctionRef<Function(const Function&)> transform) {
  tracefuse_function* result = nullptr;
  Guarded(status, [&]() -> absl::Status {
    TRACEFUSE_RETURN_IF_ERROR(CheckFunction(function));
    result = new tracefuse_function{transform(function->function)};
    return absl::OkStatus();
  });
  return result;
}

Values CallBody(tracefuse_body body, void* user, size_t result_count, const Values& arguments) {
  std::vector<tracefuse_value> borrowed(arguments.size());
  std::vector<tracefuse_value*> handles;
  for (size_t i = 0; i < arguments.size(); ++i) handles.push_back(&(borrowed[i] = {arguments[i]}));
  std::vector<tracefuse_value*> results(result_count);
  tracefuse_status status;
  body(user, handles.data(), handles.size(), results.data(), &status);
  absl::StatusOr<Values> values = Unwrap(results.data(), results.size());
  for (const tracefuse_value* result : results) delete result;
  if (status.error) values = absl::InvalidArgumentError(*status.error);
  Builder::Current().Propagate(values.status());
  return Context::Current()->Settle(values.value_or(Values(result_count)));
}

}  // namespace
}  // namespace tracefuse

using namespace tracefuse;  // NOLINT(google-build-using-namespace): C has no namespaces.

tracefuse_status* tracefuse_status_new() { return new (std::nothrow) tracefuse_status; }
void tracefuse_status_delete(tracefuse_status* status) { delete status; }
const char* tracefuse_status_error(const tracefuse_status* status) {
  return status->error ? status->error->c_str() : nullptr;
}

tracefuse_value* tracefuse_value_new(const char* dtype, const int64_t* dims, size_t rank,
                                     const void* data, tracefuse_status* status) {
  tracefuse_value* result = nullptr;
  Guarded(status, [&]() -> absl::Status {
    const DType type = DTypeFromName(dtype).value_or(DType::kInvalid);
    if (!IsNumeric(type)) return InvalidArgument("'", dtype, "' is not a numeric dtype");
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type, Dims(dims, dims + rank)));
    std::copy_n(static_cast<const std::byte*>(data), tensor.bytes(), tensor.mutable_data());
    result = new tracefuse_value{ToValue(tensor)};
    return absl::OkStatus();
  });
  return result;
}

void tracefuse_value_delete(tracefuse_value* value) { delete value; }
int tracefuse_value_rank(const tracefuse_value* value) {
  return value->value.shape().has_rank() ? value->value.rank() : -1;
}
int64_t tracefuse_value_dim(const tracefuse_value* value, int axis) {
  return value->value.dim(axis);
}

void tracefuse_value_read(const tracefuse_value* value, void* data, size_t bytes,
                          tracefuse_status* status) {
  Guarded(status, [&]() -> absl::Status {
    TRACEFUSE_ASSIGN_OR_RETURN(const Tensor tensor,
                               Read(value != nullptr ? value->value : Value()));
    if (tensor.bytes() != bytes)
      return InvalidArgument("the value has ", tensor.bytes(), " bytes, not ", bytes);
    std::copy_n(tensor.data(), bytes, static_cast<std::byte*>(data));
    return absl::OkStatus();
  });
}

size_t tracefuse_apply(const char* op, const char* attrs, tracefuse_value* const* inputs,
                       size_t count, tracefuse_value** results, size_t capacity,
                       tracefuse_status* status) {
  const auto apply = [&](const Values& operands) -> absl::StatusOr<Values> {
    // Attrs are spelt as a signature's defaults are.
    const absl::StatusOr<OpDef> parsed = ParseSignature(Cat("Attrs();", attrs));
    if (!parsed.ok()) return InvalidArgument("cannot read the attrs \"", attrs, "\"");
    return ApplyMulti(op, operands, parsed->defaults);
  };
  return Map(apply, inputs, count, results, capacity, status);
}

tracefuse_function* tracefuse_function_new(tracefuse_body body, void* user, size_t result_count,
                                           tracefuse_status* status) {
  tracefuse_function* result = nullptr;
  Guarded(status, [&] {
    result = new tracefuse_function{
        [=](const Values& arguments) { return CallBody(body, user, result_count, arguments); }};
    return absl::OkStatus();
  });
  return result;
}

void tracefuse_function_delete(tracefuse_function* function) { delete function; }

tracefuse_function* tracefuse_jit(const tracefuse_function* function, tracefuse_status* status) {
  return Transform(function, status, [](const Function& f) { return Jit(f); });
}

tracefuse_function* tracefuse_grad(const tracefuse_function* function, int position,
                                   tracefuse_status* status) {
  return Transform(function, status, [&](const Function& f) { return Grad(f, {position}); });
}

tracefuse_function* tracefuse_vmap(const tracefuse_function* function, tracefuse_status* status) {
  return Transform(function, status, [](const Function& f) { return Vmap(f); });
}

size_t tracefuse_call(const tracefuse_function* function, tracefuse_value* const* arguments,
                      size_t count, tracefuse_value** results, size_t capacity,
                      tracefuse_status* status) {
  const auto call = [&](const Values& operands) -> absl::StatusOr<Values> {
    TRACEFUSE_RETURN_IF_ERROR(CheckFunction(function));
    return function->function.Call(operands);
  };
  return Map(call, arguments, count, results, capacity, status);
}

void tracefuse_save(const tracefuse_function* function, tracefuse_value* const* arguments,
                    size_t count, const char* path, tracefuse_status* status) {
  Guarded(status, [&]() -> absl::Status {
    TRACEFUSE_RETURN_IF_ERROR(CheckFunction(function));
    TRACEFUSE_ASSIGN_OR_RETURN(const Values values, Unwrap(arguments, count));
    std::vector<Type> types;
    for (const Value& value : values) types.push_back(value.type());
    return function->function.Trace(types)->Save(path);
  });
}
