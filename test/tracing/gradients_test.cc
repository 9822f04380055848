// Gradients that are easy to lose or get wrong: through files, under Vmap, and at special points.
#include "graph/autodiff/autodiff.h"
#include "test/graph/op_table.h"
#include "test/support/scratch.h"
#include "test/tracing/values.h"

namespace tracefuse::testing {
namespace {

const absl::Status kOk;
const Type kOne{DType::kFloat64, Dims{1}};

// x + 1, whose custom gradient is x².
Value Bent(const Value& x) {
  return CustomGradient({x}, {x + 1}, [x](const Values& dy) { return Values{dy[0] * x * x}; })[0];
}

class EveryFormat : public ::testing::TestWithParam<std::string> {
 protected:
  TracedFunctionPtr Reloaded(const TracedFunctionPtr& function) {
    const std::string path = scratch_.Path(GetParam());
    EXPECT_EQ(GetParam() == "model" ? function->SaveModel(path) : function->Save(path), kOk);
    return Load(path);
  }

 private:
  const Scratch scratch_;
};

INSTANTIATE_TEST_SUITE_P(Files, EveryFormat, ::testing::Values("f.pb", "f.pbtxt", "model"),
                         [](const auto& each) { return std::to_string(each.index); });

TEST_P(EveryFormat, ACustomGradientSurvivesSavingAndLoading) {
  const TracedFunctionPtr once = Reloaded(Function(Bent).Trace(kOne));
  for (const TracedFunctionPtr& loaded : {once, Reloaded(once)}) {
    Expect(Function(loaded)(Vector({3})), {4});
    Expect(Grad(loaded)(Vector({3})), {9});
    Expect(Jit(Grad(Grad(loaded)))(Vector({3})), {6});
    Expect(Vmap(Grad(loaded))(Vector({3, 4}).Reshaped({2, 1})), {9, 16});
  }
}

TEST_P(EveryFormat, ACustomGradientSurvivesInALoopAndReadsItsVariable) {
  const Variable slope(Vector({5}));
  const Function twice = [&](const Value& x) {
    const auto step = [&](const Value& y) {
      const auto rule = [&](const Values& dy) { return Values{dy[0] * slope.Get()}; };
      return CustomGradient({y}, {Bent(y)}, rule);
    };
    return While([](const Value& y) { return Sum(y) < 5; }, step, {x}, 8);
  };
  Expect(Grad(Reloaded(twice.Trace(kOne)))(Vector({3})), {25});
}

TEST_P(EveryFormat, ASavedGradientOfALoopCanBeDifferentiated) {
  const Function cube = [](const Value& x) {
    return Scan([&](const Value& y) { return y * x; }, {x}, {}, 2);
  };
  Expect(Grad(Reloaded(Grad(cube).Trace(kOne)))(Vector({2})), {12});
}

// What tf.custom_gradient leaves in a graph round `result`, which is "round" or "swish".
std::string WithTensorFlowsCustomGradient(const std::string& result) {
  const std::string t = R"(attr { key: "T" value { type: DT_DOUBLE } })";
  return Cat(
      R"(node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_DOUBLE } } })",
      R"(node { name: "gate" op: "Sigmoid" input: "x" )", t, "}",
      R"(node { name: "swish" op: "Mul" input: ["x", "gate"] )", t, "}",
      R"(node { name: "round" op: "Round" input: "x" )", t, "}",
      R"(node { name: "y" op: "IdentityN" input: [")", result, R"(", "x"]
                attr { key: "T" value { list { type: [DT_DOUBLE, DT_DOUBLE] } } }
                attr { key: "_gradient_op_type" value { s: "CustomGradient-7" } } })");
}

TEST(Load, RefusesOnlyTheGradientThatTensorFlowKeptToItself) {
  const Scratch scratch;
  const auto load = [&](const std::string& result) {
    return Load(scratch.Write(result + ".pbtxt", WithTensorFlowsCustomGradient(result)),
                {.outputs = {"y"}});
  };
  Expect(Function(load("round"))(Vector({3.2})), {3});
  EXPECT_THAT(ErrorOf(Grad(load("round"))(Vector({3}))),
              HasSubstr("'y' (IdentityN): it has the custom gradient 'CustomGradient-7'"));
  Expect(Grad(load("swish"))(Vector({0})), {0.5});
}

TEST(Grad, AnOverwrittenUpdateGetsNothing) {
  const Tensor places = Tensor::FromInts(DType::kInt32, {3}, {1, 0, 1});
  const Function scatter = [&](const Value& updates) {
    return Call("TensorScatterUpdate", {Vector({0, 0}), places, updates}) * Vector({2, 3});
  };
  const Function stitch = [&](const Value& updates) {
    return Call("DynamicStitch", {places, Dims{0}, updates, Vector({7})}) * Vector({2, 3});
  };
  const Tensor x = Vector({4, 5, 6});
  Expect(Grad(scatter)(x), {0, 2, 3});
  Expect(Function(Grad(scatter).Trace(Type{DType::kFloat64, Shape::OfRank(1)}))(x), {0, 2, 3});
  Expect(Grad(stitch)(x), {0, 0, 3});
}

TEST(Grad, FollowsOpsInANestedEagerContext) {
  const Function square = Jit([](const Value& x) { return x * x; });
  const Function f = [&](const Value& x) {
    const EagerContext nested(EagerContext::Timing::kAsynchronous);
    return square(x) + Bent(x);
  };
  Expect(Grad(f)(Vector({3})), {15});
}

TEST(Grad, ReachesTheWeightsOfBins) {
  const Function bins = [](const Value& weights) {
    return Call("Bincount", {Dims{1, 0, 5}, 2, weights}) * Vector({2, 3});
  };
  Expect(Grad(bins)(Vector({4, 5, 6})), {3, 2, 0});
}

TEST(Grad, OfADeterminantNeedsNoKnownSizes) {
  const Function det = [](const Value& x) { return Call("MatrixDeterminant", {x}); };
  const Function cofactors = Grad(det).Trace(Type{DType::kFloat64, Shape::OfRank(2)});
  Expect(cofactors(Vector({1, 2, 2, 4}).Reshaped({2, 2})), {4, -2, -2, 1});
}

TEST(Vmap, MapsTheGradientOfEveryOp) {
  int compared = 0;
  for (const OpRow& row : OpRows()) {
    if (FindOp(row.op)->stops_gradient || row.op == "PreventGradient") continue;
    // Such an op's rows may differ in size, so Vmap refuses it.
    if (FindOp(row.op)->host_kernel && !FindOp(row.op)->decomposition) continue;
    for (size_t i = 0; i < row.inputs.size(); ++i) {
      if (!IsDifferentiable(row.inputs[i].dtype())) continue;
      if (row.op.starts_with("ScaleAndTranslate") && i > 1) continue;  // They must be constants.
      SCOPED_TRACE(Cat(row.op, " with input ", i));
      const Function gradient = Grad([&](const Value& x) {
        Values inputs;
        for (const Tensor& input : row.inputs) inputs.push_back(ToValue(input));
        inputs[i] = x;
        const Value y = ApplyMulti(row.op, inputs, row.attrs)[0];
        return IsDifferentiable(y.dtype()) ? y * y : x;
      });
      const Value x = ToValue(row.inputs[i]);
      const Value one = gradient(x);
      // A trace also has to know the shape, or nothing could be stacked or compiled after it.
      const TracedFunctionPtr mapped = Vmap(gradient).Trace(Stack({x, x}));
      EXPECT_EQ(mapped->status(), kOk);
      if (!mapped->status().ok()) continue;
      EXPECT_TRUE(mapped->graph().results[0].shape().is_static());
      const absl::StatusOr<Tensor> found = Read(Vmap(gradient)(Stack({x, x})));
      EXPECT_EQ(found.status(), kOk);
      if (found.ok()) ExpectClose(*found, *Read(Stack({one, one})));
      ++compared;
    }
  }
  EXPECT_GT(compared, 300);
}

}  // namespace
}  // namespace tracefuse::testing
