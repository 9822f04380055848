// The CUDA back end, as the folders above see it.
#pragma once

#include <memory>
#include <optional>

#include "graph/base/options.h"
#include "runtime/core/cuda_driver.h"
#include "runtime/executable.h"

namespace tracefuse {

// What "cuda", "cuda:1" or "cuda-sim" names.
struct GpuName {
  bool is_simulated = false;  // It then needs no driver: the kernels run on the host's fibers.
  int index = 0;

  static std::optional<GpuName> Parse(absl::string_view device);
  std::string text() const;
  auto operator<=>(const GpuName&) const = default;
};

// Without a driver or such a GPU, these say which is missing.
absl::StatusOr<std::unique_ptr<Compiler>> MakeGpuCompiler(const JitOptions& options, GpuName gpu);
absl::StatusOr<tracefuse_cuda_driver> DriverOf(GpuName gpu);

}  // namespace tracefuse
