// The CPU back end, as the folders above see it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codegen/device_options.h"
#include "runtime/executable.h"

namespace tracefuse {

// The levels that this machine can run, oldest first, such as "x86-64-v2".
std::vector<std::string> HostCpuLevels();

// Compiles into this process. Its executables share one thread pool.
absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const DeviceOptions& options);

}  // namespace tracefuse
