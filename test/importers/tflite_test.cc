// TensorFlow Lite models. The expected values are worked out by hand.
#include "test/importers/tflite_builder.h"

namespace tracefuse::testing {
namespace {

namespace schema = proto::tflite;
using ::testing::AllOf;
using ::testing::HasSubstr;
using enum DType;

enum Code : uint8_t {
  kAdd = 0,
  kConv2D = 3,
  kDepthwiseConv2D = 4,
  kFullyConnected = 9,
  kLshProjection = 15,
  kRnn = 24,
  kCustom = 32,
  kSequenceRnn = 35,
  kPad = 34,
  kLess = 58,
  kNeg = 59,
  kIf = 118,
  kWhile = 119,
  kNonMaxSuppressionV5 = 121,
  kDensify = 124,
  kCallOnce = 129,
  kVarHandle = 142,
  kReadVariable = 143,
  kAssignVariable = 144
};
enum OptionsKind : uint8_t {
  kConvOptions = 1,
  kDepthwiseOptions = 2,
  kRnnOptions = 7,
  kAddOptions = 11,
  kSequenceRnnOptions = 31,
  kIfOptions = 92,
  kWhileOptions = 93,
  kCallOnceOptions = 103,
  kVarHandleOptions = 111
};
constexpr int8_t kSame = 0;
constexpr int8_t kValid = 1;
constexpr int8_t kNoActivation = 0;
constexpr int8_t kRelu6 = 3;

TEST(TfLite, AConvolutionHasItsPaddingBiasAndActivation) {
  LiteBuilder b;
  const int y = b.Op(kConv2D,
                     {b.Input({{1, 1, 3, 1}}), b.Constant(Floats({2, 1, 2, 1}, {1, 1, 1, -1})),
                      b.Constant(Floats({2}, {2, 0}))},
                     {{{1, 1, 3, 2}}}, {kConvOptions, {kSame, 1, 1, kRelu6}});
  ExpectNear(b.File({y}).Run({Floats({1, 1, 3, 1}, {1, 2, 3})}),
             Floats({1, 1, 3, 2}, {5, 0, 6, 0, 5, 3}));
}

TEST(TfLite, ADepthwiseConvolutionKeepsEachChannelsFiltersTogether) {
  LiteBuilder b;
  const int y = b.Op(kDepthwiseConv2D,
                     {b.Input({{1, 1, 1, 2}}), b.Constant(Floats({1, 1, 1, 4}, {1, 2, 3, 4}))},
                     {{{1, 1, 1, 4}}}, {kDepthwiseOptions, {kValid, 1, 1, 2}});
  ExpectNear(b.File({y}).Run({Floats({1, 1, 1, 2}, {1, 10})}),
             Floats({1, 1, 1, 4}, {1, 2, 30, 40}));
}

// The input is (1, 2). The real results are 2.5, -2.5 and 1200.
TEST(TfLite, AQuantizedProductRoundsAwayFromZeroAndSaturates) {
  LiteBuilder b;
  const int x = b.Input({{1, 2}, kInt8, {0.5}, {3}});
  const int w = b.Constant(Int8s({3, 2}, {1, 1, -1, -2, 100, 100}), {0.5, 0.5, 4});
  const int bias = b.Constant(Tensor::Of<int32_t>({3}, {4, 0, 0}), {0.25, 0.25, 2});
  const int y = b.Op(kFullyConnected, {x, w, bias}, {{{1, 3}, kInt8, {1}, {10}}});
  EXPECT_EQ(Must(b.File({y}).Run({Int8s({1, 2}, {5, 7})})), Int8s({1, 3}, {13, 7, 127}));
}

TEST(TfLite, QuantizedPaddingIsTheZeroPoint) {
  LiteBuilder b;
  const int y = b.Op(
      kPad, {b.Input({{1}, kInt8, {0.5}, {3}}), b.Constant(Tensor::Of<int32_t>({1, 2}, {1, 0}))},
      {{{2}, kInt8, {0.5}, {3}}});
  EXPECT_EQ(Must(b.File({y}).Run({Int8s({1}, {9})})), Int8s({2}, {3, 9}));
}

// A matrix of two rows of three, whose only elements are in row 0 at 2, and in row 1 at `column`.
absl::StatusOr<Tensor> Densified(int32_t column) {
  LiteBuilder b;
  const auto list = [&](const std::vector<int32_t>& values) {
    return schema::CreateInt32VectorDirect(b.flat(), &values).Union();
  };
  const std::vector<int32_t> order = {0, 1};
  const std::vector levels = {
      schema::CreateSparseLevel(b.flat(), 0, 2),
      schema::CreateSparseLevel(b.flat(), 1, 0, schema::IndexVector_Int32Vector, list({0, 1, 2}),
                                schema::IndexVector_Int32Vector, list({2, column}))};
  const int sparse =
      b.Add({.shape = {2, 3},
             .data = BytesOf(Floats({2}, {7, 8})),
             .sparsity = schema::CreateSparsityDirect(b.flat(), &order, nullptr, &levels)});
  return b.File({b.Op(kDensify, {sparse}, {{{2, 3}}})}).Run({});
}

TEST(TfLite, SparseWeightsAreFilledInWithinTheirShape) {
  ExpectNear(Densified(0), Floats({2, 3}, {0, 0, 7, 8, 0, 0}));
  EXPECT_THAT(ErrorOf(Densified(3)), HasSubstr("'t0'"));
}

// h = x + 2 h.
Tensor AfterTwoCalls(Code code, const Tensor& x, const LiteOptions& options) {
  LiteBuilder b;
  const LiteTensor like_x = {{x.dims().begin(), x.dims().end()}};
  const int y =
      b.Op(code,
           {b.Input(like_x), b.Constant(Floats({1, 1}, {1})), b.Constant(Floats({1, 1}, {2})),
            b.Constant(Floats({1}, {0})), b.Add({.shape = {1, 1}, .is_variable = true})},
           {like_x}, options);
  return Must(b.File({y}).Run({x}, {}, 2));
}

TEST(TfLite, OnlyALayerOfOneStepKeepsItsState) {
  ExpectNear(AfterTwoCalls(kRnn, Floats({1, 1}, {1}), {kRnnOptions}), Floats({1, 1}, {3}));
  ExpectNear(AfterTwoCalls(kSequenceRnn, Floats({1, 2, 1}, {1, 5}), {kSequenceRnnOptions}),
             Floats({1, 2, 1}, {1, 7}));
}

TEST(TfLite, RunsALoopWithABranch) {
  LiteBuilder b;
  const LiteTensor number = {{1}};
  b.EndSubgraph({b.Op(kWhile, {b.Input(number)}, {number}, {kWhileOptions, {1, 2}})});
  const auto is_below = [&](int x, float limit) {
    return b.Op(kLess, {x, b.Constant(Floats({1}, {limit}))}, {{{1}, kBool}});
  };
  b.EndSubgraph({is_below(b.Input(number), 10)});
  int x = b.Input(number);
  b.EndSubgraph({b.Op(kIf, {is_below(x, 0), x}, {number}, {kIfOptions, {3, 4}})});
  b.EndSubgraph({b.Op(kNeg, {b.Input(number)}, {number})});
  x = b.Input(number);
  ExpectNear(b.File({b.Op(kAdd, {x, x}, {number})}).Run({Floats({1}, {-3})}), Floats({1}, {12}));
}

TEST(TfLite, AVariableIsSetUpOnceAndLastsBetweenCalls) {
  LiteBuilder b;
  const auto handle = [&] {
    return b.Op(kVarHandle, {}, {{{}, kResource}}, {kVarHandleOptions, {"", "total"}});
  };
  b.Op(kCallOnce, {}, {}, {kCallOnceOptions, {1}});
  const int total = handle();
  const int sum = b.Op(kAdd, {b.Op(kReadVariable, {total}, {{{1}}}), b.Input({{1}})}, {{{1}}});
  b.Op(kAssignVariable, {total, sum}, {});
  b.EndSubgraph({sum});
  b.Op(kAssignVariable, {handle(), b.Constant(Floats({1}, {100}))}, {});
  ExpectNear(b.File({}).Run({Floats({1}, {2})}, {}, 3), Floats({1}, {106}));
}

// The first box overlaps the second by 1/2 and the third by 1/4.
TEST(TfLite, SoftSuppressionStillDropsAtItsThreshold) {
  LiteBuilder b;
  const auto number = [&](float value) { return b.Constant(Tensor::Scalar(value)); };
  const int boxes = b.Constant(Floats({3, 4}, {0, 0, 1, 4, 0, 0, 1, 2, 1, 4, 0, 3}));
  const int indices =
      b.Op(kNonMaxSuppressionV5,
           {boxes, b.Input({{3}}), b.Constant(Int(3)), number(0.5), number(0), number(0.5)},
           {{{3}, kInt32}, {{3}}, {{}, kInt32}});
  ExpectNear(b.File({indices + 1}).Run({Floats({3}, {3, 2, 1})}),
             Floats({3}, {3, std::exp(-1.0F / 16), 0}));
}

TEST(TfLite, RefusesAllUnknownOpsAndOptionsAtOnce) {
  LiteBuilder b;
  const LiteTensor number = {{1}};
  const int first = b.Op(kNeg, {b.Input(number)}, {number});
  const int custom =
      b.Op(kCustom, {b.Op(kLshProjection, {first}, {number})}, {number}, {}, "Mystery");
  const ModelFile file = b.File(
      {b.Op(kAdd, {custom, first}, {number}, {kAddOptions, {kNoActivation, kNoActivation, 1}})});
  EXPECT_THAT(
      ErrorOf(file.Run({Floats({1}, {1})})),
      AllOf(HasSubstr("LSH_PROJECTION"), HasSubstr("Mystery"), HasSubstr("ADD with option")));
  ExpectNear(file.Run({Floats({1}, {1})}, {.outputs = {"t1"}}), Floats({1}, {-1}));
}

TEST(TfLite, RefusesDamagedFiles) {
  const auto error = [](int input, int body, size_t missing) {
    LiteBuilder b;
    b.Input({{1}});
    b.EndSubgraph({b.Op(kWhile, {input}, {{{1}}}, {kWhileOptions, {1, body}})});
    const std::string bytes = b.Bytes({b.Input({{1}})});
    return ErrorOf(ParseModel(bytes.substr(0, bytes.size() - missing)));
  };
  EXPECT_EQ(error(0, 1, 0), "no error");
  EXPECT_THAT(error(0, 1, 40), HasSubstr("damaged"));
  EXPECT_THAT(error(2, 1, 0), HasSubstr("damaged"));
  EXPECT_THAT(error(0, 2, 0), HasSubstr("damaged"));
  EXPECT_THAT(error(0, 0, 0), HasSubstr("recursive"));
}

}  // namespace
}  // namespace tracefuse::testing
