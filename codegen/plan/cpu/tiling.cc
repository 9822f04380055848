// Divides each kernel into tasks, which threads claim one at a time, and each contraction into the
// register tiles of its micro-kernel:
//
//   y[1000, 512] = matmul(x, w)    =>    8 tasks of 252 rows and 256 columns,
//                                        each in register tiles of 6 rows and 2 vectors
//
// Maps get tasks of a fixed amount of work. For contractions, each candidate grid is timed with the
// cost model. The grid never depends on the thread count, so that results do not either.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/limits.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

bool RowsAreVectors(const Stage& stage) {
  return stage.kind == Stage::Kind::kMap && stage.vector_var == stage.loops[0];
}

double KernelCycles(const Kernel& kernel, const Target& target) {
  double cycles = 0;
  for (const Stage& stage : kernel.stages) cycles += StageCycles(stage, target);
  return cycles;
}

// The rows that a product gets at a time, when a task has `rows` of batch and row together.
int64_t RowsAtATime(const Stage& stage, int64_t rows) {
  const int64_t height = stage.extent(stage.contraction.row);
  return stage.rows() == height ? std::min(rows, height) : std::gcd(rows, height);
}

class Tiler {
 public:
  Tiler(const Program& program, Kernel& kernel, const Target& target)
      : program_(program), kernel_(kernel), target_(target) {}

  void Run(bool program_is_parallel) {
    const double cycles = KernelCycles(kernel_, target_);
    parallel_ = program_is_parallel && cycles >= kLeastParallelKernelCycles;
    if (std::ranges::any_of(kernel_.stages, &Stage::is_contraction)) {
      TileContractions(cycles);
    } else {
      TileMaps(cycles);
    }
    kernel_.parallel = parallel_ && kernel_.tasks() > 1;
    for (Stage& stage : kernel_.stages) {
      FitToTile(stage);
      PlanPrefetches(stage);
    }
    FetchResultEarly();
    FollowLimits();
  }

 private:
  // The scratch memory that a tile of `units` touches.
  double ScratchBytes(int64_t units) const {
    double bytes = 0;
    for (size_t i = 0; i + 1 < kernel_.stages.size(); ++i) {
      const Stage& stage = kernel_.stages[i];
      if (stage.is_slow_path()) continue;
      bytes += 1.0 * program_.buffers[stage.stores[0].buffer].bytes() / stage.rows() *
               (units * stage.row_map.scale + stage.row_map.halo());
    }
    return bytes;
  }

  void SetRows(int64_t tile) {
    kernel_.tile = std::min(tile, kernel_.units);
    kernel_.row_tasks = CeilDiv(kernel_.units, kernel_.tile);
  }

  void SetColumns(int64_t tasks, int64_t multiple) {
    const Stage& stage = kernel_.stages[0];
    const int64_t columns = stage.extent(stage.column());
    kernel_.column_tile = RoundUp(CeilDiv(columns, tasks), multiple);
    kernel_.column_tasks = CeilDiv(columns, kernel_.column_tile);
  }

  void TileMaps(double cycles) {
    const auto wanted = std::llround(cycles / kMapTaskCycles);
    const int64_t tasks = parallel_ ? std::clamp<int64_t>(RoundUp(wanted, 2), 2, kMostMapTasks) : 1;
    int64_t tile = CeilDiv(kernel_.units, tasks);
    while (tile > 1 && ScratchBytes(tile) > target_.l1_bytes * kResidentL1Share)
      tile = CeilDiv(tile, 2);
    for (const Stage& stage : kernel_.stages) {
      const int at_once = RowsAreVectors(stage)               ? stage.lanes
                          : stage.block_var == stage.loops[0] ? stage.block
                                                              : 1;
      const int64_t whole = RoundUp(tile, at_once / std::gcd(at_once, stage.row_map.scale));
      if (ScratchBytes(whole) <= target_.l1_bytes) tile = whole;
    }
    SetRows(tile);
    const Stage& stage = kernel_.stages[0];
    if (kernel_.stages.size() == 1 && stage.column() != kNone && kernel_.row_tasks * 2 <= tasks) {
      SetColumns(tasks / kernel_.row_tasks, stage.lanes);
    }
  }

  // The cycles of one task of `units`, with all columns, if its operands are at hand.
  double TaskCycles(int64_t units) const {
    double cycles = 0;
    for (size_t i = 0; i < kernel_.stages.size(); ++i) {
      const Stage& stage = kernel_.stages[i];
      const int64_t rows = units * stage.row_map.scale;
      if (stage.kind != Stage::Kind::kProduct || stage.is_slow_path()) {
        cycles += stage_cycles_[i] * rows / stage.rows();
        continue;
      }
      const Contraction& c = stage.contraction;
      const int64_t at_a_time = RowsAtATime(stage, rows);
      const double parts =
          1.0 * rows / at_a_time * stage.extent(c.batch) * stage.extent(c.row) / stage.rows();
      cycles +=
          parts *
          ChooseMicroTile(stage, at_a_time, std::min(at_a_time, FewestRows(stage)), target_).cycles;
    }
    return cycles;
  }

  // The cycles that one task of the current grid waits for operands.
  double TrafficCycles() const {
    double cycles = 0;
    double resident = ScratchBytes(kernel_.tile);
    double reread = 0;
    for (const Stage& stage : kernel_.stages) {
      reread += RereadBytes(stage);
      // The halo that one task leaves to the next is read and written once more.
      if (stage.row_map.halo() > 0) cycles += ScratchBytes(0) / kL2Bandwidth * 2;
    }
    const Stage& stage = kernel_.stages[0];
    if (kernel_.stages.size() == 1 && stage.kind == Stage::Kind::kProduct) {
      const double left = 1.0 *
                          program_.buffers[stage.exprs[stage.contraction.left].buffer].bytes() *
                          kernel_.tile / kernel_.units;
      cycles += left * kExposedL3Share / kL3Bandwidth;
      resident += left;
      reread /= kernel_.column_tasks;
    }
    const bool stays = resident + reread <= target_.l2_bytes * kOperandsL2Share;
    cycles +=
        stays ? reread * kExposedL2Share / kL2Bandwidth : reread * kExposedL3Share / kL3Bandwidth;
    const double overflow = resident - target_.l2_bytes * kRowsL2Share;
    return cycles + std::max(overflow, 0.0) * kOverflowFetches / kL3Bandwidth;
  }

  // The cycles until the current grid is done, given those of a whole row of it and of the last.
  double Makespan(double full_task, double last_task) const {
    const double overhead = TrafficCycles() + kTaskCycles;
    const double full = full_task / kernel_.column_tasks * column_imbalance_ + overhead;
    const double last = last_task / kernel_.column_tasks + overhead;
    const double total = ((kernel_.row_tasks - 1) * full + last) * kernel_.column_tasks;
    if (!parallel_) return total;
    double cycles = 0;
    for (int cores : kPlannedCores) {
      const double busiest = CeilDiv(kernel_.tasks(), cores) * full - (full - last) / 2;
      cycles += std::max(total / cores, busiest) + full * kIdleShareOfTask;
    }
    return cycles;
  }

  // The units per task that are worth timing, largest first. They make an even count of tasks, and
  // suit the usual micro-kernels or take a batch's matrices whole.
  std::vector<int64_t> CandidateTiles(double cycles) const {
    const Stage& stage = kernel_.stages[0];
    std::vector<int64_t> multiples(std::begin(kUsualTileRows), std::end(kUsualTileRows));
    if (kernel_.stages.size() == 1 && stage.loops.size() > 1) {
      multiples = {stage.extent(stage.contraction.row)};
      if (multiples[0] * kLeastUnits > kernel_.units) multiples.push_back(1);
    }
    std::vector<int64_t> tiles;
    // The count of tasks grows by a third each time, which keeps the search short.
    for (int64_t tasks = 1; tasks <= kernel_.units * 2; tasks += std::max<int64_t>(1, tasks / 3)) {
      const int64_t even = CeilDiv(kernel_.units, tasks == 1 ? 1 : RoundUp(tasks, 2));
      for (int64_t multiple : multiples) {
        tiles.push_back(std::min(RoundUp(even, multiple), kernel_.units));
      }
      if (cycles / tasks < kLeastTaskCycles) break;
    }
    std::ranges::sort(tiles, std::greater());
    tiles.erase(std::ranges::unique(tiles).begin(), tiles.end());
    return tiles;
  }

  void TileContractions(double cycles) {
    SetRows(kernel_.units);
    if (cycles < kLeastParallelKernelCycles) return;
    for (const Stage& stage : kernel_.stages) stage_cycles_.push_back(StageCycles(stage, target_));
    const Stage& stage = kernel_.stages[0];
    const bool is_alone = kernel_.stages.size() == 1;  // Only then may tasks divide the columns.

    double least = std::numeric_limits<double>::infinity();
    std::tuple<int64_t, int64_t, int64_t> best;
    for (int64_t tile : CandidateTiles(cycles)) {
      SetRows(tile);
      const double full = TaskCycles(tile);
      const double last = TaskCycles(kernel_.last_tile());
      const int64_t width = is_alone ? stage.lanes * MicroTileFor(stage).vectors : 0;
      for (int64_t columns = 1; columns <= (is_alone ? kMostColumnTasks : 1); columns *= 2) {
        if (is_alone) {
          SetColumns(columns, width);
          const int64_t all = stage.extent(stage.column());
          column_imbalance_ = 1.0 * std::min(kernel_.column_tile, all) * kernel_.column_tasks / all;
        }
        if (const double makespan = Makespan(full, last); makespan < least) {
          least = makespan;
          best = {tile, columns, width};
        }
      }
    }
    SetRows(std::get<0>(best));
    if (!is_alone) return;
    SetColumns(std::get<1>(best), std::get<2>(best));
    // A thread's tasks are consecutive, so it reads only its share of the larger operand.
    const Contraction& c = stage.contraction;
    kernel_.column_major = program_.buffers[stage.exprs[c.right].buffer].size >
                               program_.buffers[stage.exprs[c.left].buffer].size &&
                           stage.rows() == stage.extent(c.row);
  }

  // The fewest rows that any task gives the stage at a time. No micro-kernel may be taller.
  int64_t FewestRows(const Stage& stage) const {
    const RowMap& map = stage.row_map;
    int64_t fewest = RowsAtATime(stage, kernel_.tile * map.scale);
    const int64_t first = map.halo() > 0 ? 0 : kernel_.row_tasks - 1;
    for (int64_t task = first; task < kernel_.row_tasks; ++task) {
      const int64_t unit = task * kernel_.tile;
      const int64_t end = std::min(unit + kernel_.tile, kernel_.units) * map.scale + map.high;
      for (int64_t begin : {unit * map.scale + map.low, unit * map.scale + map.high}) {
        const int64_t rows = std::min(end, stage.rows()) - std::max<int64_t>(begin, 0);
        if (rows > 0) fewest = std::min(fewest, RowsAtATime(stage, rows));
      }
    }
    return fewest;
  }

  MicroTile MicroTileFor(const Stage& stage) const {
    return ChooseMicroTile(stage, RowsAtATime(stage, kernel_.tile * stage.row_map.scale),
                           FewestRows(stage), target_);
  }

  // Spreads the fetching of the next columns' weights over the register tiles of these. A lone
  // register tile reads its weights in order, which the hardware follows unless their panels are
  // short.
  int64_t PrefetchBytes(const Stage& stage) const {
    const Contraction& c = stage.contraction;
    const int64_t tiles =
        CeilDiv(RowsAtATime(stage, kernel_.tile * stage.row_map.scale), c.tile_rows);
    if (!c.right_is_packed || (tiles == 1 && c.narrow == nullptr) ||
        program_.buffers[stage.exprs[c.right].buffer].bytes() <= target_.l1_bytes) {
      return 0;
    }
    return CeilDiv(c.tile_vectors * StepBytes(stage, target_), tiles);
  }

  void PlanPrefetches(Stage& stage) const {
    const auto is_large = [&](BufferId id, double bytes) {
      return program_.buffers[id].space != Buffer::Space::kScratch &&
             TouchedBytes(program_, kernel_, id) > bytes;
    };
    if (stage.kind == Stage::Kind::kMap && stage.stores.size() == 1) {
      for (BufferId id : BuffersOf(stage)) {
        if (is_large(id, target_.l2_bytes)) stage.streamed.push_back(id);
      }
    }
    if (!stage.is_contraction()) return;
    Contraction& c = stage.contraction;
    const int64_t panel_bytes = Steps(stage) * c.tile_vectors * StepBytes(stage, target_);
    c.prefetch_bytes = PrefetchBytes(stage);
    c.streams_right =
        c.right_is_packed && c.tile_rows > 1 && panel_bytes > target_.l1_bytes * kResidentL1Share;
    c.prefetches_epilogue = stage.kind == Stage::Kind::kProduct &&
                            is_large(stage.stores[0].buffer, target_.l2_bytes * kRowsL2Share);
  }

  // A last stage with little to compute would only wait for the lines that it writes. A dearer
  // stage over the same elements hides that wait behind its arithmetic.
  void FetchResultEarly() {
    Stage& last = kernel_.stages.back();
    const BufferId id = last.stores[0].buffer;
    if (std::ranges::count(last.streamed, id) == 0) return;
    const Buffer& result = program_.buffers[id];
    Stage* dearest = &last;
    for (Stage& stage : kernel_.stages) {
      const Buffer& own = program_.buffers[stage.stores[0].buffer];
      if (stage.kind == Stage::Kind::kMap && own.size == result.size && own.dtype == result.dtype &&
          BodyCycles(stage) > BodyCycles(*dearest)) {
        dearest = &stage;
      }
    }
    if (dearest == &last) return;
    dearest->fetched_for_later = id;
    std::erase(last.streamed, id);
  }

  // Finds the smallest tile that suits every stage's vectors and register tiles.
  void FollowLimits() {
    const Stage& last = kernel_.stages.back();
    if (kernel_.row_tasks == 1 ||
        std::ranges::all_of(last.loops, [&](VarId var) { return DigitsOf(last, var).empty(); }))
      return;
    const auto suits = [&](const Stage& stage) {
      const int64_t rows = kernel_.tile_multiple * stage.row_map.scale;
      if (RowsAreVectors(stage)) return rows % stage.lanes == 0;
      if (stage.kind != Stage::Kind::kProduct) return true;
      // Tasks that take whole matrices go on doing so.
      const int64_t height = stage.extent(stage.contraction.row);
      if (kernel_.tile * stage.row_map.scale % height == 0) return rows % height == 0;
      // Rows with holes are listed, so a register tile can take any count of them.
      if (HasHoles(stage, stage.contraction.row)) return true;
      return stage.row_map.halo() == 0 &&
             RowsAtATime(stage, rows) % stage.contraction.tile_rows == 0;
    };
    for (kernel_.tile_multiple = 1; kernel_.tile_multiple < kernel_.tile; ++kernel_.tile_multiple) {
      if (std::ranges::all_of(kernel_.stages, suits)) break;
    }
  }

  void FitToTile(Stage& stage) const {
    const RowMap& map = stage.row_map;
    if (stage.is_contraction()) {
      const MicroTile tile = MicroTileFor(stage);
      stage.contraction.tile_rows = tile.rows;
      stage.contraction.tile_vectors = tile.vectors;
      stage.contraction.short_tiles = tile.short_tiles;
    } else if (RowsAreVectors(stage)) {
      // Every range must start and end on a whole vector, except at the end of the rows.
      int64_t grain = std::gcd(map.low, map.high);
      if (kernel_.row_tasks > 1) grain = std::gcd(grain, kernel_.tile * map.scale);
      const int64_t end = kernel_.units * map.scale + map.high;
      if (end < stage.rows()) grain = std::gcd(grain, end);
      stage.lanes = static_cast<int>(std::gcd(stage.lanes, grain));
    }
  }

  const Program& program_;
  Kernel& kernel_;
  const Target& target_;
  bool parallel_ = false;
  std::vector<double> stage_cycles_;
  double column_imbalance_ = 1;  // The widest task's columns over the average.
};

double BlockCycles(const Program& program, const Block& block, const Target& target) {
  double cycles = 0;
  for (const Step& step : block) {
    if (step.kernel != kNone) cycles += KernelCycles(program.kernels[step.kernel], target);
    for (const Block& inner : step.blocks) {
      cycles +=
          BlockCycles(program, inner, target) * (step.kind == Step::Kind::kLoop ? kLoopTrips : 1);
    }
  }
  return cycles;
}

}  // namespace

void ChooseTiles(Program& program, const Target& target) {
  const bool parallel = BlockCycles(program, program.steps, target) >= kLeastParallelProgramCycles;
  for (Kernel& kernel : program.kernels) {
    if (!kernel.stages.empty()) Tiler(program, kernel, target).Run(parallel);
  }
}

}  // namespace tracefuse::plan
