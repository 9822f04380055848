// Blocks divide a product by its results, so a deep one with few results would leave most of a GPU
// idle. Its depth is cut into parts, which are further batches, and a map adds them up (split-K):
//
//   y = a[:, :4n] * b[:4n]    =>    for p < 4:  t[p] = a[:, pn : pn + n] * b[pn : pn + n]
//                                   y = t[0] + t[1] + t[2] + t[3]
#include <algorithm>

#include "codegen/plan/gpu_model.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

// Makes `stage` the map, and returns the product of the parts.
Stage Split(Program& program, Stage& stage, int64_t length) {
  const Contraction whole = std::exchange(stage.contraction, {});
  const int64_t depth = stage.extent(whole.depth[0]);
  const int64_t parts = CeilDiv(depth, length);
  const std::vector<VarId> results = stage.loops.size() > 1
                                         ? std::vector{whole.batch, whole.row, whole.column}
                                         : std::vector{whole.row, whole.batch, whole.column};
  const int64_t points = ElementCount(stage.Extents(results));
  const Index position = Linearize(stage.At(results), stage.Extents(results));
  const auto sum = static_cast<ExprId>(
      std::ranges::find(stage.exprs, Expr::Kind::kAccumulator, &Expr::kind) - stage.exprs.begin());
  const DType dtype = stage.exprs[sum].dtype;
  const BufferId totals = program.AddBuffer({.dtype = dtype, .size = parts * points});

  Stage first = stage;
  Contraction& c = first.contraction = whole;
  const int64_t batches = first.extent(whole.batch);
  c.batch = first.AddVar(parts * batches);
  c.depth = {first.AddVar(length)};
  const Index part = first.At(c.batch) / batches;
  const Index level = part * length + first.At(c.depth[0]);
  first.stores = {{totals, part * points + position, sum}};
  first.ForEachIndex([&](Index& index) {
    index = index.Substitute([&](VarId var) -> std::optional<Index> {
      if (var == whole.batch) return first.At(c.batch) % batches;
      return var == whole.depth[0] ? std::optional(level) : std::nullopt;
    });
  });
  for (ExprId* operand : {&c.left, &c.right}) {
    const Expr load = first.exprs[*operand];
    const ExprId guard = load.operands.empty() ? kNone : load.operands[0];
    *operand = first.Load(load.dtype, load.buffer, load.index, first.Within(level, depth, guard));
  }
  first.loops = {c.batch, c.row};
  first.boundary = "a deep product is cut into parts";
  first.takes_epilogue = false;
  first.Compact();

  ExprId total = stage.Load(dtype, totals, position);
  for (int64_t i = 1; i < parts; ++i)
    total = stage.Combine(Combiner::kAdd, total, stage.Load(dtype, totals, position + i * points));
  stage.exprs[sum] = {.kind = Expr::Kind::kAlias, .dtype = dtype, .operands = {total}};
  stage.kind = Stage::Kind::kMap;
  stage.loops = results;
  stage.label = "sum of parts";
  stage.Compact();
  return first;
}

}  // namespace

void SplitDeepProducts(Program& program) {
  ForEachBlock(program.steps, [&](Block& block) {
    for (Step& step : std::exchange(block, {})) {
      Stage* stage =
          step.kind == Step::Kind::kLaunch ? program.kernels[step.kernel].stages.data() : nullptr;
      if (stage != nullptr && stage->kind == Stage::Kind::kProduct && !stage->is_attention()) {
        const VarId depth = stage->contraction.depth[0];
        const int64_t length = ChooseGpuProductPart(*stage);
        // A limit on the depth would leave whole parts unwritten.
        const auto ends_depth = [&](const Limit& limit) { return limit.index.Uses(depth); };
        if (length < stage->extent(depth) && std::ranges::none_of(stage->limits, ends_depth)) {
          Stage first = Split(program, *stage, length);
          block.push_back({.kernel = static_cast<int>(program.kernels.size())});
          program.kernels.push_back({.stages = {std::move(first)}});
        }
      }
      block.push_back(std::move(step));
    }
  });
}

}  // namespace tracefuse::plan
