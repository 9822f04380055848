// The rewrites of steps 2, 3 and 5, each beside look-alikes that must stay as they are.
#include <random>

#include "passes/partition/cluster.h"
#include "passes/rewriting/verify.h"
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

constexpr char kValues[] = R"(
  x = Placeholder() dtype=float32 shape=shape[1,6,6,2]
  w = Const() value=float32[2,2,2,2]{1,-2,3,0.5,2,1,-1,4,0.25,3,-3,1,2,-0.5,1,2}
  a = Const() value=float32[2]{2,-3}
  b = Const() value=float32[2]{0.5,4}
  rows = Const() value=float32[5,1]{1,2,3,4,5}
  zero = Const() value=float32[]{0}
  one = Const() value=float32[]{1}
  infinity = Const() value=float32[]{inf}
  spatial = Const() value=int32[4,2]{0,0,1,2,0,1,0,0}
  batch = Const() value=int32[4,2]{1,0,0,0,0,0,0,0}
  block = Const() value=int32[2]{2,2}
  two = Const() value=int32[2,2]{2,2,2,2}
  crop = Const() value=int32[2,2]{0,1,0,1}
  swap = Const() value=int32[4]{0,2,1,3}
  conv = Conv2D(x, w) strides=[1,1,1,1] padding='VALID'
)";

struct Rewrite {
  const char* name;
  const char* graph;
  const char* ops;  // What is left.
};

constexpr Rewrite kRewrites[] = {
    {"FoldsConstants", "c = Mul(a, b)\n y = Sub(x, c)", "Sub"},
    {"FoldsShapes", "s = Shape(x)\n y = Reshape(x, s)", ""},
    {"LeavesALargeFill",
     "d = Const() value=int32[4]{99,6,6,2}\n f = Fill(d, a0)\n y = Mul(x, f)\n a0 = Neg(one)",
     "Fill Mul"},
    {"DropsTimesOne", "y = Mul(one, x)", ""},
    {"KeepsTimesZero", "y = Mul(x, zero)", "Mul"},
    {"KeepsPlusZeroWhichChangesMinusZero", "y = AddV2(x, zero)", "AddV2"},
    {"KeepsOneMinus", "y = Sub(zero, x)", "Sub"},
    {"KeepsAOneThatBroadcasts", "o = Const() value=float32[3,1,1,1]{1}\n y = Mul(x, o)", "Mul"},
    {"CancelsTransposes", "t = Transpose(x, swap)\n y = Transpose(t, swap)", ""},
    {"KeepsALossyCast", "h = Cast(x) DstT=float16\n y = Cast(h) DstT=float32", "Cast Cast"},
    {"MergesEqualNodes", "p = Tanh(x)\n q = Tanh(x)\n y = Mul(p, q)", "Tanh Mul"},
    {"KeepsNodesWithOtherAttrs",
     "p = LeakyRelu(x) alpha=0.1\n q = LeakyRelu(x) alpha=0.3\n y = Mul(p, q)",
     "LeakyRelu LeakyRelu Mul"},
    {"FoldsFusedBatchNorm", "y = FusedBatchNormV3(conv, a, b, a, b) is_training=false",
     "Conv2D BiasAdd BiasAdd"},
    {"KeepsTrainingBatchNorm", "y = FusedBatchNormV3(conv, a, b, a, b)", "Conv2D FusedBatchNormV3"},
    {"FoldsAScaleButJoinsNoShifts", "p = Mul(a, conv)\n q = Sub(p, a)\n y = AddV2(q, b)",
     "Conv2D Sub AddV2"},
    {"KeepsAScaleAfterAShift", "p = BiasAdd(conv, b)\n y = Mul(p, a)", "Conv2D BiasAdd Mul"},
    {"FoldsIntoDepthwiseWeights",
     "d = DepthwiseConv2dNative(x, w) strides=[1,1,1,1] padding='SAME'\n s = Const() "
     "value=float32[4]{1,2,3,4}\n y = Mul(d, s)",
     "DepthwiseConv2dNative"},
    {"FoldsIntoTransposedWeights",
     "d = Const() value=int32[2]{-1,2}\n f = Reshape(x, d)\n m = Const() "
     "value=float32[2,2]{1,2,3,4}\n"
     "p = MatMul(f, m) transpose_b=true\n y = Mul(p, a)",
     "Reshape MatMul"},
    {"KeepsAScaleAlongAnotherAxis", "y = Mul(conv, rows)", "Conv2D Mul"},
    {"KeepsAnInfiniteScale", "y = Mul(conv, infinity)", "Conv2D Mul"},
    {"KeepsAScaleOfASharedResult", "p = Mul(conv, a)\n y = Sub(p, conv)", "Conv2D Mul Sub"},
    {"FoldsZeroPadding", "p = Pad(x, spatial)\n y = Conv2D(p, w) strides=[1,2,2,1] padding='VALID'",
     "Conv2D"},
    {"KeepsPaddingWithOnes",
     "p = PadV2(x, spatial, one)\n y = Conv2D(p, w) strides=[1,1,1,1] padding='VALID'",
     "PadV2 Conv2D"},
    {"KeepsPaddingOfTheBatch",
     "p = Pad(x, batch)\n y = Conv2D(p, w) strides=[1,1,1,1] padding='VALID'", "Pad Conv2D"},
    {"KeepsPaddingBeforeAPool",
     "p = Pad(x, spatial)\n y = MaxPool(p) ksize=[1,2,2,1] strides=[1,1,1,1] padding='VALID'",
     "Pad MaxPool"},
    {"Dilates",
     "s = SpaceToBatchND(x, block, two)\n c = Conv2D(s, w) strides=[1,1,1,1] padding='VALID'\n y = "
     "BatchToSpaceND(c, block, crop)",
     "Conv2D"},
    {"KeepsBlocksThatArePaddedAgain",
     "s = SpaceToBatchND(x, block, two)\n c = Conv2D(s, w) strides=[1,1,1,1] padding='SAME'\n y = "
     "BatchToSpaceND(c, block, crop)",
     "SpaceToBatchND Conv2D BatchToSpaceND"},
};

class RewriteTest : public ::testing::TestWithParam<Rewrite> {};

TEST_P(RewriteTest, AndKeepsTheResult) {
  const std::string graph = Cat(kValues, GetParam().graph);
  EXPECT_EQ(OpsOf(*OptimizeText(graph)), GetParam().ops);

  Tensor x(DType::kFloat32, {1, 6, 6, 2});
  std::mt19937 random(1);
  for (float& element : x.mutable_elements<float>())
    element = std::uniform_real_distribution<float>(-1, 1)(random);
  PipelineOptions plain{{.constant_folding = false}};
  for (const PassInfo& pass : AllPasses()) {
    if (pass.is_optional) plain.jit.disabled_passes.emplace_back(pass.name);
  }
  const Tensor expected = Must(RunText(graph, {x}, plain));
  const Tensor found = Must(RunText(graph, {x}));
  ASSERT_EQ(found.dims(), expected.dims());
  EXPECT_THAT(found.elements<float>(), ::testing::Pointwise(::testing::NanSensitiveFloatNear(1e-4),
                                                            expected.elements<float>()));
}

INSTANTIATE_TEST_SUITE_P(Pipeline, RewriteTest, ::testing::ValuesIn(kRewrites),
                         [](const auto& test) { return test.param.name; });

TEST(Pipeline, WithoutFoldingStillKnowsShapes) {
  const GraphPtr graph = OptimizeText(
      Cat(kValues, "c = Mul(a, b)\n p = AddV2(spatial, spatial)\n d = Pad(x, p)\n y = Sub(d, c)"),
      {{.constant_folding = false}});
  EXPECT_EQ(OpsOf(*graph), "Mul Pad Sub");
  EXPECT_TRUE(CheckNeedsNoHost(*graph).ok());
}

TEST(Pipeline, OnlyOptionalPassesCanBeDisabled) {
  EXPECT_THAT(CheckOptions({{.disabled_passes = {"specialize"}}}).ToString(),
              ::testing::HasSubstr("cannot be disabled"));
  EXPECT_THAT(CheckOptions({{.disabled_passes = {"fold-pading"}}}).ToString(),
              ::testing::HasSubstr("'fold-padding'"));
}

TEST(Pipeline, WalksADeepChainWithoutRecursion) {
  constexpr int kDepth = 20'000;
  std::string graph =
      "n0 = Placeholder() dtype=int32 shape=shape[]\n one = Const() value=int32[]{1}\n";
  for (int i = 1; i < kDepth; ++i) graph += Cat("n", i, " = AddV2(n", i - 1, ", one)\n");
  EXPECT_EQ(Must(RunText(Cat(graph, "y = Identity(n", kDepth - 1, ")"), {Tensor::Scalar(1)})),
            Tensor::Scalar(kDepth));
}

TEST(Verify, NoticesAWrongShapeAndAForeignInput) {
  Rewriter rewriter;
  const Value x = rewriter.Parameter({DType::kFloat32, Dims{2}});
  NodeSpec spec = WithInputs(*Apply("Neg", {x}).node(), {x});
  EXPECT_TRUE(VerifyTypes(rewriter.graph()).ok());
  spec.types[0].shape = Dims{3};
  rewriter.Append(spec);
  EXPECT_FALSE(VerifyTypes(rewriter.graph()).ok());
  EXPECT_TRUE(VerifyStructure(rewriter.graph()).ok());
  Graph other;
  other.Add(spec);
  EXPECT_FALSE(VerifyStructure(other).ok());
}

TEST(SimplifyPrimitives, MovesWeightsIntoALoopAndInvariantsOut) {
  const GraphPtr optimized = OptimizeText(R"(
    x = Placeholder() dtype=float32 shape=shape[1,9]
    w = Const() value=float32[9,9]{1,2,3}
    i = Const() value=int32[]{0}
    loop = While(i, x, x, w) T=types[int32,float32,float32,float32] cond=@test body=@step
    y = Identity(loop:1)
    function test(i, h, x, w)
      n = Const() value=int32[]{3}
      less = Less(i, n)
    return less
    function step(i, h, x, w)
      one = Const() value=int32[]{1}
      next = AddV2(i, one)
      e = Exp(x)
      p = MatMul(h, w) transpose_b=true
      sum = AddV2(p, e)
    return next, sum, x, w)");
  const GraphPtr primitives = Must(ToPrimitives(optimized, {}));
  EXPECT_EQ(OpsOf(*primitives), "prim.exp prim.while");
  const Graph& body = *primitives->results[0].node()->attrs().Get<FunctionAttr>("body").body;
  EXPECT_EQ(OpsOf(body), "prim.add prim.dot prim.add");
  EXPECT_NE((*std::ranges::find(body.nodes(), "prim.dot", &Node::op))->input(1).constant(),
            nullptr);
}

}  // namespace
}  // namespace tracefuse::testing
