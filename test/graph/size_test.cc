// Expressions over variable dims, against plain arithmetic at every size.
#include "graph/base/size.h"

#include <gtest/gtest.h>

#include <random>

#include "graph/base/status.h"

namespace tracefuse {
namespace {

TEST(Size, EqualExpressionsAreOneSize) {
  const Dim n = VariableDim("n", 1, 100);
  const Dim m = VariableDim("m", 0, 9);
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(n * m * 12 / (n * 4), m * 3);
  EXPECT_EQ(((n + 1) / 2 + 1) / 2, (n + 3) / 4);
  EXPECT_EQ(Larger(n + m, n), n + m);
  EXPECT_EQ(n + 3 - n, 3);
  EXPECT_EQ(Cat(n * 2 - 1), "2*n-1");
}

// The same random formula, of sizes or of numbers.
Dim Formula(std::mt19937& random, Dim n, Dim m, int depth) {
  if (depth == 0)
    return std::array<Dim, 3>{n, m, static_cast<int64_t>(random() % 9) - 2}[random() % 3];
  const Dim a = Formula(random, n, m, depth - 1);
  const Dim b = Formula(random, n, m, depth - 1);
  const Dim divisor = random() % 4 == 0 ? n : Dim(static_cast<int64_t>(random() % 6) + 1);
  return std::array{a + b,       a - b,         a * b,        a / divisor,
                    a % divisor, Smaller(a, b), Larger(a, b), IsBelow(a, b)}[random() % 8];
}

TEST(Size, SimplifyingKeepsEveryValueAndBoundsHoldThem) {
  const Dim n = VariableDim("n", 1, 12);
  const Dim m = VariableDim("m", 0, 5);
  for (uint32_t seed = 0; seed < 300; ++seed) {
    const auto formula = [&](Dim first, Dim second) {
      std::mt19937 random(seed);
      return Formula(random, first, second, 3);
    };
    const Dim size = formula(n, m);
    for (int64_t i = 0; i < 72; ++i) {
      const int64_t expected = formula(1 + i % 12, i / 12);
      ASSERT_EQ(
          Substitute(size, [&](int64_t variable) { return variable == n ? 1 + i % 12 : i / 12; }),
          expected)
          << size;
      ASSERT_TRUE(Least(size) <= expected && expected <= Most(size)) << size;
    }
  }
}

}  // namespace
}  // namespace tracefuse
