#include "tracing/eager/jit_graph.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <tuple>

#include "codegen/devices.h"
#include "graph/ops/seeding.h"
#include "runtime/core/pool.h"

namespace tracefuse::internal {
namespace {

// A call may run this many random ops before its numbers repeat another's.
constexpr int64_t kDrawsPerStream = int64_t{1} << 28;
// The same for the numbers that an op with a seed draws on one replica.
constexpr int64_t kDrawsPerReplica = int64_t{1} << 44;

// Where a call's counter of unseeded draws starts. A forked child goes on from a seed of its own.
int64_t TakeRandomStream() {
  static std::atomic<int64_t> next = [] {
    pthread_atfork(nullptr, nullptr, [] { next = SystemSeed(); });
    return SystemSeed();
  }();
  return next.fetch_add(kDrawsPerStream, std::memory_order_relaxed);
}

// Functions with the same options share a compiler, and so a thread pool.
absl::StatusOr<std::shared_ptr<Compiler>> SharedCompiler(absl::string_view device,
                                                         const JitOptions& options) {
  static std::mutex mutex;
  static auto* const compilers =
      new std::map<std::pair<std::string, DeviceOptions>, std::shared_ptr<Compiler>>;
  const DeviceOptions wanted{.level = options.cpu,
                             .threads = options.threads != 0 ? options.threads : DefaultThreads(),
                             .winograd = options.winograd,
                             .fma = options.fma,
                             .verify = options.verify,
                             .tf32 = options.tf32};
  const std::lock_guard lock(mutex);
  std::shared_ptr<Compiler>& compiler = (*compilers)[{std::string(device), wanted}];
  if (compiler == nullptr) {
    TRACEFUSE_ASSIGN_OR_RETURN(compiler, MakeCompiler(device, wanted));
  }
  return compiler;
}

}  // namespace

absl::StatusOr<Callable*> JitGraph::ForDevice(absl::string_view device) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_device_.find(device); found != by_device_.end())
    return found->second.get();
  TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Compiler> compiler, SharedCompiler(device, options_));
  PipelineOptions pipeline = ToPipelineOptions(options_);
  pipeline.custom_passes = custom_passes_;
  TRACEFUSE_ASSIGN_OR_RETURN(std::unique_ptr<Callable> callable,
                             Callable::Create(*graph_, std::move(compiler), std::move(pipeline)));
  return by_device_.emplace(device, std::move(callable)).first->second.get();
}

TensorsOr JitGraph::Run(const Site& site, absl::Span<const Tensor> inputs) {
  TRACEFUSE_ASSIGN_OR_RETURN(Callable* const callable,
                             ForDevice(site.device.empty() ? options_.device : site.device));
  if (!callable->has_state()) return callable->Call(inputs);

  // Variables are parameters already, so the state is counters. That of the random ops without
  // seeds starts somewhere new in each call. The others carry on from the call before, so calls
  // take turns. Replicas wait for each other and cannot, so each has counters of its own.
  const std::vector<StateValue>& state = callable->state();
  const bool carries_on = !std::ranges::all_of(state, &StateValue::is_system_seed);
  std::unique_lock turn(turn_, std::defer_lock);
  if (carries_on && !site.replica) turn.lock();
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  {
    const std::lock_guard lock(mutex_);
    std::vector<Tensor>& counters = counters_[site.replica];
    counters.resize(state.size(), Tensor::Scalar(site.replica.value_or(0) * kDrawsPerReplica));
    for (size_t i = 0; i < state.size(); ++i) {
      all.push_back(state[i].is_system_seed ? Tensor::Scalar(TakeRandomStream()) : counters[i]);
    }
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, callable->Specialize(all));
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Tensor> results, executor->Run(all));
  const std::lock_guard lock(mutex_);
  counters_[site.replica].assign(results.end() - std::ssize(state), results.end());
  results.resize(results.size() - state.size());
  return results;
}

PipelineOptions ToPipelineOptions(const JitOptions& options) {
  return {.constant_folding = options.constant_folding,
          .min_cluster_size = options.min_cluster_size,
          .disabled_passes = options.disabled_passes,
          .verify = options.verify};
}

int DefaultThreads() {
  static const int kThreads = tracefuse_usable_cores();
  return kThreads;
}

}  // namespace tracefuse::internal
