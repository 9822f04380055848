#include "codegen/gpu_compiler.h"

#include <cstring>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "codegen/assemble.h"
#include "codegen/emit/jit.h"
#include "codegen/gpu/occupancy.h"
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

absl::StatusOr<Gpu> Open(GpuName name, const tracefuse_gpu_model& model, const void* constants) {
  TRACEFUSE_ASSIGN_OR_RETURN(const tracefuse_cuda_driver driver, DriverOf(name));
  char message[TRACEFUSE_MESSAGE_BYTES];
  Gpu gpu(tracefuse_gpu_open(&driver, name.index, &model, constants, message));
  if (gpu == nullptr) return absl::UnavailableError(message);
  return gpu;
}

class GpuExecutable : public Executable {
 public:
  absl::Status Build(plan::Program program, GpuName name) {
    Assembler assembler("kernel");
    tables_ = assembler.Add(program, plan::GpuTarget());
    log_ = LaunchLog(program, std::exchange(tables_.launched, {}));
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor constants,
                               Tensor::Allocate(DType::kUInt8, {assembler.constant_bytes()}));
    names_ = assembler.symbols();
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<const char*> images,
                               MakeImages(assembler, constants.mutable_data()));
    for (const Assembler::Placement& placement : assembler.Placements()) {
      const size_t i = kernels_.size();
      kernels_.push_back({images[i], names_[i].c_str(), placement.shared_bytes});
    }
    steps_ = tables_.Program();
    program_ = {.program = &steps_,
                .port_bytes = tables_.port_bytes.data(),
                .input_count = tables_.input_count,
                .output_count = std::ssize(tables_.port_bytes) - tables_.input_count};
    model_ = {.kernels = kernels_.data(),
              .programs = &program_,
              .kernel_count = std::ssize(kernels_),
              .program_count = 1,
              .constant_bytes = constants.bytes()};
    TRACEFUSE_ASSIGN_OR_RETURN(gpu_, Open(name, model_, constants.data()));
    if (name.is_simulated) plan_ = std::move(program);
    return absl::OkStatus();
  }

  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                   std::vector<KernelLaunch>* launches) override {
    const std::scoped_lock lock(mutex_);
    return RunOnce(inputs, outputs, launches, nullptr);
  }

  absl::Status RunOnStream(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                           void* stream) override {
    const std::scoped_lock lock(mutex_);
    return RunOnce(inputs, outputs, nullptr, stream);
  }

  absl::Span<const KernelInfo> kernels() const override { return log_.kernels(); }
  int64_t arena_bytes() const override { return steps_.arena_bytes; }

 protected:
  // What the driver is to load for each kernel.
  virtual absl::StatusOr<std::vector<const char*>> MakeImages(const Assembler& assembler,
                                                              std::byte* constants) {
    TRACEFUSE_ASSIGN_OR_RETURN(modules_, assembler.Build(ir::Output::kAssembly, constants));
    std::vector<const char*> images;
    for (const Assembler::Placement& placement : assembler.Placements())
      images.push_back(modules_[placement.object].c_str());
    return images;
  }

  absl::Status RunOnce(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                       std::vector<KernelLaunch>* launches, void* stream) {
    char message[TRACEFUSE_MESSAGE_BYTES];
    tracefuse_call call{.inputs = inputs.data(),
                        .outputs = outputs.data(),
                        .message = message,
                        .is_interrupted = IsInterrupted};
    const LaunchLog::Recording recording(log_, launches, call);
    if (tracefuse_gpu_run(gpu_.get(), 0, &call, nullptr, stream) == 0) return absl::OkStatus();
    return IsInterrupted() ? Interrupted() : absl::InvalidArgumentError(message);
  }

  plan::Program plan_;  // Only the simulator keeps it.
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
  Gpu gpu_;  // It is the last member, since closing it waits for work that uses the others.
};

// A call runs twice, with the threads in opposite orders. One that records its launches counts
// their accesses instead.
class SimulatedExecutable : public GpuExecutable {
 public:
  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                   std::vector<KernelLaunch>* launches) override {
    const std::scoped_lock lock(mutex_);
    if (launches != nullptr) return Count(inputs, outputs, *launches);
    std::vector<std::string> results;
    for (const auto order : {gpu::ThreadOrder::kDescending, gpu::ThreadOrder::kAscending}) {
      // What the first run leaves behind must not hide a fault of the second.
      gpu::SimulatedDriver().synchronize_context();
      std::memset(tracefuse_gpu_arena(gpu_.get()), 0xFF, arena_bytes());
      gpu::SetSimulatedOrder(order);
      TRACEFUSE_RETURN_IF_ERROR(RunOnce(inputs, outputs, nullptr, nullptr));
      results.push_back(BytesOf(outputs));
    }
    if (results[0] == results[1]) return absl::OkStatus();
    return absl::InternalError("the results depend on the order of a GPU's threads");
  }

 private:
  absl::StatusOr<std::vector<const char*>> MakeImages(const Assembler& assembler,
                                                      std::byte* constants) override {
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> objects,
                               assembler.Build(ir::Output::kSimulation, constants));
    TRACEFUSE_ASSIGN_OR_RETURN(code_, ir::LoadObjects(objects, names_, gpu::SimulatorSymbols()));
    std::vector<const char*> images;
    for (const void* address : code_.addresses) images.push_back(static_cast<const char*>(address));
    return images;
  }

  absl::Status Count(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                     std::vector<KernelLaunch>& launches) {
    std::vector<GpuCounts> counts;
    gpu::SimulatedDriver().synchronize_context();
    gpu::SetSimulatedCounts(&counts);
    const absl::Cleanup stop = [] { gpu::SetSimulatedCounts(nullptr); };
    TRACEFUSE_RETURN_IF_ERROR(RunOnce(inputs, outputs, &launches, nullptr));
    TRACEFUSE_RETURN_IF_ERROR(FindResources());
    std::vector<int64_t> code_of_kernel;
    for (const tracefuse_step& step : tables_.steps) {
      if (step.kind <= TRACEFUSE_LAUNCH_HERE) code_of_kernel.push_back(step.target);
    }
    for (size_t i = 0; i < counts.size(); ++i) {
      const int kernel = launches[launches.size() - counts.size() + i].kernel;
      const tracefuse_gpu_kernel& code = kernels_[code_of_kernel[kernel]];
      if (const auto found = resources_->find(code.name); found != resources_->end()) {
        counts[i].registers = found->second.registers;
        counts[i].spilled_bytes = found->second.spilled_bytes;
        counts[i].occupancy = gpu::Occupancy(counts[i].registers, code.shared_bytes);
      }
      log_.SetCounts(kernel, counts[i]);
    }
    return absl::OkStatus();
  }

  // Without the CUDA Toolkit, it finds none.
  absl::Status FindResources() {
    if (resources_) return absl::OkStatus();
    resources_.emplace();
    Assembler assembler("kernel");
    assembler.Add(plan_, plan::GpuTarget());
    const auto modules = assembler.Build(ir::Output::kAssembly, nullptr);
    absl::Status status = modules.status();
    for (size_t i = 0; status.ok() && i < modules->size(); ++i) {
      auto found = gpu::AssembleForResources((*modules)[i]);
      status = found.status();
      if (found.ok()) resources_->merge(*found);
    }
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  std::string BytesOf(absl::Span<void* const> outputs) const {
    std::string bytes;
    for (size_t i = 0; i < outputs.size(); ++i) {
      bytes.append(static_cast<const char*>(outputs[i]),
                   tables_.port_bytes[tables_.input_count + i]);
    }
    return bytes;
  }

  std::optional<std::map<std::string, gpu::Resources>> resources_;
};

class GpuCompiler : public Compiler {
 public:
  GpuCompiler(JitOptions options, GpuName name, Gpu probe)
      : options_(std::move(options)), name_(name), probe_(std::move(probe)) {}

  absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) override {
    TRACEFUSE_ASSIGN_OR_RETURN(plan::Program program,
                               plan::MakePlan(*primitives, {plan::GpuTarget(), options_}));
    std::unique_ptr<GpuExecutable> executable = name_.is_simulated
                                                    ? std::make_unique<SimulatedExecutable>()
                                                    : std::make_unique<GpuExecutable>();
    TRACEFUSE_RETURN_IF_ERROR(executable->Build(std::move(program), name_));
    return executable;
  }

 private:
  JitOptions options_;
  GpuName name_;
  Gpu probe_;  // It keeps the device's context, which is slow to make, for the executables.
};

}  // namespace

std::optional<GpuName> GpuName::Parse(absl::string_view device) {
  GpuName name{.is_simulated = device == "cuda-sim"};
  const bool is_gpu = name.is_simulated || device == "cuda" ||
                      (absl::ConsumePrefix(&device, "cuda:") &&
                       absl::SimpleAtoi(device, &name.index) && name.index >= 0);
  return is_gpu ? std::optional(name) : std::nullopt;
}

std::string GpuName::text() const { return is_simulated ? "cuda-sim" : Cat("cuda:", index); }

absl::StatusOr<tracefuse_cuda_driver> DriverOf(GpuName gpu) {
  if (gpu.is_simulated) return gpu::SimulatedDriver();
  tracefuse_cuda_driver driver;
  if (const char* problem = tracefuse_cuda_load(&driver)) return absl::UnavailableError(problem);
  return driver;
}

absl::StatusOr<std::unique_ptr<Compiler>> MakeGpuCompiler(const JitOptions& options, GpuName gpu) {
  static constexpr tracefuse_gpu_model kNothing{};
  TRACEFUSE_ASSIGN_OR_RETURN(Gpu probe, Open(gpu, kNothing, nullptr));
  return std::make_unique<GpuCompiler>(options, gpu, std::move(probe));
}

}  // namespace tracefuse
