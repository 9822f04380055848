// Quantised graphs and narrow weights, against the same graphs computed as they are written.
#include "graph/io/foreign/quantized.h"

#include <random>

#include "codegen/devices.h"
#include "graph/ops/functions.h"
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

Tensor Random(DType dtype, const Dims& dims, double low, double high) {
  std::mt19937 random(ElementCount(dims));
  Tensor x(dtype, dims);
  VisitNumeric(dtype, [&]<typename T>() {
    for (T& element : x.mutable_elements<T>())
      element = static_cast<T>(static_cast<float>(low + (high - low) * 0x1p-32 * random()));
  });
  return x;
}

Quantization By(float scale, int zero) {
  return {Constant(Tensor::Scalar(scale)), Constant(Tensor::Full(kInt8, {}, zero))};
}

Value Weights(const Dims& dims) {
  return Dequantized(Constant(Random(kInt8, dims, -127, 127)),
                     {Constant(Random(kFloat32, {dims.back()}, 0.001, 0.002))});
}

class Model {
 public:
  Model(Tensor input, const std::function<Value(Value)>& build) : input_(std::move(input)) {
    Builder builder;
    const Value result = build(builder.Parameter({input_.dtype(), input_.dims()}));
    module_ = {.graph = Must(builder.Finish({result})),
               .inputs = {{{input_.dtype(), input_.dims()}}}};
  }

  absl::StatusOr<Tensor> Run(JitOptions jit) const {
    jit.verify = true;
    TRACEFUSE_ASSIGN_OR_RETURN(const auto callable,
                               Callable::Create(module_, Must(MakeCompiler(jit)), {jit}));
    TRACEFUSE_ASSIGN_OR_RETURN(const auto results, callable->Call({input_}));
    return results[0];
  }

  // The largest difference from the evaluator's result without the passes under test.
  double Error(const JitOptions& jit = {}) const {
    const Tensor found = Must(Run(jit));
    const Tensor expected =
        Must(Run({.device = "reference",
                  .disabled_passes = {"narrow-products", "requantize", "tabulate-activations",
                                      "shrink-weights"}}));
    double largest = 0;
    for (int64_t i = 0; i < found.size(); ++i) {
      const double gap = std::abs(found.DoubleAt(i) - expected.DoubleAt(i));
      if (!(gap <= largest)) largest = gap;
    }
    return largest;
  }

  std::string Plan(JitOptions jit = {}) const {
    jit.cpu = "x86-64-v4+vnni";
    const WholeGraph whole = Must(LowerWhole(module_, {jit}, {}));
    return Must(DumpCode(whole.graph, jit, CodeFormat::kPlan, "x86_64-linux-gnu"));
  }

 private:
  Tensor input_;
  Module module_;
};

TEST(Quantized, AConvolutionMultipliesBytesAndIsWithinOneLevel) {
  for (const int64_t channels : {3, 16}) {
    const Model model(Random(kInt8, {1, 9, 9, channels}, -128, 127), [&](Value x) {
      const Value sums =
          Conv2D(Dequantized(x, By(0.05F, -7)), Weights({3, 3, channels, 40}), 1, "SAME");
      return Quantized(Relu(sums + Constant(Random(kFloat32, {40}, -1, 1))), By(0.03F, -128),
                       kInt8);
    });
    EXPECT_THAT(model.Plan(), HasSubstr("as vpdpbusd"));
    EXPECT_LE(model.Error(), 1);
  }
}

TEST(Quantized, WeightsWithAZeroPointAreCorrectedAfterTheSum) {
  const Model model(Random(kInt8, {5, 50}, -128, 127), [](Value x) {
    const Value w =
        Dequantized(Constant(Random(kUInt8, {50, 33}, 0, 255)),
                    {Constant(Tensor::Scalar(0.25F)), Constant(Random(kUInt8, {33}, 100, 150))});
    return MatMul(Dequantized(x, By(0.5F, 9)), w);
  });
  EXPECT_THAT(model.Plan(), HasSubstr("as vpdpbusd"));
  EXPECT_EQ(model.Error(), 0);
}

TEST(Quantized, WeightsOfSevenBitsTakeInTheirZeroPoint) {
  for (const auto& [dtype, zero] : {std::pair(kUInt8, 76), {kInt8, 90}}) {
    const Model model(Random(kInt8, {5, 50}, -128, 127), [&](Value x) {
      const Value w =
          Dequantized(Constant(Random(dtype, {50, 33}, 0, 127)),
                      {Constant(Tensor::Scalar(0.25F)), Constant(Tensor::Full(dtype, {}, zero))});
      return MatMul(Dequantized(x, By(0.5F, 9)), w);
    });
    EXPECT_THAT(model.Plan(), Not(HasSubstr("add over")));
    EXPECT_EQ(model.Error(), 0);
  }
}

TEST(Quantized, AConvolutionPadsWithAZeroPointThatEachCallFinds) {
  for (const auto& [stride, channels, groups] :
       {std::tuple(1, 6, 1), {2, 6, 1}, {1, 8, 2}, {2, 4, 5}}) {
    const Model model(Random(kUInt8, {2, 9, 8, int64_t{channels} * groups}, 0, 255), [&](Value x) {
      const Value w =
          Dequantized(Constant(Random(kUInt8, {3, 3, channels, 40}, 0, 255)),
                      {Constant(Tensor::Scalar(0.25F)), Constant(Tensor::Full(kUInt8, {}, 100))});
      const Value zero = Index(x, {1, 2, 3, 4});
      return Conv2D(Dequantized(x, {Constant(Tensor::Scalar(0.5F)), zero}), w, stride, "SAME");
    });
    EXPECT_THAT(model.Plan(), HasSubstr("as vpdpbusd"));
    EXPECT_EQ(model.Error(), 0);
  }
}

TEST(Quantized, AScaleThatVariesAlongTheDepthKeepsTheSumFloat) {
  const Model model(Random(kInt8, {5, 64}, -128, 127), [](Value x) {
    return MatMul(Dequantized(x, {Constant(Random(kFloat32, {64}, 0.01, 0.02))}),
                  Weights({64, 32}));
  });
  EXPECT_THAT(model.Plan(), HasSubstr("as float by int8"));
  EXPECT_LT(model.Error(), 1e-5);
}

TEST(Quantized, ACostlyActivationBecomesATableOfTheSameBytes) {
  const Model model(Random(kInt8, {2000}, -128, 128), [](Value q) {
    const Value x = Dequantized(q, By(0.05F, 3));
    return Quantized(x * Sigmoid(x), By(0.03F, -100), kInt8);
  });
  EXPECT_THAT(model.Plan(), Not(HasSubstr("logistic")));
  EXPECT_THAT(model.Plan({.disabled_passes = {"tabulate-activations"}}), HasSubstr("logistic"));
  EXPECT_EQ(model.Error(), 0);
}

TEST(Quantized, RequantizingSaturatesFarBeyondTheLevels) {
  const Model model(Random(kInt8, {100}, -128, 127), [](Value q) {
    return Quantized(Dequantized(q, By(1e6F, 0)), By(1e-3F, 5), kInt8);
  });
  EXPECT_EQ(model.Error(), 0);
}

Model Layer(const Tensor& weights) {
  return {Random(kFloat32, {3, weights.dims()[0]}, -1, 1),
          [&](Value x) { return MatMul(x, Constant(weights)); }};
}

// Each of 64 terms is off by up to half a step, and five deviations of their sum are under 7 steps.
TEST(ShrinkWeights, TheErrorIsThatOfTheStepBetweenLevels) {
  const Model model = Layer(Random(kFloat32, {64, 40}, -1, 1));
  for (const auto& [type, kernel, step] : {std::tuple("f16", "by f16", 0x1p-11),
                                           {"bf16", "by bf16", 0x1p-8},
                                           {"int8", "by int8", 0x1p-7},
                                           {"int4", "by uint4", 0x1p-3}}) {
    EXPECT_THAT(model.Plan({.weights = type}), HasSubstr(kernel));
    const double error = model.Error({.weights = type});
    EXPECT_LT(error, 7 * step) << type;
    EXPECT_GT(error, step / 2) << type;
  }
}

TEST(ShrinkWeights, UnaskedItChangesNoWeight) {
  Tensor weights = Random(kFloat32, {64, 40}, -100, 100);
  for (float& x : weights.mutable_elements<float>()) x = std::round(x);
  EXPECT_THAT(Layer(weights).Plan(), HasSubstr("by bf16"));
  weights.mutable_elements<float>().back() = 1025;
  EXPECT_THAT(Layer(weights).Plan(), HasSubstr("by f16"));
  weights.mutable_elements<float>().back() = 2049;
  EXPECT_THAT(Layer(weights).Plan(), Not(HasSubstr("float by")));
}

TEST(ShrinkWeights, RefusesAWeightThatTheTypeCannotHold) {
  Tensor weights = Random(kFloat32, {64, 40}, -1, 1);
  weights.mutable_elements<float>()[7] = 1e5;
  EXPECT_THAT(Cat(Layer(weights).Run({.weights = "f16"}).status()), HasSubstr("f16 cannot hold"));
  EXPECT_THAT(Cat(Layer(weights).Run({.weights = "int3"}).status()), HasSubstr("int3"));
}

}  // namespace
}  // namespace tracefuse::testing
