// The planner's tuning constants and estimates for GPUs. They follow from the sizes of NVIDIA's
// recent chips, and have not been measured on one.
#pragma once

#include "codegen/plan/program.h"
#include "runtime/core/gpu.h"

namespace tracefuse::plan {

inline constexpr int kGpuWarpThreads = 32;
inline constexpr int kGpuBlockThreads = TRACEFUSE_GPU_BLOCK_THREADS;
// Blocks that give each multiprocessor one, and threads that hide the latency of memory.
inline constexpr int64_t kGpuAmpleBlocks = 128;
inline constexpr int64_t kGpuAmpleThreads = 4 * kGpuAmpleBlocks * kGpuBlockThreads;

// Elements that a thread loads at once, and the points that must be left to make that worthwhile.
inline constexpr int kGpuMostLanes = 4;
inline constexpr int64_t kGpuLeastVectorPoints = 1024;
// Elements in a row that use a whole 32-byte sector of memory.
inline constexpr int64_t kGpuLeastRun = 8;
// Terms that a thread reduces by itself, for its shuffles to pay.
inline constexpr int64_t kGpuLeastTermsPerThread = 4;
// Rows or columns below which a product is bound by memory, and runs as reductions.
inline constexpr int64_t kGpuLeastProductSide = 8;
// As kLongestProductRun. A thread has no registers to spare for a second tile of totals, so only
// products far deeper than a layer's get one.
inline constexpr int64_t kGpuLongestProductRun = 8192;

// Shared memory. Every chip of level sm_80 or later gives a block at least 99 KiB, and a stage's
// own tiles take up to 28 of them in a fused kernel.
inline constexpr int64_t kGpuMostSharedBytes = 99 << 10;
inline constexpr double kGpuMostScratchBytes = 68 << 10;
// With no more than this, eight blocks share a multiprocessor.
inline constexpr double kGpuAmpleScratchBytes = 12 << 10;
inline constexpr size_t kGpuMostTransposedLoads = 2;
inline constexpr int64_t kGpuMostBlockSortedKeys = 4096;

// Points times terms that a block of a fused kernel is given, and the most that it may be given
// before kernels of their own, on all multiprocessors, are faster.
inline constexpr int64_t kGpuBlockWork = 4096;
inline constexpr int64_t kGpuMostBlockWork = 16384;
// The rows that a block gives a product in a fused kernel, and the most bytes of the right operand
// that every such block may read again.
inline constexpr int64_t kGpuFusedProductRows = 16;
inline constexpr int64_t kGpuMostRereadBytes = 256 << 10;

// A square of one warp's width, with a column to spare so that its columns lie in all banks.
inline int64_t TransposeTileBytes(DType dtype) {
  return int64_t{kGpuWarpThreads} * (kGpuWarpThreads + 1) * SizeOf(dtype);
}

// The parts of a reduction of `terms` at each of `points`; fewer than two if it should stay whole.
int64_t ChooseGpuReductionParts(int64_t points, int64_t terms);

// Whether a stage may share a kernel with others, and the fewest units that it can then do with.
std::optional<int64_t> LeastGpuUnits(const Program& program, const Stage& stage);
// The fewest of a fused kernel's `units` that a block must take, for this stage to run well.
int64_t LeastGpuTile(const Stage& stage, int64_t units);
// The whole size of a kernel's scratch buffers, of which a block holds its units' share.
int64_t ScratchBytes(const Program& program, const Kernel& kernel);

// The sizes of a product's tile. `fused_rows` are those that a block is given, or 0 if it is alone.
BlockTile ChooseBlockTile(const Stage& stage, int64_t fused_rows, bool tensor_cores);

}  // namespace tracefuse::plan
