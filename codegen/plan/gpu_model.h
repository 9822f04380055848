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

// What one launch may have: PTX 7.0 gives a kernel 4 KiB of parameters, and every chip of level
// sm_80 or later gives a block at least 99 KiB of shared memory.
inline constexpr size_t kGpuMostOperands = 4096 / 8;
inline constexpr int64_t kGpuMostBlocks = (int64_t{1} << 31) - 1;
inline constexpr int64_t kGpuMostSharedBytes = 99 << 10;
// The rows of a fused kernel. With this much, two blocks still share a multiprocessor of sm_80.
inline constexpr double kGpuMostScratchBytes = 68 << 10;
// With no more than this, eight blocks share a multiprocessor.
inline constexpr double kGpuAmpleScratchBytes = 12 << 10;
inline constexpr size_t kGpuMostTransposedLoads = 2;
inline constexpr int64_t kGpuMostBlockSortedKeys = 2048;
// Updates that one thread per column visits in less time than the launches of a sort take.
inline constexpr int64_t kGpuMostOrderedUpdates = 64;

// Slices of a product's operands that are in shared memory or on their way there.
inline constexpr int kGpuPipelineStages = 3;
// The keys that attention takes at a time.
inline constexpr int kGpuAttentionKeys = 64;

// A dynamic batch has code for powers of two up to this, or until a call's buffers are this large.
inline constexpr int64_t kGpuLargestBatch = 4096;
inline constexpr int64_t kGpuAmpleBatchBytes = 256 << 20;

// Points times terms that a block of a fused kernel is given, and the most that it may be given
// before kernels of their own, on all multiprocessors, are faster.
inline constexpr int64_t kGpuBlockWork = 4096;
inline constexpr int64_t kGpuMostBlockWork = 16384;

// A square of one warp's width, with a column to spare so that its columns lie in all banks.
inline int64_t TransposeTileBytes(DType dtype) {
  return int64_t{kGpuWarpThreads} * (kGpuWarpThreads + 1) * SizeOf(dtype);
}

// The parts of a reduction of `terms` at each of `points`; fewer than two if it should stay whole.
int64_t ChooseGpuReductionParts(int64_t points, int64_t terms);

// The levels in each part of a product that has too few tiles to occupy the GPU; else its depth.
int64_t ChooseGpuProductPart(const Stage& stage);
// The terms in each chunk of a scan, given the elements before, along and after its axis.
int64_t ChooseGpuScanChunk(DimsView folded);
// In another order, a product of floats could overflow before it meets a zero.
inline bool IsScannedInOrder(DType dtype, Combiner combiner) {
  return IsFloat(dtype) && combiner == Combiner::kMul;
}

// Whether a stage may share a kernel with others, and the fewest units that it can then do with.
std::optional<int64_t> LeastGpuUnits(const Stage& stage);
// The whole size of a kernel's scratch buffers, of which a block holds its units' share.
int64_t ScratchBytes(const Program& program, const Kernel& kernel);

// The sizes of a product's tile. For attention, those of its second product.
BlockTile ChooseBlockTile(const Stage& stage, bool tensor_cores);

// The shared memory that a product's pipeline takes, with or without its left operand.
inline int64_t PipelineBytes(const BlockTile& tile, DType dtype, bool fetches_left = true) {
  return int64_t{kGpuPipelineStages} * ((fetches_left ? tile.rows : 0) + tile.columns) *
         tile.depth * SizeOf(dtype);
}

}  // namespace tracefuse::plan
