#include "codegen/launch_log.h"

#include "codegen/plan/cost_model.h"
#include "codegen/plan/print.h"
#include "graph/base/status.h"

namespace tracefuse {

LaunchLog::LaunchLog(const plan::Program& program,
                     const std::vector<const plan::Kernel*>& launched) {
  for (const plan::Kernel* kernel : launched) {
    kernel_of_step_.push_back(static_cast<int>(kernels_.size()));
    if (kernel == nullptr) continue;
    KernelInfo info{Cat("k", kernels_.size()), Label(*kernel), OriginsOf(*kernel),
                    kernel->stages.back().boundary};
    for (const plan::Stage& stage : kernel->stages) info.flops += StageFlops(stage);
    for (plan::BufferId buffer : OperandsOf(program, *kernel)) {
      info.bytes += TouchedBytes(program, *kernel, buffer);
    }
    kernels_.push_back(std::move(info));
  }
}

void LaunchLog::Recording::Observe(void* self, int64_t step, int64_t start, int64_t end) {
  const auto* recording = static_cast<const Recording*>(self);
  recording->launches_->push_back({recording->log_.kernel_of_step_[step], start, end});
}

}  // namespace tracefuse
