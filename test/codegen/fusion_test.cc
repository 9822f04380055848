// Each kind of fusion: that it happens, that it leaves a look-alike alone, and that the result is
// right at odd sizes.
#include <gmock/gmock.h>

#include <cstring>

#include "absl/strings/str_split.h"
#include "codegen/plan/planner.h"
#include "codegen/plan/verify.h"
#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum Primitive;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

constexpr double kRounding = 1e-5;

TEST(Fusion, ElementwiseChainThroughViewsIsOneKernelWithNoTemporary) {
  const Example example = MakeExample([](Inputs& in) {
    const Value x = prim::Reshape(prim::Transpose(in.Floats({6, 35}), {1, 0}), {5, 7, 6});
    const Value y = Op(kTanh, {BiasRelu(in, x)});
    return Values{Op(kMul, {y, y})};
  });
  EXPECT_THAT(KernelsOf(example), ElementsAre("map"));
  EXPECT_THAT(PlanOf(example), HasSubstr("arena: 0 bytes"));
  EXPECT_THAT(PlanOf(example), Not(HasSubstr(")/")));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, BiasActivationAndResidualGoIntoTheEpilogue) {
  const Example example = MakeExample([](Inputs& in) {
    const Value product = prim::Dot(in.Floats({53, 41}), in.Weights({41, 75}));
    return Values{BiasRelu(in, Op(kAdd, {product, in.Floats({53, 75})}))};
  });
  EXPECT_THAT(KernelsOf(example), ElementsAre("product+map"));
  EXPECT_THAT(PlanOf(example), HasSubstr("in panels of 16"));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, EpilogueWritesTheNextProductsPanelsIfTheyAreFull) {
  const auto chain = [](int64_t columns) {
    return MakeExample([=](Inputs& in) {
      const Value right = BiasRelu(in, prim::Dot(in.Floats({203, 19}), in.Weights({19, columns})));
      return Values{prim::Dot(in.Floats({23, 203}), right)};
    });
  };
  EXPECT_THAT(KernelsOf(chain(80)), ElementsAre("product+pack", "product"));
  EXPECT_THAT(KernelsOf(chain(75)), ElementsAre("product", "pack", "product"));
  ExpectMatchesEvaluator(chain(80), kRounding);
  ExpectMatchesEvaluator(chain(75), kRounding);
}

TEST(Fusion, EpilogueTakesATransposeThatMovesWholeCacheLines) {
  const auto heads = [](int64_t width, const Dims& permutation) {
    return MakeExample([=](Inputs& in) {
      const Value product = prim::Dot(in.Floats({21, 13}), in.Weights({13, 3 * width}));
      const Value moved = prim::Transpose(prim::Reshape(product, {21, 3, width}), permutation);
      return Values{Op(kAdd, {moved, in.Floats(moved.dims())})};
    });
  };
  EXPECT_THAT(KernelsOf(heads(48, {1, 0, 2})), ElementsAre("product+map"));
  EXPECT_THAT(KernelsOf(heads(20, {1, 0, 2})), ElementsAre("product", "map"));
  EXPECT_THAT(KernelsOf(heads(48, {0, 2, 1})), ElementsAre("product", "map"));
  ExpectMatchesEvaluator(heads(48, {1, 0, 2}), kRounding);
}

TEST(Fusion, WeightsOfASingleRowLieInWidePanels) {
  const auto layer = [](int64_t rows, int64_t depth, int64_t columns) {
    return MakeExample([=](Inputs& in) {
      return Values{
          BiasRelu(in, prim::Dot(in.Floats({rows, depth}), in.Weights({depth, columns})))};
    });
  };
  EXPECT_THAT(PlanOf(layer(1, 192, 320)), HasSubstr("in panels of 64"));
  EXPECT_THAT(PlanOf(layer(1, 192, 320)), HasSubstr("in tiles of 1x4"));
  EXPECT_THAT(PlanOf(layer(5, 192, 320)), HasSubstr("in panels of 16"));
  EXPECT_THAT(PlanOf(layer(1, 192, 333)), HasSubstr("in panels of 16"));
  ExpectMatchesEvaluator(layer(1, 192, 320), kRounding);
  ExpectMatchesEvaluator(layer(1, 320, 704), kRounding);
}

TEST(Fusion, DearestStageFetchesALargeResult) {
  const auto softmax = [](int64_t rows) {
    return MakeExample([=](Inputs& in) { return Values{RowSoftmax(in.Floats({rows, 531}))}; });
  };
  EXPECT_THAT(PlanOf(softmax(517)), HasSubstr("prefetching out0 for later"));
  EXPECT_THAT(PlanOf(softmax(17)), Not(HasSubstr("prefetching")));
  ExpectMatchesEvaluator(softmax(517), kRounding);
}

TEST(Fusion, ProductThatIsAlsoAResultKeepsItsOwnValue) {
  const Example example = MakeExample([](Inputs& in) {
    const Value product = prim::Dot(in.Floats({53, 41}), in.Weights({41, 75}));
    return Values{product, BiasRelu(in, product)};
  });
  EXPECT_THAT(KernelsOf(example), ElementsAre("product", "map"));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, ProductFeedsRowSoftmaxFromScratchMemory) {
  const Example example = MakeExample([](Inputs& in) {
    return Values{RowSoftmax(prim::Dot(in.Floats({211, 37}), in.Weights({37, 83})))};
  });
  EXPECT_THAT(KernelsOf(example), ElementsAre("product | reduce | map | reduce | map"));
  EXPECT_THAT(PlanOf(example), HasSubstr("arena: 0 bytes"));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, SoftmaxDownColumnsWaitsForTheWholeProduct) {
  const Example example = MakeExample([](Inputs& in) {
    const Value product = prim::Dot(in.Floats({211, 37}), in.Weights({37, 83}));
    return Values{RowSoftmax(prim::Transpose(product, {1, 0}))};
  });
  EXPECT_EQ(KernelsOf(example)[0], "product");
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, AttentionIsOneKernel) {
  const Example example = MakeExample([](Inputs& in) {
    const auto heads = [&](Dims order) {
      return prim::Transpose(in.Floats({45, 8, 24}), std::move(order));
    };
    const Value queries = heads({1, 0, 2});
    const Value weights = RowSoftmax(prim::Dot(queries, heads({1, 2, 0})));
    return Values{prim::Dot(weights, heads({1, 0, 2}))};
  });
  EXPECT_THAT(KernelsOf(example), SizeIs(1));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, LongAttentionNeverStoresItsScores) {
  const Example example = MakeExample([](Inputs& in) {
    const Value x = in.Floats({2, 16384, 32});
    return Values{prim::Dot(RowSoftmax(prim::Dot(x, prim::Transpose(x, {0, 2, 1}))), x)};
  });
  EXPECT_LT(std::stoll(PlanOf(example).substr(std::strlen("arena: "))), 16 << 20);
}

TEST(Fusion, LongAttentionNeverStoresItsMask) {
  const Example example = MakeExample([](Inputs& in) {
    const Value x = in.Floats({2, 16384, 32});
    const auto positions = [](int axis) { return prim::Iota(DType::kInt32, {16384, 16384}, axis); };
    const Value gap = Op(Primitive::kSub, {positions(0), positions(1)});
    const Value is_near =
        Op(Primitive::kAnd, {Op(Primitive::kLessEqual, {Scalar(DType::kInt32, 0), gap}),
                             Op(Primitive::kLess, {gap, Scalar(DType::kInt32, 512)})});
    const Value mask =
        Op(Primitive::kSelect, {is_near, Scalar(x.dtype(), 0), Scalar(x.dtype(), -1e9)});
    const Value scores = prim::Dot(x, prim::Transpose(x, {0, 2, 1}));
    return Values{prim::Dot(RowSoftmax(Op(Primitive::kAdd, {scores, mask})), x)};
  });
  EXPECT_LT(std::stoll(PlanOf(example).substr(std::strlen("arena: "))), 16 << 20);
}

TEST(Fusion, LongAttentionPassesOverWhatItsMaskHidesUnlessThatSpreadsANan) {
  for (const bool is_finite : {true, false}) {
    const Example example = MakeExample([&](Inputs& in) {
      const DType dtype = DType::kFloat32;
      const auto positions = [](int axis) { return prim::Iota(DType::kInt32, {70, 515}, axis); };
      const Value gap =
          Op(Primitive::kSub,
             {Op(Primitive::kMul, {positions(0), Scalar(DType::kInt32, 7)}), positions(1)});
      // The first rows see no key, and so all of them.
      const Value is_near =
          Op(Primitive::kLess,
             {Op(Primitive::kAbs, {Op(Primitive::kSub, {gap, Scalar(DType::kInt32, 60)})}),
              Scalar(DType::kInt32, 45)});
      const Value scores = prim::Dot(in.Floats({2, 70, 8}), in.Floats({2, 8, 515}));
      Tensor values = in.Uniform(dtype, {2, 515, 20}, -1, 1);
      if (!is_finite) values.mutable_elements<float>().back() = INFINITY;
      return Values{
          prim::Dot(RowSoftmax(Op(Primitive::kSelect, {is_near, scores, Scalar(dtype, -1e9)})),
                    in.Feed(values))};
    });
    EXPECT_THAT(PlanOf(example), HasSubstr(", where %"));
    EXPECT_THAT(PlanOf(example), HasSubstr(", from %"));
    ExpectMatchesEvaluator(example, kRounding);
  }
}

TEST(Products, TilesOfTwoHeightsCoverFewRowsExactly) {
  const Example example = MakeExample([](Inputs& in) {
    return Values{BiasRelu(in, prim::Dot(in.Floats({17, 300}), in.Weights({300, 520})))};
  });
  EXPECT_THAT(PlanOf(example), HasSubstr("with a row less"));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, ConcatenatedConvolutionsWriteInPlace) {
  const Example example = MakeExample([](Inputs& in) {
    const Value x = in.Floats({1, 9, 11, 13});
    const Value a = BiasRelu(in, SameConvolution(x, in.Weights({1, 1, 13, 21})));
    const Value b = BiasRelu(in, SameConvolution(x, in.Weights({1, 1, 13, 18})));
    return Values{prim::Concat({a, b}, 3)};
  });
  EXPECT_THAT(KernelsOf(example), ElementsAre("convolution+concat", "convolution+concat"));
  EXPECT_THAT(PlanOf(example), HasSubstr("arena: 0 bytes"));
  ExpectMatchesEvaluator(example, kRounding);
}

Example TransposedTimes(int64_t batches, int64_t depth, int64_t rows, int64_t columns) {
  return MakeExample([&](Inputs& in) {
    const Value left = prim::Transpose(in.Floats({batches, depth, rows}), {0, 2, 1});
    return Values{prim::Dot(left, in.Floats({batches, depth, columns}))};
  });
}

TEST(Fusion, TransposedLeftOperandIsPackedOnlyIfItsLinesWouldEvictEachOther) {
  const auto packs = [](const Example& example) {
    return std::vector<std::string>(absl::StrSplit(PlanOf(example), "stage pack")).size() - 1;
  };
  EXPECT_EQ(packs(TransposedTimes(1, 131, 256, 90)), 2);
  EXPECT_EQ(packs(TransposedTimes(1, 131, 250, 90)), 1);
  ExpectMatchesEvaluator(TransposedTimes(1, 131, 256, 90), kRounding);
  // Long, ragged and batched, and large enough to be packed in bands.
  EXPECT_EQ(packs(TransposedTimes(2, 2051, 67, 69)), 2);
  ExpectMatchesEvaluator(TransposedTimes(2, 2051, 67, 69), kRounding);
}

TEST(Fusion, PaddingTimesAnInfiniteWeightIsNanAsInTensorFlow) {
  for (const auto& [groups, is_fed] : {std::pair(1, false), {2, false}, {2, true}}) {
    const Example example = MakeExample([&](Inputs& in) {
      Tensor filter = Tensor::Full(DType::kFloat32, {3, 3, 2 / groups, 2}, 1);
      filter.mutable_elements<float>()[0] = INFINITY;
      const Value x = in.Feed(Tensor::Full(DType::kFloat32, {1, 2, 2, 2}, 1));
      return Values{SameConvolution(x, is_fed ? in.Feed(filter) : Constant(filter), 1, groups)};
    });
    const Tensor y = RunCompiled(example, {}).value()[0];
    for (const int pixel : {0, 1, 2}) EXPECT_TRUE(std::isnan(y.DoubleAt(2 * pixel)));
    EXPECT_EQ(y.DoubleAt(6), INFINITY);
    ExpectMatchesEvaluator(example);
  }
}

Example InvertedResidual(Dims image, int64_t window, int64_t stride) {
  return MakeExample([&](Inputs& in) {
    const Value wide =
        BiasRelu(in, SameConvolution(in.Floats(image), in.Weights({1, 1, image[3], 70})));
    const Value mixed =
        BiasRelu(in, SameConvolution(wide, in.Weights({window, window, 1, 70}), stride, 70));
    return Values{SameConvolution(mixed, in.Weights({1, 1, 70, 19}))};
  });
}

TEST(Fusion, WideTensorOfAnInvertedResidualRollsThroughScratchMemory) {
  for (const Example& example :
       {InvertedResidual({1, 47, 45, 5}, 3, 1), InvertedResidual({1, 47, 45, 5}, 5, 2),
        InvertedResidual({2, 36, 29, 5}, 3, 2)}) {
    EXPECT_THAT(KernelsOf(example), ElementsAre("convolution+map | depthwise+map | convolution"));
    EXPECT_THAT(PlanOf(example), HasSubstr("halo"));
    ExpectMatchesEvaluator(example, kRounding);
  }
}

TEST(Fusion, WideTensorThatFitsTheCacheDoesNotRoll) {
  EXPECT_THAT(PlanOf(InvertedResidual({1, 13, 13, 5}, 3, 1)), Not(HasSubstr("halo")));
}

TEST(Fusion, PaddingAndPoolingRollWithAStem) {
  const Example example = MakeExample([](Inputs& in) {
    const Value stem =
        BiasRelu(in, SameConvolution(in.Floats({1, 131, 127, 3}), in.Weights({5, 5, 3, 37}), 2));
    return Values{prim::ReduceWindow(stem, Combiner::kMax, {1, 3, 3, 1},
                                     {{1, 2, 2, 1}, {1, 1, 1, 1}, {0, 1, 1, 0}, {0, 1, 1, 0}})};
  });
  EXPECT_THAT(PlanOf(example), HasSubstr("halo"));
  ExpectMatchesEvaluator(example, kRounding);
}

Example ThreeByThree(Dims image, int64_t filters, int64_t stride = 1) {
  return MakeExample([&](Inputs& in) {
    const Value y =
        SameConvolution(in.Floats(image), in.Weights({3, 3, image[3], filters}), stride);
    return Values{BiasRelu(in, Op(kAdd, {y, in.Floats(y.dims())}))};
  });
}

TEST(Winograd, ServesWideThreeByThreeConvolutionsAtAnySize) {
  const Example fused = ThreeByThree({2, 23, 26, 37}, 41);
  EXPECT_THAT(KernelsOf(fused),
              ElementsAre("winograd-in | winograd-guard | product | direct | winograd-out+map"));
  EXPECT_THAT(PlanOf(fused), HasSubstr("Winograd tiles of 4"));
  ExpectMatchesEvaluator(fused, kRounding);

  const Example small_image = ThreeByThree({1, 9, 10, 150}, 131);
  EXPECT_THAT(PlanOf(small_image), HasSubstr("Winograd tiles of 2"));
  ExpectMatchesEvaluator(small_image, kRounding);
}

TEST(Winograd, LeavesStridedAndNarrowConvolutionsAloneAndCanBeTurnedOff) {
  EXPECT_THAT(PlanOf(ThreeByThree({2, 23, 26, 37}, 41, 2)), Not(HasSubstr("winograd")));
  EXPECT_THAT(PlanOf(ThreeByThree({2, 23, 26, 3}, 41)), Not(HasSubstr("winograd")));
  EXPECT_THAT(PlanOf(ThreeByThree({2, 23, 26, 37}, 41), false), Not(HasSubstr("winograd")));
}

TEST(Fusion, PairwiseDifferencesAreRecomputedNotStored) {
  const Example example = MakeExample([](Inputs& in) {
    const Value p = in.Floats({203, 3});
    const Value offset = Op(kSub, {prim::Reshape(p, {1, 203, 3}), prim::Reshape(p, {203, 1, 3})});
    const Value square = prim::Reduce(Op(kMul, {offset, offset}), Combiner::kAdd, {2});
    const Value pull = Op(kRsqrt, {Op(kAdd, {square, Scalar(DType::kFloat32, 1)})});
    return Values{
        prim::Reduce(Op(kMul, {offset, prim::Reshape(pull, {203, 203, 1})}), Combiner::kAdd, {1})};
  });
  EXPECT_THAT(PlanOf(example), Not(HasSubstr(Cat("[", 203 * 203 * 3, "]"))));
  EXPECT_THAT(KernelsOf(example), ::testing::Contains("map | reduce"));
  ExpectMatchesEvaluator(example, kRounding);
}

TEST(Fusion, DeepDiamondsAndLongChainsStaySmall) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    Value previous = in.Feed(in.Whole(DType::kFloat32, {4, 17}, -9, 9));
    Value current = Op(kNeg, {previous});
    for (int i = 0; i < 400; ++i) {
      previous = std::exchange(current, Op(kSub, {Op(kAbs, {current}), previous}));
    }
    return Values{current};
  }));
}

TEST(Products, EveryShapeOfTileIsRight) {
  for (const Dims& mkn : {Dims{1, 300, 517}, Dims{3, 129, 64}, Dims{301, 70, 1}, Dims{97, 515, 3},
                          Dims{130, 257, 259}, Dims{7, 2100, 150}}) {
    SCOPED_TRACE(Cat(Shape(mkn)));
    ExpectMatchesEvaluator(
        MakeExample([&](Inputs& in) {
          const Value a = in.Floats({mkn[0], mkn[1]});
          const Value transposed = prim::Transpose(in.Floats({mkn[2], mkn[1]}), {1, 0});
          return Values{prim::Dot(a, in.Weights({mkn[1], mkn[2]})),
                        prim::Dot(a, in.Floats({mkn[1], mkn[2]})), prim::Dot(a, transposed)};
        }),
        kRounding);
  }
}

TEST(Fusion, ALongReductionWithFewResultsIsCutIntoParts) {
  const auto sum = [](Dims dims, Dims axes) {
    const Example example = MakeExample([&](Inputs& in) {
      return Values{
          prim::Reduce(in.Feed(in.Whole(DType::kFloat32, dims, -3, 3)), Combiner::kAdd, axes)};
    });
    ExpectMatchesEvaluator(example);
    return KernelsOf(example);
  };
  EXPECT_THAT(sum({100003}, {0}), ElementsAre("partial", "reduce"));
  EXPECT_THAT(sum({301, 5, 70}, {0, 2}), ElementsAre("partial", "reduce"));
  EXPECT_THAT(sum({100, 1003}, {1}), ElementsAre("reduce"));
}

TEST(VerifyPlan, FindsTemporariesThatOverlapAndAccessesOutOfRange) {
  const Example example = MakeExample([](Inputs& in) {
    Value x = in.Floats({9, 40});
    for (int layer = 0; layer < 3; ++layer) x = prim::Dot(x, in.Weights({40, 40}));
    return Values{x};
  });
  const plan::Program sound = plan::MakePlan(*example.graph, {plan::AllTargets()[0]}).value();
  EXPECT_TRUE(VerifyPlan(sound).ok());

  plan::Program overlapping = sound;
  for (plan::Buffer& buffer : overlapping.buffers) {
    if (buffer.space == plan::Buffer::Space::kArena) buffer.position /= 2;
  }
  EXPECT_THAT(std::string(VerifyPlan(overlapping).message()), HasSubstr("does not hold it"));

  plan::Program shifted = sound;
  plan::Index& address = shifted.kernels[0].stages[0].stores[0].address;
  address = address + 1;
  EXPECT_THAT(std::string(VerifyPlan(shifted).message()), HasSubstr("element 360 of 360"));
}

// The last vector of each padded row is wider than a register, and its upper half is all padding.
TEST(Padding, ARegisterThatIsAllPaddingReadsNothing) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    const Value x = in.Feed(in.Whole(DType::kFloat32, {8, 5, 26, 4}, -3, 3));
    const Value filter = Constant(in.Whole(DType::kFloat32, {3, 3, 4, 15}, -3, 3));
    return Values{prim::Convolution(x, filter, {{1, 1}, {1, 1}, {1, 0}, {0, 2}}, 1)};
  }));
}

}  // namespace
}  // namespace tracefuse::testing
