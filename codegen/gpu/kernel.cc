// A kernel works out its block's tile, and runs its stages with a barrier between each two.
#include <algorithm>

#include "codegen/gpu/emit.h"

namespace tracefuse::gpu {
namespace {

using plan::Kernel;
using plan::Stage;

void EmitLoneProduct(const Body& body, const Kernel& kernel) {
  const plan::Contraction& c = body.stage().contraction;
  const int64_t height = body.stage().extent(c.row);
  const int64_t row_tiles = plan::CeilDiv(height, c.block.rows);
  const DType dtype = CounterDType(std::max(height, body.stage().extent(c.column)));
  const ir::Value block = Cast(ir::BlockId(), dtype);
  const ir::Value unit = Quotient(block, kernel.column_tasks);
  EmitProductTile(At(body, c.batch, Quotient(unit, row_tiles)),
                  {Remainder(unit, row_tiles) * c.block.rows, ir::Constant(dtype, height)},
                  Remainder(block, kernel.column_tasks) * c.block.columns);
}

// The block's rows may run on from one matrix into the next.
void EmitFusedProduct(const Body& body, Range rows) {
  const Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const int64_t height = stage.extent(c.row);
  ir::DoWhile({rows.begin}, [&](const ir::Values& carried) -> ir::Values {
    const ir::Value batch = Quotient(carried[0], height);
    const ir::Value origin = batch * height;
    const ir::Value end = Min(Min(rows.end, origin + height), carried[0] + c.block.rows);
    ir::For(0, plan::CeilDiv(stage.extent(c.column), c.block.columns), [&](ir::Value tile) {
      const ir::Value column = Cast(ir::Constant(ir::kIndex, tile), end.dtype()) * c.block.columns;
      EmitProductTile(At(body, c.batch, batch), {carried[0] - origin, end - origin}, column);
    });
    return {end < rows.end, end};
  });
}

void EmitStage(const Body& body, const Kernel& kernel, Range rows) {
  const Stage& stage = body.stage();
  if (stage.kind == Stage::Kind::kProduct) {
    kernel.stages.size() == 1 ? EmitLoneProduct(body, kernel) : EmitFusedProduct(body, rows);
  } else if (stage.kind == Stage::Kind::kSort) {
    EmitSort(body, rows);
  } else if (!stage.transposed.empty()) {
    EmitTranspose(body, ir::BlockId());
  } else {
    EmitMap(body, rows, kernel.tile * stage.row_map.scale);
  }
}

}  // namespace

Body At(Body body, plan::VarId var, ir::Value position, int lanes) {
  const plan::Index first =
      body.Counter(Quotient(position, lanes), body.stage().extent(var) / lanes) * lanes;
  return lanes == 1 ? body.With(var, first) : body.WithLanes(var, first, lanes, lanes);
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
