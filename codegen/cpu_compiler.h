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
};

// The levels that this machine can run, oldest first, such as "x86-64-v2".
std::vector<std::string> HostCpuLevels();

// Compiles into this process. Its executables share one thread pool.
absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(const CpuOptions& options);

enum class CodeFormat { kPlan, kMlir, kLlvm, kAssembly };

// One stage of what a graph of primitives compiles to, as text.
absl::StatusOr<std::string> DumpCode(GraphPtr primitives, const CpuOptions& options,
                                     CodeFormat format);

}  // namespace tracefuse
