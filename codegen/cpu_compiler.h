// The CPU back end, as the folders above see it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/base/options.h"
#include "runtime/executable.h"

namespace tracefuse {

// The levels that this machine can run, oldest first, such as "x86-64-v2".
std::vector<std::string> HostCpuLevels();

// Compiles into this process. Its executables share one thread pool.
// For tests, `emulates_level` has a level that this machine lacks planned and emitted all the same,
// with its vectors left for LLVM to split.
absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const JitOptions& options,
                                                          bool emulates_level = false);

}  // namespace tracefuse
