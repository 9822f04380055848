// A kernel's entry point works out its task's tile, and calls one function for each stage.
#include <algorithm>

#include "codegen/cpu/emit.h"
#include "codegen/emit/heap_sort.h"
#include "codegen/emit/needed.h"
#include "graph/base/status.h"
#include "runtime/core/pool.h"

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
    EmitStage(Body(stage, pointers), rows, columns);
  });
}

Range Tile(ir::Value task, ir::Value tile, int64_t extent) {
  const ir::Value begin = task * tile;
  return {begin, Min(begin + tile, extent)};
}

// The rows of tasks in one call, and the units of each.
struct Grid {
  ir::Value row_tasks;
  ir::Value tile;
};

// The needed units are shared out evenly, among an even number of tasks.
Grid GridOf(const Kernel& kernel, const ir::Pointers& pointers) {
  if (kernel.tile_multiple == 0) return {kernel.row_tasks, kernel.tile};
  const Stage& last = kernel.stages.back();
  const Body body(last, pointers);
  const auto parts = [](ir::Value all, ir::Value part) { return (all + part - 1) / part; };
  ir::Value last_row = ir::Constant(ir::kIndex, 0);
  for (const plan::VarId var : last.loops)
    last_row = last_row * last.extent(var) + ir::Needed(body, var).End() - 1;
  const ir::Value units = Max(parts(last_row + 1, last.row_map.scale), 1);
  const ir::Value wanted = parts(parts(units, kernel.tile), 2) * 2;
  const ir::Value even =
      Min(parts(parts(units, wanted), kernel.tile_multiple) * kernel.tile_multiple, kernel.tile);
  // A last task that is cut short must be the one that the register tiles were chosen for.
  const ir::Value tile = Select(parts(units, even) * even > kernel.units, kernel.tile, even);
  return {parts(units, tile), tile};
}

// The task's units and columns.
std::pair<Range, Range> TileOf(const Kernel& kernel, const Grid& grid, ir::Value task) {
  if (kernel.column_tasks == 1) return {Tile(task, grid.tile, kernel.units), {0, 0}};
  const ir::Value minor_tasks = kernel.column_major ? grid.row_tasks : kernel.column_tasks;
  ir::Value row = task / minor_tasks;
  ir::Value column = task % minor_tasks;
  if (kernel.column_major) std::swap(row, column);
  const Stage& stage = kernel.stages[0];
  return {Tile(row, grid.tile, kernel.units),
          Tile(column, kernel.column_tile, stage.extent(stage.column()))};
}

std::string StageName(const std::string& kernel, size_t index) {
  return Cat(kernel, ".stage", index);
}

// `arguments` are those of a tracefuse_kernel.
void EmitTask(const plan::Program& program, const Kernel& kernel, const std::string& name,
              const ir::Values& arguments, const Grid& grid, ir::Pointers pointers) {
  const ir::Value continues = arguments[2] != 0;
  const auto [units, columns] = TileOf(kernel, grid, arguments[1]);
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
                    Offset(window, buffer.dtype,
                           ir::Constant(ir::kIndex, grid.tile) * map.scale / per_rows * elements),
                    map.halo() / per_rows * elements * SizeOf(buffer.dtype));
        });
        begin = Select(continues, begin + map.halo(), begin);
      }
    }
    ir::Values call;
    for (BufferId used : BuffersOf(stage)) call.push_back(pointers.at(used));
    call.insert(call.end(), {Clamp(begin, 0, stage.rows()), end, columns.begin, columns.end});
    ir::Call(StageName(name, i), call);
  }
}

}  // namespace

void EmitStage(const Body& body, Range rows, Range columns) {
  switch (body.stage().kind) {
    case Stage::Kind::kMap:
      return EmitMap(body, rows, columns);
    case Stage::Kind::kProduct:
      return EmitProduct(body, rows, columns);
    case Stage::Kind::kDepthwise:
      return EmitDepthwise(body, rows, columns);
    case Stage::Kind::kSort:
      body.Loop(body.stage().loops[0], rows, 1, {}, [](const Body& row, const ir::Values&) {
        EmitHeapSort(row);
        return ir::Values();
      });
  }
}

void DefineEntry(const std::string& name, const std::vector<BufferId>& operands,
                 absl::FunctionRef<void(const ir::Values&, const ir::Pointers&)> emit) {
  const std::vector<DType> parameters = {ir::kPointer, ir::kIndex, ir::kIndex, ir::kPointer};
  ir::Define(name, ir::Linkage::kExported, parameters, [&](const ir::Values& arguments) {
    ir::Pointers pointers;
    for (BufferId buffer : operands) {
      const ir::Value slot = Offset(arguments[0], ir::kPointer, pointers.size());
      pointers[buffer] = Load(slot, ir::kPointer);
    }
    emit(arguments, pointers);
  });
}

void EmitKernel(const plan::Program& program, const Kernel& kernel, const std::string& name) {
  for (size_t i = 0; i < kernel.stages.size(); ++i) {
    DefineStage(kernel, kernel.stages[i], StageName(name, i));
  }
  DefineEntry(name, OperandsOf(program, kernel),
              [&](const ir::Values& arguments, const ir::Pointers& pointers) {
                const Grid grid = GridOf(kernel, pointers);
                const auto task = [&] {
                  EmitTask(program, kernel, name, arguments, grid, pointers);
                };
                if (kernel.tile_multiple == 0) return task();
                If(arguments[1] == int{TRACEFUSE_COUNT_TASKS},
                   [&] { Store(arguments[3], grid.row_tasks * kernel.column_tasks); });
                If(arguments[1] >= 0, task);
              });
}

}  // namespace tracefuse::cpu
