// A CUDA driver whose device is this process, so that `cuda-sim` goes through the real runtime.
#pragma once

#include "codegen/gpu/simulated_block.h"
#include "runtime/core/cuda_driver.h"

namespace tracefuse::gpu {

// A module's image is the address of one SimulatedKernel. As on a GPU, work that is put on a stream
// is only done once someone waits for it, so a missing wait shows. Device memory starts as NaNs,
// and ends at a page that may not be touched.
const tracefuse_cuda_driver& SimulatedDriver();

// For the launches that the calling thread waits for.
void SetSimulatedOrder(ThreadOrder order);
// Each of them adds its counts to the list, unless that is null.
void SetSimulatedCounts(std::vector<GpuCounts>* counts);

}  // namespace tracefuse::gpu
