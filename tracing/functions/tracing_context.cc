#include "tracing/functions/tracing_context.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse {
namespace {

struct Implementations {
  static Implementations& Get() {
    static auto* const registry = new Implementations;
    return *registry;
  }

  absl::Status Check(const std::string& name) const {
    if (factories.contains(name)) return absl::OkStatus();
    const auto quoted = [](std::string* out, const auto& entry) {
      absl::StrAppend(out, "'", entry.first, "'");
    };
    return InvalidArgument("there is no tracing implementation '", name, "'; the known ones are ",
                           absl::StrJoin(factories, ", ", quoted));
  }

  std::mutex mutex;
  std::map<std::string, TracingFactory> factories = {
      {"graphdef", [] { return std::make_unique<TracingContext>(); }}};
  std::string chosen = "graphdef";
};

// Gives each name that is missing, and refuses one that is there twice.
absl::Status CompleteNames(std::vector<std::string>& names, const char* stem, const char* what) {
  absl::flat_hash_set<absl::string_view> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) names[i] = absl::StrCat(stem, i);
    if (!seen.insert(names[i]).second)
      return InvalidArgument("two ", what, " have the name '", names[i], "'");
  }
  return absl::OkStatus();
}

}  // namespace

struct TracingContext::State {
  struct Slot {
    Variable variable;
    Value parameter;
    Value latest;
  };

  GraphPtr graph;
  Values arguments;
  std::vector<std::string> names;
  std::vector<Slot> variables;
  absl::flat_hash_map<Value, size_t> slots;  // By the variable's handle.
  Values lifted;
  absl::flat_hash_map<Value, Value> lifted_parameters;
  bool is_finalized = false;
};

TracingContext::TracingContext() : state_(std::make_unique<State>()) {
  state_->graph = *Finish({});
  if (enclosing_ != nullptr) replicas_ = enclosing_->replicas();
}

TracingContext::~TracingContext() = default;

Value TracingContext::OwnParameter(const Type& type, std::string name) {
  return {Parameter({type.dtype, type.shape}, std::move(name)).node(), 0, state_->graph};
}

Value TracingContext::AddParameter(Type type, std::string name) {
  if (name.empty()) name = absl::StrCat("arg", state_->arguments.size());
  const auto is_dim = [](int64_t dim) { return dim >= kUnknownDim; };
  if (type.dtype == DType::kInvalid || !std::ranges::all_of(type.shape.dims(), is_dim))
    Propagate(InvalidArgument("the parameter '", name, "' cannot have the type ", type));
  if (state_->is_finalized) Propagate(InvalidArgument("the trace has been finalised"));
  if (!status().ok()) return {};
  state_->names.push_back(name);
  return state_->arguments.emplace_back(OwnParameter(type, std::move(name)));
}

Value& TracingContext::Latest(const Variable& variable) {
  const auto [slot, is_new] = state_->slots.emplace(variable.handle(), state_->variables.size());
  if (is_new) {
    const Value parameter =
        state_->is_finalized ? Value() : OwnParameter(variable.type(), variable.name());
    state_->variables.push_back({variable, parameter, parameter});
  }
  return state_->variables[slot->second].latest;
}

// The builder copies a constant from outside into the graph. That is wrong for one that differs
// between replicas, or whose gradient an enclosing tape may be asked for, so those are parameters.
Value TracingContext::Lift(const Value& value) {
  if (value.node() != nullptr && &value.node()->graph() == &graph()) return value;
  if (const auto found = state_->lifted_parameters.find(value);
      found != state_->lifted_parameters.end()) {
    return found->second;
  }
  const bool varies = internal::ReplicatedHandle::Of(value) != nullptr ||
                      (enclosing_ != nullptr && enclosing_->IsWatchedAnywhere(value));
  if (!varies) return value;
  state_->lifted.push_back(value);
  return state_->lifted_parameters[value] =
             OwnParameter(value.type(), value == replicas_.ids ? "replica_id" : "");
}

Values TracingContext::Execute(NodeSpec spec) {
  if (state_->is_finalized) Propagate(InvalidArgument("the trace has been finalised"));
  if (!status().ok()) return Failed(spec);
  for (Value& input : spec.inputs) input = Lift(input);
  Values values = Builder::Emit(std::move(spec));
  for (Value& value : values) {
    if (value) value = {value.node(), value.index(), state_->graph};
  }
  return values;
}

TracedFunctionPtr TracingContext::Finalize(const Values& outputs, std::vector<std::string> names,
                                           JitOptions options) {
  if (std::exchange(state_->is_finalized, true))
    return internal::FailedFunction(InvalidArgument("the trace has been finalised"));
  internal::TracedParts parts{.input_names = state_->names,
                              .input_types = internal::TypesOf(state_->arguments),
                              .options = std::move(options)};
  if (names.size() > outputs.size() && status().ok())
    Propagate(
        InvalidArgument("there are ", names.size(), " names for ", outputs.size(), " outputs"));
  names.resize(outputs.size());
  Propagate(CompleteNames(parts.input_names, "arg", "parameters"));
  Propagate(CompleteNames(names, "result", "outputs"));
  parts.output_names = std::move(names);

  Values results = outputs;
  Values parameters = state_->arguments;
  for (const auto& [variable, parameter, latest] : state_->variables) {
    if (latest != parameter) {
      parts.written.push_back(static_cast<int>(parts.variables.size()));
      results.push_back(latest);
    }
    parts.variables.push_back(variable);
    parameters.push_back(parameter);
  }
  for (Value& result : results) result = Lift(result);
  parts.status = Finish(results).status();
  if (parts.status.ok()) {
    for (const Value& value : state_->lifted)
      parameters.push_back(state_->lifted_parameters[value]);
    Values& declared = graph().parameters;
    parameters.insert(parameters.end(), declared.end() - std::ssize(captures()), declared.end());
    declared.clear();
    // Without their owner, or the graph would keep itself alive.
    for (const Value& parameter : parameters) declared.emplace_back(parameter.node(), 0);
    parts.graph = state_->graph;
    parts.captures = internal::Both(state_->lifted, captures());
  }
  return std::make_shared<TracedFunction>(std::move(parts));
}

absl::Status RegisterTracingImplementation(const std::string& name, TracingFactory factory) {
  if (name.empty() || !factory)
    return InvalidArgument("a tracing implementation needs a name and a factory");
  Implementations& registry = Implementations::Get();
  const std::lock_guard lock(registry.mutex);
  if (registry.factories.emplace(name, std::move(factory)).second) return absl::OkStatus();
  return absl::AlreadyExistsError(
      Cat("a tracing implementation named '", name, "' is already registered"));
}

absl::Status SetDefaultTracingImplementation(const std::string& name) {
  Implementations& registry = Implementations::Get();
  const std::lock_guard lock(registry.mutex);
  TRACEFUSE_RETURN_IF_ERROR(registry.Check(name));
  registry.chosen = name;
  return absl::OkStatus();
}

std::string DefaultTracingImplementation() {
  Implementations& registry = Implementations::Get();
  const std::lock_guard lock(registry.mutex);
  return registry.chosen;
}

absl::StatusOr<std::unique_ptr<TracingContext>> MakeTracingContext(const std::string& name) {
  Implementations& registry = Implementations::Get();
  std::unique_lock lock(registry.mutex);
  const std::string chosen = name.empty() ? registry.chosen : name;
  TRACEFUSE_RETURN_IF_ERROR(registry.Check(chosen));
  const TracingFactory factory = registry.factories[chosen];
  lock.unlock();
  std::unique_ptr<TracingContext> context = factory();
  if (context != nullptr) return context;
  return InvalidArgument("the tracing implementation '", chosen, "' gave no context");
}

}  // namespace tracefuse
