// Ops at the edges of what their dtypes hold.
#include <gmock/gmock.h>

#include <cmath>
#include <complex>

#include "graph/ops/functions.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;
using Number = std::complex<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

absl::StatusOr<std::vector<Tensor>> RunOp(const char* op, const std::vector<Tensor>& inputs,
                                          AttrMap attrs = {}) {
  return EvaluateOp({.op = op, .attrs = std::move(attrs)}, inputs);
}

std::vector<Number> EdgeNumbers() {
  const double parts[] = {0, -0.0, 0.5, -2.5, 1e308, kInfinity, -kInfinity, std::nan("")};
  std::vector<Number> numbers;
  for (const double real : parts) {
    for (const double imaginary : parts) numbers.emplace_back(real, imaginary);
  }
  return numbers;
}

// The standard leaves open the sign of an infinite part whose partner is NaN.
bool Agree(Number got, Number want) {
  const auto agree = [&](double a, double b, double partner) {
    if (std::isnan(partner)) std::tie(a, b) = std::pair(std::abs(a), std::abs(b));
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           (std::isfinite(b) && std::abs(a - b) < 1e-9 * (1 + std::abs(b)));
  };
  return agree(got.real(), want.real(), want.imag()) && agree(got.imag(), want.imag(), want.real());
}

TEST(ComplexFunctions, GiveWhatTheCLibraryDoesAtZerosInfinitiesAndNaN) {
  const std::pair<const char*, Number (*)(const Number&)> functions[] = {
      {"Sqrt", std::sqrt},   {"Exp", std::exp},     {"Log", std::log},    {"Sinh", std::sinh},
      {"Cosh", std::cosh},   {"Tanh", std::tanh},   {"Sin", std::sin},    {"Cos", std::cos},
      {"Tan", std::tan},     {"Asin", std::asin},   {"Acos", std::acos},  {"Atan", std::atan},
      {"Asinh", std::asinh}, {"Acosh", std::acosh}, {"Atanh", std::atanh}};
  const std::vector<Number> numbers = EdgeNumbers();
  for (const auto& [op, function] : functions) {
    const Tensor results = RunOp(op, {Tensor::Of({std::ssize(numbers)}, numbers)})->at(0);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const Number got = results.elements<Number>()[i];
      EXPECT_TRUE(Agree(got, function(numbers[i])))
          << op << numbers[i] << " gives " << got << ", not " << function(numbers[i]);
    }
  }
}

TEST(ComplexFunctions, AQuotientOfAnInfinityAndANumberIsZeroOrInfinite) {
  const auto quotient = [](Number z, Number w) {
    return RunOp("RealDiv", {Tensor::Scalar(z), Tensor::Scalar(w)})->at(0).elements<Number>()[0];
  };
  EXPECT_EQ(quotient({1, 2}, {kInfinity, 1}), Number(0));
  EXPECT_EQ(quotient({1, 2}, {std::nan(""), -kInfinity}), Number(0));
  EXPECT_EQ(quotient({kInfinity, std::nan("")}, {1, 2}), Number(kInfinity, -kInfinity));
  EXPECT_EQ(quotient({1e308, 1e308}, {1e308, 1e308}), Number(1));
}

TEST(Elimination, RefusesAMatrixWithTwoEqualRows) {
  const std::vector<float> rows = {0.3, 0.7, 1.1, 0.1, 0.9, 0.2, 0.3, 0.7, 1.1};
  std::vector<std::complex<float>> turned;
  for (const float x : rows) turned.emplace_back(x, 0.37F - x * x);
  for (const Tensor& matrix : {Tensor::Of({3, 3}, rows), Tensor::Of({3, 3}, turned)}) {
    EXPECT_THAT(std::string(RunOp("MatrixInverse", {matrix}).status().message()),
                HasSubstr("not invertible"));
  }
}

TEST(Elimination, ADeterminantOverflowsOnlyIfItsValueDoes) {
  const auto of_diagonal = [](const std::vector<float>& diagonal) {
    const Tensor matrix = RunOp("Diag", {Tensor::Of({std::ssize(diagonal)}, diagonal)})->at(0);
    return RunOp("MatrixDeterminant", {matrix})->at(0).DoubleAt(0);
  };
  EXPECT_EQ(of_diagonal({0x1p100, -0x3p100, 0x1p-100, 0x1p-100}), -3);
  EXPECT_EQ(of_diagonal({0x1p-100, 0x1p-100, 0x1p127, 0x1p100}), 0x1p27);
  EXPECT_EQ(of_diagonal({0x1p100, 0x1p100, 0x1p100, 0x1p100, 0}), 0);
  EXPECT_EQ(of_diagonal({0x1p100, 0x1p100, -0x1p100}), -kInfinity);
}

TEST(Indices, AreRefusedWhereTheyWouldWrap) {
  const auto refusal = [](const std::function<Value(Value)>& op, int64_t length) {
    Builder builder(Builder::Mode::kLower);
    op(builder.Parameter({DType::kUInt8, Dims{length}}));
    return std::string(builder.status().message());
  };
  constexpr int64_t kPastInt32 = (int64_t{1} << 31) + 1;
  for (const char* op : {"Size", "Shape", "ShapeN"}) {
    EXPECT_THAT(refusal([&](Value x) { return Call(op, {x}); }, kPastInt32),
                HasSubstr("does not fit"));
    EXPECT_EQ(
        refusal([&](Value x) { return Call(op, {x}, {{"out_type", DType::kInt64}}); }, kPastInt32),
        "");
  }
  EXPECT_THAT(refusal([](Value x) { return ArgMax(x, 0); }, kPastInt32), HasSubstr("does not fit"));
  EXPECT_THAT(refusal([](Value x) { return Call("TopKV2", {x, 1}); }, kPastInt32),
              HasSubstr("does not fit"));
  EXPECT_THAT(refusal([](Value x) { return ArgMax(x, 0, DType::kInt16); }, 32769),
              HasSubstr("does not fit"));
  EXPECT_EQ(refusal([](Value x) { return ArgMax(x, 0, DType::kInt16); }, 32768), "");
}

TEST(Segments, OfSixteenBitFloatsRoundOnce) {
  const Tensor zeros(DType::kInt32, {1001});
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    const Tensor hundreds = Tensor::Full(dtype, {1001}, 100);
    EXPECT_EQ(RunOp("SparseSegmentMean", {hundreds, zeros, zeros})->at(0).DoubleAt(0), 100);
    EXPECT_EQ(RunOp("SegmentMean", {hundreds, zeros})->at(0).DoubleAt(0), 100);
  }
}

TEST(Pools, RefuseAStrideAlongChannelsThatTensorFlowWouldIgnore) {
  const auto pool = [](const char* op, const Dims& sizes) {
    return RunOp(
        op, {Tensor::Of<float>({1, 1, 1, 4}, {1, 2, 4, 3})},
        {{"ksize", sizes}, {"strides", Dims{1, 1, 1, 2}}, {"padding", std::string("VALID")}});
  };
  EXPECT_THAT(pool("MaxPool", {1, 1, 1, 2})->at(0).elements<float>(), ::testing::ElementsAre(2, 4));
  EXPECT_THAT(pool("MaxPool", {1, 1, 1, 1}).status().message(), HasSubstr("skip channels"));
  EXPECT_THAT(pool("AvgPool", {1, 1, 1, 1}).status().message(), HasSubstr("skip channels"));
  EXPECT_THAT(pool("MaxPoolWithArgmax", {1, 1, 1, 2}).status().message(),
              HasSubstr("skip channels"));
}

TEST(ConvolutionGradients, AnInfiniteWeightReachesOnlyTheInputsThatItMultiplied) {
  const Tensor dx = RunOp("Conv2DBackpropInput",
                          {Tensor::Of<int32_t>({4}, {1, 1, 3, 1}),
                           Tensor::Of<float>({1, 2, 1, 1}, {kInfinity, 2}),
                           Tensor::Of<float>({1, 1, 2, 1}, {1, 3})},
                          {{"strides", Dims(4, 1)}, {"padding", std::string("VALID")}})
                        ->at(0);
  EXPECT_THAT(dx.elements<float>(), ::testing::ElementsAre(kInfinity, kInfinity, 6));
}

}  // namespace
}  // namespace tracefuse::testing
