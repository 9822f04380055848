// The micro-kernels for narrow numbers, and tables of bytes, against the evaluator.
#include <gmock/gmock.h>

#include "graph/primitives/evaluator.h"
#include "graph/primitives/narrow_forms.h"
#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum DType;
using ::testing::HasSubstr;

std::string PlanFor(const Example& example, const std::string& level) {
  return DumpCode(example.graph, {.cpu = level}, CodeFormat::kPlan,
                  level.starts_with("arm") ? "aarch64-linux-gnu" : "x86_64-linux-gnu")
      .value();
}

Value Wide(const Value& x) { return prim::Convert(x, kInt32); }

Example BytesByBytes(int64_t rows, int64_t depth, int64_t columns, int largest_weight) {
  return MakeExample([&](Inputs& in) -> Values {
    const Value x = Wide(in.Feed(in.Whole(kUInt8, {rows, depth}, 0, 255)));
    const Tensor w = in.Whole(kInt8, {depth, columns}, -largest_weight - 1, largest_weight);
    return {prim::Dot(Op(Primitive::kSub, {x, Scalar(kInt32, 3)}), Wide(Constant(w)))};
  });
}

TEST(NarrowProducts, EachLevelTakesItsOwnInstructions) {
  const Example mild = BytesByBytes(16, 512, 256, 63);
  EXPECT_THAT(PlanFor(mild, "x86-64-v3"), HasSubstr("as uint8 by int8"));
  EXPECT_THAT(PlanFor(BytesByBytes(16, 512, 256, 127), "x86-64-v3"), HasSubstr("as int16 by"));
  EXPECT_THAT(PlanFor(mild, "x86-64-v3+vnni"), HasSubstr("as vpdpbusd"));
  EXPECT_THAT(PlanFor(mild, "x86-64-v4+vnni"), HasSubstr("as vpdpbusd"));
  EXPECT_THAT(PlanFor(mild, "armv8-a+dotprod"), HasSubstr("as sdot"));
  EXPECT_THAT(PlanFor(mild, "armv8-a+i8mm"), HasSubstr("as smmla"));
}

TEST(NarrowProducts, SumsOfBytesAreExactAtAnySize) {
  ExpectEveryLevelMatchesEvaluator(BytesByBytes(1, 36, 5, 127));
  ExpectEveryLevelMatchesEvaluator(BytesByBytes(13, 64, 41, 63));
  ExpectEveryLevelMatchesEvaluator(BytesByBytes(7, 520, 270, 127));
  ExpectEveryLevelMatchesEvaluator(BytesByBytes(5, 7, 19, 127));
}

// 255 * -128 twice does not fit 16 bits.
TEST(NarrowProducts, AFewLargeNeighboursDoNotSaturate) {
  const Example example = MakeExample([](Inputs& in) -> Values {
    Tensor w = in.Whole(kInt8, {256, 48}, -30, 30);
    for (const int at : {0, 48, 100 * 48 + 17, 101 * 48 + 17})
      w.mutable_elements<int8_t>()[at] = -128;
    for (const int at : {254 * 48 + 47, 255 * 48 + 47}) w.mutable_elements<int8_t>()[at] = 127;
    return {prim::Dot(Wide(in.Feed(in.Whole(kUInt8, {9, 256}, 250, 255))), Wide(Constant(w)))};
  });
  EXPECT_THAT(PlanFor(example, "x86-64-v3"), HasSubstr("in halves if"));
  ExpectEveryLevelMatchesEvaluator(example);
}

TEST(NarrowProducts, PaddingIsTheZeroPointAndNotTheByteZero) {
  for (const int64_t stride : {1, 2}) {
    ExpectEveryLevelMatchesEvaluator(MakeExample([&](Inputs& in) -> Values {
      const Value x = Wide(in.Feed(in.Whole(kInt8, {2, 9, 7, 8}, -128, 127)));
      return {SameConvolution(Op(Primitive::kSub, {x, Scalar(kInt32, -20)}),
                              Wide(Constant(in.Whole(kInt8, {3, 3, 8, 20}, -60, 60))), stride)};
    }));
  }
}

TEST(NarrowProducts, NarrowWeightsWidenInRegisters) {
  for (const auto& [dtype, kernel] : {std::pair(kBFloat16, "as float by bf16"),
                                      {kFloat16, "as float by f16"},
                                      {kInt8, "as float by int8"}}) {
    for (const int64_t rows : {1, 11}) {
      const Example example = MakeExample([&](Inputs& in) -> Values {
        const Value w = Constant(in.Uniform(dtype, {70, 37}, -100, 100));
        return {BiasRelu(in, prim::Dot(in.Floats({rows, 70}), prim::Convert(w, kFloat32)))};
      });
      EXPECT_THAT(PlanFor(example, "x86-64-v3"), HasSubstr(kernel));
      ExpectEveryLevelMatchesEvaluator(example, 1e-6);
    }
  }
}

// Inputs that bfloat16 holds lose nothing.
TEST(NarrowProducts, PrecisionLetsTheLeftOperandRound) {
  if (HostCpuLevels()[0] != "x86-64-v2") return;
  const Example example = MakeExample([](Inputs& in) -> Values {
    const Value w = Constant(in.Whole(kBFloat16, {66, 40}, -9, 9));
    return {prim::Dot(in.Feed(in.Whole(kFloat32, {9, 66}, -99, 99)), prim::Convert(w, kFloat32))};
  });
  const JitOptions options{.cpu = "x86-64-v4+bf16", .precision = "bf16"};
  EXPECT_THAT(*DumpCode(example.graph, options, CodeFormat::kPlan), HasSubstr("as vdpbf16ps"));
  EXPECT_THAT(PlanFor(example, options.cpu), HasSubstr("as float by bf16"));
  EXPECT_EQ(RunCompiled(example, options, /*emulates_level=*/true).value(),
            Evaluate(*example.graph, example.arguments).value());
}

void CheckBlocks(int64_t rows, bool has_bytes_left, bool has_nibbles, const char* kernel) {
  const Example example = MakeExample([&](Inputs& in) -> Values {
    const Tensor weights =
        has_nibbles ? in.Whole(kUInt8, {192, 19}, 0, 15) : in.Whole(kInt8, {192, 19}, -128, 127);
    const Value right = prim::InBlocks(
        {Constant(weights), in.Weights({3, 19}), Constant(in.Whole(kUInt8, {3, 19}, 0, 15)), 64},
        1);
    if (!has_bytes_left) return {prim::Dot(in.Floats({rows, 192}), right)};
    const Value numbers = in.Feed(in.Whole(kInt8, {rows, 192}, -128, 127));
    return {prim::Dot(prim::InBlocks({numbers, in.Floats({rows, 3}), {}, 64}, 0), right)};
  });
  EXPECT_THAT(PlanFor(example, "x86-64-v3"), HasSubstr(kernel));
  ExpectEveryLevelMatchesEvaluator(example, 2e-6);
}

TEST(NarrowProducts, BlocksKeepTheirOwnScalesAndZeros) {
  CheckBlocks(3, false, true, "float by uint4");
  CheckBlocks(1, false, false, "float by int8");
  CheckBlocks(1, true, true, "int8 by uint4");
  CheckBlocks(3, true, true, "int8 by uint4");
  CheckBlocks(3, true, false, "int16 by");
}

TEST(NarrowProducts, ATableOfBytesIsReadInRegisters) {
  for (const int64_t size : {3, 1000}) {
    ExpectMatchesEvaluator(MakeExample([&](Inputs& in) -> Values {
      const Value at = Wide(in.Feed(in.Whole(kUInt8, {size}, 0, 255)));
      return {prim::Gather(Constant(in.Whole(kInt8, {256}, -128, 127)), at, 0)};
    }));
  }
}

}  // namespace
}  // namespace tracefuse::testing
