// What this machine can do at best, to hold a kernel's rates against.
#pragma once

#include "codegen/cpu_compiler.h"

namespace tracefuse {

// Per second, on all the threads together.
struct Peaks {
  double flops = 0;         // Float32 multiply-adds on registers, each counted as two.
  double memory_bytes = 0;  // Read from an array that no cache holds.
};

// Takes a fraction of a second.
absl::StatusOr<Peaks> MeasurePeaks(const JitOptions& options);

}  // namespace tracefuse
