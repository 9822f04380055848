// Running one cluster: choosing between compiling and evaluating, and keeping what was compiled.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "graph/ir/clustered_graph.h"
#include "runtime/cache.h"
#include "runtime/executable.h"

namespace tracefuse {

// How clusters become executables.
struct Backend {
  // Gives a cluster's primitives. The graph is already specialised if it is of a static cluster.
  std::function<absl::StatusOr<GraphPtr>(const GraphPtr& cluster, absl::Span<const Argument>)>
      lower;
  std::shared_ptr<Compiler> compiler;
};

// What ran during one call, and when. A host op, or an evaluated cluster, counts as one kernel.
struct Timeline {
  struct Event {
    std::shared_ptr<const KernelInfo> kernel;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
  };

  int64_t Now() const {
    return (std::chrono::steady_clock::now() - origin) / std::chrono::nanoseconds(1);
  }

  std::chrono::steady_clock::time_point origin = std::chrono::steady_clock::now();
  std::vector<Event> events;
};

using TensorsOr = absl::StatusOr<std::vector<Tensor>>;

// Executable::Run, with its launches added to the timeline if there is one.
absl::Status RunTimed(const std::shared_ptr<Executable>& executable,
                      absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                      Timeline* timeline);

class ClusterRunner {
 public:
  // `is_alone` says that the cluster is its whole graph, and so is compiled however small it is.
  ClusterRunner(const Node& cluster, const Backend& backend, bool is_alone);

  ClusterKind kind() const { return kind_; }
  // For a cluster whose inputs' shapes are all known. It must come before any Run.
  absl::StatusOr<std::shared_ptr<Executable>> Prepare();
  TensorsOr Run(absl::Span<const Tensor> inputs, Timeline* timeline);

 private:
  struct Compiled {
    std::unique_ptr<Executable> executable;
    std::vector<Type> results;
  };

  absl::StatusOr<std::shared_ptr<Compiled>> Specialize(absl::Span<const Argument> arguments,
                                                       ClusterKind as);
  TensorsOr RunWhole(absl::Span<const Tensor> inputs, ClusterKind as, Timeline* timeline);
  TensorsOr Launch(const std::shared_ptr<Compiled>& compiled, absl::Span<const Tensor> inputs,
                   Timeline* timeline);
  TensorsOr RunInBatches(absl::Span<const Tensor> inputs, int64_t rows, Timeline* timeline);

  GraphPtr body_;
  const Backend& backend_;
  ClusterKind kind_;
  bool is_alone_;
  Dims by_value_;
  std::shared_ptr<KernelInfo> evaluated_;
  SpecializationCache<Compiled> cache_;
  std::shared_ptr<Compiled> prepared_;
};

}  // namespace tracefuse
