// The micro-kernel of products and dense convolutions, and the loops round it.
//
// For each tile of columns, the task's rows pass by a register tile at a time. That tile's weights
// are fetched once and then stay in the cache, and the sums never leave the registers.
#include <algorithm>

#include "codegen/cpu/emit.h"
#include "codegen/cpu/register_tile.h"
#include "codegen/emit/needed.h"
#include "codegen/emit/sums.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::cpu {
namespace {

using plan::Index;

// Multiply-adds in one trip of the innermost loop: enough to hide the loop's own instructions.
constexpr int kMostUnrolledProducts = 48;
constexpr int kMostUnrolledLevels = 4;
// Bytes ahead in a panel: eight levels, which outlast a load from L2.
constexpr int kPrefetchDistance = 512;

class MicroKernel {
 public:
  // `upcoming` is where this register tile's share of the next weights begins.
  MicroKernel(const plan::Stage& stage, const TileRows& rows, const ColumnTile& columns,
              ir::Value upcoming)
      : stage_(stage), c_(stage.contraction), rows_(rows), columns_(columns), upcoming_(upcoming) {
    Dims trips = stage.Extents(c_.depth);
    unroll_ = std::clamp(kMostUnrolledProducts / (c_.tile_rows * columns.vectors), 1,
                         kMostUnrolledLevels);
    if (!DigitsOf(stage, c_.depth.back()).empty()) unroll_ = 1;
    while (trips.back() % unroll_ != 0) --unroll_;
    trips.back() /= unroll_;
    blocks_ = ir::SumBlocks(stage.exprs[c_.left].dtype, trips, unroll_, plan::kLongestProductRun);
  }

  ir::Values Emit(const Body& body) const {
    const ir::Value zero = Broadcast(ir::Constant(stage_.exprs[c_.left].dtype, 0), stage_.lanes);
    return EmitLoop(body, 0, ir::Values(int64_t{c_.tile_rows} * columns_.vectors, zero));
  }

 private:
  ir::Values EmitLoop(const Body& body, size_t axis, const ir::Values& initial) const {
    const plan::VarId var = c_.depth[axis];
    const int64_t extent = stage_.extent(var);
    if (axis + 1 < c_.depth.size()) {
      const auto descend = [&](const Body& inner, const ir::Values& sums) {
        return EmitLoop(inner, axis + 1, sums);
      };
      return body.Loop(var, {0, extent}, 1, initial, descend, blocks_[axis]);
    }
    const int64_t trips = extent / unroll_;
    const ir::Needed levels(body, var);
    return ir::ForSum(levels.is_all() ? trips : levels.End(), trips, blocks_[axis], initial,
                      [&](ir::Value trip, ir::Values sums) {
                        Body inner = body;
                        const Index first = inner.Counter(trip, trips) * unroll_;
                        if (c_.prefetch_bytes > 0) Prefetch(inner.With(var, first), unroll_);
                        for (int i = 0; i < unroll_; ++i)
                          AddLevel(inner.With(var, first + i), sums);
                        return sums;
                      });
  }

  void Prefetch(Body body, int levels) const {
    const Index level = Linearize(stage_.At(c_.depth), stage_.Extents(c_.depth));
    const ir::Value next =
        Offset(upcoming_, DType::kUInt8, body.Evaluate(level * c_.prefetch_bytes));
    for (int64_t at = 0; at < levels * c_.prefetch_bytes; at += plan::kCacheLineBytes) {
      ir::Prefetch(Offset(next, DType::kUInt8, at), /*soon=*/false);
    }
  }

  // One outer product.
  void AddLevel(const Body& body, ir::Values& sums) const {
    ColumnTile readable = columns_;
    if (c_.right_is_packed) readable.last_lanes = stage_.lanes;
    ir::Values right;
    for (int v = 0; v < columns_.vectors; ++v)
      right.push_back(readable.At(body, v).Evaluate(c_.right));
    if (c_.streams_right) {
      const plan::Expr& panel = stage_.exprs[c_.right];
      for (int v = 0; v < columns_.vectors;
           v += plan::kCacheLineBytes / ir::CurrentTarget().vector_bytes) {
        ir::Prefetch(
            readable.At(body, v).Address(panel.buffer, panel.dtype,
                                         panel.index + kPrefetchDistance / SizeOf(panel.dtype)),
            /*soon=*/true);
      }
    }
    for (int row = 0; row < c_.tile_rows; ++row) {
      const ir::Value left = Broadcast(rows_.At(body, row).Evaluate(c_.left), stage_.lanes);
      for (int v = 0; v < columns_.vectors; ++v) {
        ir::Value& sum = sums[row * columns_.vectors + v];
        sum = MulAdd(left, right[v], sum);
      }
    }
  }

  const plan::Stage& stage_;
  const plan::Contraction& c_;
  const TileRows& rows_;
  const ColumnTile& columns_;
  ir::Value upcoming_;
  int unroll_;   // Levels in one trip of the innermost loop.
  Dims blocks_;  // For each loop of the depth.
};

// Where the packed weights after those of this tile of columns begin.
ir::Value NextWeights(Body body, const ColumnTile& columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const plan::Expr& right = stage.exprs[c.right];
  for (plan::VarId var : c.depth) body = body.With(var, 0);
  const int64_t depth = ElementCount(stage.Extents(c.depth));
  return body.With(c.column, columns.first)
      .Address(right.buffer, right.dtype, right.index + depth * columns.vectors * stage.lanes);
}

void EmitMatrix(const Body& body, Range rows, Range all_columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const int64_t depth = ElementCount(stage.Extents(c.depth));
  const ir::Needed needed(body, c.row);
  const bool has_holes = HasHoles(stage, c.row);
  if (has_holes) {
    rows = {needed.Rank(rows.begin), needed.Rank(rows.end)};
  } else if (!needed.is_all()) {
    // Too few rows for a register tile are made up with some that are not needed.
    const ir::Value end = Min(rows.end, needed.End());
    rows.end = Select(end > rows.begin, Max(end, rows.begin + c.tile_rows), rows.begin);
  }
  const bool is_static = !rows.begin.is_emitted() && !rows.end.is_emitted();
  const ir::Value tiles =
      is_static ? plan::CeilDiv(rows.end.integer() - rows.begin.integer(), c.tile_rows)
                : (rows.end - rows.begin + (c.tile_rows - 1)) / c.tile_rows;
  ForEachColumnTile(body, all_columns, [&](const Body& panel, const ColumnTile& columns) {
    const ir::Value next_weights = NextWeights(panel, columns);
    For(0, tiles, [&](ir::Value tile) {
      // The last tile repeats rows that are done, and stores the same values again.
      const ir::Value start = rows.begin + tile * c.tile_rows;
      Body inner = panel;
      const TileRows tile_rows =
          has_holes ? TileRows(inner, needed.Run(start, c.tile_rows, rows.end), stage.extent(c.row))
                    : inner.Counter(Min(start, rows.end - c.tile_rows),
                                    stage.extent(c.row) - c.tile_rows + 1);
      if (c.prefetches_epilogue) PrefetchEpilogue(inner, tile_rows, columns);
      const ir::Value upcoming =
          Offset(next_weights, DType::kUInt8, tile * (depth * c.prefetch_bytes));
      EmitEpilogue(inner, tile_rows, columns,
                   MicroKernel(stage, tile_rows, columns, upcoming).Emit(inner));
    });
  });
}

}  // namespace

void EmitProduct(const Body& body, Range rows, Range columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const int64_t height = stage.extent(c.row);
  const ir::Needed batches(body, c.batch);
  const auto emit_matrix = [&](ir::Value batch, Range own_rows) {
    const Body matrix = body.WithCounter(c.batch, batch);
    batches.IfHas(batch,
                  [&] { matrix.IfStageRuns([&] { EmitMatrix(matrix, own_rows, columns); }); });
  };
  if (stage.rows() == height || !rows.end.is_emitted()) {
    const Range each = stage.rows() == height ? rows : Range{0, height};
    ir::For(0, batches.End(), [&](ir::Value batch) { emit_matrix(batch, each); });
    return;
  }
  // The task's rows run on from one matrix into the next.
  const ir::Value first = rows.begin / height;
  const ir::Value end = (rows.end + (height - 1)) / height;
  For(first, batches.is_all() ? end : Min(end, batches.End()), [&](ir::Value batch) {
    const ir::Value origin = batch * height;
    emit_matrix(batch, {Max(rows.begin - origin, 0), Min(rows.end - origin, height)});
  });
}

}  // namespace tracefuse::cpu
