// Counts what a warp's memory accesses would cost on a GPU.
#pragma once

#include <vector>

#include "runtime/executable.h"

namespace tracefuse::gpu {

// What one thread does in a request.
struct Access {
  const void* instruction;
  uintptr_t address;
  int bytes;  // At most 16, and a divisor of the address.
  int lane;
  bool is_shared;
  bool is_store;
};

// Takes all that a warp did between two points at which its threads met, each thread's in order.
// The n-th time that threads run an instruction is taken to be one request.
void CountRequests(const std::vector<Access>& accesses, GpuCounts& counts);

}  // namespace tracefuse::gpu
