#include "codegen/plan/gpu_model.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "codegen/plan/cost_model.h"

namespace tracefuse::plan {
namespace {

constexpr int kLeastSide = 16;
constexpr int kMostSide = 128;
// A thread's sums, in bytes, that leave it registers for everything else.
constexpr int kMostSumBytes = 256;
// Its epilogue is written out for each of them, so their number times its cycles bounds the code.
constexpr double kMostEpilogueCycles = 1200;
// Fetching an element into shared memory and reading it again, in multiply-adds.
constexpr double kFetchCost = 24;
// Terms that each thread must still have, for a second launch to pay.
constexpr int64_t kLeastPartTermsPerThread = 32;
// The levels that each part of a product must still have, and the parts that one map adds up.
constexpr int64_t kLeastPartDepth = 256;
constexpr int64_t kMostProductParts = 16;
// Steps of a scan that a thread, or a warp side by side, takes in a chunk.
constexpr int64_t kScanSteps = 64;
// Attention keeps two tiles of sums in registers.
constexpr int kMostAttentionRows = 64;
// A warp on tensor cores loads its fragments for this many rows or columns at once.
constexpr int kWarpSide = 16;
constexpr int kWarps = kGpuBlockThreads / kGpuWarpThreads;

// A line of 64 bytes is two steps of the tensor cores, and every thread must fetch a part of it.
int DepthOf(DType dtype) { return std::max(64 / SizeOf(dtype), kGpuBlockThreads / kLeastSide); }

// The squarest rectangles load the fewest fragments.
int WarpsDown(int rows, int columns) {
  int down = 1;
  while (down < kWarps && rows / down > columns * down / kWarps) down *= 2;
  return std::clamp(down, kWarps * kWarpSide / columns, rows / kWarpSide);
}

int SideFor(int64_t extent, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(extent, kLeastSide, most)));
}

// A row's scores must all be in one warp, which finds their largest by shuffles.
BlockTile ChooseAttentionTile(const Stage& stage, bool tensor_cores) {
  const Contraction& c = stage.contraction;
  BlockTile tile{.rows = SideFor(stage.extent(c.row), kMostAttentionRows),
                 .columns = SideFor(stage.extent(c.column), kMostSide),
                 .depth = DepthOf(stage.exprs[c.right].dtype)};
  while (tile.rows > kLeastSide &&
         stage.extent(c.batch) * CeilDiv(stage.extent(c.row), tile.rows) < kGpuAmpleBlocks)
    tile.rows /= 2;
  if (tensor_cores) {
    tile.rows = kWarps * kWarpSide;
    tile.warps_down = kWarps;
  }
  return tile;
}

}  // namespace

int64_t ChooseGpuReductionParts(int64_t points, int64_t terms) {
  // A point can have a block's threads to itself, or a share of them among its neighbours.
  const int64_t team = kGpuBlockThreads / std::min(points, kGpuLeastRun);
  if (points * terms <= kGpuMostBlockWork) return 1;
  return std::min(kGpuAmpleThreads / (points * team), terms / (team * kLeastPartTermsPerThread));
}

int64_t ChooseGpuProductPart(const Stage& stage) {
  const Contraction& c = stage.contraction;
  const int64_t depth = stage.extent(c.depth[0]);
  // Smaller tiles than this would occupy the GPU too, but fetch more than they multiply.
  constexpr int64_t kSide = kMostSide / 2;
  const int64_t tiles = stage.extent(c.batch) * CeilDiv(stage.extent(c.row), kSide) *
                        CeilDiv(stage.extent(c.column), kSide);
  const int64_t parts =
      std::min({kGpuAmpleBlocks / tiles, depth / kLeastPartDepth, kMostProductParts});
  return parts < 2 ? depth : RoundUp(CeilDiv(depth, parts), DepthOf(stage.exprs[c.right].dtype));
}

int64_t ChooseGpuScanChunk(DimsView folded) {
  const int64_t team = folded[2] == 1 ? kGpuWarpThreads : 1;
  const bool is_ample = folded[0] * folded[2] * team >= kGpuAmpleThreads;
  return is_ample || folded[1] <= 2 * kScanSteps * team ? folded[1] : kScanSteps * team;
}

std::optional<int64_t> LeastGpuUnits(const Stage& stage) {
  if (stage.kind != Stage::Kind::kMap || !stage.inner_loops.empty()) return std::nullopt;
  int64_t terms = 1;
  for (const Expr& expr : stage.exprs)
    terms = std::max(terms, ElementCount(stage.Extents(expr.vars)));
  return std::min(CeilDiv(stage.rows() * terms, kGpuMostBlockWork), kGpuAmpleBlocks);
}

int64_t ScratchBytes(const Program& program, const Kernel& kernel) {
  int64_t bytes = 0;
  for (size_t i = 0; i + 1 < kernel.stages.size(); ++i) {
    bytes += program.buffers[kernel.stages[i].stores[0].buffer].bytes();
  }
  return bytes;
}

BlockTile ChooseBlockTile(const Stage& stage, bool tensor_cores) {
  if (stage.is_attention()) return ChooseAttentionTile(stage, tensor_cores);
  const Contraction& c = stage.contraction;
  const DType dtype = stage.exprs[c.left].dtype;
  const int least_sums = tensor_cores ? kWarpSide * kWarpSide / kGpuWarpThreads : 1;
  BlockTile best;
  double least = std::numeric_limits<double>::infinity();
  for (int rows = kLeastSide; rows <= kMostSide; rows *= 2) {
    for (int columns = kLeastSide; columns <= kMostSide; columns *= 2) {
      const int sums = rows * columns / kGpuBlockThreads;
      const bool fits = sums * SizeOf(ComputeDType(dtype)) <= kMostSumBytes &&
                        sums * BodyCycles(stage) <= kMostEpilogueCycles &&
                        (SizeOf(dtype) <= 4 || std::max(rows, columns) < kMostSide);
      if (sums < least_sums || (!fits && sums > std::max(least_sums, 4))) continue;
      const double tiles = 1.0 * stage.extent(c.batch) * CeilDiv(stage.extent(c.row), rows) *
                           CeilDiv(stage.extent(c.column), columns);
      const double cost =
          std::max(1.0, tiles / kGpuAmpleBlocks) * (rows * columns + kFetchCost * (rows + columns));
      if (cost >= least) continue;
      least = cost;
      best = {.rows = rows, .columns = columns, .depth = DepthOf(dtype)};
    }
  }
  if (tensor_cores) best.warps_down = WarpsDown(best.rows, best.columns);
  return best;
}

}  // namespace tracefuse::plan
