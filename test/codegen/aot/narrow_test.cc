// Libraries with narrow numbers: their size, their reported error, and Arm's instructions.
#include <filesystem>

#include "graph/io/foreign/quantized.h"
#include "test/codegen/aot/library_test.h"

namespace tracefuse::testing {
namespace {

using enum DType;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::StartsWith;

using Narrow = LibraryTest;

Tensor Numbers(DType dtype, const Dims& dims, int low, int count) {
  Dims values(ElementCount(dims));
  for (int64_t i = 0; int64_t& value : values) value = low + i++ * 37 % 1009 % count;
  return Tensor::FromInts(dtype, dims, values);
}

TEST_F(Narrow, WeightsTakeTheirOwnSizeOnceForAllLevels) {
  Save("net", [] { return Values{Named("y", Dense(Feed("x", {2, 1024}), 1024))}; });
  for (const auto& [type, bytes] : {std::pair("bf16", 2.0), {"int8", 1.0}, {"int4", 0.5625}}) {
    Compile("net", Cat("--external-weights --self-test --weights ", type));
    const auto size = std::filesystem::file_size(scratch_.Path("out/net.weights"));
    EXPECT_NEAR(static_cast<double>(size) / (1 << 20), bytes, 0.02) << type;
    EXPECT_THAT(Output("cd out && gcc net_self_test.c libnet.a -lm -pthread && ./a.out"),
                StartsWith("passed"));
  }
}

// Rounding 1 + 2^-9 to bfloat16 loses the 2^-9, in each of 64 terms.
TEST_F(Narrow, CompileAndDiffReportTheErrorAgainstFloat32) {
  Save("net", [] {
    return Values{
        Named("y", MatMul(Feed("x", {1, 64}), Tensor::Full(kFloat32, {64, 32}, 1 + 0x1p-9)))};
  });
  WriteArray("x.npy", Tensor::Full(kFloat32, {1, 64}, 1));
  for (const char* command : {"compile -o out", "diff"}) {
    EXPECT_THAT(Shell(Cat("tracefuse ", command, " net.pb --weights bf16 --input x=x.npy")).out,
                ContainsRegex("y +0.0019 +0.12 +32 of 32"));
  }
  EXPECT_THAT(Shell("tracefuse compile net.pb -o out --weights bf16").err, HasSubstr("--inputs"));
}

#if defined(__x86_64__)
TEST_F(Narrow, EachArmLevelMultipliesBytesAndNibbles) {
  Save("net", [] {
    const Value bytes = Cast(Feed("x", {7, 72}) * 100, kInt8);
    const Value sums = MatMul(Cast(bytes, kInt32) - 5,
                              Cast(Constant(Numbers(kInt8, {72, 35}, -128, 256)), kInt32));
    const Value scales =
        PerBlock(Constant(Pattern({2, 35})), 0, 32, Constant(Tensor::Scalar<int64_t>(64)));
    const Value weights = Dequantized(Constant(Numbers(kInt8, {64, 35}, -8, 16)), {scales});
    const Value table = Constant(Numbers(kInt8, {256}, -128, 256));
    return Values{Named("sums", sums),
                  Named("blocks", MatMul(RoundedInBlocks(Feed("z", {3, 64}), 32), weights)),
                  Named("found", Gather(table, Cast(bytes, kInt32) + 128))};
  });
  for (const auto& [level, cpu, instruction] : {std::tuple("armv8-a", "cortex-a53", "smull"),
                                                {"armv8-a+dotprod", "neoverse-n1", "sdot"},
                                                {"armv8-a+i8mm", "max", "smmla"}}) {
    Compile("net", Cat("--target aarch64-linux-gnu --self-test --cpu ", level));
    EXPECT_THAT(Output("aarch64-linux-gnu-objdump -d out/libnet.so"), HasSubstr(instruction));
    EXPECT_THAT(Output(Cat("aarch64-linux-gnu-gcc out/net_self_test.c out/libnet.a -lm -pthread && "
                           "qemu-aarch64 -cpu ",
                           cpu, " -L /usr/aarch64-linux-gnu ./a.out")),
                StartsWith("passed"));
  }
}
#endif

}  // namespace
}  // namespace tracefuse::testing
