// Each elementwise primitive, on each of its dtypes, with the values that go wrong first.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum Primitive;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr DType kIntegers[] = {DType::kInt8,  DType::kUInt8,  DType::kInt16, DType::kUInt16,
                               DType::kInt32, DType::kUInt32, DType::kInt64, DType::kUInt64};
constexpr DType kFloats[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};

// An integer dtype gets its least and greatest values from the infinities.
Tensor Awkward(DType dtype) {
  const std::vector<double> values = {0,   1,     -1,   2,     -3,   0.5,       -2.5,
                                      7,   31,    64,   200,   -129, 65520,     3e-6,
                                      3e9, -1e19, 1e19, 1.001, NAN,  kInfinity, -kInfinity};
  Tensor tensor(dtype, {std::ssize(values)});
  for (size_t i = 0; i < values.size(); ++i) {
    std::copy_n(Tensor::Full(dtype, {}, values[i]).data(), SizeOf(dtype),
                tensor.mutable_data() + i * SizeOf(dtype));
  }
  return tensor;
}

void ExpectExact(DType dtype, std::vector<Primitive> unary, std::vector<Primitive> binary) {
  SCOPED_TRACE(Cat(dtype));
  ExpectMatchesEvaluator(MakeExample([&](Inputs& in) {
    const Value x = in.Feed(Awkward(dtype));
    const Value y = prim::Reshape(x, {x.dim(0), 1});
    Values results;
    for (Primitive op : unary) results.push_back(Op(op, {x}));
    for (Primitive op : binary) results.push_back(Op(op, {x, y}));
    return results;
  }));
}

TEST(Elementwise, IntegersWrapAndNeverTrap) {
  for (DType dtype : kIntegers) {
    ExpectExact(dtype, {kNeg, kAbs, kNot},
                {kAdd, kMul, kDiv, kRem, kMax, kMin, kXor, kShiftLeft, kShiftRight, kLess});
  }
}

TEST(Elementwise, FloatsRoundCorrectlyAndPassOnNan) {
  for (DType dtype : kFloats) {
    ExpectExact(dtype, {kNeg, kAbs, kFloor, kCeil, kRound, kSqrt},
                {kSub, kMul, kDiv, kRem, kMax, kMin, kEqual, kNotEqual, kLessEqual});
  }
}

TEST(Elementwise, BoolsHaveTheirLogic) {
  ExpectExact(DType::kBool, {kNot}, {kAnd, kOr, kXor, kEqual, kLess});
}

TEST(Elementwise, ConversionsSaturateAndRound) {
  for (DType from : {DType::kBool, DType::kInt8, DType::kUInt32, DType::kInt64, DType::kUInt64,
                     DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    SCOPED_TRACE(Cat(from));
    ExpectMatchesEvaluator(MakeExample([&](Inputs& in) {
      const Value x = in.Feed(Awkward(from));
      Values results = {prim::Convert(x, DType::kBool)};
      for (DType to : kIntegers) results.push_back(prim::Convert(x, to));
      for (DType to : kFloats) results.push_back(prim::Convert(x, to));
      return results;
    }));
  }
}

TEST(Elementwise, ComplexNumbersComeApartAndTogether) {
  for (DType part : {DType::kFloat32, DType::kFloat64}) {
    ExpectMatchesEvaluator(MakeExample([&](Inputs& in) {
      const Value real = in.Feed(in.Uniform(part, {5, 19}, -1, 1));
      const Value z = prim::Transpose(Op(kComplex, {real, Op(kNeg, {real})}), {1, 0});
      const Value stored = prim::Concat({z, z}, 1);
      return Values{stored, Op(kReal, {stored}), Op(kImag, {stored})};
    }));
  }
}

struct Function {
  Primitive op;
  double (*exact)(double);
  double most_ulps;
};

class AccuracyTest : public ::testing::TestWithParam<Function> {};

TEST_P(AccuracyTest, Float32IsWithinAFewUlpsEverywhere) {
  std::vector<float> xs = {0, INFINITY, NAN, 1, 88.7F, 3.4e38F};
  for (float x = 1e-30F; x < 1e30F; x *= 1.37F) xs.push_back(x);
  for (int i = 1; i < 6000; ++i) xs.push_back(static_cast<float>(i * i) * 3e-6F);
  for (size_t i = 0, count = xs.size(); i < count; ++i) xs.push_back(-xs[i]);
  const Example example = MakeExample([&](Inputs& in) {
    return Values{Op(GetParam().op, {in.Feed(Tensor::Of<float>({std::ssize(xs)}, xs))})};
  });
  for (const std::string& level : HostCpuLevels()) {
    const Tensor got = RunCompiled(example, {.cpu = level}).value()[0];
    for (size_t i = 0; i < xs.size(); ++i) {
      const double want = GetParam().exact(xs[i]);
      const double value = got.DoubleAt(i);
      if (value == static_cast<float>(want) || (std::isnan(want) && std::isnan(value))) continue;
      // Results about as small as a denormal may be flushed.
      ASSERT_NEAR(value, want, GetParam().most_ulps * 0x1p-23 * std::abs(want) + 2e-38)
          << level << " at " << xs[i];
    }
  }
}

TEST(Elementwise, Float32PowersAreLibmsAtEverySpecialValue) {
  std::vector<float> values = {0,     1,   2,     3,     0.5,      1.5, 0.999F,
                               7.25F, 127, 1e10F, 3e38F, INFINITY, NAN};
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  const auto n = std::ssize(values);
  const Example example = MakeExample([&](Inputs& in) {
    return Values{Op(kPow, {in.Feed(Tensor::Of<float>({n, 1}, values)),
                            in.Feed(Tensor::Of<float>({1, n}, values))})};
  });
  const Tensor got = RunCompiled(example, {}).value()[0];
  for (int64_t i = 0; i < n * n; ++i) {
    const float want = std::pow(values[i / n], values[i % n]);
    const double value = got.DoubleAt(i);
    const bool is_near =
        std::isfinite(want) && std::abs(value - want) <= 0x1p-23 * std::abs(want) + 2e-38;
    EXPECT_TRUE(std::isnan(want)
                    ? std::isnan(value)
                    : (value == want || is_near) && std::signbit(value) == std::signbit(want))
        << values[i / n] << " to the " << values[i % n] << " is " << value;
  }
}

// Every pair of many numbers and special values, with the signs of zeros.
template <typename T>
void ExpectLibms(Primitive op, T (*exact)(T, T), int ulps) {
  std::vector<T> values = {0, 1, 2, 3, 0.1, 0.3, 1e-30, 1e-35, 1e10, 3e38, INFINITY, NAN};
  for (int i = 1; i < 150; ++i) values.push_back(static_cast<T>(i * i * i * 1e-3));
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  const auto n = std::ssize(values);
  const Example example = MakeExample([&](Inputs& in) {
    return Values{
        Op(op, {in.Feed(Tensor::Of<T>({n, 1}, values)), in.Feed(Tensor::Of<T>({1, n}, values))})};
  });
  for (const std::string& level : HostCpuLevels()) {
    const Tensor got = RunCompiled(example, {.cpu = level}).value()[0];
    for (int64_t i = 0; i < n * n; ++i) {
      const double want = exact(values[i / n], values[i % n]);
      const double value = got.DoubleAt(i);
      const double allowed =
          ulps * std::numeric_limits<T>::epsilon() * std::abs(want) + std::numeric_limits<T>::min();
      ASSERT_TRUE(std::isnan(want) ? std::isnan(value)
                                   : std::abs(value - want) <= allowed &&
                                         std::signbit(value) == std::signbit(want))
          << level << ": " << values[i / n] << " and " << values[i % n] << " give " << value;
    }
  }
}

TEST(Elementwise, AnglesAreNearLibmsAndRemaindersAreExact) {
  ExpectLibms<float>(kAtan2, std::atan2, 3);
  ExpectLibms<double>(kAtan2, std::atan2, 3);
  ExpectLibms<float>(kRem, std::fmod, 0);
  ExpectLibms<double>(kRem, std::fmod, 0);
}

TEST(Elementwise, Float64FunctionsAreWithinAFewUlps) {
  std::vector<double> xs = {0, INFINITY, NAN, 1, 709.7, 709.8, 745, 1.7e308};
  for (double x = 1e-300; x < 1e300; x *= 1.37) xs.push_back(x);
  for (int i = 1; i < 6000; ++i)
    xs.insert(xs.end(), {i * 3e-4, i * 0.119, i * i * std::numbers::pi / 2});
  for (size_t i = 0, count = xs.size(); i < count; ++i) xs.push_back(-xs[i]);
  using Exact = long double (*)(long double);
  for (const auto& [op, exact, ulps] : {std::tuple<Primitive, Exact, int>(kExp, expl, 2),
                                        {kLog, logl, 2},
                                        {kSin, sinl, 2},
                                        {kCos, cosl, 2},
                                        {kExpm1, expm1l, 4},
                                        {kLog1p, log1pl, 4},
                                        {kTanh, tanhl, 4}}) {
    const Example example = MakeExample([&](Inputs& in) {
      return Values{Op(op, {in.Feed(Tensor::Of<double>({std::ssize(xs)}, xs))})};
    });
    for (const std::string& level : HostCpuLevels()) {
      const Tensor got = RunCompiled(example, {.cpu = level}).value()[0];
      for (size_t i = 0; i < xs.size(); ++i) {
        const auto want = static_cast<double>(exact(xs[i]));
        if (got.DoubleAt(i) == want || (std::isnan(want) && std::isnan(got.DoubleAt(i)))) continue;
        ASSERT_NEAR(got.DoubleAt(i), want, ulps * 0x1p-52 * std::abs(want) + 4e-308)
            << prim::Name(op) << ' ' << level << " at " << xs[i];
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Functions, AccuracyTest,
    ::testing::Values(Function{kExp, std::exp, 2}, Function{kExpm1, std::expm1, 4},
                      Function{kLog, std::log, 2}, Function{kLog1p, std::log1p, 4},
                      Function{kTanh, std::tanh, 4}, Function{kErf, std::erf, 4},
                      Function{kErfc, std::erfc, 8}, Function{kSin, std::sin, 2},
                      Function{kCos, std::cos, 2},
                      Function{kRsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
                      Function{kLogistic, [](double x) { return 1 / (1 + std::exp(-x)); }, 4}),
    [](const auto& info) { return std::string(prim::Name(info.param.op)); });

}  // namespace
}  // namespace tracefuse::testing
