#include "tracing/functions/traced_function.h"

#include <mutex>

#include "passes/optimize/densify_lists.h"
#include "passes/optimize/specialize.h"
#include "runtime/core/cuda_driver.h"
#include "tracing/eager/eager_op.h"
#include "tracing/eager/handles.h"
#include "tracing/eager/jit_graph.h"
#include "tracing/eager/variable_store.h"
#include "tracing/functions/traced_parts.h"
#include "tracing/transforms/taped_calls.h"

namespace tracefuse {
namespace {

using internal::TracedParts;

std::mutex defaults_mutex;

JitOptions& Defaults() {
  static auto* const defaults = new JitOptions;
  return *defaults;
}

// `given` are the arguments that have no default.
Values WithDefaults(const TracedParts& function, const Values& given) {
  Values arguments;
  auto next = given.begin();
  for (const std::string& name : function.input_names) {
    const auto found = function.defaults.find(name);
    arguments.push_back(found != function.defaults.end() ? Constant(found->second) : *next++);
  }
  return arguments;
}

absl::Status CheckArgument(const TracedParts& function, size_t position, const Type& found) {
  const Type& expected = function.input_types[position];
  if (found.dtype == expected.dtype &&
      (found.shape == expected.shape || Refine(found.shape, expected.shape)))
    return absl::OkStatus();
  return InvalidArgument("input '", function.input_names[position], "' must be ", expected,
                         ", but is ", found);
}

absl::Status CheckArgumentCount(const TracedParts& function, size_t count) {
  TRACEFUSE_RETURN_IF_ERROR(function.status);
  if (count == function.input_types.size()) return absl::OkStatus();
  return InvalidArgument("the function takes ", function.input_types.size(),
                         " arguments, but gets ", count);
}

std::vector<Variable> WrittenBy(const TracedParts& function) {
  std::vector<Variable> written;
  written.reserve(function.written.size());
  for (const int position : function.written) written.push_back(function.variables[position]);
  return written;
}

}  // namespace

JitOptions DefaultJitOptions() {
  const std::lock_guard lock(defaults_mutex);
  return Defaults();
}

void SetDefaultJitOptions(JitOptions options) {
  const std::lock_guard lock(defaults_mutex);
  Defaults() = std::move(options);
}

struct TracedFunction::Compiled {
  std::once_flag made;
  std::optional<internal::JitGraph> jit;
  internal::Reach reach = internal::Reach::kInputs;
  internal::TapedCalls taped;
};

TracedFunction::TracedFunction(TracedParts parts)
    : parts_(std::make_unique<TracedParts>(std::move(parts))),
      compiled_(std::make_unique<Compiled>()) {}
TracedFunction::~TracedFunction() = default;

const absl::Status& TracedFunction::status() const { return parts_->status; }
const std::vector<std::string>& TracedFunction::input_names() const { return parts_->input_names; }
const std::vector<std::string>& TracedFunction::output_names() const {
  return parts_->output_names;
}
const std::vector<Type>& TracedFunction::input_types() const { return parts_->input_types; }
const std::vector<Variable>& TracedFunction::variables() const { return parts_->variables; }
const Graph& TracedFunction::graph() const { return *parts_->graph; }

TracedFunction::Compiled& TracedFunction::compiled() const {
  std::call_once(compiled_->made, [&] {
    compiled_->jit.emplace(parts_->graph, parts_->options);
    compiled_->reach = internal::ReachOf(*parts_->graph);
  });
  return *compiled_;
}

// Its derivatives run it again, so it must give the same results and change nothing.
bool TracedFunction::StaysCompiledUnderTape(const Values& arguments) const {
  const TracedParts& function = *parts_;
  return CheckArguments(function, arguments).ok() && function.written.empty() &&
         function.captures.empty() && Context::Current()->replicas().device == 0 &&
         compiled().reach == internal::Reach::kInputs &&
         compiled().taped.Find(function, OperandsOf(function, arguments)) != nullptr;
}

Values TracedFunction::Call(const Values& arguments) const {
  const TracedParts& function = *parts_;
  if (!function.defaults.empty() &&
      arguments.size() + function.defaults.size() == function.input_names.size())
    return Call(WithDefaults(function, arguments));
  const size_t count = function.output_names.size();
  EagerContext* context = internal::CurrentEagerContext();
  if (absl::Status fits = CheckArguments(function, arguments); !fits.ok()) {
    // The other processes of a parallel device must hear of it, or they would wait for this one.
    const auto nothing = [](const internal::Site&, absl::Span<const Tensor>) {
      return std::vector<Tensor>();
    };
    if (context != nullptr && context->replicas().device != 0)
      context->Compute({ToValue(fits)}, compiled().reach, nothing).IgnoreError();
    return internal::Failures(count, fits);
  }
  if (context == nullptr) return ApplyOps(function, arguments);
  const std::vector<Variable> written = WrittenBy(function);
  const internal::WriteTurn turn(written);
  Values operands;
  std::shared_ptr<internal::TapedCalls::Derivatives> derivatives;
  if (context->is_taping()) {
    if (!StaysCompiledUnderTape(arguments)) return ApplyOps(function, arguments);
    operands = OperandsOf(function, arguments);
    derivatives = compiled().taped.Find(function, operands);
  } else if (!function.variables.empty() || !function.captures.empty()) {
    operands = internal::Both(internal::Both(arguments, internal::StoredValues(function.variables)),
                              function.captures);
  }
  Compiled& code = compiled();
  const auto run = [&](const internal::Site& site, absl::Span<const Tensor> inputs) {
    TensorsOr outputs = code.jit->Run(site, inputs);
    // The caller may reuse an argument's memory, which the graph may have passed through.
    if (outputs.ok()) internal::Unshare(*outputs, inputs.first(arguments.size()));
    return outputs;
  };
  absl::StatusOr<Values> results =
      context->Compute(operands.empty() ? arguments : operands, code.reach, run);
  if (!results.ok()) return internal::Failures(count, results.status());
  if (!written.empty())
    internal::StoreValues(written, internal::Some(*results, count, results->size()));
  results->resize(count);
  if (derivatives != nullptr) internal::TapedCalls::Record(derivatives, operands, *results);
  return *std::move(results);
}

absl::StatusOr<std::vector<GpuTensor>> TracedFunction::CallOnGpu(
    const std::vector<GpuTensor>& arguments) const {
  const TracedParts& function = *parts_;
  TRACEFUSE_RETURN_IF_ERROR(CheckArgumentCount(function, arguments.size()));
  if (arguments.empty()) return InvalidArgument("a call on a GPU needs an argument that is there");
  const std::string device = arguments[0].device();
  std::vector<Argument> types;
  std::vector<const void*> inputs;
  for (const GpuTensor& argument : arguments) {
    types.push_back({{argument.dtype(), argument.dims()}});
    TRACEFUSE_RETURN_IF_ERROR(CheckArgument(function, inputs.size(), types.back().type));
    if (argument.device() != device)
      return InvalidArgument("the arguments are on both ", device, " and ", argument.device());
    inputs.push_back(argument.data());
  }
  std::vector<Tensor> on_host;
  for (const Value& value :
       internal::Both(internal::StoredValues(function.variables), function.captures)) {
    TRACEFUSE_ASSIGN_OR_RETURN(on_host.emplace_back(), Read(value));
    types.push_back(Argument::ShapeOf(on_host.back()));
    inputs.push_back(on_host.back().data());
  }
  TRACEFUSE_ASSIGN_OR_RETURN(Callable* const callable, compiled().jit->ForDevice(device));
  if (!function.written.empty() || callable->has_state()) {
    return InvalidArgument(
        "a function that writes variables or draws random numbers without a key ",
        "takes only arguments in the host's memory");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const auto program, callable->PrepareWhole(types));
  std::vector<GpuTensor> results;
  std::vector<void*> outputs;
  for (const Value& result : program->whole().graph->results) {
    TRACEFUSE_ASSIGN_OR_RETURN(GpuTensor made,
                               GpuTensor::Allocate(result.dtype(), result.dims(), device));
    outputs.push_back(results.emplace_back(std::move(made)).data());
  }
  TRACEFUSE_RETURN_IF_ERROR(
      program->executable()->RunOnStream(inputs, outputs, TRACEFUSE_CUDA_LEGACY_STREAM));
  return results;
}

namespace internal {

GraphOr CheckedGraph(const TracedParts& function, const Values& operands) {
  if (function.is_checked) return function.graph;
  std::vector<Argument> arguments;
  for (Type& type : TypesOf(operands)) arguments.push_back({std::move(type)});
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr specialized,
                             SpecializeForGradients(*function.graph, arguments));
  return DensifyLists(specialized);
}

TracedFunctionPtr FailedFunction(absl::Status error) {
  return std::make_shared<TracedFunction>(TracedParts{.status = std::move(error)});
}

absl::Status CheckArguments(const TracedParts& function, const Values& arguments) {
  TRACEFUSE_RETURN_IF_ERROR(FirstFailure(arguments));
  TRACEFUSE_RETURN_IF_ERROR(CheckArgumentCount(function, arguments.size()));
  for (size_t i = 0; i < arguments.size(); ++i)
    TRACEFUSE_RETURN_IF_ERROR(CheckArgument(function, i, arguments[i].type()));
  return absl::OkStatus();
}

Values OperandsOf(const TracedParts& function, const Values& arguments) {
  Values operands = arguments;
  for (const Variable& variable : function.variables) operands.push_back(variable.Get());
  return Both(std::move(operands), function.captures);
}

Values ApplyOps(const TracedParts& function, const Values& arguments) {
  const size_t count = function.output_names.size();
  const Values operands = OperandsOf(function, arguments);
  const GraphOr graph = CheckedGraph(function, operands);
  if (!graph.ok()) return Failures(count, graph.status());
  Builder& builder = Builder::Current();
  // Under a guard, an eager op that fails ends the function, even if nothing reads its results.
  Values results;
  if (!builder.Guard([&] { results = builder.Inline(**graph, operands); })) return Failures(count);
  return TakeOutputs(function, std::move(results));
}

Values TakeOutputs(const TracedParts& function, Values results) {
  const size_t count = function.output_names.size();
  absl::Status status = FirstFailure(results);
  for (size_t i = 0; i < function.written.size() && status.ok(); ++i)
    status = function.variables[function.written[i]].Assign(results[count + i]);
  if (!status.ok()) return Failures(count, status);
  results.resize(count);
  return results;
}

}  // namespace internal
}  // namespace tracefuse
