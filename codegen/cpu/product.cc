// The micro-kernel of products and dense convolutions, and the loops round it.
//
// For each tile of columns, the task's rows pass by a register tile at a time. That tile's weights
// are fetched once and then stay in the cache, and the sums never leave the registers.
#include <algorithm>

#include "codegen/cpu/emit.h"
#include "codegen/cpu/multiply.h"
#include "codegen/cpu/register_tile.h"
#include "codegen/emit/needed.h"
#include "codegen/emit/sums.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::cpu {
namespace {

using plan::Index;

// Multiply-adds in one trip of the innermost loop: enough to hide the loop's own instructions.
constexpr int kMostUnrolledProducts = 48;
constexpr int kMostUnrolledSteps = 4;
// Bytes ahead in a panel: eight levels, which outlast a load from L2.
constexpr int kPrefetchDistance = 512;

// The loops over the depth, for one register tile.
class DepthLoops {
 public:
  // `upcoming` is where this register tile's share of the next weights begins.
  DepthLoops(const plan::Stage& stage, const TileRows& rows, const ColumnTile& columns,
             ir::Value upcoming)
      : stage_(stage),
        c_(stage.contraction),
        rows_(rows),
        columns_(columns),
        readable_(columns),
        upcoming_(upcoming),
        loops_(c_.depth) {
    if (c_.right_is_packed) readable_.last_lanes = stage.lanes;
    if (c_.narrow != nullptr) narrow_.emplace(*c_.narrow, rows_.count(), columns.vectors);
    if (c_.levels_per_step() > 1) loops_.pop_back();
    Dims trips = stage.Extents(loops_);
    const double multiplies = c_.narrow != nullptr ? c_.narrow->multiplies : 1;
    unroll_ = std::clamp(
        static_cast<int>(kMostUnrolledProducts / (multiplies * rows_.count() * columns.vectors)), 1,
        kMostUnrolledSteps);
    // LLVM would add the steps' integer products to each other first, and run out of registers.
    if (narrow_ && c_.narrow->instructions > c_.narrow->multiplies) unroll_ = 1;
    // An engine would load for all the steps first, and run out of them too.
    if (ir::CurrentTarget().IsWasm()) unroll_ = 1;
    // This one gathers the sums of a trip's steps in 16 bits.
    if (narrow_ && c_.narrow->method == plan::MicroKernel::Method::kNibbles)
      unroll_ = kMostUnrolledSteps;
    if (!DigitsOf(stage, loops_.back()).empty()) unroll_ = 1;
    while (trips.back() % unroll_ != 0) --unroll_;
    trips.back() /= unroll_;
    blocks_ = ir::SumBlocks(TotalDType(), trips, int64_t{unroll_} * c_.levels_per_step(),
                            plan::kLongestProductRun);
  }

  ir::Values Emit(const Body& body) const {
    if (narrow_ && c_.block_term == plan::kNone)
      return narrow_->Finish(EmitLoop(body, 0, narrow_->Zeros()));
    const ir::Value zero = Broadcast(ir::Constant(TotalDType(), 0), stage_.lanes);
    const ir::Values zeros(int64_t{rows_.count()} * columns_.vectors, zero);
    if (c_.uses_sum == plan::kNone) return EmitLoop(body, 0, zeros);
    return Either(~UsesAnySum(body), zeros, [&](bool is_hidden, const ir::Values&) {
      return is_hidden ? zeros : EmitLoop(body, 0, zeros);
    });
  }

 private:
  ir::Value UsesAnySum(const Body& body) const {
    ir::Value any = ir::Constant(DType::kBool, 0);
    for (int i = 0; i < rows_.count() * columns_.vectors; ++i) {
      any = any | columns_.At(rows_.At(body, i / columns_.vectors), i % columns_.vectors)
                      .Evaluate(c_.uses_sum);
    }
    return AnyLane(any);
  }

  // The trips of the innermost loop that any of the rows needs.
  Range NeededTrips(const Body& body, int64_t all) const {
    const ir::Needed levels(body, loops_.back());
    const ir::Value end = levels.is_all() ? all : levels.End();
    if (c_.first_level == plan::kNone) return {0, end};
    ir::Value first = rows_.At(body, 0).Evaluate(c_.first_level);
    ir::Value last = rows_.At(body, 0).Evaluate(c_.last_level);
    for (int row = 1; row < rows_.count(); ++row) {
      first = Min(first, rows_.At(body, row).Evaluate(c_.first_level));
      last = Max(last, rows_.At(body, row).Evaluate(c_.last_level));
    }
    // Rows that only make up a tile may have any numbers.
    const ir::Value begin = Clamp(Cast(first, ir::kIndex) / unroll_, 0, end);
    return {begin, Clamp(Cast(last, ir::kIndex) / unroll_ + 1, begin, end)};
  }

  DType TotalDType() const {
    if (c_.block_term != plan::kNone) return DType::kFloat32;
    return narrow_ ? c_.narrow->sum() : stage_.exprs[c_.left].dtype;
  }

  ir::Values EmitLoop(const Body& body, size_t axis, const ir::Values& initial) const {
    if (axis + 1 == loops_.size())
      return c_.block_term == plan::kNone ? EmitSteps(body, initial) : AddBlock(body, initial);
    const auto descend = [&](const Body& inner, const ir::Values& sums) {
      return EmitLoop(inner, axis + 1, sums);
    };
    return body.Loop(loops_[axis], {0, stage_.extent(loops_[axis])}, 1, initial, descend,
                     blocks_[axis]);
  }

  ir::Values AddBlock(const Body& body, ir::Values totals) const {
    const ir::Values sums = narrow_->Finish(EmitSteps(body, narrow_->Zeros()));
    for (int i = 0; i < sums.size(); ++i) {
      totals[i] = columns_.At(rows_.At(body, i / columns_.vectors), i % columns_.vectors)
                      .WithAccumulator(sums[i])
                      .Accumulate(Combiner::kAdd, totals[i], c_.block_term);
    }
    return totals;
  }

  ir::Values EmitSteps(const Body& body, const ir::Values& initial) const {
    const plan::VarId var = loops_.back();
    const int64_t trips = stage_.extent(var) / unroll_;
    const Range needed = NeededTrips(body, trips);
    const bool starts_late = needed.begin.is_emitted();
    return ir::ForSum(starts_late ? needed.end - needed.begin : needed.end, trips, blocks_.back(),
                      initial, [&](ir::Value trip, ir::Values sums) {
                        Body inner = body;
                        const Index first =
                            inner.Counter(starts_late ? trip + needed.begin : trip, trips) *
                            unroll_;
                        if (c_.prefetch_bytes > 0) PrefetchNext(inner.With(var, first));
                        if (narrow_) AddNarrowSteps(inner, first, sums);
                        for (int i = 0; i < unroll_ && !narrow_; ++i)
                          AddLevel(inner.With(var, first + i), sums);
                        return sums;
                      });
  }

  void PrefetchNext(Body body) const {
    const Index step = Linearize(stage_.At(loops_), stage_.Extents(loops_));
    const ir::Value next =
        Offset(upcoming_, DType::kUInt8, body.Evaluate(step * c_.prefetch_bytes));
    for (int64_t at = 0; at < unroll_ * c_.prefetch_bytes; at += plan::kCacheLineBytes) {
      ir::Prefetch(Offset(next, DType::kUInt8, at), /*soon=*/false);
    }
  }

  ir::Value RightAddress(const Body& body, int vector) const {
    const plan::Expr& panel = stage_.exprs[c_.right];
    return body.With(c_.column, columns_.first + int64_t{vector} * stage_.lanes)
        .Address(panel.buffer, panel.dtype, panel.index);
  }

  // Asks for a later line of each panel.
  void PrefetchAhead(const Body& body) const {
    for (int v = 0; v < columns_.vectors && c_.streams_right;
         v += plan::kCacheLineBytes / ir::CurrentTarget().vector_bytes) {
      ir::Prefetch(Offset(RightAddress(body, v), DType::kUInt8, kPrefetchDistance), /*soon=*/true);
    }
  }

  // One outer product.
  void AddLevel(const Body& body, ir::Values& sums) const {
    ir::Values right;
    for (int v = 0; v < columns_.vectors; ++v)
      right.push_back(readable_.At(body, v).Evaluate(c_.right));
    PrefetchAhead(body);
    for (int row = 0; row < rows_.count(); ++row) {
      const ir::Value left = Broadcast(rows_.At(body, row).Evaluate(c_.left), stage_.lanes);
      for (int v = 0; v < columns_.vectors; ++v) {
        ir::Value& sum = sums[row * columns_.vectors + v];
        sum = MulAdd(left, right[v], sum);
      }
    }
  }

  void AddNarrowSteps(const Body& body, const Index& first, ir::Values& sums) const {
    const int levels = c_.levels_per_step();
    const auto at = [&](int level) {
      const Body step = body.With(loops_.back(), first + level / levels);
      return levels > 1 ? step.With(c_.depth.back(), level % levels) : step;
    };
    // A line of a panel has a word's levels, or more than one plain number of each column.
    for (int level = 0; level < unroll_ * levels; level += 32 / c_.narrow->right_bits)
      PrefetchAhead(at(level));
    const plan::Expr& left = stage_.exprs[c_.left];
    const auto left_at = [&](int row, int level) {
      return rows_.At(at(level), row).Address(left.buffer, left.dtype, left.index);
    };
    const auto right_at = [&](int vector, int level) { return RightAddress(at(level), vector); };
    if (c_.saturates == plan::kNone) return narrow_->Add(left_at, right_at, unroll_, sums);
    ir::Value any;
    for (int v = 0; v < columns_.vectors;
         v += plan::kCacheLineBytes / ir::CurrentTarget().vector_bytes) {
      const ir::Value own =
          at(0).With(c_.column, columns_.first + int64_t{v} * stage_.lanes).Evaluate(c_.saturates);
      any = v == 0 ? own : any | own;
    }
    narrow_->AddGuarded(left_at, right_at, any, sums);
  }

  const plan::Stage& stage_;
  const plan::Contraction& c_;
  const TileRows& rows_;
  const ColumnTile& columns_;
  ColumnTile readable_;  // With the padding of packed weights.
  ir::Value upcoming_;
  std::vector<plan::VarId> loops_;
  std::optional<NarrowTile> narrow_;
  int unroll_;   // Steps in one trip of the innermost loop.
  Dims blocks_;  // For each loop.
};

// Where the packed weights after those of this tile of columns begin.
ir::Value NextWeights(Body body, const ColumnTile& columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const plan::Expr& right = stage.exprs[c.right];
  for (plan::VarId var : c.depth) body = body.With(var, 0);
  const ir::Value own =
      body.With(c.column, columns.first).Address(right.buffer, right.dtype, right.index);
  return Offset(own, DType::kUInt8,
                Steps(stage) * columns.vectors * StepBytes(stage, ir::CurrentTarget()));
}

void EmitMatrix(const Body& body, Range rows, Range all_columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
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
    const auto emit = [&](ir::Value tile, ir::Value start, int count) {
      Body inner = panel;
      const TileRows own =
          has_holes ? TileRows(inner, needed.Run(start, count, rows.end), stage.extent(c.row))
                    : TileRows(inner.Counter(Min(start, rows.end - count),
                                             stage.extent(c.row) - count + 1),
                               count);
      if (c.prefetches_epilogue) PrefetchEpilogue(inner, own, columns);
      const ir::Value upcoming =
          Offset(next_weights, DType::kUInt8, tile * (Steps(stage) * c.prefetch_bytes));
      EmitEpilogue(inner, own, columns, DepthLoops(stage, own, columns, upcoming).Emit(inner));
    };
    // Without short tiles, the last repeats rows that are done, and stores the same values again.
    const bool has_short_tiles = is_static && c.short_tiles > 0;
    const ir::Value tall = has_short_tiles ? tiles.integer() - c.short_tiles : tiles;
    For(0, tall, [&](ir::Value tile) { emit(tile, rows.begin + tile * c.tile_rows, c.tile_rows); });
    if (!has_short_tiles) return;
    For(tall, tiles,
        [&](ir::Value tile) { emit(tile, tile * (c.tile_rows - 1) + tall, c.tile_rows - 1); });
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
