// Runs the blocks of a kernel that was compiled for the host, with one fiber for each thread.
//
// A warp runs on until it reaches a barrier, and each of its threads until it needs the others. So
// whatever a missing barrier would let happen on a GPU does happen here, in one order or the other.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "runtime/executable.h"

namespace tracefuse::gpu {

using SimulatedKernel = void (*)(void** parameters);

enum class ThreadOrder : uint8_t { kAscending, kDescending };

// What such a kernel imports, by name.
std::map<std::string, void*> SimulatorSymbols();

// Fails if threads part ways at a barrier or a shuffle, move a misaligned vector, or write past
// their shared memory. Shared memory starts as NaNs. Launches from several threads take turns.
// If `counts` is given, the accesses of a few blocks, spread over the grid, are added to it.
absl::Status SimulateLaunch(SimulatedKernel kernel, void** parameters, int64_t blocks,
                            int64_t shared_bytes, ThreadOrder order, GpuCounts* counts = nullptr);

}  // namespace tracefuse::gpu
