#include "codegen/plan/index.h"

#include <gtest/gtest.h>

#include <random>

#include "graph/base/status.h"

namespace tracefuse::plan {
namespace {

TEST(Index, ReshapeThereAndBackLeavesNoDivision) {
  const Index flat = Index::Var(0, 360);
  EXPECT_EQ(Linearize(Delinearize(flat, {3, 8, 1, 15}), {3, 8, 1, 15}), flat);
}

TEST(Index, RangesRemoveDivisions) {
  const Index i = Index::Var(0, 5);
  const Index j = Index::Var(1, 12);
  EXPECT_EQ((i * 12 + j) / 12, i);
  EXPECT_EQ((i * 12 + j) % 12, j);
  EXPECT_EQ((i * 12 + j) / 24, i / 2);
  EXPECT_EQ(Cat((i * 12 + j + 1) / 12), "((i1 + 1)/12) + i0");
}

TEST(Index, SimplifyingKeepsEveryValueAndTheRangeHoldsIt) {
  std::mt19937 random(7);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const Dims extents = {between(1, 9), between(2, 40), between(2, 6)};
    Dims point;
    for (int64_t extent : extents) point.push_back(between(0, static_cast<int>(extent) - 1));
    Index index;
    int64_t value = 0;
    for (int step = 0; step < 6; ++step) {
      const int var = between(0, 2);
      const int factor = between(-6, 12);
      const int shift = between(-9, 9);
      const int divisor = between(1, 12);
      index = index + Index::Var(var, extents[var]) * factor + shift;
      value += point[var] * factor + shift;
      const bool remainder = between(0, 2) == 0;
      index = remainder ? index % divisor : index / divisor;
      value = remainder ? (value % divisor + divisor) % divisor : FloorDiv(value, divisor);
    }
    ASSERT_EQ(index.Substitute([&](VarId var) { return Index(point[var]); }), Index(value))
        << index;
    ASSERT_LE(index.range().min, value);
    ASSERT_GE(index.range().max, value);
  }
}

}  // namespace
}  // namespace tracefuse::plan
