// Turns a map's iteration space into loops, and picks the one that runs across a vector's lanes.
// Axes are first merged into one, and split again only where an address would need a division. So
// loops are as few and as long as the layouts allow, whatever rank the graph gave its tensors:
//
//   for n, h, w, c:  y[n, h, w, c] = x[n, h, w, c] + b[c]
//     =>    for p:  for c, in vectors:  y[p, c] = x[p, c] + b[c]
//
// The vector loop is the one with the cheapest loads and stores, and need not be the innermost.
#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

using Kind = Expr::Kind;

// Rows enough for tasks to be cut evenly.
constexpr int64_t kAmpleRows = 64;
// The results of one unit, in all stages, which must stay in L1.
constexpr int64_t kMostCoarsenedPoints = 1024;
constexpr int kMostLanes = 64;
constexpr int kMostMaskedLanes = 16;
// A scan's vector takes a shuffle and an addition for each doubling, and only one waits for the
// last.
constexpr int kScanLanes = 8;
// The sides of the square that is transposed in registers.
constexpr int kLeastBlock = 4;
constexpr int kMostBlock = 8;
constexpr double kHorizontalCycles = 8;
// A scalar loop's own instructions, and its branches where a vector would select.
constexpr double kScalarPenalty = 1.5;
// The longest chain of ops by which a mask is made.
constexpr int kMostMaskDepth = 10;
// A table of bytes is read with shuffles.
constexpr double kLookupCycles = 4;
// A body works on up to four registers at once, whose chains of instructions then hide each other's
// latency. That pays even where it spills, but costs compile time in proportion to the body. So
// each register more needs this many points for each cycle of the body, and no body with a libm
// call gets any.
constexpr int kMostUnroll = 4;
constexpr double kUnrolledPointsPerCycle = 128;
constexpr double kMostUnrolledCycles = 190;
constexpr int64_t kLeastUnrolledPoints = 2048;

// Replaces `list` by variables of these extents, which cover the same points in the same order.
std::vector<VarId> Refactor(Stage& stage, const std::vector<VarId>& list, DimsView extents) {
  const std::vector<VarId> vars = stage.AddVars(extents);
  stage.Substitute(list, Linearize(stage.At(vars), extents));
  return vars;
}

// As few loops as need no division.
std::vector<VarId> Simplest(Stage& stage, const std::vector<VarId>& list, int lanes) {
  Dims extents = {ElementCount(stage.Extents(list))};
  // A bounds test that is the same in all lanes needs no mask, so a long last axis stays apart.
  const bool has_tests = std::ranges::any_of(
      stage.exprs, [](const Expr& e) { return e.kind == Kind::kInRange || e.is_size; });
  if (has_tests && list.size() > 1 && stage.extent(list.back()) >= lanes) {
    extents = {extents[0] / stage.extent(list.back()), stage.extent(list.back())};
  }
  std::vector<VarId> vars = Refactor(stage, list, extents);
  stage.SplitAtDivisions(vars);
  return vars;
}

// Weighs the ways to vectorise a stage.
class VectorCosts {
 public:
  struct Choice {
    VarId var = kNone;
    double cycles = std::numeric_limits<double>::infinity();
    bool gathers = false;
  };

  VectorCosts(const Stage& stage, int lanes) : stage_(stage), lanes_(lanes) {
    owners_.assign(stage.exprs.size(), kNone);
    for (ExprId id = 0; id < stage.exprs.size(); ++id) {
      if (stage.exprs[id].kind != Kind::kReduce) continue;
      const std::vector<bool> inside = Dependents(stage.exprs[id].vars);
      for (ExprId other = 0; other < id; ++other) {
        if (inside[other]) owners_[other] = id;
      }
    }
  }

  // The cycles per point of the stage's loops, if `var` is one of them or kNone. If it is one of
  // the variables of `reduction`: the cycles of that reduction.
  Choice Of(VarId var, ExprId reduction = kNone) const {
    const std::vector<bool> varies = Dependents({var});
    Choice choice{var, 0};
    for (ExprId id = 0; id < stage_.exprs.size(); ++id) {
      const Expr& expr = stage_.exprs[id];
      if (expr.is_size) continue;
      const ExprId owner = expr.kind == Kind::kReduce ? id : owners_[id];
      if (reduction != kNone ? owner != reduction : var == kNone && owner != kNone) continue;
      const double cycles = stage_.LookedUpBy(expr) != kNone ? kLookupCycles
                            : expr.kind == Kind::kLoad       ? Access(expr.index, varies, choice)
                                                             : ExprCycles(expr);
      choice.cycles +=
          cycles * (owner == kNone ? 1 : ElementCount(stage_.Extents(stage_.exprs[owner].vars)));
    }
    for (size_t i = 0; i < stage_.stores.size() && reduction == kNone; ++i) {
      choice.cycles += 2 * Access(stage_.stores[i].address, varies, choice);
    }
    if (var == kNone) return choice;
    choice.cycles *= 1.0 * CeilDiv(stage_.extent(var), lanes_) / stage_.extent(var);
    if (reduction != kNone) choice.cycles += kHorizontalCycles;
    return choice;
  }

  Choice Best(const std::vector<VarId>& candidates, ExprId reduction = kNone) const {
    Choice best;
    for (VarId var : candidates) {
      if (stage_.vars[var].ordered || stage_.extent(var) == 1) continue;
      if (const Choice choice = Of(var, reduction); choice.cycles <= best.cycles) best = choice;
    }
    return best;
  }

 private:
  // Which expressions depend on any of `vars`.
  std::vector<bool> Dependents(const std::vector<VarId>& vars) const {
    std::vector<bool> depends(stage_.exprs.size());
    for (ExprId id = 0; id < depends.size(); ++id) {
      const Expr& expr = stage_.exprs[id];
      bool any = std::ranges::any_of(expr.operands, [&](ExprId e) { return depends[e]; });
      any |= ReadsData(expr.index, depends);
      expr.index.ForEachVar([&](VarId var) { any |= std::ranges::count(vars, var) > 0; });
      depends[id] = any;
    }
    return depends;
  }

  bool ReadsData(const Index& index, const std::vector<bool>& among) const {
    bool reads = false;
    index.ForEachVar([&](VarId var) {
      reads |= stage_.vars[var].source != kNone && among[stage_.vars[var].source];
    });
    return reads;
  }

  double Access(const Index& address, const std::vector<bool>& varies, Choice& choice) const {
    if (choice.var == kNone) return 0.5;
    const std::optional<int64_t> stride = address.Stride(choice.var);
    if (stride && !ReadsData(address, varies) && *stride >= -1 && *stride <= kMostShuffledStride) {
      return *stride == 0 || *stride == 1 ? 0.5 : 1.0 * std::abs(*stride);
    }
    choice.gathers = true;
    return 2.0 + std::min<int64_t>(lanes_, stage_.extent(choice.var));
  }

  const Stage& stage_;
  int lanes_;
  std::vector<ExprId> owners_;  // The reduction that each expression is inside.
};

// Without mask registers, LLVM packs the bools of several vectors into one to combine them, and
// loads a vector of narrow numbers at an edge lane by lane.
int MostLanes(const Stage& stage, const Target& target) {
  int most = kMostLanes;
  if (target.has_masks) return most;
  const auto is_comparison = [&](ExprId id) {
    return stage.exprs[id].op >= Primitive::kEqual && stage.exprs[id].op <= Primitive::kLessEqual;
  };
  for (const Expr& expr : stage.exprs) {
    if (expr.kind == Kind::kLoad && !expr.operands.empty() && SizeOf(expr.dtype) < 4)
      most = std::min(most, kMostMaskedLanes);
    if ((expr.op == Primitive::kAnd || expr.op == Primitive::kOr) &&
        std::ranges::all_of(expr.operands, is_comparison))
      most = std::min(most, target.Lanes(DType::kInt32));
  }
  return most;
}

void Vectorize(Stage& stage, const std::vector<VarId>& loops, const Target& target) {
  const int native = NativeLanes(stage, target);
  const bool is_ordered =
      std::ranges::any_of(loops, [&](VarId var) { return stage.vars[var].ordered; });
  // Counters that each iteration moves on would only be gathered and scattered.
  if (native == 1 || (is_ordered && stage.stores.size() > 1)) return;
  if (const ExprId scan = stage.running(); scan != kNone) {
    // Within a vector the terms are combined as a tree, which float64's rounding would show.
    const Expr& total = stage.exprs[scan];
    const bool is_exact =
        IsInteger(total.dtype) || (total.combiner == Combiner::kAdd &&
                                   stage.exprs[stage.stores[0].value].dtype != DType::kFloat64);
    if (is_exact && stage.extent(loops.back()) >= kScanLanes)
      std::tie(stage.vector_var, stage.lanes) = std::pair(loops.back(), kScanLanes);
    return;
  }
  const VectorCosts costs(stage, native);
  const int most_lanes = MostLanes(stage, target);
  const auto lanes_for = [&](const VectorCosts::Choice& choice, int64_t points) {
    const double body = BodyCycles(stage);
    const bool unrolls = body <= kMostUnrolledCycles && !choice.gathers &&
                         stage.stores.size() == 1 && points >= kLeastUnrolledPoints;
    int unroll = 1;
    while (unrolls && unroll < kMostUnroll && points >= unroll * body * kUnrolledPointsPerCycle)
      unroll *= 2;
    const auto whole = static_cast<int64_t>(std::bit_ceil<uint64_t>(stage.extent(choice.var)));
    return static_cast<int>(std::min<int64_t>({int64_t{native} * unroll, most_lanes, whole}));
  };

  int64_t terms = 1;
  double with_scalar_loops = costs.Of(kNone).cycles;
  std::vector<std::pair<ExprId, VectorCosts::Choice>> reductions;
  for (ExprId id = 0; id < stage.exprs.size(); ++id) {
    if (stage.exprs[id].kind != Kind::kReduce) continue;
    terms = std::max(terms, ElementCount(stage.Extents(stage.exprs[id].vars)));
    with_scalar_loops +=
        reductions.emplace_back(id, costs.Best(stage.exprs[id].vars, id)).second.cycles;
  }
  const int64_t points = ElementCount(stage.Extents(loops)) * terms;
  const VectorCosts::Choice best = costs.Best(loops);
  if (best.var != kNone &&
      best.cycles < with_scalar_loops * (reductions.empty() ? kScalarPenalty : 1)) {
    stage.vector_var = best.var;
    stage.lanes = lanes_for(best, points);
    return;
  }
  for (const auto& [id, choice] : reductions) {
    stage.exprs[id].vector_var = choice.var;
    if (choice.var != kNone) stage.exprs[id].lanes = lanes_for(choice, points);
  }
}

// Finds a loop along which the loads are contiguous that the vector loop would gather.
void BlockTransposes(Stage& stage, const std::vector<VarId>& loops, const Target& target) {
  const VarId vector = stage.vector_var;
  if (vector == kNone || stage.stores.size() > 1 || stage.stores[0].address.Stride(vector) != 1 ||
      std::ranges::any_of(stage.exprs, [](const Expr& e) { return e.kind == Kind::kReduce; }) ||
      std::ranges::any_of(loops, [&](VarId var) { return stage.vars[var].ordered; }))
    return;
  for (const VarId var : loops) {
    const auto gathers = [&](ExprId id) {
      return stage.exprs[id].index.Stride(vector) > kMostShuffledStride;
    };
    const int64_t side = std::min<int64_t>(
        {stage.extent(var), stage.extent(vector), NativeLanes(stage, target), kMostBlock});
    if (side < kLeastBlock || std::ranges::none_of(stage.LoadsAlong(var), gathers)) continue;
    stage.block_var = var;
    stage.block = static_cast<int>(std::bit_floor<uint64_t>(side));
    // Two squares side by side fill whole cache lines of the result.
    const bool fills_lines = stage.extent(vector) % (int64_t{2} * stage.block) == 0 ||
                             stage.extent(vector) >= kAmpleRows;
    stage.lanes = stage.block *
                  (fills_lines && BodyCycles(stage) <= kMostUnrolledCycles / stage.block ? 2 : 1);
  }
}

void ArrangeMap(Stage& stage, bool is_alone, const Target& target) {
  const int lanes = NativeLanes(stage, target);
  for (Expr& expr : stage.exprs) {
    if (expr.kind == Kind::kReduce) expr.vars = Simplest(stage, expr.vars, lanes);
  }
  const int64_t points = stage.rows();
  RowMap& map = stage.row_map;
  // The row loop must be at least as fine as the ranges that the kernel asks for.
  const int64_t grain = std::gcd(std::gcd(points, map.scale), std::gcd(map.low, map.high));
  std::vector<VarId> loops = Simplest(stage, stage.loops, lanes);
  if (!is_alone && stage.extent(loops[0]) % (points / grain) != 0) {
    loops = Refactor(stage, loops, {points / grain, grain});
    std::vector<VarId> rest = {loops.back()};
    stage.SplitAtDivisions(rest);
    loops.pop_back();
    loops.insert(loops.end(), rest.begin(), rest.end());
  }
  const size_t divisible = loops.size();
  loops.insert(loops.end(), stage.inner_loops.begin(), stage.inner_loops.end());
  Vectorize(stage, loops, target);
  BlockTransposes(stage, loops, target);
  const auto is_spoken_for = [&](VarId var) {
    return var == stage.vector_var || var == stage.block_var;
  };

  std::vector<VarId> rows = {loops[0]};
  while (is_alone && rows.size() < divisible && !is_spoken_for(rows.back()) &&
         !is_spoken_for(loops[rows.size()]) && ElementCount(stage.Extents(rows)) < kAmpleRows) {
    rows.push_back(loops[rows.size()]);
  }
  stage.inner_loops.assign(loops.begin() + std::ssize(rows), loops.end());
  stage.loops = rows.size() > 1 ? Refactor(stage, rows, {ElementCount(stage.Extents(rows))}) : rows;
  std::erase_if(stage.inner_loops, [&](VarId var) { return stage.extent(var) == 1; });
  const int64_t row = points / stage.rows();
  if (!is_alone) map = {map.scale / row, map.low / row, map.high / row};
  stage.Compact();
}

// Finds the mask of attention's scores, if that puts a fixed number in the place of those it hides.
void FindMask(Stage& stage) {
  Contraction& c = stage.contraction;
  const Expr result = stage.exprs[stage.stores[0].value];
  if (result.op != Primitive::kSelect || c.narrow != nullptr ||
      stage.extent(c.column) < kLeastMaskedLength)
    return;
  const auto needs_sum = [&](const auto& self, ExprId id, int depth) -> bool {
    const Expr& expr = stage.exprs[id];
    bool needs = expr.kind == Kind::kAccumulator || depth == 0;
    expr.index.ForEachVar([&](VarId var) { needs |= stage.vars[var].source != kNone; });
    return needs ||
           std::ranges::any_of(expr.operands, [&](ExprId e) { return self(self, e, depth - 1); });
  };
  const auto is_fixed = [&](int operand) {
    return !needs_sum(needs_sum, result.operands[operand], kMostMaskDepth);
  };
  if (!is_fixed(0)) return;
  if (is_fixed(2)) c.uses_sum = result.operands[0];
  if (is_fixed(1)) c.uses_sum = stage.Op(Primitive::kNot, DType::kBool, {result.operands[0]});
}

// Grouping leaves units as small as they can be, which may be finer than the loops that need no
// division. Larger ones free such a loop to be the vector loop.
void CoarsenUnits(Kernel& kernel, const Target& target) {
  int64_t units = kernel.units;
  int64_t points = 0;
  for (Stage stage : kernel.stages) {
    if (stage.kind != Stage::Kind::kMap || stage.row_map.halo() > 0 ||
        stage.row_map.scale * kernel.units != stage.rows())
      return;
    points += stage.rows();
    const VarId outer = Simplest(stage, stage.loops, NativeLanes(stage, target))[0];
    units = std::gcd(units, stage.extent(outer));
  }
  if (units < kLeastUnits || points / units > kMostCoarsenedPoints) return;
  for (Stage& stage : kernel.stages) stage.row_map.scale *= kernel.units / units;
  kernel.units = units;
}

}  // namespace

void ArrangeLoops(Kernel& kernel, const Target& target) {
  const bool is_alone = kernel.stages.size() == 1;
  if (!is_alone) CoarsenUnits(kernel, target);
  for (Stage& stage : kernel.stages) {
    if (stage.kind == Stage::Kind::kMap) ArrangeMap(stage, is_alone, target);
    if (stage.kind == Stage::Kind::kProduct) FindMask(stage);
    if (stage.is_contraction()) stage.lanes = NativeLanes(stage, target);
    if (is_alone) kernel.units = stage.rows();
  }
}

}  // namespace tracefuse::plan
