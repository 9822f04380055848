#include "tracing/driver/callable.h"

#include <algorithm>

#include "graph/ops/seeding.h"

namespace tracefuse {

absl::StatusOr<std::unique_ptr<Callable>> Callable::Create(const Graph& graph,
                                                           std::shared_ptr<Compiler> compiler,
                                                           PipelineOptions options,
                                                           const VariableReader& read_variable) {
  std::unique_ptr<Callable> callable(new Callable);
  TRACEFUSE_ASSIGN_OR_RETURN(callable->pure_, Normalize(graph, read_variable, options));
  for (const StateValue& value : callable->pure_.state) {
    callable->state_.push_back(value.is_system_seed ? Tensor::Scalar(SystemSeed()) : value.initial);
  }
  callable->options_ = std::move(options);
  callable->compiler_ = std::move(compiler);
  return callable;
}

absl::StatusOr<std::shared_ptr<Executor>> Callable::Specialize(
    absl::Span<const Tensor> inputs_and_state) {
  const auto fits = [&](absl::Span<const Argument> key) {
    return std::ranges::equal(
        key, inputs_and_state, [](const Argument& known, const Tensor& input) {
          return known.type.dtype == input.dtype() && known.type.shape.dims() == input.dims();
        });
  };
  if (std::shared_ptr<Executor> executor = executors_.Find(fits)) return executor;
  std::vector<Argument> arguments;
  for (const Tensor& input : inputs_and_state) arguments.push_back(Argument::ShapeOf(input));
  return executors_.GetOrMake(arguments, [&] { return MakeExecutor(arguments); });
}

absl::StatusOr<std::shared_ptr<Executor>> Callable::MakeExecutor(
    absl::Span<const Argument> arguments) const {
  const auto lower = [options = options_](const GraphPtr& cluster,
                                          absl::Span<const Argument> given) -> GraphOr {
    const auto is_known = [](const Value& parameter, const Argument& argument) {
      return parameter.shape().is_static() && !argument.value;
    };
    if (std::ranges::equal(cluster->parameters, given, is_known))
      return ToPrimitives(cluster, options);
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr specialized, Optimize(cluster, given, options));
    return ToPrimitives(specialized, options);
  };
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr optimized, Optimize(pure_.graph, arguments, options_));
  TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr clustered, Partition(optimized, options_));
  return Executor::Create(std::move(clustered), {lower, compiler_});
}

absl::StatusOr<std::shared_ptr<Executor>> Callable::Prepare(absl::Span<const Tensor> inputs) {
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  const std::lock_guard lock(state_mutex_);
  all.insert(all.end(), state_.begin(), state_.end());
  return Specialize(all);
}

TensorsOr Callable::Call(absl::Span<const Tensor> inputs, Timeline* timeline) {
  if (!has_state()) {
    TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, Specialize(inputs));
    return executor->Run(inputs, timeline);
  }
  const std::lock_guard lock(state_mutex_);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  all.insert(all.end(), state_.begin(), state_.end());
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, Specialize(all));
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Tensor> results, executor->Run(all, timeline));
  std::move(results.end() - std::ssize(state_), results.end(), state_.begin());
  results.resize(results.size() - state_.size());
  return results;
}

}  // namespace tracefuse
