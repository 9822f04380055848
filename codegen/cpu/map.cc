// A map is its loops, in order, round its stores. A scan carries its total through the last one,
// and a transpose takes one of them a block at a time.
#include <bit>

#include "codegen/cpu/emit.h"
#include "codegen/emit/elementwise.h"
#include "codegen/emit/needed.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::cpu {
namespace {

// Turns a square of vectors, by swapping ever smaller blocks across its diagonal.
void Transpose(absl::Span<ir::Value> rows) {
  const auto side = std::ssize(rows);
  for (int64_t step = side / 2; step > 0; step /= 2) {
    Dims upper(side);
    Dims lower(side);
    for (int64_t lane = 0; lane < side; ++lane) {
      upper[lane] = (lane & step) != 0 ? side + lane - step : lane;
      lower[lane] = upper[lane] + step;
    }
    for (int64_t row = 0; row < side; ++row) {
      if ((row & step) != 0) continue;
      const ir::Value first = rows[row];
      rows[row] = Shuffle(first, rows[row + step], upper);
      rows[row + step] = Shuffle(first, rows[row + step], lower);
    }
  }
}

// The stores of the block that starts at `first`, for one vector.
void EmitBlock(const Body& point, const plan::Index& first) {
  const plan::Stage& stage = point.stage();
  const int side = stage.block;
  if (!point.has_all_lanes() || point.lanes() % side != 0) {
    return ir::For(0, side, [&](ir::Value i) {
      Body inner = point;
      const plan::Index offset = inner.Counter(i, side);
      inner.With(stage.block_var, first + offset).EmitStores();
    });
  }
  std::vector<Body> lines;
  for (int i = 0; i < side; ++i) lines.push_back(point.With(stage.block_var, first + i));
  for (const plan::ExprId id : stage.LoadsAlong(stage.block_var)) {
    const plan::Expr& load = stage.exprs[id];
    const ir::Value corner = lines[0].Address(load.buffer, load.dtype, load.index);
    ir::Values rows;
    for (int lane = 0; lane < point.lanes(); ++lane)
      rows.push_back(Load(Offset(corner, load.dtype, lane * *load.index.Stride(stage.vector_var)),
                          load.dtype, side));
    for (int lane = 0; lane < point.lanes(); lane += side)
      Transpose(absl::MakeSpan(rows).subspan(lane, side));
    for (int i = 0; i < side; ++i) {
      ir::Values parts;
      for (int lane = i; lane < point.lanes(); lane += side) parts.push_back(rows[lane]);
      lines[i] = lines[i].WithValue(id, JoinLanes(parts));
    }
  }
  for (Body& line : lines) line.EmitStores();
}

void EmitScan(const Body& row, plan::VarId var) {
  const plan::Stage& stage = row.stage();
  const plan::Expr& scan = stage.exprs[stage.running()];
  const int lanes = var == stage.vector_var ? stage.lanes : 1;
  // Only a negative zero leaves every float as it is.
  const ir::Value identity =
      Broadcast(IsFloat(scan.dtype) && scan.combiner == Combiner::kAdd
                    ? ir::Constant(scan.dtype, -0.0)
                    : ir::FromBits(scan.dtype, plan::IdentityBits(scan.dtype, scan.combiner)),
                lanes);
  row.Loop(
      var, {0, stage.extent(var)}, lanes, {identity}, [&](Body point, const ir::Values& before) {
        ir::Value totals = Broadcast(point.Evaluate(scan.operands[0]), lanes);
        // Each half of a group of lanes has its own totals. The second takes on the first one's
        // last.
        for (int half = 1; half < lanes; half *= 2) {
          Dims picks(lanes);
          for (int lane = 0; lane < lanes; ++lane)
            picks[lane] = (lane & half) != 0 ? lane / half * half - 1 : lanes + lane;
          totals = Combine(scan.combiner, Shuffle(totals, identity, picks), totals);
        }
        const ir::Value last = lanes > 1 ? Shuffle(totals, totals, Dims(lanes, lanes - 1)) : totals;
        point.WithValue(stage.running(), Combine(scan.combiner, before[0], totals)).EmitStores();
        return ir::Values{Combine(scan.combiner, before[0], last)};
      });
}

class Nest {
 public:
  Nest(const plan::Stage& stage, Range rows, Range columns)
      : stage_(stage), rows_(rows), columns_(columns) {}

  // Opens the loops from the one at `depth` on, inside a block if that has a start.
  void Emit(const Body& body, size_t depth = 0,
            const std::optional<plan::Index>& block = {}) const {
    if (depth > stage_.inner_loops.size())
      return block ? EmitBlock(body, *block) : Body(body).EmitStores();
    const plan::VarId var = depth == 0 ? stage_.loops[0] : stage_.inner_loops[depth - 1];
    if (depth == stage_.inner_loops.size() && stage_.running() != plan::kNone)
      return EmitScan(body, var);
    Range range = depth == 0               ? rows_
                  : var == stage_.column() ? columns_
                                           : Range{0, stage_.extent(var)};
    if (depth == stage_.inner_loops.size() && !block && Interleaves(body, var, range)) {
      std::vector<Body> bodies;
      for (int64_t i = 0; i < stage_.extent(var); ++i) bodies.push_back(body.With(var, i));
      return Body::EmitStoresInterleaved(std::move(bodies));
    }
    if (var == stage_.block_var) range.begin = EmitBlocks(body, depth, range);
    if (!range.begin.is_emitted() && !range.end.is_emitted() &&
        range.begin.integer() == range.end.integer())
      return;
    body.Loop(var, range, var == stage_.vector_var ? stage_.lanes : 1, {},
              [&](const Body& point, const ir::Values&) {
                Emit(point, depth + 1, block);
                return ir::Values();
              });
  }

 private:
  // Whether a short last loop fills the gaps between the lanes of an outer one, as colours do.
  bool Interleaves(const Body& body, plan::VarId var, Range range) const {
    const plan::Store& store = stage_.stores[0];
    const int64_t count = stage_.extent(var);
    return body.lanes() > 1 && count <= plan::kMostShuffledStride && stage_.stores.size() == 1 &&
           store.guard == plan::kNone && !stage_.updates_table && !stage_.vars[var].ordered &&
           var != stage_.block_var && store.address.Stride(var) == 1 &&
           store.address.Stride(stage_.vector_var) == count && !range.begin.is_emitted() &&
           !range.end.is_emitted() && range.end.integer() - range.begin.integer() == count &&
           ir::Needed(body, var).is_all() && !IsScattered(store.address);
  }

  bool IsScattered(const plan::Index& address) const {
    bool reads_data = false;
    address.ForEachVar(
        [&](plan::VarId var) { reads_data |= stage_.vars[var].source != plan::kNone; });
    return reads_data;
  }

  // Returns where the whole blocks end.
  ir::Value EmitBlocks(const Body& body, size_t depth, Range range) const {
    const int side = stage_.block;
    const ir::Needed needed(body, stage_.block_var);
    if (!needed.is_all()) range.end = Min(range.end, needed.End() + (side - 1));
    const bool is_static = !range.begin.is_emitted() && !range.end.is_emitted();
    const ir::Value count = is_static ? (range.end.integer() - range.begin.integer()) / side
                                      : Max(range.end - range.begin, 0) / side;
    For(0, count, [&](ir::Value i) {
      Body inner = body;
      const plan::Index first = inner.Counter(ir::Constant(ir::kIndex, i) * side + range.begin,
                                              stage_.extent(stage_.block_var) - side + 1);
      Emit(inner, depth + 1, first);
    });
    return is_static ? range.begin.integer() + count.integer() * side : range.begin + count * side;
  }

  const plan::Stage& stage_;
  Range rows_;
  Range columns_;
};

}  // namespace

void EmitMap(const Body& body, Range rows, Range columns) {
  body.IfStageRuns([&] { Nest(body.stage(), rows, columns).Emit(body); });
}

}  // namespace tracefuse::cpu
