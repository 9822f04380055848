// Products with repeated matrices, beside look-alikes that need the copies.
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

// `k` is six matrices, of which each three in a row are the same.
constexpr char kHeads[] = R"(
  x = Placeholder() dtype=float32 shape=shape[1,6,2,2]
  few = Placeholder() dtype=float32 shape=shape[1,2,1,2,2]
  many = Const() value=int32[5]{1,2,3,2,2}
  heads = Const() value=int32[4]{1,6,2,2}
  half = Const() value=float32[]{0.5}
  copies = BroadcastTo(few, many)
  k = Reshape(copies, heads)
)";

Tensor Ramp(const Dims& dims) {
  Tensor x(DType::kFloat32, dims);
  for (int i = 0; float& element : x.mutable_elements<float>())
    element = static_cast<float>(i++ * 7 % 11);
  return x;
}

// It also checks the values.
bool StillCopies(const char* rest) {
  const std::string graph = Cat(kHeads, rest);
  const std::vector<Tensor> inputs = {Ramp({1, 6, 2, 2}), Ramp({1, 2, 1, 2, 2})};
  EXPECT_EQ(Must(RunText(graph, inputs)),
            Must(RunText(graph, inputs, {{.disabled_passes = {"share-heads"}}})));
  return absl::StrContains(OpsOf(*OptimizeText(graph)), "BroadcastTo");
}

TEST(ShareHeads, MultipliesByEachMatrixOnce) {
  EXPECT_FALSE(StillCopies("y = BatchMatMulV2(x, k)"));
  EXPECT_FALSE(StillCopies("y = BatchMatMulV2(x, k) adj_y=true"));
  EXPECT_FALSE(
      StillCopies("p = Const() value=int32[4]{0,1,3,2}\n t = Transpose(k, p)\n s = Mul(t, half)\n "
                  "y = BatchMatMulV2(x, s)"));
}

TEST(ShareHeads, LeavesCopiesThatAreReorderedOrDiffer) {
  EXPECT_TRUE(
      StillCopies("p = Const() value=int32[5]{0,2,1,3,4}\n t = Transpose(copies, p)\n r = "
                  "Reshape(t, heads)\n y = BatchMatMulV2(x, r)"));
  EXPECT_TRUE(StillCopies(
      "c = Const() value=float32[6,1,1]{1,2,3}\n s = Mul(k, c)\n y = BatchMatMulV2(x, s)"));
  EXPECT_TRUE(StillCopies("y = BatchMatMulV2(x, k) adj_x=true"));
}

}  // namespace
}  // namespace tracefuse::testing
