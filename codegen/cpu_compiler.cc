#include "codegen/cpu_compiler.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "codegen/assemble.h"
#include "codegen/emit/jit.h"
#include "codegen/launch_log.h"
#include "codegen/plan/planner.h"
#include "graph/base/interrupt.h"
#include "graph/base/status.h"
#include "runtime/thread_group.h"

namespace tracefuse {
namespace {

constexpr const char* kKernelPrefix = "kernel";

using Memory = std::unique_ptr<void, decltype([](void* memory) { std::free(memory); })>;

absl::StatusOr<Memory> Allocate(size_t bytes) {
  Memory memory(tracefuse_allocate(bytes));
  if (memory != nullptr) return memory;
  return absl::ResourceExhaustedError(Cat("not enough memory for ", bytes >> 20, " MiB"));
}

// A thread pool that starts when it is first needed. It serves one call at a time, and a call that
// finds it busy runs on its own thread, with the same results.
class SharedPool {
 public:
  explicit SharedPool(int threads) : threads_(threads) {}
  ~SharedPool() { tracefuse_pool_destroy(pool_); }
  SharedPool(const SharedPool&) = delete;
  SharedPool& operator=(const SharedPool&) = delete;

  int threads() const { return threads_; }

  // Null if there is none to be had.
  tracefuse_pool* Get() {
    std::call_once(started_,
                   [&] { pool_ = threads_ > 1 ? tracefuse_pool_create(threads_) : nullptr; });
    return pool_;
  }

 private:
  int threads_;
  std::once_flag started_;
  tracefuse_pool* pool_ = nullptr;
};

// Whatever their other options, compilers for one number of threads share them.
std::shared_ptr<SharedPool> PoolOf(int threads) {
  static std::mutex mutex;
  static auto* const pools = new std::map<int, std::weak_ptr<SharedPool>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<SharedPool> pool = (*pools)[threads].lock();
  if (pool == nullptr) (*pools)[threads] = pool = std::make_shared<SharedPool>(threads);
  return pool;
}

class CpuExecutable : public Executable {
 public:
  explicit CpuExecutable(std::shared_ptr<SharedPool> pool) : pool_(std::move(pool)) {}
  ~CpuExecutable() override { std::free(spare_workspace_.load()); }

  absl::Status Build(const plan::Program& program, const plan::Target& target) {
    Assembler assembler(kKernelPrefix);
    tables_ = assembler.Add(program, target);
    log_ = LaunchLog(program, std::exchange(tables_.launched, {}));
    TRACEFUSE_ASSIGN_OR_RETURN(constants_, Allocate(assembler.constant_bytes()));
    TRACEFUSE_ASSIGN_OR_RETURN(
        const std::vector<std::string> objects,
        assembler.Build(ir::Output::kObject, static_cast<std::byte*>(constants_.get())));
    TRACEFUSE_ASSIGN_OR_RETURN(code_, ir::LoadObjects(objects, assembler.symbols()));
    for (void* address : code_.addresses)
      entries_.push_back(reinterpret_cast<tracefuse_kernel>(address));
    program_ = tables_.Program();
    program_.kernels = entries_.data();
    return absl::OkStatus();
  }

  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                   std::vector<KernelLaunch>* launches) override {
    char message[TRACEFUSE_MESSAGE_BYTES];
    tracefuse_call call{.constants = constants_.get(),
                        .inputs = inputs.data(),
                        .outputs = outputs.data(),
                        .message = message,
                        .is_interrupted = IsInterrupted};
    const LaunchLog::Recording recording(log_, launches, call);
    int failed = 0;
    if (ThreadGroup* group = ThreadGroup::Current()) {
      TRACEFUSE_RETURN_IF_ERROR(group->Equip(program_, call));
      failed = tracefuse_program_run(&program_, &call);
    } else {
      TRACEFUSE_ASSIGN_OR_RETURN(failed, RunOnSharedPool(call));
    }
    if (failed == 2) return Interrupted();
    return failed != 0 ? absl::InvalidArgumentError(message) : absl::OkStatus();
  }

  absl::Span<const KernelInfo> kernels() const override { return log_.kernels(); }
  int64_t arena_bytes() const override { return program_.arena_bytes; }

 private:
  absl::StatusOr<int> RunOnSharedPool(tracefuse_call& call) {
    // Only the first call allocates, and one that overlaps another.
    Memory workspace(spare_workspace_.exchange(nullptr, std::memory_order_acquire));
    if (workspace == nullptr) {
      TRACEFUSE_ASSIGN_OR_RETURN(workspace,
                                 Allocate(tracefuse_workspace_bytes(&program_, pool_->threads())));
    }
    call.workspace = workspace.get();
    call.pool = program_.is_parallel != 0 ? pool_->Get() : nullptr;
    const int failed = tracefuse_program_run(&program_, &call);
    workspace.reset(spare_workspace_.exchange(workspace.release(), std::memory_order_acq_rel));
    return failed;
  }

  std::shared_ptr<SharedPool> pool_;
  Tables tables_;
  Memory constants_;
  ir::LoadedCode code_;
  std::vector<tracefuse_kernel> entries_;
  tracefuse_program program_{};
  LaunchLog log_;
  std::atomic<void*> spare_workspace_ = nullptr;
};

class CpuCompiler : public Compiler {
 public:
  CpuCompiler(const plan::Options& options, int threads)
      : options_(options), pool_(PoolOf(threads)) {}

  absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) override try {
    TRACEFUSE_ASSIGN_OR_RETURN(const plan::Program program, MakePlan(*primitives, options_));
    auto executable = std::make_unique<CpuExecutable>(pool_);
    TRACEFUSE_RETURN_IF_ERROR(executable->Build(program, options_.target));
    return executable;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("there is not enough memory to generate code");
  }

 private:
  plan::Options options_;
  std::shared_ptr<SharedPool> pool_;
};

}  // namespace

std::vector<std::string> HostCpuLevels() {
  std::vector<std::string> levels;
  for (const plan::Target& target : plan::AllTargets()) {
    if (RunsOnHost(target)) levels.emplace_back(target.level);
  }
  return levels;
}

absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const JitOptions& options,
                                                          bool emulates_level) {
  plan::Options planning{.jit = options};
  TRACEFUSE_ASSIGN_OR_RETURN(planning.target, plan::FindTarget("", options.cpu));
  if (emulates_level && !RunsOnHost(planning.target)) {
    TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target host, plan::FindTarget("", ""));
    planning.target.llvm_cpu = host.llvm_cpu;
    planning.target.llvm_features = host.llvm_features;
    planning.target.is_emulated = true;
  }
  if (!RunsOnHost(planning.target) && !emulates_level) {
    return InvalidArgument("this machine cannot run code for ", planning.target.level);
  }
  if (options.threads < 0 || options.threads > TRACEFUSE_MOST_THREADS) {
    return InvalidArgument("cannot use ", options.threads, " threads: the limit is ",
                           int{TRACEFUSE_MOST_THREADS});
  }
  return std::make_unique<CpuCompiler>(
      planning, options.threads > 0 ? options.threads : tracefuse_usable_cores());
}

}  // namespace tracefuse
