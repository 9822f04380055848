// The passes that regroup matrix products.
#include <gtest/gtest.h>

#include <algorithm>

#include "graph/ops/functions.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/primitive_ops.h"
#include "passes/primitives/defer_softmax.h"
#include "passes/primitives/hoist_products.h"
#include "passes/primitives/merge_products.h"
#include "passes/primitives/narrow_to_slices.h"
#include "passes/primitives/stack_updates.h"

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

TEST(DeferSoftmax, DividesTheResultUnlessTheWeightsAreWantedToo) {
  for (const bool gives_weights : {false, true}) {
    Builder builder(Builder::Mode::kLower);
    const Value weights = Softmax(builder.Parameter({DType::kFloat32, Dims{2, 3, 9}}));
    Values results = {prim::Dot(weights, Constant(Ramp({2, 9, 4})))};
    if (gives_weights) results.push_back(weights);
    const GraphPtr before = builder.Finish(results).value();
    const GraphPtr after = DeferSoftmax(before).value();
    EXPECT_EQ(after->results[0].node()->primitive(), gives_weights ? kDot : kMul);
    const Tensor got = Evaluate(*after, {Ramp({2, 3, 9})}).value()[0];
    const Tensor want = Evaluate(*before, {Ramp({2, 3, 9})}).value()[0];
    for (int64_t i = 0; i < want.size(); ++i) EXPECT_NEAR(got.DoubleAt(i), want.DoubleAt(i), 1e-5);
  }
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

// Whether a loop that sums outer products was split in two. It checks the values for any count.
bool IsStacked(int64_t depth, bool reads_total) {
  Builder builder;
  const Value count = builder.Parameter({DType::kInt32, Dims{}});
  const Value frames = Constant(Ramp({50, depth, 96}));
  const Values last = prim::While(
      {Constant(Tensor::Scalar(0)), Constant(Ramp({96, 96}))},
      [&](const Values& s) { return prim::Elementwise(kLess, {s[0], count}); },
      [&](const Values& s) {
        const Value a = prim::Transpose(prim::Gather(frames, s[0], 0), {1, 0});
        Value b = prim::Gather(frames, Plus(s[0], 3), 0);
        if (reads_total) b = prim::Elementwise(kMin, {b, prim::Gather(s[1], s[0], 0)});
        return Values{Plus(s[0], 1), prim::Elementwise(kAdd, {s[1], prim::Dot(a, b)})};
      });
  const GraphPtr before = builder.Finish(last).value();
  const GraphPtr after = StackUpdates(before).value();
  for (const int trips : {0, 1, 20, 23}) {
    EXPECT_EQ(Evaluate(*after, {Tensor::Scalar(trips)}).value(),
              Evaluate(*before, {Tensor::Scalar(trips)}).value());
  }
  const Graph& body = *after->results[0].node()->attrs().Get<FunctionAttr>("body").body;
  return std::ranges::count(body.nodes(), kWhile, &Node::primitive) > 0;
}

TEST(StackUpdates, GathersThinProductsThatNothingInTheLoopReads) {
  EXPECT_TRUE(IsStacked(1, false));
  EXPECT_TRUE(IsStacked(3, false));
  EXPECT_FALSE(IsStacked(1, true));
  EXPECT_FALSE(IsStacked(17, false));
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

// The dims of each product and convolution, once a function of an input of `dims` is narrowed.
std::vector<Dims> DimsAfterNarrowing(const Dims& dims,
                                     const std::function<Values(Value)>& function) {
  Builder builder;
  const GraphPtr before =
      builder.Finish(function(builder.Parameter({DType::kFloat32, dims}))).value();
  const GraphPtr after = NarrowToSlices(before).value();
  EXPECT_EQ(Evaluate(*after, {Ramp(dims)}).value(), Evaluate(*before, {Ramp(dims)}).value());
  std::vector<Dims> all;
  for (const Node* node : after->nodes()) {
    if (node->primitive() == kDot || node->primitive() == kConvolution)
      all.push_back(node->output().dims());
  }
  return all;
}

Value Convolved(Value x, int64_t size, int64_t stride) {
  const Dims pad(2, size / 2);
  return prim::Convolution(x, Constant(Ramp({size, size, 2, 2})),
                           {{stride, stride}, {1, 1}, pad, pad}, 1);
}

TEST(NarrowToSlices, ComputesABlockOnlyAtThePixelsThatStridedReadersTake) {
  const auto block = [](int64_t window) {
    return [=](Value x) {
      const Value sum = prim::Elementwise(kAdd, {x, Convolved(Convolved(x, 3, 1), 1, 1)});
      return Values{Convolved(sum, 1, 2), Convolved(sum, window, 2)};
    };
  };
  const Dims all = {1, 7, 6, 2};
  const Dims quarter = {1, 4, 3, 2};
  EXPECT_EQ(DimsAfterNarrowing(all, block(1)), std::vector(4, quarter));
  EXPECT_EQ(DimsAfterNarrowing(all, block(3)), (std::vector{all, all, quarter, quarter}));
}

TEST(NarrowToSlices, FollowsRowsThroughANormalisationButNotTheColumnsThatItSums) {
  const auto sliced = [](const Dims& starts, const Dims& strides, const Dims& dims) {
    return DimsAfterNarrowing({5, 4}, [&](Value x) {
      const Value y = prim::Reshape(prim::Dot(x, Constant(Ramp({4, 6}))), {1, 5, 6});
      const Value sums = prim::Reshape(prim::Reduce(y, Combiner::kAdd, {2}), {1, 5, 1});
      return Values{prim::Slice(prim::Elementwise(kSub, {y, sums}), starts, strides, dims)};
    });
  };
  EXPECT_EQ(sliced({0, 4, 0}, {1, -3, 1}, {1, 2, 6}), (std::vector{Dims{2, 6}}));
  EXPECT_EQ(sliced({0, 0, 1}, {1, 1, 1}, {1, 5, 2}), (std::vector{Dims{5, 6}}));
}

}  // namespace
}  // namespace tracefuse
