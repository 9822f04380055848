// Tasks divide a stage by its results, so a long reduction with few results would leave most
// threads idle. It is cut into parts that can run at once, whose totals a second stage combines:
//
//   y = sum(x[i] for i < 4n)    =>    for p < 4:  t[p] = sum(x[p*n + i] for i < n)
//                                     y = sum(t[p] for p < 4)
//
// The parts follow from the shapes alone, so the result is the same on any number of threads.
#include <algorithm>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/gpu_model.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

using Kind = Expr::Kind;

// Parts of a lone loop begin on a whole vector.
constexpr int64_t kPartMultiple = 64;

// Leaves `stage` what the parts do not cover, and returns the stage that computes them.
std::optional<Stage> Split(Program& program, Stage& stage, ExprId id, const Target& target) {
  const int64_t points = stage.rows();
  const int64_t terms = ElementCount(stage.Extents(stage.exprs[id].vars));
  const int64_t wanted =
      target.IsGpu() ? ChooseGpuReductionParts(points, terms) : ChooseReductionParts(points, terms);
  // A limit on the terms would leave whole parts unwritten.
  const auto is_limited = [&](VarId var) {
    return std::ranges::any_of(stage.limits,
                               [&](const Limit& limit) { return limit.index.Uses(var); });
  };
  if (wanted < 2 || std::ranges::any_of(stage.exprs[id].vars, is_limited)) return std::nullopt;
  std::vector<VarId> vars = {stage.Flatten(stage.exprs[id].vars)};
  stage.SplitAtDivisions(vars);
  stage.exprs[id].vars = vars;
  const int64_t extent = stage.extent(vars[0]);
  const int64_t length = RoundUp(CeilDiv(extent, wanted), vars.size() == 1 ? kPartMultiple : 1);
  const int64_t parts = extent / length;
  if (parts < 2) return std::nullopt;
  const Expr whole = stage.exprs[id];
  const BufferId totals = program.AddBuffer({.dtype = whole.dtype, .size = parts * points});
  const Index position = Linearize(stage.At(stage.loops), stage.Extents(stage.loops));

  Stage first = stage;
  const VarId part = first.AddVar(parts);
  const VarId term = first.exprs[id].vars[0] = first.AddVar(length);
  first.Substitute({vars[0]}, first.At(part) * length + first.At(term));
  first.loops.insert(first.loops.begin(), part);
  first.stores = {{totals, first.At(part) * points + position, id}};
  first.label = "partial";
  first.boundary = "a long reduction is cut into parts";
  first.takes_epilogue = false;
  first.Compact();

  Expr of_parts = whole;
  of_parts.vars = {stage.AddVar(parts)};
  of_parts.operands = {
      stage.Load(whole.dtype, totals, stage.At(of_parts.vars[0]) * points + position)};
  ExprId total = stage.Add(of_parts);
  if (extent > parts * length) {
    Expr rest = whole;
    rest.vars[0] = stage.AddVar(extent - parts * length);
    stage.Substitute({vars[0]}, stage.At(rest.vars[0]) + parts * length);
    total = stage.Combine(whole.combiner, total, stage.Add(rest));
  }
  stage.exprs[id] = {.kind = Kind::kAlias, .dtype = whole.dtype, .operands = {total}};
  return first;
}

}  // namespace

void SplitLongReductions(Program& program, const Target& target) {
  ForEachBlock(program.steps, [&](Block& block) {
    for (Step& step : std::exchange(block, {})) {
      if (step.kind == Step::Kind::kLaunch) {
        // The stage stays where it is when the list of kernels grows.
        Stage& stage = program.kernels[step.kernel].stages[0];
        const size_t count = stage.inner_loops.empty() ? stage.exprs.size() : 0;
        for (ExprId id = 0; id < count; ++id) {
          if (stage.exprs[id].kind != Kind::kReduce) continue;
          std::optional<Stage> first = Split(program, stage, id, target);
          if (!first) continue;
          block.push_back({.kernel = static_cast<int>(program.kernels.size())});
          program.kernels.push_back({.stages = {*std::move(first)}});
        }
        if (stage.exprs.size() > count && count > 0) stage.Compact();
      }
      block.push_back(std::move(step));
    }
  });
}

}  // namespace tracefuse::plan
