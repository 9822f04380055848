// What runtime/core has in place of libm, libgcc and printf, against this machine's own.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "runtime/core/program.h"

extern "C" {
double portable_atan2(double, double);
double portable_cos(double);
double portable_erf(double);
double portable_erfc(double);
double portable_expm1(double);
double portable_fmod(double, double);
double portable_log1p(double);
double portable_pow(double, double);
double portable_sin(double);
double portable_tanh(double);
uint64_t portable_udiv(uint64_t, uint64_t);
int64_t portable_sdiv(int64_t, int64_t);
double portable_uitofp(uint64_t);
double portable_sitofp(int64_t);
float portable_uitofpf(uint64_t);
float portable_sitofpf(int64_t);
uint64_t portable_fptoi(double);
void portable_memmove(char*, const char*, size_t);
}

namespace {

using Limits = std::numeric_limits<double>;

// The special values, and then `count` each of any bits, of moderate sizes, and near one.
std::vector<double> Reals(int count) {
  // The last is the float64 that lies nearest to a multiple of pi / 2.
  std::vector<double> reals = {0,
                               0.5,
                               1,
                               2,
                               3,
                               1e-300,
                               709.7,
                               0x1p52 + 1,
                               0x1p53,
                               1e22,
                               Limits::denorm_min(),
                               Limits::min(),
                               Limits::max(),
                               Limits::infinity(),
                               Limits::quiet_NaN(),
                               0x1.6ac5b262ca1ffp849};
  std::mt19937_64 random(count);
  for (int i = 0; i < count; ++i) {
    reals.push_back(std::bit_cast<double>(random()));
    reals.push_back(std::exp2(std::uniform_real_distribution(-7.0, 7.0)(random)));
    reals.push_back(std::uniform_real_distribution(0.0, 2.0)(random));
  }
  for (size_t i = reals.size(); i-- > 0;) reals.push_back(-reals[i]);
  return reals;
}

// `exact` has 11 bits more, or 60.
bool IsWithin(double ulps, double got, long double exact) {
  const auto want = static_cast<double>(exact);
  if (std::isnan(want)) return std::isnan(got);
  if (std::signbit(got) != std::signbit(want)) return false;
  const double ulp = std::abs(want) - std::nextafter(std::abs(want), -1);
  return got == want ||
         (std::isfinite(want) && std::abs(got - exact) <= ulps * static_cast<long double>(ulp));
}

TEST(Portable, FunctionsOfOneNumberAreWithinFourUlp) {
  const std::tuple<const char*, double (*)(double), long double (*)(long double)> functions[] = {
      {"cos", portable_cos, cosl},       {"sin", portable_sin, sinl},
      {"erf", portable_erf, erfl},       {"erfc", portable_erfc, erfcl},
      {"expm1", portable_expm1, expm1l}, {"log1p", portable_log1p, log1pl},
      {"tanh", portable_tanh, tanhl}};
  for (const double x : Reals(10000)) {
    for (const auto& [name, ours, exact] : functions)
      ASSERT_TRUE(IsWithin(4, ours(x), exact(x)))
          << name << ' ' << std::hexfloat << x << ' ' << ours(x);
  }
}

TEST(Portable, PowersAndAnglesAreWithinFourUlpAndRemaindersExact) {
  const std::vector<double> reals = Reals(60);
  for (const double x : reals) {
    for (const double y : reals) {
      ASSERT_TRUE(IsWithin(4, portable_pow(x, y), powl(x, y))) << std::hexfloat << x << ' ' << y;
      ASSERT_TRUE(IsWithin(4, portable_atan2(x, y), atan2l(x, y)))
          << std::hexfloat << x << ' ' << y;
      ASSERT_TRUE(IsWithin(0, portable_fmod(x, y), fmod(x, y))) << std::hexfloat << x << ' ' << y;
    }
    const double large = 700 / std::log(std::abs(x));
    ASSERT_TRUE(IsWithin(4, portable_pow(x, large), powl(x, large))) << std::hexfloat << x;
  }
}

TEST(Portable, IntegersDivideAndConvertExactly) {
  std::mt19937_64 random(1);
  // The third would round twice on its way to a float32.
  std::vector<uint64_t> numbers = {0, 1, (uint64_t{1} << 60) + (uint64_t{1} << 36) + 1, 0xFFFFFFFF};
  for (int i = 0; i < 256; ++i) numbers.push_back(random() >> i % 64);
  for (size_t i = numbers.size(); i-- > 0;) numbers.push_back(-numbers[i]);
  for (const uint64_t a : numbers) {
    const auto signed_a = static_cast<int64_t>(a);
    ASSERT_EQ(portable_uitofp(a), static_cast<double>(a));
    ASSERT_EQ(portable_uitofpf(a), static_cast<float>(a));
    ASSERT_EQ(portable_sitofp(signed_a), static_cast<double>(signed_a));
    ASSERT_EQ(portable_sitofpf(signed_a), static_cast<float>(signed_a));
    for (const double real : {0.9 * static_cast<double>(a), 0.9 * static_cast<double>(signed_a)})
      ASSERT_EQ(portable_fptoi(real),
                real < 0 ? static_cast<int64_t>(real) : static_cast<uint64_t>(real));
    for (const uint64_t b : numbers) {
      if (b == 0) continue;
      ASSERT_EQ(portable_udiv(a, b), a / b);
      ASSERT_EQ(portable_sdiv(signed_a, b), signed_a / static_cast<int64_t>(b));
    }
  }
}

TEST(Portable, AMoveMayOverlapEitherWay) {
  for (int to = 0; to < 16; ++to) {
    std::string got = "abcdefghijklmnopqrstuvwxyz";
    std::string want = got;
    portable_memmove(&got[to], &got[8], 7);
    std::memmove(&want[to], &want[8], 7);
    EXPECT_EQ(got, want);
  }
}

std::string Printed(const char* format, int64_t number) {
  ::testing::internal::CaptureStderr();
  tracefuse_print(format, &number);
  return ::testing::internal::GetCapturedStderr();
}

TEST(Portable, NumbersPrintAsPrintfHasThemAndReadBackTheSame) {
  std::vector<double> reals = Reals(50);
  reals.insert(reals.end(),
               {0.1, 1e-4, 1e-5, 1e5, 1e6, 999999.5, 1234565, 1e15, 1e23, 0x1p-149, 0x1p-44});
  for (const double real : reals) {
    for (const bool is_single : {false, true}) {
      const double x = is_single ? static_cast<float>(real) : real;
      char want[32];
      std::snprintf(want, sizeof want, "%.*g", is_single ? 6 : 15, x);
      if ((is_single ? std::strtof(want, nullptr) : std::strtod(want, nullptr)) != x)
        std::snprintf(want, sizeof want, "%.*g", is_single ? 9 : 17, x);
      EXPECT_EQ(Printed(is_single ? "2%f" : "2%g", std::bit_cast<int64_t>(x)),
                std::isnan(x) ? "nan" : want);
    }
  }
  EXPECT_EQ(Printed("2%d%%", INT64_MIN), "-9223372036854775808%");
  EXPECT_EQ(Printed("2%u", -1), "18446744073709551615");
  EXPECT_EQ(Printed("2%d", 0), "0");
}

}  // namespace
