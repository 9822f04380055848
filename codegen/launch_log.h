// Describes an executable's kernels, and records their launches for a profile.
#pragma once

#include <vector>

#include "codegen/plan/program.h"
#include "runtime/core/program.h"
#include "runtime/executable.h"

namespace tracefuse {

class LaunchLog {
 public:
  LaunchLog() = default;
  // `launched` has the plan's launch or native loop for each step of the table, or null.
  LaunchLog(const plan::Program& program, const std::vector<const plan::Step*>& launched);

  absl::Span<const KernelInfo> kernels() const { return kernels_; }
  void SetCounts(int kernel, const GpuCounts& counts) { kernels_[kernel].counts = counts; }

  // While it lives, `call` adds its launches to `launches`, unless that is null.
  class Recording {
   public:
    Recording(const LaunchLog& log, std::vector<KernelLaunch>* launches, tracefuse_call& call)
        : log_(log), launches_(launches) {
      call.observe = launches != nullptr ? &Observe : nullptr;
      call.observer = this;
    }

   private:
    static void Observe(void* self, int64_t step, int64_t start, int64_t end);

    const LaunchLog& log_;
    std::vector<KernelLaunch>* launches_;
  };

 private:
  std::vector<KernelInfo> kernels_;
  std::vector<int> kernel_of_step_;
};

}  // namespace tracefuse
