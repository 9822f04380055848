// The passes that regroup matrix products.
#include <gtest/gtest.h>

#include <algorithm>

#include "graph/evaluator.h"
#include "graph/primitive_ops.h"
#include "passes/hoist_products.h"
#include "passes/merge_products.h"

namespace tracefuse {
namespace {

using enum Primitive;

Tensor Ramp(Dims dims) {
  Dims values(ElementCount(dims));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int64_t>(i * 5 % 7) - 3;
  return Tensor::FromInts(DType::kFloat32, std::move(dims), values);
}

Value Plus(Value x, int n) { return prim::Elementwise(kAdd, {x, Constant(Tensor::Scalar(n))}); }

// Sums frames[index(i)] * weights(sum) for i below 4. Returns how many products leave the loop.
int HoistedFrom(const std::function<Value(Value)>& index,
                const std::function<Value(Value)>& weights) {
  Builder builder;
  const Value frames = builder.Parameter({DType::kFloat32, Dims{5, 3, 3}});
  const Values last = prim::While(
      {Constant(Tensor::Scalar(0)), Constant(Ramp({3, 3}))},
      [](const Values& s) { return prim::Elementwise(kLess, {s[0], Constant(Tensor::Scalar(4))}); },
      [&](const Values& s) {
        const Value product = prim::Dot(prim::Gather(frames, index(s[0]), 0), weights(s[1]));
        return Values{Plus(s[0], 1), prim::Elementwise(kAdd, {s[1], product})};
      });
  const GraphPtr before = builder.Finish({last[1]}).value();
  const GraphPtr after = HoistProducts(before).value();
  EXPECT_EQ(Evaluate(*after, {Ramp({5, 3, 3})}).value(),
            Evaluate(*before, {Ramp({5, 3, 3})}).value());
  return static_cast<int>(std::ranges::count(after->nodes(), kDot, &Node::primitive));
}

Value Fixed(Value /*state*/) { return Constant(Ramp({3, 3})); }

TEST(HoistProducts, TakesOutAProductOfTheCountedSliceAndFixedWeights) {
  EXPECT_EQ(HoistedFrom([](Value i) { return i; }, Fixed), 1);
  EXPECT_EQ(HoistedFrom([](Value i) { return Plus(i, 2); }, Fixed), 1);
}

TEST(HoistProducts, LeavesWeightsThatChangeAndIndicesThatDoNotCount) {
  EXPECT_EQ(HoistedFrom([](Value i) { return i; }, [](Value state) { return state; }), 0);
  EXPECT_EQ(HoistedFrom([](Value i) { return prim::Elementwise(kMul, {i, i}); }, Fixed), 0);
}

// The products left, after merging those of `x` with constants of these widths and with a
// parameter.
int LeftAfterMerging(const Dims& widths) {
  Builder builder;
  const Value x = builder.Parameter({DType::kFloat32, Dims{3, 5}});
  Values results = {prim::Dot(x, builder.Parameter({DType::kFloat32, Dims{5, 16}}))};
  for (int64_t width : widths) results.push_back(prim::Dot(x, Constant(Ramp({5, width}))));
  const GraphPtr before = builder.Finish(results).value();
  const GraphPtr after = MergeProducts(before).value();
  const std::vector<Tensor> arguments = {Ramp({3, 5}), Ramp({5, 16})};
  EXPECT_EQ(Evaluate(*after, arguments).value(), Evaluate(*before, arguments).value());
  return static_cast<int>(std::ranges::count(after->nodes(), kDot, &Node::primitive));
}

TEST(MergeProducts, JoinsTheConstantWeightsOfOneInput) {
  EXPECT_EQ(LeftAfterMerging({16, 48, 32}), 2);
}

TEST(MergeProducts, LeavesWidthsThatWouldSplitACacheLine) {
  EXPECT_EQ(LeftAfterMerging({16, 7}), 3);
}

}  // namespace
}  // namespace tracefuse
