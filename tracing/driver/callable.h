// A graph that can be called: where the passes, the executor and a device's compiler meet.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "passes/pipeline.h"
#include "runtime/executor.h"

namespace tracefuse {

// Specialises and compiles for each new set of input shapes, and keeps the most recent ones. Calls
// from several threads are safe; if the graph has state, they take turns.
class Callable {
 public:
  // `graph` has its parameters, results and effects set. Its nodes need not have been checked.
  static absl::StatusOr<std::unique_ptr<Callable>> Create(
      const Graph& graph, std::shared_ptr<Compiler> compiler, PipelineOptions options = {},
      const VariableReader& read_variable = nullptr);

  // One tensor per parameter gives one per result. State changes only if the call succeeds.
  TensorsOr Call(absl::Span<const Tensor> inputs, Timeline* timeline = nullptr);

  // Compiles ahead of a call. The executor takes and gives the state after the graph's own values.
  absl::StatusOr<std::shared_ptr<Executor>> Prepare(absl::Span<const Tensor> inputs);
  // The same, for a caller that keeps the state itself.
  absl::StatusOr<std::shared_ptr<Executor>> Specialize(absl::Span<const Tensor> inputs_and_state);

  const std::vector<StateValue>& state() const { return pure_.state; }
  bool has_state() const { return !pure_.state.empty(); }

 private:
  Callable() = default;
  absl::StatusOr<std::shared_ptr<Executor>> MakeExecutor(
      absl::Span<const Argument> arguments) const;

  PureGraph pure_;
  PipelineOptions options_;
  std::shared_ptr<Compiler> compiler_;
  SpecializationCache<Executor> executors_;
  std::mutex state_mutex_;
  std::vector<Tensor> state_;
};

}  // namespace tracefuse
