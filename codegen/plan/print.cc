#include "codegen/plan/print.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "graph/base/status.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::plan {
namespace {

using BufferNamer = absl::FunctionRef<std::string(BufferId)>;

const char* Name(Combiner combiner) {
  constexpr const char* kNames[] = {"add", "mul", "max", "min", "logaddexp", "replace"};
  return kNames[static_cast<int>(combiner)];
}

std::string Loops(const Stage& stage, const std::vector<VarId>& vars, VarId vector, int lanes) {
  return absl::StrJoin(vars, ", ", [&](std::string* text, VarId var) {
    *text += Cat("i", var, " < ", stage.extent(var));
    if (var == vector) *text += Cat(" by ", lanes);
  });
}

void PrintLiteral(std::ostream& out, const Expr& literal) {
  Tensor value(literal.dtype, {});
  std::memcpy(value.mutable_data(), &literal.bits, std::min<int64_t>(value.bytes(), 8));
  out << value.DoubleAt(0) << " (0x" << std::hex << literal.bits << std::dec << ')';
}

void PrintExpr(std::ostream& out, const Stage& stage, const Expr& expr, BufferNamer name) {
  switch (expr.kind) {
    case Expr::Kind::kLiteral:
      return PrintLiteral(out, expr);
    case Expr::Kind::kIndex:
      out << expr.index;
      break;
    case Expr::Kind::kInRange:
      if (expr.operands.empty()) out << expr.low << " <= ";
      out << expr.index << " < " << (expr.operands.empty() ? Cat(expr.high) : Cat(expr.bits, " *"));
      break;
    case Expr::Kind::kLoad:
      out << name(expr.buffer) << '[' << expr.index << (expr.operands.empty() ? "]" : "] if");
      break;
    case Expr::Kind::kOp:
      out << prim::Name(expr.op) << (expr.contracts ? " unrounded" : "");
      break;
    case Expr::Kind::kCombine:
      out << Name(expr.combiner);
      break;
    case Expr::Kind::kReduce:
      out << Name(expr.combiner) << " over " << Loops(stage, expr.vars, expr.vector_var, expr.lanes)
          << " of";
      break;
    case Expr::Kind::kRunning:
      out << "running " << Name(expr.combiner) << " of";
      break;
    default:
      out << "accumulator";
  }
  for (ExprId operand : expr.operands) out << " %" << operand;
}

void PrintContraction(std::ostream& out, const Stage& stage, const Contraction& c) {
  if (const BlockTile& tile = c.block; tile.rows > 0) {
    const auto fetch = [](BlockTile::Fetch how) {
      return Cat(how.along_depth ? " along" : " across", " the depth by ", how.lanes);
    };
    const bool is_softmax = stage.is_attention() && &c != &stage.scores;
    out << "    accumulate " << (is_softmax ? "the softmax of %" : "%") << c.left
        << (is_softmax ? "" : fetch(tile.left)) << " * %" << c.right << fetch(tile.right)
        << " over " << Loops(stage, c.depth, kNone, 0) << " for "
        << Loops(stage, {c.batch, c.row, c.column}, stage.contraction.column, stage.lanes)
        << " in blocks of " << tile.rows << 'x' << tile.columns << 'x' << tile.depth
        << (tile.on_tensor_cores() ? " on tensor cores\n" : "\n");
    return;
  }
  out << "    accumulate %" << c.left << " * %" << c.right << (c.right_is_packed ? " packed" : "")
      << (c.streams_right ? " streamed" : "")
      << (c.narrow != nullptr ? Cat(" as ", c.narrow->name) : "")
      << (c.uses_sum != kNone ? Cat(", where %", c.uses_sum, ",") : "")
      << (c.first_level != kNone ? Cat(", from %", c.first_level, " to %", c.last_level, ",") : "")
      << (c.saturates != kNone ? Cat(", in halves if %", c.saturates) : "")
      << (c.block_term != kNone ? Cat(", adding %", c.block_term, " for each block,") : "")
      << " over " << Loops(stage, c.depth, kNone, 0) << " for "
      << Loops(stage, {c.batch, c.row, c.column}, c.column, stage.lanes) << " in tiles of "
      << c.tile_rows << 'x' << c.tile_vectors
      << (c.short_tiles > 0 ? Cat(", ", c.short_tiles, " with a row less") : "") << ", prefetching "
      << c.prefetch_bytes << (c.prefetches_epilogue ? " and the epilogue\n" : "\n");
  if (stage.kind != Stage::Kind::kDepthwise) return;
  const Window& w = stage.window;
  out << "    window on " << Shape(w.input) << " strides " << Shape(w.strides) << " dilations "
      << Shape(w.dilations) << " low " << Shape(w.low) << " height " << w.output_height;
  for (const ExprId size : w.sizes) out << " %" << size;
  out << '\n';
}

void PrintStage(std::ostream& out, const Stage& stage, BufferNamer name) {
  const RowMap& map = stage.row_map;
  out << "  stage " << stage.label << ": " << map.scale << " rows per unit";
  if (map.halo() > 0) out << ", halo " << map.low << ".." << map.high;
  out << "\n    for " << Loops(stage, stage.loops, stage.vector_var, stage.lanes);
  if (!stage.inner_loops.empty()) {
    out << "; " << Loops(stage, stage.inner_loops, stage.vector_var, stage.lanes);
  }
  out << '\n';
  if (stage.block_var != kNone)
    out << "    transposing blocks of " << stage.block << " along i" << stage.block_var << '\n';
  if (stage.is_slow_path()) out << "    only if %" << stage.condition << '\n';
  for (const Limit& limit : stage.limits)
    out << "    needed while " << limit.index << " < %" << limit.size << '\n';
  for (BufferId buffer : stage.streamed) out << "    prefetching " << name(buffer) << '\n';
  if (stage.fetched_for_later != kNone) {
    out << "    prefetching " << name(stage.fetched_for_later) << " for later\n";
  }
  if (stage.teams.size > 1) {
    out << "    in teams of " << stage.teams.size
        << (stage.teams.adjacent ? " adjacent" : " spaced") << " threads\n";
  }
  for (ExprId load : stage.transposed) out << "    transposing %" << load << '\n';
  if (stage.is_attention()) PrintContraction(out, stage, stage.scores);
  if (stage.is_contraction()) PrintContraction(out, stage, stage.contraction);
  for (VarId var = 0; var < stage.vars.size(); ++var) {
    if (stage.vars[var].source == kNone) continue;
    out << "    i" << var << " = %" << stage.vars[var].source << " clamped below "
        << stage.extent(var) << '\n';
  }
  for (ExprId id = 0; id < stage.exprs.size(); ++id) {
    out << "    %" << id << " = " << stage.exprs[id].dtype << ' ';
    PrintExpr(out, stage, stage.exprs[id], name);
    out << '\n';
  }
  for (const Store& store : stage.stores) {
    out << "    " << name(store.buffer) << '[' << store.address << "] = %" << store.value;
    out << (store.guard == kNone ? "" : Cat(" if %", store.guard)) << '\n';
  }
}

void PrintKernel(std::ostream& out, const Kernel& kernel, BufferNamer name) {
  out << "  grid: " << kernel.units << " units in " << kernel.row_tasks << " tiles of "
      << kernel.tile;
  if (kernel.tile_multiple > 0) out << ", or as needed in multiples of " << kernel.tile_multiple;
  if (kernel.column_tasks > 1) {
    out << ", columns in " << kernel.column_tasks << " tiles of " << kernel.column_tile
        << (kernel.column_major ? " first" : "");
  }
  out << '\n';
  for (const Stage& stage : kernel.stages) PrintStage(out, stage, name);
}

std::string BufferName(const Program& program, BufferId id) {
  constexpr const char* kPrefixes[] = {"temp", "const", "in", "out", "scratch"};
  const Buffer& buffer = program.buffers[id];
  const bool is_port =
      buffer.space == Buffer::Space::kInput || buffer.space == Buffer::Space::kOutput;
  return Cat(kPrefixes[static_cast<int>(buffer.space)], is_port ? buffer.position : id);
}

void PrintBuffers(std::ostream& out, const Program& program) {
  const std::vector<AccessCount> counts = CountAccesses(program);
  for (BufferId id = 0; id < counts.size(); ++id) {
    if (counts[id] == AccessCount{}) continue;
    const Buffer& buffer = program.buffers[id];
    out << "buffer " << BufferName(program, id) << ": " << buffer.dtype << '[' << buffer.size
        << ']';
    if (buffer.space == Buffer::Space::kArena || buffer.space == Buffer::Space::kScratch) {
      out << " at " << buffer.position;
    }
    if (buffer.packing) out << " in panels of " << buffer.packing->panel;
    if (buffer.packing && buffer.packing->winograd_tile > 0) {
      out << " for Winograd tiles of " << buffer.packing->winograd_tile;
    }
    out << '\n';
  }
}

// `launches` counts the kernels in the order of the text, which is how they are named.
void PrintBlock(std::ostream& out, const Program& program, const Block& block,
                const std::string& indent, int& launches) {
  for (const Step& step : block) {
    const auto buffer = [&](int index) { return BufferName(program, step.buffers[index]); };
    out << indent;
    switch (step.kind) {
      case Step::Kind::kLaunch:
        out << "launch k" << launches++
            << (program.kernels[step.kernel].parallel ? " in parallel\n" : "\n");
        break;
      case Step::Kind::kCopy:
        out << "copy " << buffer(0) << " to " << buffer(1) << '\n';
        break;
      case Step::Kind::kCheck:
        out << "check " << buffer(0) << " else \"" << absl::CEscape(step.message) << "\"\n";
        break;
      case Step::Kind::kPrint:
        out << "print \"" << absl::CEscape(step.message) << "\" of " << buffer(1) << " if "
            << buffer(0) << '\n';
        break;
      case Step::Kind::kLoop:
        out << (step.is_native ? "loop, as one kernel\n" : "loop\n");
        PrintBlock(out, program, step.blocks[0], indent + "  ", launches);
        out << indent << (step.trips > 0 ? Cat(step.trips, " times") : "while " + buffer(0))
            << '\n';
        PrintBlock(out, program, step.blocks[1], indent + "  ", launches);
        break;
      case Step::Kind::kBranch:
        out << "branch on " << buffer(0) << '\n';
        for (size_t i = 0; i < step.blocks.size(); ++i) {
          out << indent << "case " << i << '\n';
          PrintBlock(out, program, step.blocks[i], indent + "  ", launches);
        }
    }
  }
}

}  // namespace

std::string Label(const Kernel& kernel) {
  return absl::StrJoin(kernel.stages, " | ",
                       [](std::string* text, const Stage& stage) { *text += stage.label; });
}

std::string ToString(const Program& program, const Kernel& kernel) {
  std::ostringstream out;
  PrintKernel(out, kernel, [&](BufferId id) { return BufferName(program, id); });
  return std::move(out).str();
}

std::string ToString(const Program& program) {
  std::ostringstream out;
  out << "arena: " << program.arena_bytes << " bytes\nscratch: " << program.scratch_bytes
      << " bytes per thread\n\n";
  PrintBuffers(out, program);
  int launches = 0;
  ForEachStep(program.steps, [&](const Step& step) {
    if (step.kind != Step::Kind::kLaunch) return;
    const Kernel& kernel = program.kernels[step.kernel];
    out << "\nkernel k" << launches++ << ": " << Label(kernel) << "\n  nodes:";
    for (const std::string& origin : OriginsOf(kernel)) out << ' ' << absl::CEscape(origin);
    out << '\n' << ToString(program, kernel);
  });
  launches = 0;
  PrintBlock(out << "\nsteps\n", program, program.steps, "  ", launches);
  return std::move(out).str();
}

std::string CodeKey(const Program& program, const Step& native_loop) {
  const std::vector<BufferId> operands = OperandsOf(program, native_loop);
  std::string key;
  ForEachStep({native_loop}, [&](const Step& step) {
    key += Cat("\nstep ", static_cast<int>(step.kind));
    for (const Block& block : step.blocks) key += Cat(" of ", block.size());
    std::vector<BufferId> buffers = step.buffers;
    if (step.kind == Step::Kind::kLaunch) {
      key += CodeKey(program, program.kernels[step.kernel]);
      buffers = OperandsOf(program, program.kernels[step.kernel]);
    }
    for (const BufferId id : buffers)
      key += Cat(" o", std::ranges::find(operands, id) - operands.begin(), ":",
                 program.buffers[id].bytes());
  });
  return key;
}

std::string CodeKey(const Program& program, const Kernel& kernel) {
  const std::vector<BufferId> operands = OperandsOf(program, kernel);
  std::ostringstream out;
  PrintKernel(out, kernel, [&](BufferId id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.space == Buffer::Space::kScratch) return Cat("s", buffer.position, ":", buffer.size);
    return Cat("o", std::ranges::find(operands, id) - operands.begin());
  });
  return std::move(out).str();
}

}  // namespace tracefuse::plan
