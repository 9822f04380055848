// The CUDA back end, as the folders above see it.
#pragma once

#include <memory>

#include "runtime/executable.h"

namespace tracefuse {

struct GpuOptions {
  bool simulated = false;  // Whether the kernels run on the host's fibers, and not on a GPU.
  bool verify = false;
  bool tf32 = false;  // Whether float32 products may round their operands to 10 bits.
};

// Without a driver or a GPU, this says which is missing.
absl::StatusOr<std::unique_ptr<Compiler>> MakeGpuCompiler(const GpuOptions& options);

}  // namespace tracefuse
