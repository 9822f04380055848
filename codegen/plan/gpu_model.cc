#include "codegen/plan/gpu_model.h"

#include <algorithm>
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

}  // namespace

int64_t ChooseGpuReductionParts(int64_t points, int64_t terms) {
  // A point can have a block's threads to itself, or a share of them among its neighbours.
  const int64_t team = kGpuBlockThreads / std::min(points, kGpuLeastRun);
  if (points * terms <= kGpuMostBlockWork) return 1;
  return std::min(kGpuAmpleThreads / (points * team), terms / (team * kLeastPartTermsPerThread));
}

std::optional<int64_t> LeastGpuUnits(const Program& program, const Stage& stage) {
  if (!stage.inner_loops.empty()) return std::nullopt;
  int64_t terms = 1;
  for (const Expr& expr : stage.exprs)
    terms = std::max(terms, ElementCount(stage.Extents(expr.vars)));
  if (stage.kind == Stage::Kind::kProduct) {
    // This leaves attention, whose right operands are small and differ from head to head.
    const Contraction& c = stage.contraction;
    const Expr& right = stage.exprs[c.right];
    terms = stage.extent(c.column);
    if (program.buffers[right.buffer].space == Buffer::Space::kConstant ||
        stage.loops.size() == 1 ||
        terms * stage.extent(c.depth[0]) * SizeOf(right.dtype) > kGpuMostRereadBytes) {
      return std::nullopt;
    }
  }
  return std::min(CeilDiv(stage.rows() * terms, kGpuMostBlockWork), kGpuAmpleBlocks);
}

int64_t LeastGpuTile(const Stage& stage, int64_t units) {
  if (stage.kind != Stage::Kind::kProduct) return 1;
  return std::min(CeilDiv(kGpuFusedProductRows * units, stage.rows()), units);
}

int64_t ScratchBytes(const Program& program, const Kernel& kernel) {
  int64_t bytes = 0;
  for (size_t i = 0; i + 1 < kernel.stages.size(); ++i) {
    bytes += program.buffers[kernel.stages[i].stores[0].buffer].bytes();
  }
  return bytes;
}

BlockTile ChooseBlockTile(const Stage& stage, int64_t fused_rows, bool tensor_cores) {
  const Contraction& c = stage.contraction;
  const DType dtype = stage.exprs[c.left].dtype;
  const int64_t height =
      fused_rows > 0 ? std::min(fused_rows, stage.extent(c.row)) : stage.extent(c.row);
  BlockTile best;
  double least = std::numeric_limits<double>::infinity();
  for (int rows = kLeastSide; rows <= (fused_rows > 0 ? 2 * kLeastSide : kMostSide); rows *= 2) {
    for (int columns = kLeastSide; columns <= kMostSide; columns *= 2) {
      const int sums = rows * columns / kGpuBlockThreads;
      // Each warp needs a whole 16 x 8 fragment.
      const bool fills_warps = !tensor_cores || (sums >= 4 && columns >= 2 * kLeastSide);
      const bool fits = sums * SizeOf(ComputeDType(dtype)) <= kMostSumBytes &&
                        sums * BodyCycles(stage) <= kMostEpilogueCycles &&
                        (SizeOf(dtype) <= 4 || std::max(rows, columns) < kMostSide);
      if (!fills_warps || (!fits && sums > 4)) continue;
      const double tiles = 1.0 * CeilDiv(height, rows) * CeilDiv(stage.extent(c.column), columns);
      const double rounds =
          fused_rows > 0 ? tiles : std::max(1.0, tiles * stage.extent(c.batch) / kGpuAmpleBlocks);
      const double cost = rounds * (rows * columns + kFetchCost * (rows + columns));
      if (cost >= least) continue;
      least = cost;
      best = {.rows = rows, .columns = columns, .tensor_cores = tensor_cores};
    }
  }
  // Deep enough that every thread fetches some of each operand, and no deeper than registers allow.
  const bool is_largest = std::min(best.rows, best.columns) == kMostSide;
  best.depth = tensor_cores ? 64 / SizeOf(dtype) : (is_largest ? 8 : 16);
  return best;
}

}  // namespace tracefuse::plan
