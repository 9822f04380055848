// What `diff`, `profile` and `inspect` say of a model in its author's terms.
#include <nlohmann/json.hpp>

#include "test/cli/models.h"
#include "test/cli/program.h"

namespace tracefuse::testing {
namespace {

using nlohmann::json;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Layers : public ProgramTest {
 protected:
  json Json(const std::string& command, int status = 0) const {
    const Outcome outcome = Shell(command + " --json");
    EXPECT_EQ(outcome.status, status) << command << '\n' << outcome.out << outcome.err;
    return json::parse(outcome.out);
  }
  void WriteOnnx(const std::string& name, const std::string& text) const {
    scratch_.Write(name, OnnxText(text).ToModel(18).SerializeAsString());
  }

  // Four convolutions with their channels last, and with biases of their own.
  void WriteTensorFlowTwin() const {
    std::string text = "layer0/Tanh = Placeholder() dtype=float32 shape=shape[1,5,4,3]\n";
    for (int i = 1; i <= 4; ++i) {
      text += absl::StrReplaceAll(R"(
        layer#/stored = Const() value=float32[3,3,1,1]WEIGHTS
        layer#/order = Const() value=int32[4]{2,3,1,0}
        layer#/kernel = Transpose(layer#/stored, layer#/order) T=float32
        layer#/bias = Const() value=float32[3]{0.125,-0.25,0.0625}
        layer#/Conv2D = Conv2D(layer$/Tanh, layer#/kernel) T=float32 strides=[1,1,1,1] padding='SAME'
        layer#/BiasAdd = BiasAdd(layer#/Conv2D, layer#/bias) T=float32
        layer#/Tanh = Tanh(layer#/BiasAdd) T=float32)",
                                  {{"#", Cat(i)}, {"$", Cat(i - 1)}, {"WEIGHTS", Numbers(9, i)}});
    }
    scratch_.Write("twin.pbtxt", ToPbtxt(text));
  }
  void WriteOnnxTwin(int changed_layer, double change) const {
    std::string text = "input t0 float32[1,3,5,4]\nb = float32[3]{0.125,-0.25,0.0625}\n";
    for (int i = 1; i <= 4; ++i) {
      text += Cat("w", i, " = float32[3,3,1,1]", Numbers(9, i, i == changed_layer ? 4 : -1, change),
                  "\nc", i, " = Conv(t", i - 1, ", w", i, ", b)\nt", i, " = Tanh(c", i, ")\n");
    }
    WriteOnnx("twin.onnx", text + "output t4");
  }
};

TEST_F(Layers, TwinsOfTwoFormatsAgreeThoughTheirNamesAndLayoutsDiffer) {
  WriteTensorFlowTwin();
  WriteOnnxTwin(0, 0);
  std::string pairs;
  const json report = Json("tracefuse diff twin.pbtxt twin.onnx");
  for (const json& layer : report["layers"]) pairs += Cat(layer["a"], layer["b"]);
  EXPECT_THAT(pairs, StartsWith(R"("layer1/BiasAdd""to_c1""layer1/Tanh""to_t1")"));
  EXPECT_EQ(report["layers"].size(), 8);
}

TEST_F(Layers, DiffNamesTheLayerWithOneChangedWeightAcrossFormats) {
  WriteTensorFlowTwin();
  for (const auto& [layer, change] : {std::pair(1, 0.01), {3, 0.25}, {2, -500}}) {
    WriteOnnxTwin(layer, change);
    SCOPED_TRACE(change);
    const json first = Json("tracefuse diff twin.onnx twin.pbtxt", 3)["differences"].back();
    EXPECT_EQ(first["what"], "first to disagree");
    const json other = Json("tracefuse diff twin.pbtxt twin.onnx", 3)["differences"].back();
    EXPECT_EQ(first["node"], Cat("to_c", layer));
    EXPECT_THAT(other["node"], StartsWith(Cat("layer", layer, "/")));
  }
}

TEST_F(Layers, AScaleThatIsFoldedIntoWeightsIsNoDifference) {
  scratch_.Write("m.pbtxt", ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[4,2]
    w = Const() value=float32[2,2]{1,2,3,4}
    scale = Const() value=float32[2]{2,-1}
    product = MatMul(x, w) T=float32
    scaled = Mul(product, scale) T=float32
    y = Sin(scaled) T=float32)"));
  Output("tracefuse optimize m.pbtxt -o folded.pb");
  EXPECT_EQ(Json("tracefuse diff m.pbtxt folded.pb --layers")["same"], true);
}

TEST_F(Layers, DiffGivesEachQuantisedLayersErrorInRealNumbers) {
  scratch_.Write("float", LiteChain(3, DType::kFloat32));
  scratch_.Write("int8", LiteChain(3, DType::kInt8));
  // Only the first number falls between two steps, by 1/64.
  WriteArray("x.npy", Floats({1, 4}, {0.265625, -0.5, 0.75, 0.125}));
  const json layers = Json("tracefuse diff float int8 --layers --input t0=x.npy", 3)["layers"];
  ASSERT_EQ(layers.size(), 3);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(layers[i]["largest"], (2 << i) / 64.0);
}

TEST_F(Layers, AKernelIsNamedAfterMostOfItsWorkAndLayersShareTheTime) {
  scratch_.Write("m.pbtxt", ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[64,64]
    axis = Const() value=int32[]{1}
    activation/Erf = Erf(x) T=float32
    activation/Gelu = Softsign(activation/Erf) T=float32
    head/Sum = Sum(activation/Gelu, axis) T=float32
    head/Neg = Neg(head/Sum) T=float32)"));
  const json profile = Json("tracefuse profile m.pbtxt --runs 3 --seconds 0");
  ASSERT_EQ(profile["kernels"].size(), 1);
  EXPECT_THAT(profile["kernels"][0]["nodes"][0], StartsWith("activation/"));
  EXPECT_TRUE(profile["kernels"][0].contains("limit"));
  const json& layers = profile["layers"];
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers[0]["name"], "activation");
  EXPECT_NEAR(layers[0]["share"].get<double>() + layers[1]["share"].get<double>(), 1, 1e-9);
}

TEST_F(Layers, InspectSuggestsRangesForAnImageOfAnySize) {
  scratch_.Write(
      "m.pbtxt",
      ToPbtxt(
          "image = Placeholder() dtype=float32 shape=shape[?,?,?,3]\ny = Neg(image) T=float32"));
  const json report = Json("tracefuse inspect m.pbtxt");
  EXPECT_THAT(
      report["compile_command"],
      EndsWith("--shape image=1,height,width,3 --dim height=32..1024 --dim width=32..1024"));
  EXPECT_THAT(Shell("tracefuse bench m.pbtxt").err, HasSubstr("--shape image=1,224,224,3"));
  Output(report["compile_command"]);
}

TEST_F(Layers, InspectSuggestsSecondsForAWaveform) {
  scratch_.Write("m.pbtxt",
                 ToPbtxt("x = Placeholder() dtype=float32 shape=shape[?,?]\ny = Neg(x) T=float32"));
  EXPECT_THAT(Json("tracefuse inspect m.pbtxt")["compile_command"],
              EndsWith("--shape x=1,samples --dim samples=1..160000"));
}

TEST_F(Layers, InspectSuggestsARangeForASizeThatDependsOnData) {
  scratch_.Write("m.pbtxt", ToPbtxt(R"(
    frames = Placeholder() dtype=int32 shape=shape[1]
    level = Placeholder() dtype=float32 shape=shape[]
    y = Fill(frames, level) T=float32)"));
  const json report = Json("tracefuse inspect m.pbtxt");
  EXPECT_THAT(report["compile_command"], EndsWith("--dim frames=0..1000"));
  Output(report["compile_command"]);
}

TEST_F(Layers, AKernelHasRatesOnlyWhereItsWorkIsKnown) {
  scratch_.Write("m.pbtxt",
                 ToPbtxt("x = Placeholder() dtype=float32 shape=shape[?]\ny = Erf(x) T=float32"));
  WriteArray("x.npy", Floats({3}, {1, 2, 3}));
  const std::string command =
      "tracefuse profile m.pbtxt --runs 3 --seconds 0 --shape x=n --dim n=1..9000";
  EXPECT_GT(Json(command)["kernels"][0]["gflops"], 0);
  const json small = Json(command + " --input x=x.npy")["kernels"][0];
  EXPECT_EQ(small["gflops"], 0);
  EXPECT_FALSE(small.contains("limit"));
}

TEST_F(Layers, InspectShowsTheFilesDimsAndWeightsAndSuggestsState) {
  WriteOnnx("m.onnx", Cat("w = int8[9,9]{", absl::StrJoin(std::vector(81, 1), ","), "}", R"(
    input x float32[batch,tokens,9]
    input past_key_values.0.key float32[batch,seen,width]
    wide = Cast(w) to=1
    key = MatMul(x, wide)
    present.0.key = Concat(past_key_values.0.key, key) axis=1
    y = Softmax(present.0.key) axis=1
    output y
    output present.0.key)"));
  EXPECT_THAT(Output("tracefuse inspect m.onnx"), HasSubstr("float32[batch,tokens,9]"));
  const json report = Json("tracefuse inspect m.onnx");
  EXPECT_EQ(report["inputs"][1]["dim_names"], json({"batch", "seen", "width"}));
  EXPECT_EQ(report["weights"], json::parse(R"([{"dtype": "int8", "count": 81, "bytes": 81}])"));
  EXPECT_TRUE(report["arena_bytes"].is_number());
  EXPECT_THAT(
      report["compile_command"],
      EndsWith("--shape past_key_values.0.key=1,seen,9 --dim tokens=1..512 --dim seen=0..511 "
               "--state past_key_values.0.key=present.0.key"));
  Output(report["compile_command"]);
}

}  // namespace
}  // namespace tracefuse::testing
