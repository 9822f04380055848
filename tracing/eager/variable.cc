#include "tracing/eager/variable.h"

#include <algorithm>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/base/suggest.h"
#include "graph/io/numpy/npy.h"
#include "graph/ops/functions.h"
#include "tracing/eager/handles.h"
#include "tracing/eager/variable_store.h"
#include "tracing/functions/tracing_context.h"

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
  std::recursive_mutex turn;  // A writer holds it from its read to its write.
  Value value;                // `values_mutex` guards it.

 private:
  Type type_;
};

struct VariableAccess {
  static std::optional<Variable> FromHandle(const Value& handle) {
    const auto* state = dynamic_cast<const Variable::State*>(handle.handle());
    if (state == nullptr) return std::nullopt;
    return Variable(std::const_pointer_cast<Variable::State>(state->shared_from_this()));
  }
  static Variable::State& Of(const Variable& variable) { return *variable.state_; }
};

namespace {

// It is held only to copy or swap pointers.
std::mutex values_mutex;

TracingContext* CurrentTrace() { return dynamic_cast<TracingContext*>(Context::Current()); }

Value Stored(const Variable& variable) { return internal::StoredValues({&variable, 1})[0]; }

}  // namespace

Variable::Variable(const Tensor& initial, std::string name)
    : Variable(ToValue(initial), std::move(name)) {}

Variable::Variable(const Value& initial, std::string name)
    : state_(std::make_shared<State>(initial.handle() != nullptr ? initial : ToValue(Read(initial)),
                                     std::move(name))) {}

const std::string& Variable::name() const { return state_->name; }
const Type& Variable::type() const { return *state_->type().content; }
Value Variable::handle() const { return Value(state_); }

Value Variable::Get() const {
  TracingContext* trace = CurrentTrace();
  return trace != nullptr && type().dtype != DType::kInvalid ? trace->Latest(*this) : Stored(*this);
}

absl::Status Variable::Assign(const Value& value) const {
  TracingContext* trace = CurrentTrace();
  absl::Status status = internal::FirstFailure({Stored(*this), value});
  if (trace == nullptr && internal::ReplicatedHandle::Of(value) == nullptr)
    status.Update(Read(value).status());
  if (value.dtype() != type().dtype || !Refine(value.shape(), type().shape) ||
      (trace == nullptr && Generalize(value.shape(), type().shape) != type().shape)) {
    status.Update(InvalidArgument("a variable of ", type(), " cannot take ", value.type()));
  }
  if (trace == nullptr) {
    TRACEFUSE_RETURN_IF_ERROR(status);
    const internal::WriteTurn turn({this, 1});
    internal::StoreValues({this, 1}, {value.handle() != nullptr ? value : ToValue(Read(value))});
    return absl::OkStatus();
  }
  trace->Propagate(status);
  if (!trace->status().ok()) return trace->status();
  Value checked = value.shape() == type().shape
                      ? value
                      : Apply("EnsureShape", {value}, {{"shape", type().shape}});
  trace->Latest(*this) = std::move(checked);
  return absl::OkStatus();
}

absl::Status Variable::Update(absl::FunctionRef<Value(const Value&)> change) const {
  if (CurrentTrace() != nullptr) return Assign(change(Get()));
  const internal::WriteTurn turn({this, 1});
  return Assign(change(Get()));
}

Values internal::StoredValues(absl::Span<const Variable> variables) {
  Values values;
  values.reserve(variables.size());
  const std::lock_guard lock(values_mutex);
  for (const Variable& variable : variables) values.push_back(VariableAccess::Of(variable).value);
  return values;
}

void internal::StoreValues(absl::Span<const Variable> variables, Values values) {
  // The old values are freed with the parameter, after the lock.
  const std::lock_guard lock(values_mutex);
  for (size_t i = 0; i < variables.size(); ++i)
    std::swap(VariableAccess::Of(variables[i]).value, values[i]);
}

internal::WriteTurn::WriteTurn(absl::Span<const Variable> variables) {
  for (const Variable& variable : variables)
    locks_.emplace_back(VariableAccess::Of(variable).turn, std::defer_lock);
  // Every thread takes them in one order, so that no two wait for each other.
  std::ranges::sort(locks_, {}, [](const auto& lock) { return lock.mutex(); });
  for (auto& lock : locks_) lock.lock();
}

absl::Status SaveVariables(const std::vector<Variable>& variables, const std::string& path) {
  return internal::SaveByKeys(variables, {}, path);
}

absl::Status RestoreVariables(const std::vector<Variable>& variables, const std::string& path) {
  return internal::RestoreByKeys(variables, {}, path);
}

absl::Status internal::SaveByKeys(const std::vector<Variable>& variables, const VariableNames& keys,
                                  const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(const VariableNames names, NamesOf(variables, keys));
  std::vector<NamedTensor> arrays;
  for (const Value& stored : StoredValues(variables)) {
    const std::string& name = names[arrays.size()];
    absl::StatusOr<Tensor> value = Read(stored);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(value.status(), "variable '", name, "'"));
    arrays.push_back({name, *std::move(value)});
  }
  return WriteNpz(path, arrays);
}

absl::Status internal::RestoreByKeys(const std::vector<Variable>& variables,
                                     const VariableNames& keys, const std::string& path) {
  absl::StatusOr<VariableNames> names = NamesOf(variables, keys);
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<NamedTensor> arrays, ReadNpz(path));
  absl::flat_hash_map<absl::string_view, Tensor> stored;
  std::vector<absl::string_view> stored_names;
  for (const auto& [name, tensor] : arrays) stored.emplace(stored_names.emplace_back(name), tensor);
  const auto has_all = [&](const absl::StatusOr<VariableNames>& wanted) {
    return wanted.ok() &&
           std::ranges::all_of(*wanted, [&](const auto& name) { return stored.contains(name); });
  };
  if (const auto places = NamesOf(variables); !has_all(names) && has_all(places)) names = places;
  TRACEFUSE_RETURN_IF_ERROR(names.status());

  const EagerContext context;
  Values values;
  for (const Variable& variable : variables) {
    const std::string& name = (*names)[values.size()];
    if (!stored.contains(name)) {
      return InvalidArgument("'", path, "' has no variable '", name, "'",
                             DidYouMean(name, stored_names));
    }
    Value& value = values.emplace_back(ToValue(stored.at(name)));
    if (variable.type().dtype == DType::kBFloat16 && value.dtype() == DType::kFloat32)
      value = Cast(value, DType::kBFloat16);  // NumPy has none, so it was widened.
    if (value.dtype() != variable.type().dtype || !Refine(value.shape(), variable.type().shape)) {
      return InvalidArgument("the variable '", name, "' is ", variable.type(), ", but in '", path,
                             "' it is ", value.type());
    }
  }
  const WriteTurn turn(variables);
  StoreValues(variables, std::move(values));
  return absl::OkStatus();
}

absl::StatusOr<internal::VariableNames> internal::NamesOf(const std::vector<Variable>& variables,
                                                          const VariableNames& keys) {
  VariableNames names;
  absl::flat_hash_set<std::string> taken;
  for (const Variable& variable : variables) {
    std::string name = variable.name();
    if (name.empty()) name = keys.empty() ? Cat("variable_", names.size()) : keys[names.size()];
    if (!taken.insert(name).second)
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
  const auto update = [&](absl::FunctionRef<Value(const Value&)> change) {
    const absl::Status status = variable->Update(change);
    return status.ok() ? Values() : Failures(1, status);
  };
  if (is("ReadVariableOp", 1)) return {variable->Get()};
  if (is("VariableShape", 1)) return ApplyMulti("Shape", {variable->Get()}, spec.attrs);
  if (is("ResourceGather", 2)) {
    const int64_t batch_dims = spec.attrs.Int("batch_dims");
    return {Gather(variable->Get(), in[1], batch_dims, batch_dims)};
  }
  if (is("AssignVariableOp", 2)) return update([&](const Value&) { return in[1]; });
  if (is("AssignAddVariableOp", 2)) return update([&](const Value& x) { return x + in[1]; });
  if (is("AssignSubVariableOp", 2)) return update([&](const Value& x) { return x - in[1]; });
  if (is("ResourceApplyGradientDescent", 3))
    return update([&](const Value& x) { return x - in[1] * in[2]; });
  return Failures(1, InvalidArgument(spec.op, " with ", in.size(),
                                     " inputs cannot take a variable's handle: read it first"));
}

}  // namespace tracefuse
