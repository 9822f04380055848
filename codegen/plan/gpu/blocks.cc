// Divides each kernel among a GPU's blocks, and each stage among a block's threads, so that
// neighbouring threads touch neighbouring memory and their accesses coalesce:
//
//   for r, c:  y[r, c] = f(x[r, c])    =>    blocks take runs of rows, and threads run along c
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/gpu_model.h"
#include "codegen/plan/transforms.h"
#include "graph/base/status.h"

namespace tracefuse::plan {
namespace {

using Kind = Expr::Kind;

// What the first step of `var` adds to an index.
int64_t FirstStep(const Index& index, VarId var) {
  const auto at = [&](int64_t value) {
    return index.Substitute([&](VarId other) { return Index(other == var ? value : 0); })
        .constant();
  };
  return at(1) - at(0);
}

// How an index moves across a vector of `lanes` along `var`.
enum class Spread : uint8_t { kNot, kAligned, kMisaligned, kIrregular };

Spread SpreadOf(const Stage& stage, const Index& index, VarId var, int lanes) {
  if (stage.extent(var) % lanes != 0) return Spread::kIrregular;
  const auto lane = static_cast<VarId>(stage.vars.size());
  const Index position =
      Index::Var(lane + 1, stage.extent(var) / lanes) * lanes + Index::Var(lane, lanes);
  const Index moved = index.Substitute(
      [&](VarId other) { return other == var ? std::optional(position) : std::nullopt; });
  if (moved.Stride(lane) != 1) return moved.Stride(lane) == 0 ? Spread::kNot : Spread::kIrregular;
  const Index first = moved - Index::Var(lane, lanes);
  const auto is_whole = [&](const Index::Term& term) { return term.coefficient % lanes == 0; };
  return first.constant() % lanes == 0 && std::ranges::all_of(first.terms(), is_whole)
             ? Spread::kAligned
             : Spread::kMisaligned;
}

// Whether the expression is the same in all lanes of a vector along `var`.
bool IsUniform(const Stage& stage, ExprId id, VarId var, int lanes) {
  const Expr& expr = stage.exprs[id];
  bool is_uniform = SpreadOf(stage, expr.index, var, lanes) == Spread::kNot;
  const auto add = [&](ExprId part) {
    is_uniform = is_uniform && (part == kNone || IsUniform(stage, part, var, lanes));
  };
  expr.index.ForEachVar([&](VarId used) { add(stage.vars[used].source); });
  std::ranges::for_each(expr.operands, add);
  return is_uniform;
}

// Whether an access is one instruction for the whole vector. Any other would be taken apart, into
// accesses that each skip memory between neighbouring threads.
bool IsWhole(const Stage& stage, const Index& address, ExprId guard, VarId var, int lanes) {
  bool is_whole = SpreadOf(stage, address, var, lanes) <= Spread::kAligned &&
                  (guard == kNone || IsUniform(stage, guard, var, lanes));
  address.ForEachVar([&](VarId used) {
    const ExprId source = stage.vars[used].source;
    is_whole = is_whole && (source == kNone || IsUniform(stage, source, var, lanes));
  });
  return is_whole;
}

ExprId GuardOf(const Expr& load) { return load.operands.empty() ? kNone : load.operands[0]; }

// A limit that differs from point to point.
bool HasOwnLimit(const Stage& stage) {
  return std::ranges::any_of(stage.limits,
                             [&](const Limit& limit) { return !stage.exprs[limit.size].is_size; });
}

// The widest vector along `var`, up to `most`, that every access moves whole or not at all.
int WidestLanes(const Stage& stage, VarId var, int most) {
  for (int lanes = most; lanes > 1 && !HasOwnLimit(stage); lanes /= 2) {
    bool suits = true;
    for (const Expr& expr : stage.exprs) {
      suits = suits && (expr.kind == Kind::kLoad
                            ? IsWhole(stage, expr.index, GuardOf(expr), var, lanes)
                            : SpreadOf(stage, expr.index, var, lanes) != Spread::kIrregular);
    }
    for (const Store& store : stage.stores)
      suits = suits && IsWhole(stage, store.address, store.guard, var, lanes);
    if (suits) return lanes;
  }
  return 1;
}

int64_t MostTerms(const Stage& stage) {
  int64_t terms = 1;
  for (const Expr& expr : stage.exprs)
    terms = std::max(terms, ElementCount(stage.Extents(expr.vars)));
  return terms;
}

class BlockPlanner {
 public:
  BlockPlanner(const Program& program, Kernel& kernel, const Options& options)
      : program_(program),
        kernel_(kernel),
        options_(options),
        is_alone_(kernel.stages.size() == 1) {}

  void Run() {
    if (!is_alone_) {
      Divide(kernel_.units, ChooseFusedTile());
      Reserve(1);
    }
    for (Stage& stage : kernel_.stages) {
      if (stage.kind == Stage::Kind::kProduct) {
        ArrangeProduct(stage);
      } else if (stage.kind == Stage::Kind::kSort) {
        ArrangeSort(stage);
      } else if (!is_alone_ || !ArrangeTranspose(stage)) {
        ArrangeMap(stage);
      }
    }
  }

 private:
  void Divide(int64_t units, int64_t tile) {
    kernel_.units = units;
    kernel_.tile = tile;
    kernel_.row_tasks = CeilDiv(units, tile);
  }

  void Reserve(int64_t bytes) {
    kernel_.staging_bytes = std::max(kernel_.staging_bytes, RoundUp(bytes, kCacheLineBytes));
  }

  int64_t ChooseFusedTile() const {
    const double unit_bytes = 1.0 * ScratchBytes(program_, kernel_) / kernel_.units;
    int64_t tile = 1;
    int64_t unit_work = 1;
    for (const Stage& stage : kernel_.stages)
      unit_work = std::max(unit_work, stage.row_map.scale * MostTerms(stage));
    while (tile < kernel_.units && 2 * tile * unit_work <= kGpuBlockWork &&
           2.0 * tile * unit_bytes <= kGpuAmpleScratchBytes) {
      tile *= 2;
    }
    return std::min(tile, kernel_.units);
  }

  // The rows that one block gives a stage of a fused kernel.
  int64_t RowsPerBlock(const Stage& stage) const { return kernel_.tile * stage.row_map.scale; }

  // Whether the largest operand of the reductions runs along them.
  bool ReducesAlongMemory(const Stage& stage) const {
    int64_t largest = 0;
    bool is_along = false;
    for (const Expr& reduce : stage.exprs) {
      if (reduce.kind != Kind::kReduce) continue;
      for (const Expr& load : stage.exprs) {
        if (load.kind != Kind::kLoad || !load.index.Uses(reduce.vars[0]) ||
            program_.buffers[load.buffer].size <= largest) {
          continue;
        }
        largest = program_.buffers[load.buffer].size;
        is_along = std::abs(FirstStep(load.index, reduce.vars[0])) == 1;
      }
    }
    return is_along;
  }

  void ShareReductions(Stage& stage, int64_t segments) {
    Teams& teams = stage.teams;
    teams.adjacent = ReducesAlongMemory(stage);
    // A scatter's points share its updates among them.
    const int64_t terms = MostTerms(stage) / (HasOwnLimit(stage) ? segments : 1);
    const int64_t points = is_alone_ ? stage.rows() : RowsPerBlock(stage);
    const int64_t wanted_threads = is_alone_ ? kGpuAmpleThreads : kGpuBlockThreads;
    // Apart, a team must leave its neighbours enough points in a row to fill a memory sector.
    const int64_t most =
        kGpuBlockThreads / (teams.adjacent ? 1 : std::min<int64_t>(points, kGpuLeastRun));
    while (teams.size * 2 <= most && teams.size * 2 * kGpuLeastTermsPerThread <= terms &&
           (points * teams.size * 2 <= wanted_threads ||
            (teams.adjacent && teams.size < kGpuWarpThreads))) {
      teams.size *= 2;
    }
    for (Expr& reduce : stage.exprs) {
      if (reduce.kind != Kind::kReduce) continue;
      if (teams.size == 1) {
        stage.SplitAtDivisions(reduce.vars);
        continue;
      }
      Reserve(int64_t{kGpuBlockThreads} * SizeOf(reduce.dtype));
      if (!teams.adjacent) continue;
      reduce.vector_var = reduce.vars[0];
      reduce.lanes = WidestLanes(stage, reduce.vars[0], MostLanes(stage));
    }
  }

  // Where a scan runs along memory, a team takes its terms side by side.
  static void ShareScan(Stage& stage) {
    const Expr& scan = stage.exprs[stage.running()];
    const VarId step = stage.inner_loops[0];
    if (FirstStep(stage.stores[0].address, step) != 1 ||
        IsScannedInOrder(scan.dtype, scan.combiner))
      return;
    stage.teams.size = static_cast<int>(
        std::bit_floor<uint64_t>(std::min<int64_t>(stage.extent(step), kGpuWarpThreads)));
  }

  int MostLanes(const Stage& stage) const {
    return std::min(NativeLanes(stage, options_.target), kGpuMostLanes);
  }

  void ArrangeMap(Stage& stage) {
    const int64_t outermost = stage.loops.empty() ? 1 : stage.extent(stage.loops[0]);
    std::vector<VarId> independent = stage.loops;
    for (VarId var : std::exchange(stage.inner_loops, {})) {
      (stage.vars[var].ordered ? stage.inner_loops : independent).push_back(var);
    }
    stage.loops = {stage.Flatten(independent)};
    for (Expr& expr : stage.exprs) {
      if (expr.kind == Kind::kReduce) expr.vars = {stage.Flatten(expr.vars)};
    }
    if (stage.inner_loops.empty()) ShareReductions(stage, outermost);
    if (stage.running() != kNone) ShareScan(stage);
    const int64_t points = is_alone_ ? stage.rows() : RowsPerBlock(stage);
    if (stage.teams.size == 1 && stage.inner_loops.empty() && points >= kGpuLeastVectorPoints) {
      stage.vector_var = stage.loops[0];
      stage.lanes = std::gcd(WidestLanes(stage, stage.loops[0], MostLanes(stage)), points);
    }
    stage.Compact();
    if (is_alone_) Divide(stage.rows(), kGpuBlockThreads / stage.teams.size * stage.lanes);
  }

  // Leaves the loops {the rest, the axis that some loads run along, the axis of the store}.
  bool ArrangeTranspose(Stage& original) {
    if (MostTerms(original) > 1 || !original.inner_loops.empty()) return false;
    Stage stage = original;
    std::vector<VarId> rest = {stage.Flatten(stage.loops)};
    stage.SplitAtDivisions(rest);
    const VarId written = rest.back();
    rest.pop_back();
    if (stage.extent(written) < kGpuLeastRun) return false;
    VarId read = kNone;
    for (ExprId id = 0; id < stage.exprs.size(); ++id) {
      const Expr& load = stage.exprs[id];
      if (load.kind != Kind::kLoad || std::abs(FirstStep(load.index, written)) < kGpuLeastRun)
        continue;
      for (VarId var : rest) {
        if (FirstStep(load.index, var) == 1 && stage.extent(var) >= kGpuLeastRun &&
            (read == kNone || read == var) && stage.transposed.size() < kGpuMostTransposedLoads) {
          read = var;
          stage.transposed.push_back(id);
        }
      }
    }
    if (read == kNone) return false;
    std::erase(rest, read);
    stage.loops = {stage.Flatten(rest), read, written};
    int64_t bytes = 0;
    for (ExprId id : stage.transposed) bytes += TransposeTileBytes(stage.exprs[id].dtype);
    Reserve(bytes);
    Divide(stage.extent(stage.loops[0]) * CeilDiv(stage.extent(read), kGpuWarpThreads) *
               CeilDiv(stage.extent(written), kGpuWarpThreads),
           1);
    original = std::move(stage);
    return true;
  }

  void ArrangeSort(Stage& stage) {
    const int64_t keys = stage.extent(stage.inner_loops[0]);
    const bool by_block = keys > kGpuWarpThreads;
    stage.teams.size = by_block ? kGpuBlockThreads : 1;
    if (by_block) {
      const int key_bytes = SizeOf(stage.exprs[stage.stores[0].value].dtype);
      Reserve(static_cast<int64_t>(std::bit_ceil<uint64_t>(keys) * (key_bytes + sizeof(int32_t))));
    }
    Divide(stage.rows(), kGpuBlockThreads / stage.teams.size);
  }

  BlockTile::Fetch ChooseFetch(const Stage& stage, const Contraction& c, ExprId load, VarId outer,
                               int outer_tile, bool may_turn = true) const {
    const Expr& operand = stage.exprs[load];
    BlockTile::Fetch fetch{.along_depth = !may_turn || FirstStep(operand.index, outer) != 1};
    const VarId var = fetch.along_depth ? c.depth[0] : outer;
    fetch.lanes = std::min(options_.target.Lanes(operand.dtype),
                           outer_tile * c.block.depth / kGpuBlockThreads);
    while (fetch.lanes > 1 &&
           (SpreadOf(stage, operand.index, var, fetch.lanes) != Spread::kAligned ||
            !IsWhole(stage, operand.index, GuardOf(operand), var, fetch.lanes)))
      fetch.lanes /= 2;
    return fetch;
  }

  void FetchRight(const Stage& stage, Contraction& c) const {
    BlockTile& tile = c.block;
    tile.right = ChooseFetch(stage, c, c.right, c.column, tile.columns);
    if (tile.on_tensor_cores()) {
      tile.run = 2;
    } else if (!tile.right.along_depth) {
      tile.run = std::min(tile.columns / BlockTile::kThreadGrid,
                          options_.target.Lanes(stage.exprs[c.right].dtype));
    }
  }

  void ArrangeProduct(Stage& stage) {
    Contraction& c = stage.contraction;
    const DType dtype = stage.exprs[c.right].dtype;
    const bool tensor_cores = dtype == DType::kFloat16 || dtype == DType::kBFloat16 ||
                              (dtype == DType::kFloat32 && options_.jit.tf32);
    c.block = ChooseBlockTile(stage, tensor_cores);
    if (stage.is_attention()) {
      // With both left operands along their depths, a thread has the same rows in both products.
      Contraction& first = stage.scores;
      first.block = c.block;
      first.block.columns = kGpuAttentionKeys;
      first.block.left = ChooseFetch(stage, first, first.left, c.row, c.block.rows, false);
      FetchRight(stage, first);
      c.block.left.along_depth = true;
      Reserve(std::max(PipelineBytes(first.block, dtype), PipelineBytes(c.block, dtype, false)) +
              int64_t{c.block.rows} * kGpuAttentionKeys * SizeOf(dtype));
    } else {
      c.block.left = ChooseFetch(stage, c, c.left, c.row, c.block.rows);
      Reserve(PipelineBytes(c.block, dtype));
    }
    FetchRight(stage, c);
    stage.lanes = std::gcd(stage.extent(c.column), std::min(c.block.run, MostLanes(stage)));
    Divide(stage.extent(c.batch) * CeilDiv(stage.extent(c.row), c.block.rows), 1);
    kernel_.column_tile = c.block.columns;
    kernel_.column_tasks = CeilDiv(stage.extent(c.column), c.block.columns);
  }

  const Program& program_;
  Kernel& kernel_;
  const Options& options_;
  bool is_alone_;
};

}  // namespace

void ArrangeBlocks(Program& program, const Options& options) {
  for (Kernel& kernel : program.kernels) {
    if (!kernel.stages.empty()) BlockPlanner(program, kernel, options).Run();
  }
}

absl::Status CheckGpuLaunches(const Program& program) {
  for (const Kernel& kernel : program.kernels) {
    if (kernel.stages.empty()) continue;
    const std::tuple<const char*, int64_t, int64_t> needs[] = {
        {" buffers", std::ssize(OperandsOf(program, kernel)), kGpuMostOperands},
        {" blocks", kernel.tasks(), kGpuMostBlocks},
        {" bytes of shared memory", kernel.scratch_bytes, kGpuMostSharedBytes}};
    for (const auto& [what, needed, most] : needs) {
      if (needed <= most) continue;
      return absl::ResourceExhaustedError(Cat("node '", kernel.stages.back().origins.front(),
                                              "' needs a kernel with ", needed, what,
                                              ", and a GPU's limit is ", most));
    }
  }
  return absl::OkStatus();
}

}  // namespace tracefuse::plan
