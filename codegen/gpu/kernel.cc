// A kernel works out its block's tile, and runs its stages with a barrier between each two.
#include <algorithm>

#include "codegen/emit/needed.h"
#include "codegen/gpu/emit.h"

namespace tracefuse::gpu {
namespace {

using plan::Kernel;
using plan::Stage;

void EmitProduct(const Body& body, const Kernel& kernel) {
  const Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const int64_t row_tiles = plan::CeilDiv(stage.extent(c.row), c.block.rows);
  const DType dtype =
      CounterDType(std::max({stage.extent(c.row), stage.extent(c.column), kernel.tasks()}));
  const ir::Value block = Cast(ir::BlockId(), dtype);
  const ir::Value unit = Quotient(block, kernel.column_tasks);
  const ir::Value batch = Quotient(unit, row_tiles);
  const ir::Value row = Remainder(unit, row_tiles) * c.block.rows;
  const ir::Value column = Remainder(block, kernel.column_tasks) * c.block.columns;
  IfNeeded(body, c.batch, {batch, batch + 1}, [&] {
    IfNeeded(body, c.row, {row, row + c.block.rows}, [&] {
      IfNeeded(body, c.column, {column, column + c.block.columns}, [&] {
        (stage.is_attention() ? EmitAttentionTile : EmitProductTile)(At(body, c.batch, batch), row,
                                                                     column);
      });
    });
  });
}

void EmitStage(const Body& body, const Kernel& kernel, Range rows) {
  const Stage& stage = body.stage();
  if (stage.kind == Stage::Kind::kProduct) return EmitProduct(body, kernel);
  if (!stage.transposed.empty()) return EmitTranspose(body, ir::BlockId());
  IfNeeded(body, stage.loops[0], rows, [&] {
    stage.kind == Stage::Kind::kSort ? EmitSort(body, rows)
                                     : EmitMap(body, rows, kernel.tile * stage.row_map.scale);
  });
}

}  // namespace

Body At(Body body, plan::VarId var, ir::Value position, int lanes) {
  const plan::Index first =
      body.Counter(Quotient(position, lanes), body.stage().extent(var) / lanes) * lanes;
  return lanes == 1 ? body.With(var, first) : body.WithLanes(var, first, lanes, lanes);
}

void IfNeeded(const Body& body, plan::VarId var, Range range, absl::FunctionRef<void()> emit) {
  const ir::Needed needed(body, var);
  if (needed.is_all()) return emit();
  const ir::Value before = needed.Rank(Narrowed(range.begin, ir::kIndex));
  If(before < needed.Rank(Narrowed(range.end, ir::kIndex)), emit);
}

ir::Value NeededTrips(const Body& body, plan::VarId var, int64_t step) {
  const ir::Value end = ir::Needed(body, var).End();
  return end.is_emitted() ? Quotient(end + (step - 1), step) : plan::CeilDiv(end.integer(), step);
}

ir::Value Quotient(ir::Value x, int64_t divisor) {
  if (divisor == 1) return x;
  const DType bits = x.dtype() == DType::kInt32 ? DType::kUInt32 : DType::kUInt64;
  return Bitcast(Bitcast(x, bits) / divisor, x.dtype());
}

void EmitKernel(const plan::Program& program, const Kernel& kernel, const std::string& name) {
  const std::vector<plan::BufferId> operands = OperandsOf(program, kernel);
  ir::DefineKernel(name, static_cast<int>(operands.size()), [&](const ir::Values& arguments) {
    ir::Pointers pointers;
    for (size_t i = 0; i < operands.size(); ++i) pointers[operands[i]] = arguments[i];
    for (const Stage& stage : kernel.stages) {
      const int64_t most_rows = kernel.tile * stage.row_map.scale;
      const ir::Value begin = Cast(ir::BlockId(), CounterDType(stage.rows())) * most_rows;
      const plan::BufferId result = stage.stores[0].buffer;
      const plan::Buffer& buffer = program.buffers[result];
      if (buffer.space == plan::Buffer::Space::kScratch) {
        // Rounding keeps element 0 aligned, as it is in every other buffer.
        const int64_t step = buffer.bytes() / kernel.units * kernel.tile;
        const ir::Value skipped = Cast(ir::BlockId(), CounterDType(buffer.bytes())) * step;
        pointers[result] =
            Offset(ir::SharedMemory(), DType::kUInt8,
                   buffer.position - (skipped & -int{TRACEFUSE_GPU_BUFFER_ALIGNMENT}));
      }
      if (&stage != kernel.stages.data()) ir::Barrier();
      const Body body(stage, pointers);
      const Range rows{begin, Min(begin + most_rows, stage.rows())};
      body.IfStageRuns([&] { EmitStage(body, kernel, rows); });
    }
  });
}

}  // namespace tracefuse::gpu
