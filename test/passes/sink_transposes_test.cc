// Ops between two convolutions of a channels-first graph, beside look-alikes that need the layout.
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

// Each case makes `m` of `t`, which is [1, 2, 4, 6] with its channels first.
constexpr char kBefore[] = R"(
  x = Placeholder() dtype=float32 shape=shape[1,4,6,2]
  w = Const() value=float32[1,1,2,2]{1,-2,3,0.5}
  first = Const() value=int32[4]{0,3,1,2}
  last = Const() value=int32[4]{0,2,3,1}
  one = Const() value=int32[]{1}
  three = Const() value=int32[]{3}
  c = Conv2D(x, w) strides=[1,1,1,1] padding='VALID'
  t = Transpose(c, first)
)";
constexpr char kAfter[] = R"(
  back = Transpose(m, last)
  y = MaxPool(back) ksize=[1,1,2,1] strides=[1,1,1,1] padding='SAME'
)";

struct Case {
  const char* name;
  const char* graph;
  int transposes = 0;  // That are left.
};

constexpr Case kCases[] = {
    {"Broadcast", "s = Const() value=float32[2,1,1]{2,-3}\n p = Mul(t, s)\n m = Maximum(p, t)"},
    {"Concatenation", "n = Neg(t)\n m = ConcatV2(t, n, one)"},
    {"Split", "s = Split(three, t) num_split=2\n m = Sub(s, s:1)"},
    {"Reduction", "s = Mean(t, three) keep_dims=true\n m = Sub(t, s)"},
    {"Padding",
     "p = Const() value=int32[4,2]{0,0,1,0,0,2,3,1}\n m = MirrorPad(t, p) mode='REFLECT'"},
    {"ShortSlice",
     "b = Const() value=int32[3]{0,1,1}\n e = Const() value=int32[3]{1,2,3}\n"
     "s = Const() value=int32[3]{1,1,2}\n m = StridedSlice(t, b, e, s) end_mask=4"},
    {"ReshapeThatJoinsTheImage",
     "s = Const() value=int32[4]{1,2,1,24}\n r = Tanh(t)\n m = Reshape(r, s)"},
    {"ReshapeAcrossChannels",
     "s = Const() value=int32[4]{1,8,1,6}\n r = Tanh(t)\n m = Reshape(r, s)", 2},
    {"SoftmaxOfTheLastAxis", "m = Softmax(t)", 2},
    {"TensorFlowsOwnChannelsFirst",
     "b = Const() value=float32[2]{2,-3}\n"
     "d = Conv2D(t, w) strides=[1,1,2,1] padding='EXPLICIT' explicit_paddings=[0,0,0,0,1,0,0,2] "
     "data_format='NCHW'\n"
     "m = BiasAdd(d, b) data_format='NCHW'"},
};

class SinkTransposesTest : public ::testing::TestWithParam<Case> {};

TEST_P(SinkTransposesTest, LeavesOnlyThoseThatAreNeededAndKeepsTheValues) {
  const std::string graph = Cat(kBefore, GetParam().graph, kAfter);
  const GraphPtr optimized = OptimizeText(graph);
  EXPECT_EQ(std::ranges::count(optimized->nodes(), "Transpose", &Node::op), GetParam().transposes)
      << OpsOf(*optimized);
  Tensor x(DType::kFloat32, {1, 4, 6, 2});
  for (int i = 0; float& element : x.mutable_elements<float>())
    element = static_cast<float>(i++ * 7 % 11 - 5) / 8;
  const Tensor expected = Must(RunText(graph, {x}, {{.disabled_passes = {"sink-transposes"}}}));
  const Tensor found = Must(RunText(graph, {x}));
  ASSERT_EQ(found.dims(), expected.dims());
  EXPECT_THAT(found.elements<float>(),
              ::testing::Pointwise(::testing::FloatNear(1e-5), expected.elements<float>()));
}

INSTANTIATE_TEST_SUITE_P(Pipeline, SinkTransposesTest, ::testing::ValuesIn(kCases),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace tracefuse::testing
