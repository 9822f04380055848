// A kernel's entry point works out its task's tile, and calls one function for each stage.
#include <algorithm>

#include "codegen/cpu/emit.h"
#include "codegen/emit/heap_sort.h"
#include "graph/base/status.h"

namespace tracefuse::cpu {
namespace {

using plan::BufferId;
using plan::Kernel;
using plan::Stage;

// Whether every task gives the stage the same rows: all of them.
bool HasAllRows(const Kernel& kernel, const Stage& stage) {
  const plan::RowMap& map = stage.row_map;
  return kernel.row_tasks == 1 && kernel.units * map.scale + map.high >= stage.rows();
}

// Takes a pointer for each of plan::BuffersOf the stage, and then its rows and columns.
void DefineStage(const Kernel& kernel, const Stage& stage, const std::string& name) {
  const std::vector<BufferId> buffers = BuffersOf(stage);
  std::vector<DType> parameters(buffers.size(), ir::kPointer);
  parameters.insert(parameters.end(), 4, ir::kIndex);
  ir::Define(name, ir::Linkage::kInternal, parameters, [&](const ir::Values& arguments) {
    ir::Pointers pointers;
    for (size_t i = 0; i < buffers.size(); ++i) pointers[buffers[i]] = arguments[i];
    const ir::Value* bounds = &arguments[buffers.size()];
    const Range rows =
        HasAllRows(kernel, stage) ? Range{0, stage.rows()} : Range{bounds[0], bounds[1]};
    Range columns{bounds[2], bounds[3]};
    if (kernel.column_tasks == 1 && stage.column() != plan::kNone) {
      columns = {0, stage.extent(stage.column())};
    }
    const Body body(stage, pointers);
    switch (stage.kind) {
      case Stage::Kind::kMap:
        return EmitMap(body, rows, columns);
      case Stage::Kind::kProduct:
        return EmitProduct(body, rows, columns);
      case Stage::Kind::kDepthwise:
        return EmitDepthwise(body, rows, columns);
      case Stage::Kind::kSort:
        return For(rows.begin, rows.end,
                   [&](ir::Value row) { EmitHeapSort(body.WithCounter(stage.loops[0], row)); });
    }
  });
}

Range Tile(ir::Value task, int64_t tile, int64_t extent) {
  const ir::Value begin = task * tile;
  return {begin, Min(begin + tile, extent)};
}

// The task's units and columns.
std::pair<Range, Range> TileOf(const Kernel& kernel, ir::Value task) {
  if (kernel.column_tasks == 1) return {Tile(task, kernel.tile, kernel.units), {0, 0}};
  const int64_t minor_tasks = kernel.column_major ? kernel.row_tasks : kernel.column_tasks;
  ir::Value row = task / minor_tasks;
  ir::Value column = task % minor_tasks;
  if (kernel.column_major) std::swap(row, column);
  const Stage& stage = kernel.stages[0];
  return {Tile(row, kernel.tile, kernel.units),
          Tile(column, kernel.column_tile, stage.extent(stage.column()))};
}

}  // namespace

void EmitKernel(const plan::Program& program, const Kernel& kernel, const std::string& name) {
  const auto stage_name = [&](size_t index) { return Cat(name, ".stage", index); };
  for (size_t i = 0; i < kernel.stages.size(); ++i) {
    DefineStage(kernel, kernel.stages[i], stage_name(i));
  }
  const std::vector<DType> parameters = {ir::kPointer, ir::kIndex, ir::kIndex, ir::kPointer};
  ir::Define(name, ir::Linkage::kExported, parameters, [&](const ir::Values& arguments) {
    const ir::Value continues = arguments[2] != 0;
    ir::Pointers pointers;
    for (BufferId buffer : OperandsOf(program, kernel)) {
      const ir::Value slot = Offset(arguments[0], ir::kPointer, pointers.size());
      pointers[buffer] = Load(slot, ir::kPointer);
    }
    const auto [units, columns] = TileOf(kernel, arguments[1]);

    for (size_t i = 0; i < kernel.stages.size(); ++i) {
      const Stage& stage = kernel.stages[i];
      const plan::RowMap& map = stage.row_map;
      ir::Value begin = units.begin * map.scale + map.low;
      const ir::Value end = Min(units.end * map.scale + map.high, stage.rows());
      const BufferId result = stage.stores[0].buffer;
      const plan::Buffer& buffer = program.buffers[result];
      if (buffer.space == plan::Buffer::Space::kScratch) {
        const auto [elements, per_rows] = RowSize(program, stage);
        const ir::Value window = Offset(arguments[3], DType::kUInt8, buffer.position);
        pointers[result] = Offset(window, buffer.dtype, begin / per_rows * -elements);
        if (map.halo() > 0) {
          // The previous tile's last rows are this one's first.
          If(continues, [&] {
            MoveBytes(window,
                      Offset(window, buffer.dtype, kernel.tile * map.scale / per_rows * elements),
                      map.halo() / per_rows * elements * SizeOf(buffer.dtype));
          });
          begin = Select(continues, begin + map.halo(), begin);
        }
      }
      ir::Values call;
      for (BufferId used : BuffersOf(stage)) call.push_back(pointers.at(used));
      call.insert(call.end(), {Clamp(begin, 0, stage.rows()), end, columns.begin, columns.end});
      ir::Call(stage_name(i), call);
    }
  });
}

}  // namespace tracefuse::cpu
