// The CPU back end, as the folders above see it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/executable.h"

namespace tracefuse {

struct CpuOptions {
  std::string triple;  // Empty for this machine's.
  std::string level;   // One of CpuLevels(); empty for the best that this machine runs.
  int threads = 0;     // 0 for every core that the process may use.
  bool winograd = true;
  bool verify = false;  // Whether each plan is checked.
  bool tf32 = false;    // Whether a GPU's float32 products may round their operands to 10 bits.
};

// The levels that this machine can run, oldest first, such as "x86-64-v2".
std::vector<std::string> HostCpuLevels();

// Compiles into this process. Its executables share one thread pool.
absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const CpuOptions& options);

}  // namespace tracefuse
