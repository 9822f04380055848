#include "tracing/driver/callable.h"

#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/seeding.h"
#include "passes/partition/cluster.h"

namespace tracefuse {
namespace {

std::vector<Argument> ShapesOf(absl::Span<const Tensor> tensors) {
  std::vector<Argument> arguments;
  for (const Tensor& tensor : tensors) arguments.push_back(Argument::ShapeOf(tensor));
  return arguments;
}

auto HasShapes(absl::Span<const Tensor> tensors) {
  return [tensors](absl::Span<const Argument> key) {
    return std::ranges::equal(key, tensors, [](const Argument& known, const Tensor& input) {
      return known.type.dtype == input.dtype() && known.type.shape.dims() == input.dims();
    });
  };
}

}  // namespace

absl::StatusOr<std::unique_ptr<Callable>> Callable::Create(Module module,
                                                           std::shared_ptr<Compiler> compiler,
                                                           PipelineOptions options) {
  std::unique_ptr<Callable> callable(new Callable);
  const auto is_open = [](const Argument& input) {
    return std::ranges::count(input.type.shape.dims(), kUnknownDim) > 0 ||
           Varies(input.type.shape.dims());
  };
  callable->has_open_dims_ =
      options.jit.device != "reference" && std::ranges::any_of(module.inputs, is_open);
  TRACEFUSE_ASSIGN_OR_RETURN(callable->module_,
                             CompileTo(Stage::kNormalized, std::move(module), options));
  for (const StateValue& value : callable->state()) {
    callable->state_.push_back(value.is_system_seed ? Tensor::Scalar(SystemSeed()) : value.initial);
  }
  callable->options_ = std::move(options);
  callable->compiler_ = std::move(compiler);
  return callable;
}

Module Callable::For(absl::Span<const Argument> arguments) const {
  return {.stage = Stage::kNormalized,
          .graph = module_.graph,
          .inputs = {arguments.begin(), arguments.end()}};
}

Callable::CompiledOr Callable::ForShapes(absl::Span<const Tensor> inputs_and_state,
                                         SpecializationCache<const Compiled>& cache) {
  const auto lower = [options = options_](const GraphPtr& cluster,
                                          absl::Span<const Argument> given) -> GraphOr {
    const auto is_known = [](const Value& parameter, const Argument& argument) {
      return parameter.shape().is_static() && !argument.value;
    };
    const bool is_specialized = std::ranges::equal(cluster->parameters, given, is_known);
    const Module part{is_specialized ? Stage::kOptimized : Stage::kNormalized,
                      cluster,
                      {given.begin(), given.end()}};
    TRACEFUSE_ASSIGN_OR_RETURN(const Module lowered, CompileTo(Stage::kLowered, part, options));
    return lowered.graph;
  };
  const std::vector<Argument> arguments = ShapesOf(inputs_and_state);
  return cache.GetOrMake(arguments, [&]() -> CompiledOr {
    TRACEFUSE_ASSIGN_OR_RETURN(const Module clustered,
                               CompileTo(Stage::kClustered, For(arguments), options_));
    TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Executor> executor,
                               Executor::Create(clustered.graph, {lower, compiler_}));
    return std::make_shared<const Compiled>(std::move(executor));
  });
}

absl::StatusOr<std::shared_ptr<AnySizeProgram>> Callable::CompileWhole(
    absl::Span<const Argument> arguments) {
  // Sizes that depend on data are left to the host, which needs no bounds for them.
  TRACEFUSE_ASSIGN_OR_RETURN(Module module, CompileTo(Stage::kOptimized, For(arguments), options_));
  module.input_names.resize(arguments.size());
  module.output_names.resize(module.graph->results.size());
  TRACEFUSE_ASSIGN_OR_RETURN(WholeGraph whole, LowerWhole(std::move(module), options_));
  TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Executable> executable,
                             compiler_->Compile(whole.graph));
  return std::make_shared<AnySizeProgram>(std::move(whole), std::move(executable),
                                          options_.jit.device != "cpu");
}

absl::StatusOr<std::shared_ptr<const AnySizeProgram>> Callable::PrepareWhole(
    absl::Span<const Argument> inputs) {
  return wholes_.GetOrMake(inputs, [&]() -> absl::StatusOr<std::shared_ptr<const AnySizeProgram>> {
    TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<const AnySizeProgram> program, CompileWhole(inputs));
    if (program->whole().output_sizes.empty()) return program;
    return InvalidArgument("the shape of a result depends on data, so it needs the host");
  });
}

std::shared_ptr<const Callable::Compiled> Callable::ForRanges(
    absl::Span<const Tensor> inputs_and_state) {
  const auto arguments = WithRanges(module_.inputs, inputs_and_state);
  const auto varies = [](const Argument& each) { return Varies(each.type.shape.dims()); };
  if (!arguments || std::ranges::none_of(*arguments, varies)) return nullptr;
  const CompiledOr compiled = by_ranges_.GetOrMake(*arguments, [&]() -> CompiledOr {
    absl::StatusOr<std::shared_ptr<AnySizeProgram>> program = CompileWhole(*arguments);
    if (absl::IsCancelled(program.status())) return program.status();
    return std::make_shared<const Compiled>(nullptr, std::move(program).value_or(nullptr));
  });
  return compiled.ok() && (*compiled)->any_size ? *compiled : nullptr;
}

Callable::CompiledOr Callable::Specialize(absl::Span<const Tensor> inputs_and_state) {
  if (auto known = by_shapes_.Find(HasShapes(inputs_and_state))) return known;
  const std::shared_ptr<const Compiled> any_size =
      has_open_dims_ ? ForRanges(inputs_and_state) : nullptr;
  if (any_size == nullptr) return ForShapes(inputs_and_state, by_shapes_);
  return any_size;
}

Callable::CompiledOr Callable::Prepare(absl::Span<const Tensor> inputs) {
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  const std::lock_guard lock(state_mutex_);
  all.insert(all.end(), state_.begin(), state_.end());
  return Specialize(all);
}

TensorsOr Callable::Run(absl::Span<const Tensor> inputs_and_state, Timeline* timeline) {
  TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<const Compiled> compiled,
                             Specialize(inputs_and_state));
  if (compiled->any_size) {
    TensorsOr results = compiled->any_size->Run(inputs_and_state, timeline);
    // Code for a range refuses a few sizes that are valid, such as a dim that broadcasts only when
    // it is 1. Code for these very sizes has the last word.
    if (!absl::IsInvalidArgument(results.status())) return results;
    TRACEFUSE_ASSIGN_OR_RETURN(compiled, ForShapes(inputs_and_state, after_refusals_));
  }
  return compiled->executor->Run(inputs_and_state, timeline);
}

TensorsOr Callable::Call(absl::Span<const Tensor> inputs, Timeline* timeline) {
  if (!has_state()) return Run(inputs, timeline);
  const std::lock_guard lock(state_mutex_);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  all.insert(all.end(), state_.begin(), state_.end());
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Tensor> results, Run(all, timeline));
  std::move(results.end() - std::ssize(state_), results.end(), state_.begin());
  results.resize(results.size() - state_.size());
  return results;
}

}  // namespace tracefuse
