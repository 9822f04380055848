#include "tracing/program.h"

#include <atomic>
#include <tuple>

#include "codegen/devices.h"
#include "runtime/core/pool.h"

namespace tracefuse::internal {
namespace {

// A call may run this many random ops before its numbers repeat another's.
constexpr int64_t kDrawsPerStream = int64_t{1} << 28;

// Functions with the same options share a compiler, and so a thread pool.
absl::StatusOr<std::shared_ptr<Compiler>> SharedCompiler(absl::string_view device,
                                                         const JitOptions& options) {
  static std::mutex mutex;
  static auto* const compilers =
      new std::map<std::pair<std::string, DeviceOptions>, std::shared_ptr<Compiler>>;
  const DeviceOptions wanted{.level = options.cpu,
                             .threads = options.threads != 0 ? options.threads : DefaultThreads(),
                             .winograd = options.winograd,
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

absl::StatusOr<Callable*> Program::ForDevice(absl::string_view device) {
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

TensorsOr Program::Run(const Site& site, absl::Span<const Tensor> inputs) {
  TRACEFUSE_ASSIGN_OR_RETURN(Callable* const callable,
                             ForDevice(site.device.empty() ? options_.device : site.device));
  if (!callable->has_state()) return callable->Call(inputs);

  // Variables are parameters already, so the only state is the random ops' counter. Each call
  // starts it somewhere new instead of waiting for the one before, which replicas could not.
  const int64_t stream = site.random_stream ? *site.random_stream : TakeRandomStreams(1);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  all.push_back(
      Tensor::Scalar(static_cast<int64_t>(static_cast<uint64_t>(stream) * kDrawsPerStream)));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, callable->Specialize(all));
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Tensor> results, executor->Run(all));
  results.pop_back();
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

int64_t TakeRandomStreams(int count) {
  static std::atomic<int64_t> next = 0;
  return next.fetch_add(count, std::memory_order_relaxed);
}

}  // namespace tracefuse::internal
