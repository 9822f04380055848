// A mask leaves zeros among attention's weights, which the product with the values can pass over.
// They are found while the model runs, so it does not matter how it makes its mask:
//
//   y[r] = sum over k of e[r, k] * v[k]
//     =>    first[r], end[r] = where e[r] is not zero;  y[r] = sum over first[r] <= k < end[r]
//
// Zero times an infinity is NaN, so nothing is passed over unless all values are finite.
#include <algorithm>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/contractions.h"

namespace tracefuse::plan {
namespace {

using enum Primitive;

constexpr DType kInt = DType::kInt32;
// From the weights back to the mask: normalising, the exponential, its shift, casts and scales.
constexpr int kMostStepsToMask = 8;

bool IsMatrix(const Value& x) {
  const Value own = x.node()->primitive() == kBroadcast ? x.node()->input(0) : x;
  return own.rank() >= 2 && own.dim(-1) > 1 && own.dim(-2) > 1;
}

// Whether the way back from `x` leads through an exponential to a mask that differs from row to
// row.
bool IsMasked(const Value& x, bool is_exponent, int steps) {
  const Node& node = *x.node();
  const Primitive op = node.primitive();
  if (steps == 0 || !(IsElementwise(op) || op == kReshape)) return false;
  const auto is_spread_matrix = [](const Value& term) {
    return term.node()->primitive() == kBroadcast && IsMatrix(term);
  };
  if (is_exponent && ((op == kSelect && IsMatrix(node.input(0))) ||
                      (op == kAdd && std::ranges::any_of(node.inputs(), is_spread_matrix))))
    return true;
  return std::ranges::any_of(node.inputs(), [&](const Value& input) {
    return IsMasked(input, is_exponent || op == kExp, steps - 1);
  });
}

ExprId Reduced(Stage& stage, Combiner combiner, ExprId term, std::vector<VarId> vars) {
  return stage.Add({.kind = Expr::Kind::kReduce,
                    .dtype = stage.exprs[term].dtype,
                    .operands = {term},
                    .combiner = combiner,
                    .vars = std::move(vars)});
}

// The first or the last level of each row whose weight is not zero.
BufferId AddBounds(Fusion& fusion, const Product& p, Combiner combiner) {
  const BufferId bounds = fusion.AddTemporary(kInt, p.batches * p.rows);
  fusion.AddMap("bounds", bounds, {p.batches, p.row_sizes[0]}, [&](const Site& site) {
    Stage& stage = *site.stage;
    const VarId var = stage.AddVar(p.depth);
    const Index level = stage.At(var);
    fusion.Limit(stage, {level}, {p.depth_size});
    const auto [buffer, address] = p.left(site.point[0], site.point[1], level);
    const ExprId counts = stage.Op(
        kNotEqual, DType::kBool, {stage.Load(p.dtype, buffer, address), stage.Literal(p.dtype, 0)});
    const ExprId none = stage.Literal(kInt, combiner == Combiner::kMin ? 1.0 * p.depth : -1);
    const ExprId own = stage.Add({.kind = Expr::Kind::kIndex, .dtype = kInt, .index = level});
    return Reduced(stage, combiner,
                   stage.Select(fusion.Below(stage, level, p.depth_size),
                                stage.Select(counts, own, none), none),
                   {var});
  });
  return bounds;
}

// A sum that is zero if all of the right operand is finite, and otherwise NaN.
BufferId AddTaint(Fusion& fusion, const Product& p) {
  const BufferId taint = fusion.AddTemporary(p.dtype, 1);
  fusion.AddMap("bounds", taint, {}, [&](Site site) {
    Stage& stage = *site.stage;
    const std::vector<VarId> vars = stage.AddVars({p.batches, p.depth, p.columns});
    const Point at = stage.At(vars);
    fusion.Limit(stage, {at[1]}, {p.depth_size});
    site.point = p.right_point(at[0], at[1], at[2]);
    site.count = 1.0 * p.batches * p.depth * p.columns;
    site.in_reduction = true;
    const ExprId zero = stage.Literal(p.dtype, 0);
    const ExprId term = stage.Op(kMul, p.dtype, {fusion.Read(p.right, site), zero});
    return Reduced(stage, Combiner::kAdd,
                   stage.Select(fusion.Below(stage, at[1], p.depth_size), term, zero), vars);
  });
  return taint;
}

}  // namespace

bool HasMaskedWeights(const Node& dot, const Product& p) {
  return p.depth >= kLeastMaskedLength && p.depth < INT32_MAX && p.rows >= kLeastMaskedRows &&
         p.dtype == DType::kFloat32 && p.right.constant() == nullptr && !Varies(p.batch_sizes) &&
         !Varies(p.column_size) && IsMasked(dot.input(0), false, kMostStepsToMask);
}

WeightBounds::WeightBounds(Fusion& fusion, const Product& p)
    : taint_(AddTaint(fusion, p)),
      firsts_(AddBounds(fusion, p, Combiner::kMin)),
      lasts_(AddBounds(fusion, p, Combiner::kMax)) {}

void WeightBounds::Apply(Stage& stage, Contraction& c) const {
  const ExprId taint = stage.Load(DType::kFloat32, taint_, 0);
  const ExprId is_finite = stage.Op(kEqual, DType::kBool, {taint, taint});
  const Index row = stage.At(c.batch) * stage.extent(c.row) + stage.At(c.row);
  c.first_level = stage.Select(is_finite, stage.Load(kInt, firsts_, row), stage.Literal(kInt, 0));
  c.last_level = stage.Select(is_finite, stage.Load(kInt, lasts_, row),
                              stage.Literal(kInt, 1.0 * stage.extent(c.depth[0]) - 1));
}

}  // namespace tracefuse::plan
