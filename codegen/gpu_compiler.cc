#include "codegen/gpu_compiler.h"

#include <mutex>

#include "codegen/assemble.h"
#include "codegen/emit/jit.h"
#include "codegen/gpu/simulated_driver.h"
#include "codegen/launch_log.h"
#include "codegen/plan/planner.h"
#include "graph/base/interrupt.h"
#include "graph/base/status.h"
#include "runtime/core/gpu.h"

namespace tracefuse {
namespace {

using Gpu =
    std::unique_ptr<tracefuse_gpu, decltype([](tracefuse_gpu* gpu) { tracefuse_gpu_close(gpu); })>;

absl::StatusOr<Gpu> Open(bool simulated, const tracefuse_gpu_model& model, const void* constants) {
  char message[TRACEFUSE_MESSAGE_BYTES];
  Gpu gpu(tracefuse_gpu_open(simulated ? &gpu::SimulatedDriver() : nullptr, &model, constants,
                             message));
  if (gpu == nullptr) return absl::UnavailableError(message);
  return gpu;
}

class GpuExecutable : public Executable {
 public:
  explicit GpuExecutable(bool simulated) : simulated_(simulated) {}

  absl::Status Build(const plan::Program& program) {
    Assembler assembler("kernel");
    tables_ = assembler.Add(program, plan::GpuTarget());
    log_ = LaunchLog(program, std::exchange(tables_.launched, {}));
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor constants,
                               Tensor::Allocate(DType::kUInt8, {assembler.constant_bytes()}));
    TRACEFUSE_ASSIGN_OR_RETURN(
        modules_, assembler.Build(simulated_ ? ir::Output::kSimulation : ir::Output::kAssembly,
                                  constants.mutable_data()));
    names_ = assembler.symbols();
    if (simulated_) {
      TRACEFUSE_ASSIGN_OR_RETURN(
          code_, ir::LoadObjects(std::exchange(modules_, {}), names_, gpu::SimulatorSymbols()));
    }
    for (const Assembler::Placement& placement : assembler.Placements()) {
      const size_t i = kernels_.size();
      kernels_.push_back({simulated_ ? static_cast<const char*>(code_.addresses[i])
                                     : modules_[placement.object].c_str(),
                          names_[i].c_str(), placement.shared_bytes});
    }
    steps_ = tables_.Program();
    program_ = {&steps_, tables_.port_bytes.data()};
    model_ = {.kernels = kernels_.data(),
              .programs = &program_,
              .kernel_count = std::ssize(kernels_),
              .program_count = 1,
              .input_count = tables_.input_count,
              .output_count = std::ssize(tables_.port_bytes) - tables_.input_count,
              .constant_bytes = constants.bytes()};
    TRACEFUSE_ASSIGN_OR_RETURN(gpu_, Open(simulated_, model_, constants.data()));
    return absl::OkStatus();
  }

  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                   std::vector<KernelLaunch>* launches) override {
    const std::scoped_lock lock(mutex_);
    if (!simulated_) return RunOnce(inputs, outputs, launches);
    gpu::SetSimulatedOrder(gpu::ThreadOrder::kDescending);
    TRACEFUSE_RETURN_IF_ERROR(RunOnce(inputs, outputs, nullptr));
    const std::string first = BytesOf(outputs);
    gpu::SetSimulatedOrder(gpu::ThreadOrder::kAscending);
    TRACEFUSE_RETURN_IF_ERROR(RunOnce(inputs, outputs, launches));
    if (BytesOf(outputs) == first) return absl::OkStatus();
    return absl::InternalError("the results depend on the order of a GPU's threads");
  }

  absl::Span<const KernelInfo> kernels() const override { return log_.kernels(); }
  int64_t arena_bytes() const override { return steps_.arena_bytes; }

 private:
  absl::Status RunOnce(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                       std::vector<KernelLaunch>* launches) {
    char message[TRACEFUSE_MESSAGE_BYTES];
    tracefuse_call call{.inputs = inputs.data(),
                        .outputs = outputs.data(),
                        .message = message,
                        .is_interrupted = IsInterrupted};
    const LaunchLog::Recording recording(log_, launches, call);
    if (tracefuse_gpu_run(gpu_.get(), 0, &call) == 0) return absl::OkStatus();
    return IsInterrupted() ? Interrupted() : absl::InvalidArgumentError(message);
  }

  std::string BytesOf(absl::Span<void* const> outputs) const {
    std::string bytes;
    for (size_t i = 0; i < outputs.size(); ++i) {
      bytes.append(static_cast<const char*>(outputs[i]),
                   tables_.port_bytes[tables_.input_count + i]);
    }
    return bytes;
  }

  bool simulated_;
  Tables tables_;
  LaunchLog log_;
  std::vector<std::string> modules_;
  std::vector<std::string> names_;
  ir::LoadedCode code_;
  std::vector<tracefuse_gpu_kernel> kernels_;
  tracefuse_program steps_{};
  tracefuse_gpu_program program_{};
  tracefuse_gpu_model model_{};
  std::mutex mutex_;
  Gpu gpu_;
};

class GpuCompiler : public Compiler {
 public:
  GpuCompiler(JitOptions options, bool simulated, Gpu probe)
      : options_(std::move(options)), simulated_(simulated), probe_(std::move(probe)) {}

  absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) override {
    TRACEFUSE_ASSIGN_OR_RETURN(const plan::Program program,
                               plan::MakePlan(*primitives, {plan::GpuTarget(), options_}));
    auto executable = std::make_unique<GpuExecutable>(simulated_);
    TRACEFUSE_RETURN_IF_ERROR(executable->Build(program));
    return executable;
  }

 private:
  JitOptions options_;
  bool simulated_;
  Gpu probe_;  // It keeps the device's context, which is slow to make, for the executables.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Compiler>> MakeGpuCompiler(const JitOptions& options,
                                                          bool simulated) {
  static constexpr tracefuse_gpu_model kNothing{};
  TRACEFUSE_ASSIGN_OR_RETURN(Gpu probe, Open(simulated, kNothing, nullptr));
  return std::make_unique<GpuCompiler>(options, simulated, std::move(probe));
}

}  // namespace tracefuse
