// The numerical promises that generated code could break for speed, checked element by element.
#include <gmock/gmock.h>

#include <cmath>

#include "graph/primitives/evaluator.h"
#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum Primitive;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr DType kFloat = DType::kFloat32;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Each element must be the evaluator's, or within its own share of `allowed`.
void ExpectEachWithin(const Example& example, const Tensor& allowed, double share,
                      const std::vector<const char*>& devices = {"cpu", "cuda-sim"}) {
  const Tensor want = Evaluate(*example.graph, example.arguments).value()[0];
  for (const char* device : devices) {
    const Tensor got = RunCompiled(example, {.device = device, .threads = 2}).value()[0];
    for (int64_t i = 0; i < want.size(); ++i) {
      const double a = got.DoubleAt(i);
      const double b = want.DoubleAt(i);
      const bool is_near = std::isfinite(b) && std::abs(a - b) <= share * allowed.DoubleAt(i);
      ASSERT_TRUE(a == b || is_near || (std::isnan(a) && std::isnan(b)))
          << device << " gives " << a << " for " << b << " at " << i;
    }
  }
}

// `mark` changes some pixels of an ordinary image.
void ExpectOnlyWindowsMatter(
    const Dims& dims, int64_t pad, const char* tiles,
    const std::function<void(float&, int64_t y, int64_t x, int64_t c)>& mark) {
  Inputs random(3);
  Tensor image = random.Uniform(kFloat, dims, -1, 1);
  Tensor sizes(kFloat, dims);
  for (int64_t i = 0; i < image.size(); ++i) {
    float& element = image.mutable_elements<float>()[i];
    mark(element, i / dims[3] / dims[2] % dims[1], i / dims[3] % dims[2], i % dims[3]);
    sizes.mutable_elements<float>()[i] = std::abs(element);
  }
  const auto convolved = [&](const Tensor& x, const Tensor& filter) {
    return MakeExample([&](Inputs& in) {
      return Values{prim::Convolution(in.Feed(x), Constant(filter),
                                      {{1, 1}, {1, 1}, {pad, pad}, {pad, pad}}, 1)};
    });
  };
  const Dims taps = {3, 3, dims[3], dims[3] - 3};
  const Example example = convolved(image, random.Uniform(kFloat, taps, -1, 1));
  ASSERT_THAT(PlanOf(example), HasSubstr(tiles));
  const Example windows = convolved(sizes, Tensor::Full(kFloat, taps, 1));
  ExpectEachWithin(example, Evaluate(*windows.graph, windows.arguments).value()[0], 1e-5, {"cpu"});
}

TEST(Winograd, NothingOutsideAWindowReachesItsOutput) {
  for (const int64_t pad : {0, 1, 3}) {
    const auto expect = [&](const auto& mark) {
      ExpectOnlyWindowsMatter({2, 21, 22, 40}, pad, "tiles of 4", mark);
    };
    expect([](float& v, int64_t y, int64_t x, int64_t) { v *= (y * 7 + x * 3) % 23 == 0 ? 1 : 0; });
    expect([](float& v, int64_t y, int64_t x, int64_t) { v *= x > y ? 1e-25F : 0; });
    expect([](float& v, int64_t y, int64_t x, int64_t c) {
      const float outliers[] = {1e4, -1e9, 1e36, kInfinity, -kInfinity, std::nanf("")};
      if (y % 7 == 2 && x % 5 == y % 5 && c == x) v = outliers[(x + y) % 6];
    });
  }
}

TEST(Winograd, AnInfinityStaysOneInATileOfTwo) {
  ExpectOnlyWindowsMatter({1, 9, 10, 150}, 1, "tiles of 2",
                          [](float& v, int64_t y, int64_t x, int64_t c) {
                            if (y == 4 && x == 5 && c == 77) v = kInfinity;
                          });
}

TEST(Winograd, IsNotUsedForWeightsThatPromiseExactZerosSignsOrCounts) {
  const auto plan = [](const std::function<float(float weight, int64_t index)>& change) {
    return PlanOf(MakeExample([&](Inputs& in) {
      Tensor filter = in.Uniform(kFloat, {3, 3, 40, 40}, -1, 1);
      int64_t index = 0;
      for (float& weight : filter.mutable_elements<float>()) weight = change(weight, index++);
      return Values{SameConvolution(in.Floats({1, 24, 24, 40}), Constant(filter))};
    }));
  };
  EXPECT_THAT(plan([](float w, int64_t) { return std::abs(w); }), Not(HasSubstr("winograd")));
  EXPECT_THAT(plan([](float w, int64_t) { return w < 0 ? -1 : 1; }), Not(HasSubstr("winograd")));
  EXPECT_THAT(plan([](float w, int64_t i) { return i == 99 ? 0 : w; }), Not(HasSubstr("winograd")));
  EXPECT_THAT(plan([](float w, int64_t i) { return i < 1600 ? w * 1e-7F : w; }),
              Not(HasSubstr("winograd")));
  EXPECT_THAT(plan([](float w, int64_t i) { return i == 5 ? kInfinity : w; }),
              Not(HasSubstr("winograd")));
  // Dead filters and faint channels are common in trained networks.
  EXPECT_THAT(plan([](float w, int64_t i) {
                return i % 40 == 3 ? 0 : i / 40 % 40 == 5 ? w * 1e-9F : w;
              }),
              HasSubstr("winograd"));
}

Example DifferenceOfEqualSquares() {
  return MakeExample([](Inputs& in) {
    const Tensor values = in.Uniform(kFloat, {67}, 1, 2);
    const Value a = in.Feed(values);
    const Value b = in.Feed(values);
    return Values{Op(kSub, {Op(kMul, {a, a}), Op(kMul, {b, b})})};
  });
}

TEST(Rounding, EachElementwiseOpRoundsItsOwnResult) {
  const Example example = DifferenceOfEqualSquares();
  ExpectMatchesEvaluator(example);
  // Without ".rn", the GPU's own compiler may fuse them.
  const std::string ptx =
      DumpCode(example.graph, {.device = "cuda"}, CodeFormat::kAssembly).value();
  EXPECT_THAT(ptx, HasSubstr("mul.rn"));
  EXPECT_THAT(ptx, Not(HasSubstr("fma")));
}

TEST(Rounding, AnOptionFusesAProductIntoItsSum) {
  const JitOptions options{.cpu = "x86-64-v3", .fma = true};
  EXPECT_THAT(
      DumpCode(DifferenceOfEqualSquares().graph, options, CodeFormat::kAssembly, "x86_64-linux-gnu")
          .value(),
      HasSubstr("vfmsub"));
}

// One running total of this many tenths is off by 0.3%.
constexpr int64_t kTerms = 300'007;

void ExpectAccurate(const std::function<Value(const std::function<Value(Dims)>&)>& sum,
                    DType dtype = kFloat, double share = 2e-5) {
  const Example example = MakeExample([&](Inputs& in) {
    return Values{
        sum([&](Dims dims) { return in.Feed(Tensor::Full(dtype, std::move(dims), 0.1)); })};
  });
  ExpectEachWithin(example, Evaluate(*example.graph, example.arguments).value()[0], share, {"cpu"});
}

TEST(LongSums, ReductionsDoNotDrift) {
  ExpectAccurate(
      [](auto tenths) { return prim::Reduce(tenths({kTerms / 4, 67}), Combiner::kAdd, {0}); });
  ExpectAccurate(
      [](auto tenths) { return prim::Reduce(tenths({301, 67, 203}), Combiner::kAdd, {0, 2}); });
  ExpectAccurate([](auto tenths) {
    return prim::ReduceWindow(tenths({kTerms, 8}), Combiner::kAdd, {kTerms - 2, 1},
                              {{1, 1}, {1, 1}, {1, 0}, {0, 0}});
  });
}

TEST(LongSums, ProductsAndConvolutionsDoNotDrift) {
  ExpectAccurate([](auto tenths) { return prim::Dot(tenths({3, kTerms}), tenths({kTerms, 17})); });
  for (const int64_t groups : {1, 8}) {
    ExpectAccurate([&](auto tenths) {
      return prim::Convolution(tenths({1, 9001, 7, 8}), tenths({9000, 7, 8 / groups, 8}),
                               {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, groups);
    });
  }
}

TEST(LongSums, ScansAndScattersDoNotDrift) {
  ExpectAccurate([](auto tenths) { return prim::Scan(tenths({kTerms}), Combiner::kAdd, 0); });
  const auto into_one_of = [](int64_t rows, int64_t count) {
    return [=](auto tenths) {
      const Value indices = prim::Broadcast(Scalar(DType::kInt32, 1), {count});
      return prim::Scatter(tenths({rows, 2}), indices, tenths({count, 2}), Combiner::kAdd);
    };
  };
  ExpectAccurate(into_one_of(3, kTerms));
  ExpectAccurate(into_one_of(kTerms + 1, kTerms));
  ExpectAccurate(into_one_of(3, 1000), DType::kBFloat16, 0);
  ExpectAccurate(into_one_of(1001, 1000), DType::kBFloat16, 0);
}

TEST(LongSums, AScatterIntoALargerTableSkipsIndicesOutOfRange) {
  for (const int64_t width : {1, 19, 300}) {
    for (const auto& [dtype, count] : {std::pair(kFloat, 5000), {DType::kFloat16, 40}}) {
      ExpectMatchesEvaluator(MakeExample([&](Inputs& in) {
        const int rows = count + 7;
        return Values{prim::Scatter(in.Feed(in.Whole(dtype, {rows, width}, -9, 9)),
                                    in.Feed(in.Whole(DType::kInt32, {count}, -rows / 4, 2 * rows)),
                                    in.Feed(in.Whole(dtype, {count, width}, -9, 9)),
                                    Combiner::kAdd)};
      }));
    }
  }
}

TEST(SkippedPadding, IsNotMultipliedByAWeightThatIsNotFinite) {
  for (const int64_t groups : {1, 2, 6}) {
    for (const float weight : {kInfinity, 1.0F}) {
      const Example example = MakeExample([&](Inputs& in) {
        Tensor filter = in.Whole(kFloat, {3, 3, 6 / groups, 18}, -3, 3);
        filter.mutable_elements<float>()[4] = weight;
        const Value y =
            prim::Convolution(in.Feed(in.Whole(kFloat, {2, 5, 6, 6}, 1, 4)), in.Feed(filter),
                              {{1, 1}, {1, 1}, {1, 2}, {1, 0}}, groups, true);
        return Values{Op(kNeg, {y})};
      });
      const Tensor y = Evaluate(*example.graph, example.arguments).value()[0];
      EXPECT_TRUE(std::isfinite(y.DoubleAt(4)));  // At the corner, that weight meets padding.
      ExpectMatchesEvaluator(example);
    }
  }
}

}  // namespace
}  // namespace tracefuse::testing
