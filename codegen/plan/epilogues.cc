// Merges an elementwise stage into the stage that produces its operand, so that the operand goes
// from the accumulators through the formula without touching memory.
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
  return {result.buffer, result.address, result.value + first_expr, store.guard};
}

void Merge(const Program& program, Stage& producer, const Stage& reader) {
  for (Store& store : producer.stores) store = Append(program, producer, store, reader);
  producer.Compact();
  producer.label += "+" + reader.label;
  producer.boundary = reader.boundary;
  for (const std::string& origin : reader.origins) producer.AddOrigin(origin);
}

}  // namespace

void MergeEpilogues(Program& program) {
  const std::vector<AccessCount> counts = CountAccesses(program);
  ForEachBlock(program.steps, [&](Block& block) {
    absl::flat_hash_map<BufferId, size_t> producers;  // Positions in the block.
    const auto stages_at = [&](size_t position) -> std::vector<Stage>& {
      return program.kernels[block[position].kernel].stages;
    };
    // The latest stage whose whole result `reader` alone reads, in order.
    const auto find_producer = [&](const Stage& reader) {
      std::optional<size_t> latest;
      if (!IsElementwiseMap(reader)) return latest;
      const Index in_order = Linearize(reader.At(reader.loops), reader.Extents(reader.loops));
      for (const Expr& load : reader.exprs) {
        const auto found = producers.find(load.buffer);
        if (found != producers.end() && counts[load.buffer].reads == 1 && load.operands.empty() &&
            program.buffers[load.buffer].size == reader.rows() && load.index == in_order &&
            reader.exprs.size() * stages_at(found->second)[0].stores.size() <= kMostStageExprs) {
          latest = std::max(latest.value_or(0), found->second);
        }
      }
      return latest;
    };
    for (size_t position = 0; position < block.size(); ++position) {
      if (block[position].kind != Step::Kind::kLaunch) continue;
      if (const auto producer = find_producer(stages_at(position)[0])) {
        Merge(program, stages_at(*producer)[0], stages_at(position)[0]);
        stages_at(position) = std::exchange(stages_at(*producer), {});
      } else if (stages_at(position)[0].takes_epilogue) {
        producers[stages_at(position)[0].stores[0].buffer] = position;
      }
    }
    DropEmptyLaunches(program, block);
  });
}

}  // namespace tracefuse::plan
