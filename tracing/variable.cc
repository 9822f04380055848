#include "tracing/variable.h"

#include <algorithm>
#include <mutex>

#include "graph/io/npy.h"
#include "graph/ops/functions.h"
#include "tracing/handles.h"
#include "tracing/traced_parts.h"
#include "tracing/tracing_context.h"

namespace tracefuse {

class Variable::State : public Handle, public std::enable_shared_from_this<State> {
 public:
  State(Value initial, std::string name)
      : name(std::move(name)),
        value(std::move(initial)),
        type_{DType::kResource,
              Shape::Scalar(),
              {},
              std::make_shared<Type>(Type{value.dtype(), value.shape()})} {}

  const Type& type() const override { return type_; }
  bool is_ready() const override { return true; }
  const absl::StatusOr<Tensor>& Read() const override {
    static const auto* const kRefusal = new absl::StatusOr<Tensor>(
        InvalidArgument("a variable's handle has no elements: read the variable first"));
    return *kRefusal;
  }

  const std::string name;
  std::mutex mutex;
  Value value;

 private:
  Type type_;
};

struct VariableAccess {
  static std::optional<Variable> FromHandle(const Value& handle) {
    const auto* state = dynamic_cast<const Variable::State*>(handle.handle());
    if (state == nullptr) return std::nullopt;
    return Variable(std::const_pointer_cast<Variable::State>(state->shared_from_this()));
  }
  static Value Stored(const Variable& variable) { return variable.Stored(); }
  static void Store(const Variable& variable, Value value) { variable.Store(std::move(value)); }
};

namespace {

TracingContext* CurrentTrace() { return dynamic_cast<TracingContext*>(Context::Current()); }

}  // namespace

Variable::Variable(const Tensor& initial, std::string name)
    : Variable(ToValue(initial), std::move(name)) {}

Variable::Variable(const Value& initial, std::string name)
    : state_(std::make_shared<State>(initial.handle() != nullptr ? initial : ToValue(Read(initial)),
                                     std::move(name))) {}

const std::string& Variable::name() const { return state_->name; }
const Type& Variable::type() const { return *state_->type().content; }
Value Variable::handle() const { return Value(state_); }

Value Variable::Stored() const {
  const std::lock_guard lock(state_->mutex);
  return state_->value;
}

void Variable::Store(Value value) const {
  const std::lock_guard lock(state_->mutex);
  std::swap(state_->value, value);
}

Value Variable::Get() const {
  TracingContext* trace = CurrentTrace();
  return trace != nullptr && type().dtype != DType::kInvalid ? trace->Latest(*this) : Stored();
}

absl::Status Variable::Assign(const Value& value) const {
  TracingContext* trace = CurrentTrace();
  absl::Status status = internal::FirstFailure({Stored(), value});
  if (trace == nullptr && internal::ReplicatedHandle::Of(value) == nullptr)
    status.Update(Read(value).status());
  if (value.dtype() != type().dtype || !Refine(value.shape(), type().shape) ||
      (trace == nullptr && Generalize(value.shape(), type().shape) != type().shape)) {
    status.Update(InvalidArgument("a variable of ", type(), " cannot take ", value.type()));
  }
  if (trace == nullptr) {
    if (status.ok()) Store(value.handle() != nullptr ? value : ToValue(Read(value)));
    return status;
  }
  trace->Propagate(status);
  if (!trace->status().ok()) return trace->status();
  Value checked = value.shape() == type().shape
                      ? value
                      : Apply("EnsureShape", {value}, {{"shape", type().shape}});
  trace->Latest(*this) = std::move(checked);
  return absl::OkStatus();
}

absl::Status SaveVariables(const std::vector<Variable>& variables, const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> names, internal::NamesOf(variables));
  std::vector<NamedTensor> arrays;
  for (const Variable& variable : variables) {
    const std::string& name = names[arrays.size()];
    absl::StatusOr<Tensor> value = Read(VariableAccess::Stored(variable));
    TRACEFUSE_RETURN_IF_ERROR(WithContext(value.status(), "variable '", name, "'"));
    arrays.push_back({name, *std::move(value)});
  }
  return WriteNpz(path, arrays);
}

absl::Status RestoreVariables(const std::vector<Variable>& variables, const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> names, internal::NamesOf(variables));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<NamedTensor> arrays, ReadNpz(path));
  const EagerContext context;
  Values values;
  for (const Variable& variable : variables) {
    const std::string& name = names[values.size()];
    const auto array = std::ranges::find(arrays, name, &NamedTensor::name);
    if (array == arrays.end()) return InvalidArgument("'", path, "' has no variable '", name, "'");
    Value& value = values.emplace_back(ToValue(array->tensor));
    if (variable.type().dtype == DType::kBFloat16 && value.dtype() == DType::kFloat32)
      value = Cast(value, DType::kBFloat16);  // NumPy has none, so it was widened.
    if (value.dtype() != variable.type().dtype || !Refine(value.shape(), variable.type().shape)) {
      return InvalidArgument("the variable '", name, "' is ", variable.type(), ", but in '", path,
                             "' it is ", value.type());
    }
  }
  for (size_t i = 0; i < values.size(); ++i) VariableAccess::Store(variables[i], values[i]);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> internal::NamesOf(const std::vector<Variable>& variables) {
  std::vector<std::string> names;
  for (const Variable& variable : variables) {
    std::string name = variable.name().empty() ? Cat("variable_", names.size()) : variable.name();
    if (std::ranges::count(names, name) > 0)
      return InvalidArgument("two variables have the name '", name, "'");
    names.push_back(std::move(name));
  }
  return names;
}

Values internal::ApplyToVariable(const NodeSpec& spec) {
  const std::optional<Variable> variable = VariableAccess::FromHandle(spec.inputs[0]);
  const Values& in = spec.inputs;
  const auto is = [&](const char* op, size_t inputs) {
    return variable && spec.op == op && in.size() == inputs;
  };
  const auto assign = [&](const Value& value) {
    const absl::Status status = variable->Assign(value);
    return status.ok() ? Values() : Failures(1, status);
  };
  if (is("ReadVariableOp", 1)) return {variable->Get()};
  if (is("VariableShape", 1)) return ApplyMulti("Shape", {variable->Get()}, spec.attrs);
  if (is("ResourceGather", 2)) {
    const int64_t batch_dims = spec.attrs.Int("batch_dims");
    return {Gather(variable->Get(), in[1], batch_dims, batch_dims)};
  }
  if (is("AssignVariableOp", 2)) return assign(in[1]);
  if (is("AssignAddVariableOp", 2)) return assign(variable->Get() + in[1]);
  if (is("AssignSubVariableOp", 2)) return assign(variable->Get() - in[1]);
  if (is("ResourceApplyGradientDescent", 3)) return assign(variable->Get() - in[1] * in[2]);
  return Failures(1, InvalidArgument(spec.op, " with ", in.size(),
                                     " inputs cannot take a variable's handle: read it first"));
}

}  // namespace tracefuse
