// A map is its loops, in order, round its stores.
#include "codegen/cpu/emit.h"

namespace tracefuse::cpu {
namespace {

void EmitLoop(const Body& body, plan::VarId var, Range range, absl::Span<const plan::VarId> inner,
              Range columns) {
  const plan::Stage& stage = body.stage();
  body.Loop(var, range, var == stage.vector_var ? stage.lanes : 1, {},
            [&](Body point, const ir::Values&) {
              if (inner.empty()) {
                point.EmitStores();
              } else {
                const Range next =
                    inner[0] == stage.column() ? columns : Range{0, stage.extent(inner[0])};
                EmitLoop(point, inner[0], next, inner.subspan(1), columns);
              }
              return ir::Values();
            });
}

}  // namespace

void EmitMap(const Body& body, Range rows, Range columns) {
  const plan::Stage& stage = body.stage();
  body.IfStageRuns([&] { EmitLoop(body, stage.loops[0], rows, stage.inner_loops, columns); });
}

}  // namespace tracefuse::cpu
