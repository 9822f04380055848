// What a kernel takes of a multiprocessor, by the CUDA Toolkit's ptxas.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace tracefuse::gpu {

struct Resources {
  int registers = 0;  // Per thread.
  int spilled_bytes = 0;
};

// By kernel, for sm_80. NotFound without the Toolkit.
absl::StatusOr<std::map<std::string, Resources>> AssembleForResources(const std::string& ptx);

// The share of the threads of a multiprocessor of sm_80 that such blocks can fill.
double Occupancy(int registers, int64_t shared_bytes);

}  // namespace tracefuse::gpu
