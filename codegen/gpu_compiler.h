// The CUDA back end, as the folders above see it.
#pragma once

#include <memory>

#include "graph/base/options.h"
#include "runtime/executable.h"

namespace tracefuse {

// Without a driver or a GPU, this says which is missing. If `simulated`, it needs neither: the
// kernels run on the host's fibers.
absl::StatusOr<std::unique_ptr<Compiler>> MakeGpuCompiler(const JitOptions& options,
                                                          bool simulated);

}  // namespace tracefuse
