// ONNX models. The expected values are worked out by hand from the standard's text.
#include <numeric>

#include "test/importers/model_file.h"
#include "test/importers/onnx_text.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int kOpset = 23;

ModelFile Onnx(absl::string_view source, int opset = kOpset) {
  return {"onnx", OnnxText(source).ToModel(opset).SerializeAsString()};
}

// The elements are 1, 2, 3 and so on.
Tensor Counting(const Dims& dims) {
  std::vector<float> elements(ElementCount(dims));
  std::iota(elements.begin(), elements.end(), 1);
  return Floats(dims, elements);
}

struct Case {
  const char* name;
  Dims x;  // Of the input, which is Counting().
  const char* graph;
  Dims y;
  std::vector<float> expected;
  int opset = kOpset;
};

std::vector<Case> Cases() {
  return {
      {"OldSoftmaxJoinsTheLastAxes",
       {1, 2, 2},
       "z = Sub(x, x)\n y = Softmax(z) axis=1",
       {1, 2, 2},
       {0.25, 0.25, 0.25, 0.25},
       11},
      {"NewSoftmaxTakesOneAxis",
       {1, 2, 2},
       "z = Sub(x, x)\n y = Softmax(z) axis=1",
       {1, 2, 2},
       {0.5, 0.5, 0.5, 0.5},
       13},
      // The channels hold 1, 2, 5, 6 and 3, 4, 7, 8, so each has the variance 4.25.
      {"BatchNormalizationInTrainingModeTakesTheBatchsStatistics",
       {2, 2, 2},
       "s = float32[2]{5,10}\n y m v = BatchNormalization(x, s, s, s, s) training_mode=1 "
       "epsilon=2.0",
       {2, 2, 2},
       {0, 2, 0, 4, 8, 10, 16, 20}},
      {"BatchNormalizationInTrainingModeMovesTheRunningVariance",
       {2, 2, 2},
       "s = float32[2]{5,10}\n n m y = BatchNormalization(x, s, s, s, s) training_mode=1 "
       "momentum=0.75",
       {2},
       {4.8125, 8.5625}},
      {"OldClipHasAttributes", {4}, "y = Clip(x) min=2.0 max=3.0", {4}, {2, 2, 3, 3}, 10},
      {"NewClipMayLackItsMinimum", {4}, "m = float32[]{3}\n y = Clip(x, -, m)", {4}, {1, 2, 3, 3}},
      {"ReductionWithoutAxesTakesAll", {2, 2}, "y = ReduceSum(x) keepdims=0", {}, {10}},
      {"ReductionWithoutAxesMayTakeNone",
       {2},
       "y = ReduceSum(x) noop_with_empty_axes=1",
       {2},
       {1, 2}},
      {"ReshapeCopiesADimForZero",
       {2, 1, 2},
       "s = int64[2]{0,-1}\n y = Reshape(x, s)",
       {2, 2},
       {1, 2, 3, 4}},
      {"SliceClampsItsEnds",
       {5},
       "a = int64[1]{99}\n b = int64[1]{-99}\n c = int64[1]{0}\n d = int64[1]{-2}\n y = Slice(x, "
       "a, b, c, d)",
       {3},
       {5, 3, 1}},
      {"GatherCountsFromTheEnd", {3}, "i = int64[2]{-1,0}\n y = Gather(x, i)", {2}, {3, 1}},
      {"PadCropsAndWraps",
       {4},
       "p = int64[2]{2,0}\n q = int64[2]{0,-1}\n w = Pad(x, p) mode='wrap'\n y = Pad(w, q)",
       {5},
       {3, 4, 1, 2, 3}},
      {"IntegerDivisionTruncates",
       {3},
       "d = int32[]{-2}\n i = Cast(x) to=6\n q = Div(i, d)\n y = Cast(q) to=1",
       {3},
       {0, -1, -1}},
      {"GemmScalesAndTransposes",
       {2, 1},
       "b = float32[2,2]{1,2,3,4}\n c = float32[]{1}\n y = Gemm(x, b, c) transA=1 transB=1 "
       "alpha=2.0 beta=3.0",
       {1, 2},
       {13, 25}},
      {"ConvolutionInGroupsPadsLow",
       {1, 2, 3},
       "w = float32[2,1,2]{1,10,1,-1}\n y = Conv(x, w) group=2 auto_pad='SAME_LOWER'",
       {1, 2, 3},
       {10, 21, 32, -4, -1, -1}},
      {"TransposedConvolution",
       {1, 1, 2},
       "w = float32[1,1,3]{1,10,100}\n y = ConvTranspose(x, w) strides=[2] pads=[1,0]",
       {1, 1, 4},
       {10, 102, 20, 200}},
      {"PoolRoundsItsSizeUp",
       {1, 1, 5},
       "y = AveragePool(x) kernel_shape=[2] strides=[2] ceil_mode=1",
       {1, 1, 3},
       {1.5, 3.5, 5}},
      {"ResizeGoesByPixelCentres",
       {1, 1, 1, 2},
       "s = float32[4]{1,1,1,2}\n y = Resize(x, -, s) mode='linear'",
       {1, 1, 1, 4},
       {1, 1.25, 1.75, 2}},
      {"LayerNormalization",
       {1, 2},
       "g = float32[2]{2,3}\n y = LayerNormalization(x, g, g) epsilon=0.0",
       {1, 2},
       {0, 6}},
      {"GeluKeepsItsDigitsBelowZero",
       {1},
       "f = float32[]{-6}\n n = Mul(x, f)\n g = Gelu(n)\n s = float32[]{1e8}\n y = Mul(g, s)",
       {1},
       {-0.5919526}},
      {"RecurrenceRunsBackwards",
       {2, 1, 1},
       "w = float32[1,1,1]{0.5}\n s, y = RNN(x, w, w) hidden_size=1 direction='reverse'",
       {1, 1, 1},
       {std::tanh(0.5F + 0.5F * std::tanh(1.0F))}},
      {"CausalAttention",
       {1, 3, 1},
       "z = Sub(x, x)\n y = Attention(z, z, x) is_causal=1 q_num_heads=1 kv_num_heads=1",
       {1, 3, 1},
       {1, 1.5, 2}},
      {"RuntimeAttentionShowsTheLastQueryAllKeys",
       {1, 3, 1},
       "z = Sub(x, x)\n q = float32[1,2,1]{0,0}\n y = com.microsoft.MultiHeadAttention(q, z, x) "
       "num_heads=1 unidirectional=1",
       {1, 2, 1},
       {1, 2}},
      {"QuantizingRoundsToEvenAndSaturates",
       {5},
       "s = float32[]{2}\n z = int8[]{126}\n q = QuantizeLinear(x, s, z)\n y = Cast(q) to=1",
       {5},
       {126, 127, 127, 127, 127}},
      {"WeightsOfFourBits",
       {3},
       "q = int4[3]{143,7}\n s = float32[]{0.5}\n w = DequantizeLinear(q, s)\n y = Mul(x, w)",
       {3},
       {-0.5, -8, 10.5}},
      {"ProductWithBlocksOfFourBits",
       {1, 16},
       "q = uint8[1,1,8]{137,136,136,136,136,136,136,168}\n s = float32[1]{0.5}\n y = "
       "com.microsoft.MatMulNBits(x, q, s) K=16 N=1 bits=4 block_size=16",
       {1, 1},
       {16.5}},
      {"Sequences",
       {2},
       "e = SequenceConstruct(x)\n n = Neg(x)\n s = SequenceInsert(e, n)\n y = "
       "ConcatFromSequence(s) axis=0",
       {4},
       {1, 2, -1, -2}},
      {"BranchesReadTheOuterGraph",
       {2},
       R"(
        m = ReduceMax(x) keepdims=0
        t = float32[]{5}
        c = Greater(m, t)
        y = If(c) then_branch=@same else_branch=@negated
        graph same
          a = Identity(x)
          output a
        graph negated
          b = Neg(x)
          output b)",
       {2},
       {-1, -2}},
      {"LoopEndsEarlyAndListsItsTrips",
       {1},
       R"(
        n = int64[]{9}
        t = bool[]{1}
        limit = float32[]{5}
        last, y = Loop(n, t, x) body=@doubling
        graph doubling
          input i int64[]
          input c bool[]
          input v float32[1]
          w = Add(v, v)
          more = Less(w, limit)
          output more
          output w
          output v)",
       {3, 1},
       {1, 2, 4}},
      {"ScanRunsBackwards",
       {3},
       R"(
        zero = float32[]{0}
        last, y = Scan(zero, x) body=@adding num_scan_inputs=1 scan_input_directions=[1]
        graph adding
          input s float32[]
          input v float32[]
          t = Add(s, v)
          output t
          output t)",
       {3},
       {3, 5, 6}},
      {"FunctionsTakeAttributes",
       {2},
       R"(
        y = own.Leak(x) slope=0.5
        function Leak
          input a
          attribute slope
          n = Neg(a)
          b = LeakyRelu(n) alpha=$slope
          output b)",
       {2},
       {-0.5, -1}},
  };
}

class OnnxOps : public ::testing::TestWithParam<Case> {};

TEST_P(OnnxOps, GiveTheStandardsValuesWithKnownAndUnknownDims) {
  const Case& each = GetParam();
  std::string known;
  std::string unknown;
  for (const int64_t dim : each.x) {
    known += Cat(dim, ",");
    unknown += Cat("n", dim, ",");
  }
  for (const std::string& dims : {known, unknown}) {
    const std::string source = Cat("input x float32[", dims, "]\n output y\n", each.graph);
    ExpectNear(Onnx(source, each.opset).Run({Counting(each.x)}), Floats(each.y, each.expected));
  }
}

INSTANTIATE_TEST_SUITE_P(Import, OnnxOps, ::testing::ValuesIn(Cases()),
                         [](const auto& test) { return test.param.name; });

constexpr char kPartlyUnknown[] = R"(
  input x float32[batch,2]
  a = Neg(x)
  b = own.Mystery(a)
  c = Relu(b) flavour=1
  value_info c float32[n]
  y = Abs(c)
  output y)";

TEST(Onnx, RefusesAllUnknownOpsAndAttributesAtOnce) {
  EXPECT_THAT(ErrorOf(Onnx(kPartlyUnknown).Run({Counting({1, 2})})),
              AllOf(HasSubstr("own.Mystery"), HasSubstr("to_b"), HasSubstr("flavour")));
}

TEST(Onnx, FeedsAndFetchesTensorsByTheFilesNames) {
  const ModelFile file = Onnx(kPartlyUnknown);
  ExpectNear(file.Run({Counting({1, 2})}, {.outputs = {"a"}}), Floats({1, 2}, {-1, -2}));
  ExpectNear(file.Run({Counting({1, 2})}, {.outputs = {"to_a"}}), Floats({1, 2}, {-1, -2}));
  ExpectNear(file.Run({Floats({1}, {-3})}, {.inputs = {"c"}}), Floats({1}, {3}));
  EXPECT_EQ(Must(file.Load()).signatures[0].inputs[0].dim_names[0], "batch");
}

TEST(Onnx, NamesTheFilesNodeAndOpInAFault) {
  const ModelFile file =
      Onnx("input x float32[n,m]\n w = float32[2,1]{1,2}\n y = Gemm(x, w)\n output y");
  EXPECT_THAT(ErrorOf(file.Run({Counting({1, 3})})), HasSubstr("'to_y' (Gemm)"));
}

TEST(Onnx, AnInitializerThatIsAnInputIsItsDefault) {
  const ModelFile file = Onnx("input w float32[1]\n w = float32[1]{2}\n y = Neg(w)\n output y");
  ExpectNear(file.Run({}), Floats({1}, {-2}));
  ExpectNear(file.Run({Floats({1}, {5})}, {.inputs = {"w"}}), Floats({1}, {-5}));
}

TEST(Onnx, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"output y", "no node gives the output 'y'"},
      {"y = Neg(z)\n output y", "'z'"},
      {"input x string[1]\n y = Identity(x)\n output y", "string"},
      {"w = float32[3]{1,2}\n y = Neg(w)\n output y", "initializer 'w'"},
      {"w = float32[]{1}\n y = Neg(w)\n y = Abs(w)\n output y", "'y'"},
      {"y = own.F()\n output y\n function F\n b = own.F()\n output b", "recursive"}};
  for (const auto& [source, words] : cases)
    EXPECT_THAT(ErrorOf(Onnx(source).Run({})), HasSubstr(words)) << source;
  EXPECT_THAT(ErrorOf(Onnx("output y", 99).Load()), HasSubstr("opset 99"));
  const std::string whole = OnnxText(kPartlyUnknown).ToModel(kOpset).SerializeAsString();
  EXPECT_THAT(ErrorOf(ParseModel(whole.substr(0, 40))), HasSubstr("cut short"));
}

// Its two weights are in the file `location`, after one other float.
ModelFile WithDataIn(const std::string& location) {
  proto::onnx::Model model = OnnxText("w = float32[2]{}\n y = Neg(w)\n output y").ToModel(kOpset);
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(
      Cat("data_location: 1 external_data { key: 'location' value: '", location,
          "' } external_data { key: 'offset' value: '4' }"),
      model.mutable_graph()->mutable_initializer(0)));
  return {"onnx", model.SerializeAsString()};
}

TEST(Onnx, ReadsDataFromAFileInTheModelsFolder) {
  const ModelFile file = WithDataIn("weights");
  EXPECT_THAT(ErrorOf(file.Load()), HasSubstr("'weights' is missing"));
  file.folder().Write("inner/weights", BytesOf(Counting({2})));
  EXPECT_THAT(ErrorOf(file.Load()), HasSubstr("cut short"));
  file.folder().Write("inner/weights", BytesOf(Counting({3})));
  ExpectNear(file.Run({}), Floats({2}, {-2, -3}));
}

TEST(Onnx, ReadsNoDataOutsideTheModelsFolder) {
  const Scratch other;
  const std::string absolute = other.Write("secret", BytesOf(Counting({3})));
  for (const std::string& location : {std::string("../secret"), std::string("link"), absolute}) {
    const ModelFile file = WithDataIn(location);
    file.folder().Write("secret", BytesOf(Counting({3})));
    std::filesystem::create_symlink("../secret", file.folder().Path("inner/link"));
    EXPECT_THAT(ErrorOf(file.Load()), HasSubstr("outside the model's folder")) << location;
  }
}

TEST(Onnx, AConvolutionalBlockKeepsOnlyTheTransposeOfItsInput) {
  const ModelFile file = Onnx(R"(
    input x float32[1,2,4,4]
    w = float32[2,2,1,1]{1,2,3,4}
    b = float32[2]{1,2}
    c = Conv(x, w, b)
    r = Relu(c)
    d = Conv(r, w)
    n = BatchNormalization(d, b, b, b, b)
    s = Add(n, r)
    p = MaxPool(s) kernel_shape=[2,2]
    g = GlobalAveragePool(p)
    y = Flatten(g)
    output y)");
  EXPECT_EQ(std::ranges::count(file.Optimized()->nodes(), "Transpose", &Node::op), 1);
}

TEST(Onnx, QuantizedWeightsStayAsBytes) {
  std::string ones;
  for (int i = 0; i < 64 * 64; ++i) ones += i == 0 ? "1" : ",1";
  const ModelFile file = Onnx(Cat("input x float32[1,64]\n q = int8[64,64]{", ones, R"(}
    s = float32[]{0.5}
    w = DequantizeLinear(q, s)
    y = Gemm(x, w) transB=1
    output y)"));
  const GraphPtr graph = file.Optimized();
  for (const Node* node : graph->nodes()) {
    if (node->op() == "Const") EXPECT_LE(node->output().constant()->bytes(), 64 * 64);
  }
  ExpectNear(file.Run({Counting({1, 64})}), Tensor::Full(DType::kFloat32, {1, 64}, 1040));
}

// 2049 is not a float16.
TEST(Onnx, HalvesRoundOnlyAtACastOrAnOutput) {
  const auto result = [](const char* middle) {
    return Onnx(Cat("input x float32[2]\n h = Cast(x) to=10\n big = float16[]{26624}\n s = Add(h, "
                    "big)\n",
                    middle, "\n d = Sub(m, big)\n y = Cast(d) to=1\n output y"))
        .Run({Counting({2})});
  };
  ExpectNear(result("m = Abs(s)"), Floats({2}, {1, 2}));
  ExpectNear(result("f = Cast(s) to=1\n m = Cast(f) to=10"), Floats({2}, {0, 2}));
}

}  // namespace
}  // namespace tracefuse::testing
