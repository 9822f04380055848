// Running a clustered graph: host ops and control flow here, and clusters through a back end.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/cluster_runner.h"
#include "runtime/kernels.h"

namespace tracefuse {

// Calls from several threads are safe.
class Executor {
 public:
  // Compiles the static clusters outside control flow. The others wait until they first run.
  static absl::StatusOr<std::shared_ptr<Executor>> Create(GraphPtr clustered, Backend backend);

  TensorsOr Run(absl::Span<const Tensor> arguments, Timeline* timeline = nullptr);

  const Graph& graph() const { return *graph_; }
  // What Create() compiled.
  const std::vector<std::shared_ptr<Executable>>& executables() const { return executables_; }
  // If nothing runs on the host: the executable, whose buffers are the graph's inputs and results.
  Executable* whole() const { return is_whole_ ? executables_[0].get() : nullptr; }

 private:
  Executor(GraphPtr clustered, Backend backend);

  TensorsOr RunGraph(const Graph& graph, absl::Span<const Tensor> arguments, Timeline* timeline);
  TensorsOr RunNode(const Node& node, std::vector<Tensor> inputs, Timeline* timeline);

  GraphPtr graph_;
  Backend backend_;
  bool is_whole_ = false;
  std::unordered_map<const Node*, std::unique_ptr<ClusterRunner>> clusters_;
  std::unordered_map<const Node*, std::shared_ptr<const KernelInfo>> host_kernels_;
  std::unordered_map<const Node*, BoundKernel> custom_kernels_;
  std::vector<std::shared_ptr<Executable>> executables_;
};

}  // namespace tracefuse
