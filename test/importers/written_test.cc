// Files that TensorFlow, Keras and JAX wrote themselves. The scripts in written/ make them.
#include <filesystem>

#include "absl/strings/match.h"
#include "graph/io/numpy/npy.h"
#include "graph/io/tensorflow/export.h"
#include "test/importers/model_file.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

std::string PathOf(const std::string& name, const char* file = "model") {
  return Cat(TRACEFUSE_WRITTEN_FOLDER, "/", name, "/", file);
}

std::string Contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void ExpectSame(const Tensor& found, const Tensor& expected) {
  ASSERT_EQ(Cat(Type{found.dtype(), found.dims()}), Cat(Type{expected.dtype(), expected.dims()}));
  if (RealDType(found.dtype()) != DType::kFloat32) {
    EXPECT_EQ(found, expected);
    return;
  }
  const auto parts = [](const Tensor& x) {
    return absl::MakeSpan(reinterpret_cast<const float*>(x.data()), x.bytes() / sizeof(float));
  };
  for (size_t i = 0; i < parts(found).size(); ++i)
    EXPECT_NEAR(parts(found)[i], parts(expected)[i], 2e-5 * (1 + std::abs(parts(expected)[i])));
}

class Written : public ::testing::TestWithParam<const char*> {};

TEST_P(Written, GivesItsFrameworksResultsInTheSecondCall) {
  Selection selection;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  for (const auto& [name, value] : Must(ReadNpz(PathOf(GetParam(), "inputs.npz")))) {
    selection.inputs.push_back(name);
    inputs.push_back(value);
  }
  for (const auto& [name, value] : Must(ReadNpz(PathOf(GetParam(), "expected.npz")))) {
    selection.outputs.push_back(name);
    expected.push_back(value);
  }
  const Model model = Must(LoadAndSetUpModel(PathOf(GetParam())));
  const GraphPtr graph = Must(Cut(model, Must(Bind(model, selection))));
  const auto callable =
      Must(Callable::Create({.graph = graph, .read_variable = model.read_variable},
                            MakeReferenceCompiler(), {{.verify = true}}));
  ASSERT_EQ(callable->Call(inputs).status(), absl::OkStatus());
  const std::vector<Tensor> found = Must(callable->Call(inputs));
  ASSERT_FALSE(expected.empty());
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(selection.outputs[i]);
    ExpectSame(found[i], expected[i]);
  }
}

constexpr auto kName = [](const auto& info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(TensorFlow, Written,
                         ::testing::Values("branches_in_a_loop", "cudnn", "defaults", "draws",
                                           "frozen", "keras_saved_by_tensorflow",
                                           "loops_in_branches", "tables"),
                         kName);
INSTANTIATE_TEST_SUITE_P(Jax, Written,
                         ::testing::Values("any_length", "attention", "energy", "indexing",
                                           "keras_on_jax", "linear_algebra", "looping",
                                           "old_bytecode", "windows"),
                         kName);

Tensor Floats(std::vector<float> values) { return Tensor::Of<float>({std::ssize(values)}, values); }

TEST(Jax, TheGradientIsASignature) {
  const ModelFile file("stablehlo", Contents(PathOf("energy")));
  ExpectNear(file.Run({Floats({0, 1, 2}), Tensor::Scalar(2.0F)}, {.signature = "vjp"}),
             Floats({0, 2 * (std::sin(1.0F) + std::cos(1.0F)),
                     2 * (std::sin(2.0F) + 2 * std::cos(2.0F))}));
}

TEST(Jax, ASymbolicDimTakesAnyOneSize) {
  const ModelFile file("stablehlo", Contents(PathOf("any_length")));
  ExpectNear(file.Run({Floats({2, 4}), Floats({6, 8})}), Floats({1, 3, 3, 5}).Reshaped({2, 2}));
  EXPECT_FALSE(file.Run({Floats({2, 4}), Floats({6, 8, 1, 1})}).ok());
}

TEST(Jax, VariablesThatKerasWritesBackAreNotState) {
  const Model model = Must(LoadAndSetUpModel(PathOf("keras_on_jax")));
  const PureGraph pure =
      Must(Normalize(*Must(Cut(model, Must(Bind(model, {})))), model.read_variable, {}));
  EXPECT_TRUE(pure.state.empty());
}

TEST(Jax, FunctionsThatItSpellsOutAreOneOpAgain) {
  const GraphPtr graph = ModelFile("stablehlo", Contents(PathOf("attention"))).Optimized();
  for (const char* op : {"Erfc", "Sigmoid"})
    EXPECT_EQ(std::ranges::count(graph->nodes(), op, &Node::op), 1) << op;
}

TEST(Jax, DamageGivesAnErrorOrAModel) {
  for (const char* name : {"indexing", "linear_algebra", "looping", "windows"})
    EXPECT_EQ(ModelFile("stablehlo", Contents(PathOf(name))).Load().status(), absl::OkStatus());
  const std::string whole = Contents(PathOf("old_bytecode"));
  EXPECT_EQ(ModelFile("stablehlo", whole).Load().status(), absl::OkStatus());
  for (size_t at = 4; at < whole.size(); ++at) {
    EXPECT_FALSE(ParseModel(whole.substr(0, at)).ok()) << at;
    std::string damaged = whole;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << (at % 8)));
    EXPECT_FALSE(absl::IsInternal(ParseModel(damaged).status())) << at;
  }
}

TEST(Keras, ACategoryEncodingHasAFixedWidth) {
  const ModelFile file("inlining", R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } }
             attr { key: "shape" value { shape {} } } }
      node { name: "n" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
             attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 5 } } } }
      node { name: "least" op: "Maximum" input: ["n", "x"] attr { key: "T" value { type: DT_INT32 } } }
      node { name: "width" op: "Minimum" input: ["n", "least"] attr { key: "T" value { type: DT_INT32 } } }
      versions { producer: 30 })");
  const GraphPtr graph = file.Optimized();
  ASSERT_NE(graph->results[0].constant(), nullptr);
  EXPECT_EQ(*graph->results[0].constant(), Tensor::Scalar(5));
}

TEST(Jax, WhatTensorFlowForbidsInANameIsNotWritten) {
  const GraphPtr graph = ModelFile("stablehlo", Contents(PathOf("windows"))).Optimized();
  const auto is_of_a_lambda = [](const Node* node) {
    return absl::StrContains(node->name(), "<lambda>)");
  };
  ASSERT_TRUE(std::ranges::any_of(graph->nodes(), is_of_a_lambda));
  const Model written = Must(ParseModel(Must(SerializeGraph(*graph, Encoding::kBinary))));
  for (const Node* node : written.graph->nodes())
    EXPECT_THAT(node->name(), ::testing::MatchesRegex(
                                  "[A-Za-z0-9.][A-Za-z0-9_./-]*(>[A-Za-z0-9.][A-Za-z0-9_./-]*)*"));
}

TEST(Unexported, FilesAreAnsweredWithTheLineThatExportsThem) {
  const auto message = [](const std::string& bytes) {
    return std::string(ParseModel(bytes).status().message());
  };
  EXPECT_THAT(message("\x89HDF\r\n"), HasSubstr("keras.saving.load_model("));
  EXPECT_THAT(message("PK\x03\x04 model.weights.h5"), HasSubstr(".export(\"saved_model\")"));
  EXPECT_THAT(message("PK\x03\x04 net/data.pkl"), HasSubstr("load_state_dict(torch.load("));
  EXPECT_THAT(message("PK\x03\x04 net/data.pkl net/constants.pkl"), HasSubstr("torch.jit.load("));
  EXPECT_THAT(message(std::string("\x08\0\0\0\0\0\0\0{\"a\":{}}", 16)),
              HasSubstr("safetensors.torch.load_model("));
}

}  // namespace
}  // namespace tracefuse::testing
