// A scan with too few columns to occupy a GPU is cut into chunks, which all run at once:
//
//   t[c] = total of chunk c;  s = scan(t);  y[c, i] = s[c - 1] + running total of chunk c up to i
#include "codegen/plan/gpu_model.h"
#include "codegen/plan/lower/gpu.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::plan {
namespace {

// The term at a site whose point is before, along and after the axis.
using Term = std::function<ExprId(const Site&)>;

void AddScan(Fusion& fusion, DimsView folded, Combiner combiner, DType wide, const Term& term,
             BufferId result) {
  const int64_t length = IsScannedInOrder(wide, combiner) ? folded[1] : ChooseGpuScanChunk(folded);
  const Dims chunks = {folded[0], CeilDiv(folded[1], length), folded[2]};
  const double count = 1.0 * ElementCount(folded);
  // Where step `i` of the chunk at `site` is.
  const auto step_of = [&](const Site& site, VarId i) {
    const Index along = site.point[1] * length + site.stage->At(i);
    return Site{site.stage,
                {site.point[0], along, site.point[2]},
                site.stage->Within(along, folded[1]),
                count};
  };
  const auto padded_term = [&](const Site& step) {
    return step.stage->Select(step.guard, term(step), step.stage->Identity(wide, combiner));
  };

  BufferId before = kNone;
  if (chunks[1] > 1) {
    const BufferId totals = fusion.AddTemporary(wide, ElementCount(chunks));
    fusion.AddMap("scan", totals, chunks, [&](const Site& site) {
      const VarId i = site.stage->AddVar(length);
      Site step = step_of(site, i);
      step.in_reduction = true;
      return site.stage->Add({.kind = Expr::Kind::kReduce,
                              .dtype = wide,
                              .operands = {padded_term(step)},
                              .combiner = combiner,
                              .vars = {i}});
    });
    before = fusion.AddTemporary(wide, ElementCount(chunks));
    const Term total = [&](const Site& site) {
      return site.stage->Load(wide, totals, Linearize(site.point, chunks), site.guard);
    };
    AddScan(fusion, chunks, combiner, wide, total, before);
  }

  Stage& stage = fusion.AddStage("scan");
  stage.loops = stage.AddVars(chunks);
  stage.inner_loops = {stage.AddVar(length)};
  stage.vars[stage.inner_loops[0]].ordered = true;
  const Site chunk{&stage, stage.At(stage.loops)};
  const Site step = step_of(chunk, stage.inner_loops[0]);
  ExprId total = stage.Add({.kind = Expr::Kind::kRunning,
                            .dtype = wide,
                            .operands = {padded_term(step)},
                            .combiner = combiner});
  if (before != kNone) {
    const ExprId is_later = stage.Within(chunk.point[1] - 1, chunks[1]);
    const ExprId start =
        stage.Load(wide, before, Linearize(chunk.point, chunks) - chunks[2], is_later);
    total = stage.Select(is_later, stage.Combine(combiner, start, total), total);
  }
  stage.stores.push_back({result, Linearize(step.point, folded),
                          stage.Convert(total, fusion.program().buffers[result].dtype),
                          step.guard});
}

}  // namespace

void LowerGpuScan(Fusion& fusion, const Node& scan, DimsView folded, DType wide, BufferId result) {
  const Value x = scan.input(0);
  const Term term = [&](const Site& site) {
    return site.stage->Convert(fusion.Read(x, site.At(ReshapePoint(site.point, folded, x.dims()))),
                               wide);
  };
  AddScan(fusion, folded, prim::CombinerOf(scan), wide, term, result);
}

}  // namespace tracefuse::plan
