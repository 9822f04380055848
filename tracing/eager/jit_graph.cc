#include "tracing/eager/jit_graph.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>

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

// Functions with the same options share a compiler.
absl::StatusOr<std::shared_ptr<Compiler>> SharedCompiler(const JitOptions& options) {
  static std::mutex mutex;
  static auto* const compilers = new std::map<JitOptions, std::shared_ptr<Compiler>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Compiler>& compiler = (*compilers)[options];
  if (compiler == nullptr) {
    TRACEFUSE_ASSIGN_OR_RETURN(compiler, MakeCompiler(options));
  }
  return compiler;
}

}  // namespace

absl::StatusOr<Callable*> JitGraph::ForDevice(absl::string_view device) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_device_.find(device); found != by_device_.end())
    return found->second.get();
  PipelineOptions options{.jit = options_, .custom_passes = custom_passes_};
  options.jit.device = std::string(device);
  if (options.jit.threads == 0) options.jit.threads = DefaultThreads();
  TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Compiler> compiler, SharedCompiler(options.jit));
  Module module{.graph = graph_};
  for (const Value& parameter : graph_->parameters) module.inputs.push_back({parameter.type()});
  TRACEFUSE_ASSIGN_OR_RETURN(
      std::unique_ptr<Callable> callable,
      Callable::Create(std::move(module), std::move(compiler), std::move(options)));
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
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Tensor> results, callable->Run(all));
  const std::lock_guard lock(mutex_);
  counters_[site.replica].assign(results.end() - std::ssize(state), results.end());
  results.resize(results.size() - state.size());
  return results;
}

int DefaultThreads() {
  static const int kThreads = tracefuse_usable_cores();
  return kThreads;
}

}  // namespace tracefuse::internal
