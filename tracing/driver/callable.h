// A graph that can be called: where the driver, the executor and a device's compiler meet.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "codegen/any_size.h"
#include "runtime/executor.h"
#include "tracing/driver/driver.h"

namespace tracefuse {

// Compiles for each new set of input shapes, and keeps the most recent ones. On a CPU, dims that
// the module's inputs leave open compile for whole ranges of sizes instead. Calls from several
// threads are safe; if the graph has state, they take turns.
class Callable {
 public:
  // The module's nodes need not have been checked, and it needs no names.
  static absl::StatusOr<std::unique_ptr<Callable>> Create(Module module,
                                                          std::shared_ptr<Compiler> compiler,
                                                          PipelineOptions options = {});

  // One tensor per input gives one per output. State changes only if the call succeeds.
  TensorsOr Call(absl::Span<const Tensor> inputs, Timeline* timeline = nullptr);
  // The same for a caller that keeps the state itself, and gets the next after the outputs.
  TensorsOr Run(absl::Span<const Tensor> inputs_and_state, Timeline* timeline = nullptr);

  // One of the two is set.
  struct Compiled {
    std::shared_ptr<Executor> executor;
    std::shared_ptr<AnySizeProgram> any_size;

    std::vector<std::shared_ptr<Executable>> executables() const {
      return executor ? executor->executables() : std::vector{any_size->executable()};
    }
  };
  // Compiles ahead of a call.
  absl::StatusOr<std::shared_ptr<const Compiled>> Prepare(absl::Span<const Tensor> inputs);

  // One program for inputs of exactly these types, whose outputs have known shapes too. It names
  // any node that would need the host.
  absl::StatusOr<std::shared_ptr<const AnySizeProgram>> PrepareWhole(
      absl::Span<const Argument> inputs);

  const std::vector<StateValue>& state() const { return module_.state; }
  bool has_state() const { return !state().empty(); }

 private:
  using CompiledOr = absl::StatusOr<std::shared_ptr<const Compiled>>;

  Callable() = default;
  CompiledOr Specialize(absl::Span<const Tensor> inputs_and_state);
  // Null unless the model compiles as a whole for ranges that hold these sizes.
  std::shared_ptr<const Compiled> ForRanges(absl::Span<const Tensor> inputs_and_state);
  CompiledOr ForShapes(absl::Span<const Tensor> inputs_and_state,
                       SpecializationCache<const Compiled>& cache);
  absl::StatusOr<std::shared_ptr<AnySizeProgram>> CompileWhole(
      absl::Span<const Argument> arguments);
  // The module for these arguments, in which the state is just more of them.
  Module For(absl::Span<const Argument> arguments) const;

  Module module_;
  bool has_open_dims_ = false;
  PipelineOptions options_;
  std::shared_ptr<Compiler> compiler_;
  SpecializationCache<const Compiled> by_shapes_;
  SpecializationCache<const Compiled> by_ranges_;
  // For calls that the code for a range has refused. Other calls of those shapes never use it.
  SpecializationCache<const Compiled> after_refusals_;
  SpecializationCache<const AnySizeProgram> wholes_;
  std::mutex state_mutex_;
  std::vector<Tensor> state_;
};

}  // namespace tracefuse
