// A convolution whose padding takes no part equals one that is padded with zeros, unless a weight
// is infinite or NaN. So the fast kernel runs as usual, with a slow path for such weights:
//
//   test = sum(filter * 0);  if test is NaN: slow = ...;  y = test is NaN ? slow : fast
#include "codegen/plan/lower/fusion.h"

namespace tracefuse::plan {
namespace {

ExprId SumOver(Stage& stage, std::vector<VarId> vars, ExprId term) {
  return stage.Add({.kind = Expr::Kind::kReduce,
                    .dtype = stage.exprs[term].dtype,
                    .operands = {term},
                    .vars = std::move(vars)});
}

// Stores a number that is NaN unless all of `values` are finite.
BufferId TestFinite(Fusion& fusion, Value values) {
  const DType dtype = ComputeDType(values.dtype());
  const BufferId test = fusion.AddTemporary(dtype, 1);
  fusion.AddMap("finite", test, {1}, [&](const Site& site) {
    Stage& stage = *site.stage;
    const VarId element = stage.AddVar(ElementCount(values.dims()));
    const ExprId value = stage.Load(values.dtype(), fusion.Stored(values), stage.At(element));
    return SumOver(
        stage, {element},
        stage.Op(Primitive::kMul, dtype, {stage.Convert(value, dtype), stage.Literal(dtype, 0)}));
  });
  return test;
}

// One result, as the sum of the products whose pixels are inside the image.
ExprId SumInsideImage(Fusion& fusion, const Node& node, const Site& site) {
  Stage& stage = *site.stage;
  const Value x = node.input(0);
  const Value filter = node.input(1);
  const AttrMap& attrs = node.attrs();
  const DType dtype = ComputeDType(x.dtype());
  const std::vector<VarId> depth = stage.AddVars(DimsView(filter.dims()).first(filter.rank() - 1));
  Point tap = stage.At(depth);
  Point pixel = site.point;
  ExprId inside = kNone;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    pixel[axis + 1] = pixel[axis + 1] * attrs.Ints("strides")[axis] +
                      tap[axis] * attrs.Ints("dilations")[axis] - attrs.Ints("low")[axis];
    inside = fusion.Within(stage, pixel[axis + 1], fusion.SizesOf(x)[axis + 1], inside);
  }
  const Index group = site.point.back() / (filter.dim(-1) / attrs.Int("groups"));
  pixel.back() = group * filter.dim(-2) + tap.back();
  tap.push_back(site.point.back());
  const auto load = [&](Value operand, const Point& point, ExprId guard) {
    const auto [value, viewed] = fusion.Unview(operand, point);
    return stage.Convert(
        stage.Load(value.dtype(), fusion.Stored(value), Linearize(viewed, value.dims()), guard),
        dtype);
  };
  const ExprId product =
      stage.Op(Primitive::kMul, dtype, {load(x, pixel, inside), load(filter, tap, kNone)});
  const ExprId term = stage.Select(inside, product, stage.Literal(dtype, 0));
  return stage.Convert(SumOver(stage, depth, term), x.dtype());
}

}  // namespace

void LowerWithSkippedPadding(Fusion& fusion, const Node& node, absl::FunctionRef<Stage&()> lower) {
  const Value filter = node.input(1);
  const Value y = node.output();
  // What the filter is a view of lies in order, so it is quicker to test.
  const BufferId test = TestFinite(fusion, fusion.Unview(filter, Point(filter.rank())).first);
  const auto is_needed = [&](Stage& stage) {
    const ExprId sum = stage.Load(ComputeDType(y.dtype()), test, 0);
    return stage.Op(Primitive::kNotEqual, DType::kBool, {sum, sum});
  };
  const BufferId results = fusion.AddTemporary(y.dtype(), ElementCount(y.dims()));
  Stage& slow = fusion.AddMap("direct", results, y.dims(),
                              [&](const Site& site) { return SumInsideImage(fusion, node, site); });
  slow.condition = is_needed(slow);

  Stage& fast = lower();
  Store& store = fast.stores[0];
  const ExprId replaces = is_needed(fast);
  store.value =
      fast.Select(replaces, fast.Load(y.dtype(), results, store.address, replaces), store.value);
}

}  // namespace tracefuse::plan
