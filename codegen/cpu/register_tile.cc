#include "codegen/cpu/register_tile.h"

#include "codegen/plan/cost_model.h"

namespace tracefuse::cpu {
namespace {

// A dearer epilogue is not written out for every register: the sums go to the stack, and a loop
// takes them a row at a time.
constexpr double kMostUnrolledEpilogueCycles = 8;

}  // namespace

Body ColumnTile::At(const Body& body, int vector) const {
  const int lanes = body.stage().lanes;
  return body.WithLanes(body.stage().contraction.column, first + int64_t{vector} * lanes, lanes,
                        vector + 1 == vectors ? last_lanes : lanes);
}

void ForEachColumnTile(const Body& body, Range columns,
                       absl::FunctionRef<void(const Body&, const ColumnTile&)> emit) {
  const plan::Stage& stage = body.stage();
  const int64_t extent = stage.extent(stage.contraction.column);
  const int vectors = stage.contraction.tile_vectors;
  const int64_t width = int64_t{vectors} * stage.lanes;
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
  If(columns.end == extent, [&] { emit(body, last); });
}

void PrefetchEpilogue(const Body& body, const plan::Index& first_row, const ColumnTile& columns) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const auto prefetch = [&](plan::BufferId buffer, DType dtype, const plan::Index& address) {
    if (!address.Uses(c.row) || address.Stride(c.column) != 1) return;
    bool depends_on_data = false;
    address.ForEachVar(
        [&](plan::VarId var) { depends_on_data |= stage.vars[var].source != plan::kNone; });
    if (depends_on_data) return;
    const int64_t width = int64_t{columns.vectors} * stage.lanes;
    for (int row = 0; row < c.tile_rows; ++row) {
      const ir::Value line = body.With(c.row, first_row + row)
                                 .With(c.column, columns.first)
                                 .Address(buffer, dtype, address);
      for (int64_t at = 0; at < width; at += plan::kCacheLineBytes / SizeOf(dtype)) {
        Prefetch(Offset(line, dtype, at), /*soon=*/false);
      }
    }
  };
  for (plan::ExprId id = 0; id < stage.exprs.size(); ++id) {
    const plan::Expr& load = stage.exprs[id];
    if (load.kind == plan::Expr::Kind::kLoad && id != c.left)
      prefetch(load.buffer, load.dtype, load.index);
  }
  const plan::Store& store = stage.stores[0];
  prefetch(store.buffer, stage.exprs[store.value].dtype, store.address);
}

void EmitEpilogue(const Body& body, const plan::Index& first_row, const ColumnTile& columns,
                  const ir::Values& sums) {
  const plan::Stage& stage = body.stage();
  const int rows = static_cast<int>(sums.size()) / columns.vectors;
  const auto emit_row = [&](const Body& outer, const plan::Index& row, const auto& sum_of) {
    const Body line = outer.With(stage.contraction.row, first_row + row);
    for (int v = 0; v < columns.vectors; ++v)
      columns.At(line, v).WithAccumulator(sum_of(v)).EmitStores();
  };
  if (rows == 1 || BodyCycles(stage) <= kMostUnrolledEpilogueCycles) {
    for (int row = 0; row < rows; ++row) {
      emit_row(body, row, [&](int v) { return sums[row * columns.vectors + v]; });
    }
    return;
  }
  const DType dtype = sums[0].dtype();
  const ir::Value stack = ir::StackArray(std::ssize(sums) * stage.lanes * SizeOf(dtype));
  for (size_t i = 0; i < sums.size(); ++i) Store(Offset(stack, dtype, i * stage.lanes), sums[i]);
  ir::For(0, rows, [&](ir::Value row) {
    Body inner = body;
    const plan::Index counter = inner.Counter(row, rows);
    const ir::Value line = Offset(stack, dtype, row * (columns.vectors * stage.lanes));
    emit_row(inner, counter,
             [&](int v) { return Load(Offset(line, dtype, v * stage.lanes), dtype, stage.lanes); });
  });
}

}  // namespace tracefuse::cpu
