#include "codegen/cpu/register_tile.h"

#include <bit>

#include "codegen/emit/needed.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::cpu {
namespace {

// A dearer epilogue is not written out for every register: the sums go to the stack, and a loop
// takes them a few rows at a time.
constexpr double kMostUnrolledEpilogueCycles = 8;
// Chains enough to fill the pipelines while each waits for its last instruction.
constexpr int kInterleavedVectors = 4;

}  // namespace

Body ColumnTile::At(const Body& body, int vector) const {
  const int lanes = body.stage().lanes;
  return body.WithLanes(body.stage().contraction.column, first + int64_t{vector} * lanes, lanes,
                        vector + 1 == vectors ? last_lanes : lanes);
}

TileRows::TileRows(Body& body, const ir::Values& rows, int64_t extent)
    : count_(static_cast<int>(rows.size())),
      list_(ir::StackArray(std::ssize(rows) * SizeOf(ir::kIndex))) {
  for (const ir::Value row : rows) {
    Store(Offset(list_, ir::kIndex, listed_.size()), row);
    listed_.push_back(body.Counter(row, extent));
  }
}

Body TileRows::At(Body body, const plan::Index& i) const {
  const plan::VarId row = body.stage().contraction.row;
  if (listed_.empty()) return body.With(row, first_ + i);
  if (i.is_constant()) return body.With(row, listed_[i.constant()]);
  return body.WithCounter(row, Load(Offset(list_, ir::kIndex, body.Evaluate(i)), ir::kIndex));
}

void ForEachColumnTile(const Body& body, Range columns,
                       absl::FunctionRef<void(const Body&, const ColumnTile&)> emit) {
  const plan::Stage& stage = body.stage();
  const int64_t extent = stage.extent(stage.contraction.column);
  const int vectors = stage.contraction.tile_vectors;
  const int64_t width = int64_t{vectors} * stage.lanes;
  if (const ir::Needed needed(body, stage.contraction.column); !needed.is_all())
    columns.end = Min(columns.end, (needed.End() + (width - 1)) / width * width);
  const bool has_all = !columns.end.is_emitted();
  if (extent >= width) {
    const ir::Value first = has_all ? 0 : columns.begin / width;
    For(first, has_all ? extent / width : columns.end / width, [&](ir::Value tile) {
      Body inner = body;
      const plan::Index start = inner.Counter(tile, extent / width) * width;
      emit(inner, {start, vectors, stage.lanes});
    });
  }
  const int64_t rest = extent % width;
  if (rest == 0) return;
  const ColumnTile last{extent - rest, static_cast<int>(plan::CeilDiv(rest, stage.lanes)),
                        static_cast<int>((rest - 1) % stage.lanes + 1)};
  if (has_all) return emit(body, last);
  If((columns.end == extent) & (columns.begin < extent), [&] { emit(body, last); });
}

void PrefetchEpilogue(const Body& body, const TileRows& tile, const ColumnTile& columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const auto prefetch = [&](plan::BufferId buffer, DType dtype, const plan::Index& address) {
    if (!address.Uses(c.row) || address.Stride(c.column) != 1) return;
    bool depends_on_data = false;
    address.ForEachVar(
        [&](plan::VarId var) { depends_on_data |= stage.vars[var].source != plan::kNone; });
    if (depends_on_data) return;
    const int64_t width = int64_t{columns.vectors} * stage.lanes;
    for (int row = 0; row < tile.count(); ++row) {
      const ir::Value line =
          tile.At(body, row).With(c.column, columns.first).Address(buffer, dtype, address);
      for (int64_t at = 0; at < width; at += plan::kCacheLineBytes / SizeOf(dtype)) {
        Prefetch(Offset(line, dtype, at), /*soon=*/false);
      }
    }
  };
  for (plan::ExprId id = 0; id < stage.exprs.size(); ++id) {
    const plan::Expr& load = stage.exprs[id];
    if (load.kind == plan::Expr::Kind::kLoad && id != c.left && load.operands.empty())
      prefetch(load.buffer, load.dtype, load.index);
  }
  const plan::Store& store = stage.stores[0];
  prefetch(store.buffer, stage.exprs[store.value].dtype, store.address);
}

void EmitEpilogue(const Body& body, const TileRows& tile, const ColumnTile& columns,
                  const ir::Values& sums) {
  const plan::Stage& stage = body.stage();
  const int rows = static_cast<int>(sums.size()) / columns.vectors;
  // Emits `count` rows from `first`, whose sums `sum_of` numbers from zero.
  const auto emit_rows = [&](const Body& outer, const plan::Index& first, int count,
                             const auto& sum_of) {
    std::vector<Body> waiting;
    for (int i = 0; i < count * columns.vectors; ++i) {
      const Body line = tile.At(outer, first + i / columns.vectors);
      waiting.push_back(columns.At(line, i % columns.vectors).WithAccumulator(sum_of(i)));
      const size_t left = count * columns.vectors - i - 1 + waiting.size();
      if (waiting.size() == std::min<size_t>(kInterleavedVectors, std::bit_floor(left))) {
        Body::EmitStoresTogether(std::exchange(waiting, {}));
      }
    }
  };
  const int group = std::max(kInterleavedVectors / columns.vectors, 1);
  if (rows <= group || BodyCycles(stage) <= kMostUnrolledEpilogueCycles) {
    return emit_rows(body, 0, rows, [&](int i) { return sums[i]; });
  }
  const DType dtype = sums[0].dtype();
  const ir::Value stack = ir::StackArray(std::ssize(sums) * stage.lanes * SizeOf(dtype));
  for (size_t i = 0; i < sums.size(); ++i) Store(Offset(stack, dtype, i * stage.lanes), sums[i]);
  const auto emit_stacked = [&](Body outer, const plan::Index& first, int count) {
    const ir::Value line =
        Offset(stack, dtype, outer.Evaluate(first * (int64_t{columns.vectors} * stage.lanes)));
    emit_rows(outer, first, count, [&](int i) {
      return Load(Offset(line, dtype, i * stage.lanes), dtype, stage.lanes);
    });
  };
  ir::For(0, rows / group, [&](ir::Value trip) {
    Body inner = body;
    const plan::Index counter = inner.Counter(trip, rows / group);
    emit_stacked(inner, counter * group, group);
  });
  emit_stacked(body, rows - rows % group, rows % group);
}

}  // namespace tracefuse::cpu
