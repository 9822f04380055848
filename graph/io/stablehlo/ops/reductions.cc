// Reductions, maps and batch norms.
#include "graph/io/stablehlo/ops/reductions.h"

#include <algorithm>
#include <limits>

namespace tracefuse::stablehlo {
namespace {

// Whether the function picks a value and its index as JAX's argmax or argmin does: a NaN first,
// then the best by `comparison`, then the smallest index.
bool PicksFirstBest(const ScalarFunction& function, const char* comparison) {
  const std::string wins = Cat("LogicalOr(", comparison, "($0,$2),NotEqual($0,$0))");
  return function.results().size() == 2 &&
         function.Formula(function.results()[0]) == Cat("SelectV2(", wins, ",$0,$2)") &&
         function.Formula(function.results()[1]) ==
             Cat("SelectV2(LogicalOr(", wins, ",LogicalAnd(Equal($0,$2),Less($1,$3))),$1,$3)");
}

Values FirstBest(const Values& tensors, const Dims& axes, const char* reduction) {
  const Value& x = tensors[0];
  const Value best = Call(reduction, {x, axes}, {{"keep_dims", true}});
  const Value is_best = IsFloat(x.dtype()) ? Equal(x, best) | IsNan(x) : Equal(x, best);
  const Value none = Scalar(std::numeric_limits<double>::infinity(), tensors[1].dtype());
  return {Squeezed(best, axes), Min(Select(is_best, Unbroadcasted(tensors[1]), none), axes)};
}

// The last running result, along one axis that joins the initial value and all the reduced ones.
Values ReduceInOrder(const ScalarFunction& function, const Values& tensors, const Values& initial,
                     const Dims& axes) {
  Values rows;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Value x = Transposed(tensors[i], Joined(axes, OtherAxes(axes, tensors[i].rank())));
    Integers dims = DimsOf(x);
    const auto kept = dims.begin() + std::ssize(axes);
    *(kept - 1) = Product({dims.begin(), kept});
    dims.erase(dims.begin(), kept - 1);
    const Value row = Reshaped(x, dims);
    dims[0] = 1;
    rows.push_back(Concat({Broadcasted(Cast(initial[i], x.dtype()), dims), row}, 0));
  }
  Values results = RunningResults(function, rows, 0);
  for (Value& result : results) result = Index(result, {-1});
  return results;
}

Values ReduceOperands(const Site& op) {
  const auto middle = op.inputs.begin() + std::ssize(op.inputs) / 2;
  const Dims axes = op.Axes("dimensions", op[0].rank());
  return Reduce({op, op.region(0)}, {op.inputs.begin(), middle}, {middle, op.inputs.end()}, axes);
}

// The statistics and parameters of a batch norm, which have one entry per feature.
struct Features {
  explicit Features(const Site& op)
      : rank(op[0].rank()),
        axis(op.Axis("feature_index", rank)),
        others(OtherAxes({axis}, rank)),
        epsilon(op.Get("epsilon", Attribute::Kind::kNumber).real) {}

  Value Spread(const Value& x) const { return Placed(x, {axis}, rank); }
  Value Normalized(const Value& x, const Value& mean, const Value& variance) const {
    return (x - Spread(mean)) / Spread(Sqrt(variance + epsilon));
  }

  int rank;
  int axis;
  Dims others;
  double epsilon;
};

void AddBatchNorms(OpTable& table) {
  static constexpr char kAttributes[] = "epsilon feature_index";
  table.Add("batch_norm_inference_v1", kAttributes, [](const Site& op) {
    const Features f(op);
    return f.Normalized(op[0], op[3], op[4]) * f.Spread(op[1]) + f.Spread(op[2]);
  });
  table.Add("batch_norm_training_v1", kAttributes, [](const Site& op) {
    const Features f(op);
    const Value mean = Mean(op[0], f.others);
    const Value variance = Mean(Square(op[0] - f.Spread(mean)), f.others);
    return Values{f.Normalized(op[0], mean, variance) * f.Spread(op[1]) + f.Spread(op[2]), mean,
                  variance};
  });
  table.Add("batch_norm_grad_v1", kAttributes, [](const Site& op) {
    const Features f(op);
    const Value& dy = op[4];
    const Value y = f.Normalized(op[0], op[2], op[3]);
    const Value centred = dy - Mean(dy, f.others, true) - y * Mean(dy * y, f.others, true);
    return Values{centred * f.Spread(op[1] / Sqrt(op[3] + f.epsilon)), Sum(dy * y, f.others),
                  Sum(dy, f.others)};
  });
}

}  // namespace

Values WithInitial(const ScalarFunction& function, const Values& results, const Values& initial) {
  if (IsIdentityOf(function.Combiner(), initial[0])) return results;
  Values pairs;
  for (const Value& x : initial) pairs.push_back(Broadcasted(x, DimsOf(results[0])));
  pairs.insert(pairs.end(), results.begin(), results.end());
  return function(pairs);
}

Values Reduce(const ScalarFunction& function, const Values& tensors, const Values& initial,
              const Dims& axes) {
  Require(!tensors.empty(), "it has no operands");
  RequireCount(initial.size(), tensors.size(), "initial values");
  RequireCount(function.results().size(), tensors.size(), "results in its region");
  Values wide;
  for (size_t i = 0; i < tensors.size(); ++i) {
    WithRank(tensors[i], tensors[0].rank());
    wide.push_back(Cast(tensors[i], function.results()[i].dtype()));
  }
  if (axes.empty()) return WithInitial(function, wide, initial);
  for (const auto& [combiner, reduction] : {std::pair("AddV2", "Sum"),
                                            {"Mul", "Prod"},
                                            {"Maximum", "Max"},
                                            {"Minimum", "Min"},
                                            {"LogicalAnd", "All"},
                                            {"LogicalOr", "Any"}}) {
    if (function.Combiner() == combiner)
      return WithInitial(function, {Call(reduction, {wide[0], axes})}, initial);
  }
  for (const auto& [comparison, reduction] : {std::pair("Greater", "Max"), {"Less", "Min"}}) {
    if (PicksFirstBest(function, comparison))
      return WithInitial(function, FirstBest(wide, axes, reduction), initial);
  }
  return ReduceInOrder(function, wide, initial, axes);
}

void AddReductionOps(OpTable& table) {
  table.Add("reduce_v1", "dimensions", ReduceOperands);
  // Its dimensions are always all of them.
  table.Add("map_v1", "dimensions",
            [](const Site& op) { return ScalarFunction(op, op.region(0))(op.inputs); });
  AddBatchNorms(table);
}

}  // namespace tracefuse::stablehlo
