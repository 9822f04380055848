// Moves the only elementwise reader of a contraction into it, so that the sums go from registers to
// their final form without a trip through memory:
//
//   t = matmul(x, w);  y = relu(t + b)    =>    y = matmul(x, w) then relu(_ + b)
//
// The reader may also store whole cache lines in another order. That is how a product writes its
// part of a concatenation, or the panels that the next product reads.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "codegen/plan/cost_model.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

using Kind = Expr::Kind;

bool IsElementwiseMap(const Stage& stage) {
  return stage.kind == Stage::Kind::kMap && stage.inner_loops.empty() && !stage.takes_epilogue &&
         stage.stores.size() == 1 &&
         std::ranges::none_of(stage.exprs, [](const Expr& e) { return e.kind == Kind::kReduce; });
}

// The order of the reader's loops in which `load` passes through the producer's result from start
// to end, if there is one that leaves the producer's vectors whole.
std::optional<std::vector<VarId>> LoopsAlong(const Expr& load, const Stage& reader,
                                             const Stage& producer) {
  std::vector<VarId> loops = reader.loops;
  const auto is_in_order = [&] {
    return load.index == Linearize(reader.At(loops), reader.Extents(loops));
  };
  if (is_in_order()) return loops;
  if (!producer.is_contraction() || loops.empty()) return std::nullopt;
  const int64_t run = reader.extent(loops.back());
  if (run * SizeOf(load.dtype) % kCacheLineBytes != 0 ||
      producer.stores[0].address % run != producer.At(producer.column()) % run) {
    return std::nullopt;
  }
  std::sort(loops.begin(), loops.end() - 1,
            [&](VarId a, VarId b) { return load.index.Stride(a) > load.index.Stride(b); });
  return is_in_order() ? std::optional(loops) : std::nullopt;
}

// Appends the reader's formula for the element of `buffer` that `store` would have written, and
// returns the store that takes its place.
Store Append(const Program& program, Stage& producer, const Store& store, Stage reader) {
  const auto first_var = static_cast<VarId>(producer.vars.size());
  const auto first_expr = static_cast<ExprId>(producer.exprs.size());
  const VarId position = reader.AddVar(reader.rows());
  reader.Substitute(reader.loops, reader.At(position));
  reader.ForEachIndex([&](Index& index) {
    index = index.Substitute([&](VarId var) {
      return var == position ? store.address : Index::Var(first_var + var, reader.extent(var));
    });
  });
  for (Variable var : reader.vars) {
    if (var.source != kNone) var.source += first_expr;
    producer.vars.push_back(var);
  }
  for (Expr& expr : reader.exprs) {
    for (ExprId& operand : expr.operands) operand += first_expr;
    if (expr.kind == Kind::kLoad && expr.buffer == store.buffer) {
      expr = {.kind = Kind::kAlias, .dtype = expr.dtype, .operands = {store.value}};
    }
    producer.Add(expr);
  }
  for (size_t i = 0; i < reader.exprs.size() && store.guard != kNone; ++i) {
    const Expr& load = reader.exprs[i];
    if (load.kind != Kind::kLoad || load.index.IsWithin(program.buffers[load.buffer].size))
      continue;
    const ExprId guard = load.operands.empty() ? store.guard
                                               : producer.Op(Primitive::kAnd, DType::kBool,
                                                             {store.guard, load.operands[0]});
    producer.exprs[first_expr + i].operands = {guard};
  }
  const Store& result = reader.stores[0];
  ExprId guard = result.guard == kNone ? store.guard : result.guard + first_expr;
  if (result.guard != kNone && store.guard != kNone)
    guard = producer.Op(Primitive::kAnd, DType::kBool, {store.guard, guard});
  return {result.buffer, result.address, result.value + first_expr, guard};
}

void Merge(const Program& program, Stage& producer, const Stage& reader) {
  for (Store& store : producer.stores) store = Append(program, producer, store, reader);
  producer.Compact();
  producer.label += "+" + reader.label;
  producer.boundary = reader.boundary;
  for (const std::string& origin : reader.origins) producer.AddOrigin(origin);
  for (const auto& [origin, operations] : reader.work) producer.work[origin] += operations;
}

}  // namespace

void MergeEpilogues(Program& program) {
  const std::vector<AccessCount> counts = CountAccesses(program);
  ForEachBlock(program.steps, [&](Block& block) {
    absl::flat_hash_map<BufferId, size_t> producers;  // Positions in the block.
    const auto stages_at = [&](size_t position) -> std::vector<Stage>& {
      return program.kernels[block[position].kernel].stages;
    };
    struct Match {
      size_t position;
      std::vector<VarId> loops;
    };
    // The latest stage whose whole result `reader` alone reads, each element once.
    const auto find_producer = [&](const Stage& reader) {
      std::optional<Match> latest;
      if (!IsElementwiseMap(reader)) return latest;
      for (const Expr& load : reader.exprs) {
        const auto found = producers.find(load.buffer);
        if (found == producers.end() || (latest && latest->position > found->second) ||
            counts[load.buffer].reads != 1 || !load.operands.empty() ||
            program.buffers[load.buffer].size != reader.rows()) {
          continue;
        }
        const Stage& producer = stages_at(found->second)[0];
        if (reader.exprs.size() * producer.stores.size() > kMostStageExprs) continue;
        if (const auto loops = LoopsAlong(load, reader, producer)) latest = {found->second, *loops};
      }
      return latest;
    };
    for (size_t position = 0; position < block.size(); ++position) {
      if (block[position].kind != Step::Kind::kLaunch) continue;
      if (Stage& reader = stages_at(position)[0]; const auto producer = find_producer(reader)) {
        reader.loops = producer->loops;
        Merge(program, stages_at(producer->position)[0], reader);
        stages_at(position) = std::exchange(stages_at(producer->position), {});
      } else if (stages_at(position)[0].takes_epilogue) {
        producers[stages_at(position)[0].stores[0].buffer] = position;
      }
    }
    DropEmptyLaunches(program, block);
  });
}

}  // namespace tracefuse::plan
