// A graph that compiles itself for the devices and shapes that it is run on. Internal.
#pragma once

#include <map>
#include <mutex>

#include "tracing/driver/callable.h"
#include "tracing/functions/traced_function.h"

namespace tracefuse::internal {

// Any number of threads may run it at once.
class JitGraph {
 public:
  JitGraph(GraphPtr graph, JitOptions options)
      : graph_(std::move(graph)), options_(std::move(options)) {}
  // For an eager op, which neither the default options nor custom passes change.
  explicit JitGraph(GraphPtr graph) : graph_(std::move(graph)), custom_passes_(false) {}

  TensorsOr Run(const Site& site, absl::Span<const Tensor> inputs);
  absl::StatusOr<Callable*> ForDevice(absl::string_view device);

 private:
  GraphPtr graph_;
  JitOptions options_;
  bool custom_passes_ = true;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Callable>, std::less<>> by_device_;
  std::map<std::optional<int>, std::vector<Tensor>> counters_;  // By replica.
  std::mutex turn_;
};

// The cores that the thread which first asked could use.
int DefaultThreads();

}  // namespace tracefuse::internal
