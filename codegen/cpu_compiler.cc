#include "codegen/cpu_compiler.h"

#include <atomic>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "codegen/cpu/assemble.h"
#include "codegen/ir/jit.h"
#include "codegen/plan/cost_model.h"
#include "codegen/plan/planner.h"
#include "codegen/plan/print.h"
#include "graph/interrupt.h"
#include "graph/status.h"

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

  // Null if there is none to be had. Release must follow any other result.
  tracefuse_pool* Acquire() {
    if (threads_ == 1 || busy_.exchange(true, std::memory_order_acquire)) return nullptr;
    if (pool_ == nullptr) pool_ = tracefuse_pool_create(threads_);
    if (pool_ != nullptr) return pool_;
    Release();
    return nullptr;
  }
  void Release() { busy_.store(false, std::memory_order_release); }

 private:
  int threads_;
  std::atomic<bool> busy_ = false;
  tracefuse_pool* pool_ = nullptr;
};

KernelInfo Describe(const plan::Program& program, const plan::Kernel& kernel, size_t number) {
  KernelInfo info{Cat("k", number), Label(kernel), OriginsOf(kernel),
                  kernel.stages.back().boundary};
  for (const plan::Stage& stage : kernel.stages) info.flops += StageFlops(stage);
  for (plan::BufferId buffer : OperandsOf(program, kernel)) {
    info.bytes += TouchedBytes(program, kernel, buffer);
  }
  return info;
}

class CpuExecutable : public Executable {
 public:
  explicit CpuExecutable(std::shared_ptr<SharedPool> pool) : pool_(std::move(pool)) {}
  ~CpuExecutable() override { std::free(spare_workspace_.load()); }

  absl::Status Build(const plan::Program& program, const plan::Target& target) {
    cpu::Assembler assembler(kKernelPrefix);
    tables_ = assembler.Add(program, target);
    for (const plan::Kernel* kernel : std::exchange(tables_.launched, {})) {
      kernel_of_step_.push_back(static_cast<int>(kernels_.size()));
      if (kernel != nullptr) kernels_.push_back(Describe(program, *kernel, kernels_.size()));
    }
    TRACEFUSE_ASSIGN_OR_RETURN(constants_, Allocate(assembler.constant_bytes()));
    TRACEFUSE_ASSIGN_OR_RETURN(
        const std::vector<std::string> objects,
        assembler.Build(ir::Output::kObject, static_cast<std::byte*>(constants_.get())));
    TRACEFUSE_ASSIGN_OR_RETURN(code_, ir::LoadObjects(objects, assembler.symbols()));
    for (void* address : code_.addresses)
      entries_.push_back(reinterpret_cast<tracefuse_kernel>(address));
    program_ = tables_.sizes;
    program_.steps = tables_.steps.data();
    program_.operands = tables_.operands.data();
    program_.kernels = entries_.data();
    program_.messages = tables_.messages.data();
    return absl::OkStatus();
  }

  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                   std::vector<KernelLaunch>* launches) override {
    // Only the first call allocates, and one that overlaps another.
    Memory workspace(spare_workspace_.exchange(nullptr, std::memory_order_acquire));
    if (workspace == nullptr) {
      TRACEFUSE_ASSIGN_OR_RETURN(workspace,
                                 Allocate(tracefuse_workspace_bytes(&program_, pool_->threads())));
    }
    char message[TRACEFUSE_MESSAGE_BYTES];
    Observer observer{this, launches};
    const tracefuse_call call{.constants = constants_.get(),
                              .inputs = inputs.data(),
                              .outputs = outputs.data(),
                              .workspace = workspace.get(),
                              .pool = program_.is_parallel != 0 ? pool_->Acquire() : nullptr,
                              .message = message,
                              .observe = launches != nullptr ? &Observe : nullptr,
                              .observer = &observer,
                              .is_interrupted = IsInterrupted};
    const int failed = tracefuse_program_run(&program_, &call);
    if (call.pool != nullptr) pool_->Release();
    workspace.reset(spare_workspace_.exchange(workspace.release(), std::memory_order_acq_rel));
    if (failed == 2) return Interrupted();
    return failed != 0 ? absl::InvalidArgumentError(message) : absl::OkStatus();
  }

  absl::Span<const KernelInfo> kernels() const override { return kernels_; }
  int64_t arena_bytes() const override { return program_.arena_bytes; }

 private:
  struct Observer {
    const CpuExecutable* executable;
    std::vector<KernelLaunch>* launches;
  };

  static void Observe(void* data, int64_t step, int64_t start, int64_t end) {
    const auto* observer = static_cast<const Observer*>(data);
    observer->launches->push_back({observer->executable->kernel_of_step_[step], start, end});
  }

  std::shared_ptr<SharedPool> pool_;
  cpu::Tables tables_;
  Memory constants_;
  ir::LoadedCode code_;
  std::vector<tracefuse_kernel> entries_;
  tracefuse_program program_{};
  std::vector<KernelInfo> kernels_;
  std::vector<int> kernel_of_step_;
  std::atomic<void*> spare_workspace_ = nullptr;
};

class CpuCompiler : public Compiler {
 public:
  CpuCompiler(const plan::Options& options, int threads)
      : options_(options), pool_(std::make_shared<SharedPool>(threads)) {}

  absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) override {
    TRACEFUSE_ASSIGN_OR_RETURN(const plan::Program program, MakePlan(*primitives, options_));
    auto executable = std::make_unique<CpuExecutable>(pool_);
    TRACEFUSE_RETURN_IF_ERROR(executable->Build(program, options_.target));
    return executable;
  }

 private:
  plan::Options options_;
  std::shared_ptr<SharedPool> pool_;
};

absl::StatusOr<plan::Options> PlanOptions(const CpuOptions& options) {
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target target,
                             plan::FindTarget(options.triple, options.level));
  return plan::Options{.target = target, .winograd = options.winograd};
}

}  // namespace

std::vector<std::string> HostCpuLevels() {
  std::vector<std::string> levels;
  for (const plan::Target& target : plan::AllTargets()) {
    if (RunsOnHost(target)) levels.emplace_back(target.level);
  }
  return levels;
}

absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const CpuOptions& options) {
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Options planning, PlanOptions(options));
  if (!RunsOnHost(planning.target)) {
    return InvalidArgument("this machine cannot run code for ", planning.target.level);
  }
  if (options.threads < 0 || options.threads > TRACEFUSE_MOST_THREADS) {
    return InvalidArgument("cannot use ", options.threads, " threads: the limit is ",
                           int{TRACEFUSE_MOST_THREADS});
  }
  return std::make_unique<CpuCompiler>(
      planning, options.threads > 0 ? options.threads : tracefuse_usable_cores());
}

absl::StatusOr<std::string> DumpCode(GraphPtr primitives, const CpuOptions& options,
                                     CodeFormat format) {
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Options planning, PlanOptions(options));
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Program program, MakePlan(*primitives, planning));
  if (format == CodeFormat::kPlan) return ToString(program);
  cpu::Assembler assembler(kKernelPrefix);
  assembler.Add(program, planning.target);
  if (format == CodeFormat::kMlir) return assembler.MlirText();
  const ir::Output output = format == CodeFormat::kLlvm ? ir::Output::kLlvm : ir::Output::kAssembly;
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                             assembler.Build(output, nullptr));
  return absl::StrJoin(parts, "\n");
}

}  // namespace tracefuse
