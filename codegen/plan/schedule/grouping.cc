// Joins a stage to the kernel that holds all its readers, so that its result lives in a thread's
// scratch memory, a few rows at a time, and never travels to main memory:
//
//   for r:  m[r] = max(x[r])                    for each tile of rows:
//   for r:  e[r] = exp(x[r] - m[r])      =>       m = max(x[tile])
//   for r:  y[r] = e[r] / sum(e[r])               e = exp(x[tile] - m)
//                                                 y[tile] = e / sum(e)
//
// This one mechanism gives softmax and layer norm in one pass over memory, attention per head,
// Winograd per tile, and expand-depthwise-project over rolling rows.
//
// A kernel's work is cut into equal units. A producer can join if each unit of its readers reads a
// window of its result that moves on by a fixed step. Windows that overlap make a halo.
#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "codegen/plan/cost_model.h"
#include "codegen/plan/gpu_model.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

// With fewer rows than this, a product's tasks must divide its columns instead.
constexpr int64_t kLeastFusedProductRows = 64;

// Unit u touches the elements [u * step + low, u * step + high).
struct Footprint {
  int64_t step = 0;
  int64_t low = 0;
  int64_t high = 0;
};

// `always_in_range` says that the address is inside the buffer at every point of the stage.
std::optional<Footprint> FootprintOf(const Stage& stage, const Index& address, int64_t units,
                                     int64_t size, bool always_in_range) {
  if (units == 1) return Footprint{size, 0, size};
  const auto unit = static_cast<VarId>(stage.vars.size());
  const int64_t rows = stage.rows() / units;
  const Point point = Delinearize(Index::Var(unit, units) * rows + Index::Var(unit + 1, rows),
                                  stage.Extents(stage.loops));
  const Index moving = address.Substitute([&](VarId var) -> std::optional<Index> {
    const auto place = std::ranges::find(stage.loops, var);
    if (place == stage.loops.end()) return std::nullopt;
    return point[place - stage.loops.begin()];
  });
  const int64_t step = moving.Stride(unit).value_or(0);
  if (step <= 0) return std::nullopt;
  // The first unit cannot read before the buffer, nor the last past it. That bounds every unit, and
  // more tightly than range() does.
  if (always_in_range && step * units == size) return Footprint{step, 0, step};
  const Interval range = (moving - Index::Var(unit, units) * step).range();
  return Footprint{step, std::min<int64_t>(range.min, 0), std::max(range.max + 1, step)};
}

// A load's address, without the part of a padded last axis at which its guard keeps it from
// reading.
Index GuardedAddress(const Stage& stage, const Expr& load, int64_t units) {
  if (load.operands.empty() || stage.loops.empty()) return load.index;
  const VarId last = stage.loops.back();
  const Expr& guard = stage.exprs[load.operands[0]];
  if (guard.kind != Expr::Kind::kInRange || !guard.operands.empty() || guard.high <= guard.low ||
      stage.rows() / units % stage.extent(last) != 0 || guard.index.Stride(last) != 1 ||
      !(guard.index - stage.At(last)).is_constant())
    return load.index;
  const Index inside =
      Index::Var(static_cast<VarId>(stage.vars.size()) + 2, guard.high - guard.low) +
      (guard.low - guard.index.constant());
  return load.index.Substitute(
      [&](VarId var) { return var == last ? std::optional(inside) : std::nullopt; });
}

bool CoversUnitsExactly(const RowMap& map, const Stage& stage, int64_t units) {
  return map.halo() == 0 && map.scale * units == stage.rows();
}

std::optional<Footprint> FootprintOfReaders(const Kernel& kernel, BufferId buffer, int64_t size,
                                            int64_t units) {
  std::optional<Footprint> all;
  for (const Stage& reader : kernel.stages) {
    for (ExprId id = 0; id < reader.exprs.size(); ++id) {
      const Expr& load = reader.exprs[id];
      if (load.buffer != buffer) continue;
      if (!CoversUnitsExactly(reader.row_map, reader, kernel.units)) return std::nullopt;
      const bool is_window =
          reader.kind == Stage::Kind::kDepthwise && id == reader.contraction.left;
      const auto one = FootprintOf(reader, GuardedAddress(reader, load, units), units, size,
                                   load.operands.empty() && !is_window);
      if (!one || (all && all->step != one->step)) return std::nullopt;
      all = all ? Footprint{one->step, std::min(all->low, one->low), std::max(all->high, one->high)}
                : one;
    }
  }
  return all;
}

// The producer's rows that fill `read`, if its rows each fill a piece of the buffer, in order.
std::optional<RowMap> RowsThatFill(const Stage& producer, Footprint read, int64_t size) {
  const int64_t least_piece = size / std::gcd(size, producer.rows());
  if (read.step % least_piece != 0) return std::nullopt;
  read.low = FloorDiv(read.low, least_piece) * least_piece;
  read.high = RoundUp(read.high, least_piece);
  const int64_t piece = std::gcd(std::gcd(read.step, size), std::gcd(read.low, read.high));
  const int64_t pieces = size / piece;
  for (const Store& store : producer.stores) {
    const auto written = FootprintOf(producer, store.address, pieces, size, store.guard == kNone);
    if (!written || written->step != piece || written->low != 0 || written->high != piece) {
      return std::nullopt;
    }
  }
  const int64_t rows = producer.rows() / pieces;
  return RowMap{read.step / piece * rows, read.low / piece * rows,
                (read.high - read.step) / piece * rows};
}

std::vector<int64_t> DivisorsDescending(int64_t n) {
  std::vector<int64_t> divisors;
  for (int64_t d = 1; d * d <= n; ++d) {
    if (n % d != 0) continue;
    divisors.push_back(d);
    if (d * d != n) divisors.push_back(n / d);
  }
  std::ranges::sort(divisors, std::greater());
  return divisors;
}

bool HasHugeTemporary(const Program& program, const Kernel& kernel, const Stage& producer) {
  bool touches_one = false;
  ForEachAccess(producer, [&](BufferId id, bool /*writes*/) {
    const Buffer& buffer = program.buffers[id];
    touches_one |= buffer.space == Buffer::Space::kArena && buffer.bytes() >= kHugeTemporaryBytes;
  });
  // Weights that no cache holds would be read again for each tile.
  const auto has_weights = [&](const Stage& stage) {
    return stage.kind == Stage::Kind::kProduct &&
           program.buffers[stage.exprs[stage.contraction.right].buffer].space ==
               Buffer::Space::kConstant;
  };
  return touches_one && !has_weights(producer) && std::ranges::none_of(kernel.stages, has_weights);
}

// The fewest units that the joined kernel may be left with; nothing if joining cannot pay.
std::optional<int64_t> LeastUnits(const Program& program, const Kernel& kernel,
                                  const Stage& producer, const Target& target) {
  if (kernel.stages.size() >= kMostStages || kernel.stages.back().updates_table)
    return std::nullopt;
  // A slow path as a map would only cost its reader the freedom of a lone stage.
  if (producer.is_slow_path() && !producer.is_contraction()) return std::nullopt;
  if (target.IsGpu()) {
    if (OperandsOf(program, kernel).size() + BuffersOf(producer).size() > kGpuMostOperands)
      return std::nullopt;
    std::optional<int64_t> least = LeastGpuUnits(producer);
    for (const Stage& stage : kernel.stages) {
      const std::optional<int64_t> own = LeastGpuUnits(stage);
      least = least && own ? std::max(least, own) : std::nullopt;
    }
    return least;
  }
  double cycles = 0;
  int64_t reread = 0;
  bool has_contraction = false;
  bool has_few_rows = false;
  const auto add = [&](const Stage& stage) {
    if (stage.is_slow_path()) return;
    cycles += StageCycles(stage, target);
    reread += RereadBytes(stage);
    has_contraction |= stage.is_contraction();
    has_few_rows |= stage.kind == Stage::Kind::kProduct && stage.rows() < kLeastFusedProductRows;
  };
  std::ranges::for_each(kernel.stages, add);
  add(producer);
  if (has_few_rows ||
      !(FitsBesideScratch(reread, target) || HasHugeTemporary(program, kernel, producer)))
    return std::nullopt;
  return has_contraction || cycles >= kLeastParallelKernelCycles ? kLeastUnits : 1;
}

// Whether a block's shared memory would hold the kernel's scratch and `buffer`, with `units`.
bool FitsBlock(const Program& program, const Kernel& kernel, const Buffer& buffer, int64_t units) {
  return 1.0 * (ScratchBytes(program, kernel) + buffer.bytes()) / units <= kGpuMostScratchBytes;
}

bool Join(Program& program, Kernel& kernel, Stage& producer, const Target& target) {
  Buffer& buffer = program.buffers[producer.stores[0].buffer];
  const std::optional<int64_t> least_units = LeastUnits(program, kernel, producer, target);
  if (!least_units) return false;
  for (int64_t units : DivisorsDescending(kernel.units)) {
    if (units < *least_units) break;
    const auto read = FootprintOfReaders(kernel, producer.stores[0].buffer, buffer.size, units);
    const auto rows = read ? RowsThatFill(producer, *read, buffer.size) : std::nullopt;
    if (!rows) continue;
    if (target.IsGpu() && !(CoversUnitsExactly(*rows, producer, units) &&
                            FitsBlock(program, kernel, buffer, units))) {
      return false;
    }
    const int64_t most_bytes =
        HasHugeTemporary(program, kernel, producer) && rows->halo() == 0
            ? kMostHugeUnitBytes
            : target.l2_bytes / 2 * (producer.limits.empty() ? 1 : kBoundOverUsualSize);
    if ((read->high - read->low) * SizeOf(buffer.dtype) > most_bytes) return false;
    // Rolling rows cost a copy per tile, which pays only if the whole would not stay in the cache,
    // and if they are a small part of it.
    const bool is_batched = producer.is_contraction() && producer.loops.size() > 1 &&
                            producer.extent(producer.contraction.batch) > 1;
    if (rows->halo() > 0 && (buffer.bytes() <= target.l2_bytes / 2 || is_batched)) return false;
    if (2 * rows->halo() > producer.rows()) return false;

    for (Stage& stage : kernel.stages) stage.row_map.scale *= kernel.units / units;
    kernel.units = units;
    producer.row_map = *rows;
    kernel.stages.insert(kernel.stages.begin(), std::move(producer));
    buffer.space = Buffer::Space::kScratch;
    return true;
  }
  return false;
}

}  // namespace

void GroupStages(Program& program, const Target& target) {
  const std::vector<AccessCount> counts = CountAccesses(program);
  ForEachBlock(program.steps, [&](Block& block) {
    struct Readers {
      int kernel = kNone;  // The last one seen,
      int loads = 0;       // and how many loads it had, counted in a row.
    };
    absl::flat_hash_map<BufferId, Readers> readers;
    for (auto step = block.rbegin(); step != block.rend(); ++step) {
      if (step->kind != Step::Kind::kLaunch) continue;
      Kernel& own = program.kernels[step->kernel];
      own.units = own.stages[0].rows();
      const BufferId result = own.stages[0].stores[0].buffer;
      const Readers reader = readers[result];
      const bool is_private = reader.loads > 0 && reader.loads == counts[result].reads &&
                              counts[result].writes == own.stages[0].stores.size();
      int home = step->kernel;
      if (is_private && Join(program, program.kernels[reader.kernel], own.stages[0], target)) {
        own.stages.clear();
        home = reader.kernel;
      }
      ForEachAccess(program.kernels[home].stages[0], [&](BufferId buffer, bool writes) {
        Readers& known = readers[buffer];
        if (!writes) known = {home, known.kernel == home ? known.loads + 1 : 1};
      });
    }
    DropEmptyLaunches(program, block);
  });
}

}  // namespace tracefuse::plan
