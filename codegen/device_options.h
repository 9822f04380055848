// What a user can ask of a back end. Each ignores what does not apply to it.
#pragma once

#include <compare>
#include <string>

namespace tracefuse {

struct DeviceOptions {
  std::string triple;  // Empty for this machine's.
  std::string level;   // One of CpuLevels(); empty for the best that this machine runs.
  int threads = 0;     // 0 for every core that the process may use.
  bool winograd = true;
  bool fma = false;     // Whether an elementwise `a * b + c` may round only once.
  bool verify = false;  // Whether each plan is checked.
  bool tf32 = false;    // Whether a GPU's float32 products may round their operands to 10 bits.
  // For tests: whether a level that this machine lacks is planned and emitted all the same, and its
  // vectors are left for LLVM to split.
  bool emulates_level = false;

  auto operator<=>(const DeviceOptions&) const = default;
};

}  // namespace tracefuse
