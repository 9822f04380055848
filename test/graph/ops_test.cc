// Holds every op against TensorFlow's results, its own shape rule, and finite differences.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "graph/autodiff/autodiff.h"
#include "graph/ops/functions.h"
#include "graph/primitives/evaluator.h"
#include "test/graph/op_table.h"

namespace tracefuse::testing {
namespace {

using Tensors = std::vector<Tensor>;

absl::StatusOr<Tensors> RunOp(const std::string& op, const Tensors& inputs,
                              const AttrMap& attrs = {}) {
  return EvaluateOp({.name = "subject", .op = op, .attrs = attrs}, inputs);
}

// Whether the op computes tensors from tensors, unlike calls, lists, variables and plumbing.
bool IsPlain(const OpDef& def) {
  const auto is_handle = [](const ArgDef& arg) {
    return arg.dtype != DType::kInvalid && !IsNumeric(arg.dtype);
  };
  const auto is_function = [](const AttrDef& attr) { return attr.kind_name.starts_with("func"); };
  return (def.decomposition || def.host_kernel) && !def.is_stateful && !def.outputs.empty() &&
         std::ranges::none_of(def.inputs, is_handle) &&
         std::ranges::none_of(def.outputs, is_handle) &&
         std::ranges::none_of(def.attrs, is_function);
}

TEST(Ops, EveryOpHasARow) {
  // TensorFlow cannot run these eagerly. A test below covers them.
  std::set<std::string> covered = {"AccumulateNV2", "BatchNormWithGlobalNormalization",
                                   "RefIdentity", "TopK"};
  // It runs these only on a GPU. test/importers holds them against Keras's own layers.
  covered.insert({"CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", "CudnnRNNCanonicalToParams",
                  "CudnnRNNCanonicalToParamsV2"});
  for (const OpRow& row : OpRows()) covered.insert(row.op);
  for (const OpDef* def : AllOps())
    EXPECT_TRUE(!IsPlain(*def) || covered.contains(def->name)) << def->name;
}

TEST(Ops, EveryOpHasAGradientOrStopsIt) {
  for (const OpRow& row : OpRows())
    EXPECT_TRUE(FindOp(row.op)->gradient || FindOp(row.op)->stops_gradient) << row.op;
}

TEST(Ops, MatchTensorFlow) {
  for (const OpRow& row : OpRows()) {
    SCOPED_TRACE(row.op);
    const absl::StatusOr<Tensors> found = RunOp(row.op, row.inputs, row.attrs);
    EXPECT_EQ(found.status(), absl::OkStatus());
    for (size_t i = 0; found.ok() && i < row.expected.size(); ++i)
      ExpectClose(found->at(i), row.expected[i]);
  }
}

TEST(Ops, RetiredOpsMatchArithmetic) {
  const auto one = [](float value) { return Tensor::Of<float>({1}, {value}); };
  EXPECT_EQ(RunOp("TopK", {Tensor::Of<float>({3}, {1, 7, 4})}, {{"k", 1}})->at(0), one(7));
  EXPECT_EQ(RunOp("RefIdentity", {one(2)})->at(0), one(2));
  EXPECT_EQ(RunOp("AccumulateNV2", {one(2), one(3)}, {{"shape", Shape()}})->at(0), one(5));
  EXPECT_EQ(RunOp("BatchNormWithGlobalNormalization", {one(5), one(1), one(3), one(10), one(3)},
                  {{"variance_epsilon", 1.0F}, {"scale_after_normalization", true}})
                ->at(0),
            one(16));
}

TEST(Ops, TruncatedNormalsHaveTheirSpreadAndBounds) {
  const Tensor shape = Tensor::Of<int32_t>({1}, {4000});
  const Tensor key = Tensor::Of<uint64_t>({1}, {5});
  for (const auto& samples :
       {RunOp("StatelessTruncatedNormal", {shape, Tensor::Of<int32_t>({2}, {1, 2})}),
        RunOp("StatelessTruncatedNormalV2",
              {shape, key, Tensor(DType::kUInt64, {2}), Tensor::Scalar(1)})}) {
    double squares = 0;
    for (const double sample : Numbers(samples->at(0))) {
      ASSERT_LE(std::abs(sample), 2);
      squares += sample * sample;
    }
    EXPECT_NEAR(std::sqrt(squares / 4000), 0.8796, 0.03);
  }
}

TEST(Ops, ShapeRulesHoldWithLessKnown) {
  for (const OpRow& row : OpRows()) {
    for (int unknown = 0; unknown < 4; ++unknown) {
      Builder builder;
      Values inputs;
      for (const Tensor& x : row.inputs) {
        const Shape shapes[] = {x.dims(), Shape::OfRank(x.rank()), Shape::OfRank(x.rank()),
                                Shape()};
        inputs.push_back(unknown < 2 && IsInteger(x.dtype())
                             ? Constant(x)
                             : builder.Parameter({x.dtype(), shapes[unknown]}));
      }
      const Values outputs = ApplyMulti(row.op, inputs, row.attrs);
      EXPECT_EQ(builder.status(), absl::OkStatus()) << unknown;
      for (size_t i = 0; builder.status().ok() && i < row.expected.size(); ++i) {
        EXPECT_TRUE(outputs[i].dtype() == row.expected[i].dtype() &&
                    Refine(outputs[i].shape(), row.expected[i].dims()))
            << row.op << " gives " << outputs[i].type();
      }
    }
  }
}

TEST(Ops, WrongShapesAreRefusedByNameOrComputed) {
  for (const OpRow& row : OpRows()) {
    for (size_t i = 0; i < row.inputs.size(); ++i) {
      for (const Dims& dims : {Dims{}, Dims{0}, Dims{3}, Dims{2, 0}, Dims{1, 2, 1, 2}}) {
        for (const double fill : {1, -2}) {
          Tensors inputs = row.inputs;
          inputs[i] = Tensor::Full(inputs[i].dtype(), dims, fill);
          const absl::Status status = RunOp(row.op, inputs, row.attrs).status();
          EXPECT_TRUE(status.ok() ||
                      std::string(status.message()).find("'subject'") != std::string::npos)
              << row.op << ": " << status;
        }
      }
    }
  }
}

TEST(Ops, FaultsInTheDataAreReported) {
  const auto message = [](const absl::StatusOr<Tensors>& result) {
    return std::string(result.status().message());
  };
  const Tensor pair = Tensor::Of<int32_t>({2}, {0, 5});
  EXPECT_EQ(message(RunOp("Gather", {pair, pair})),
            "node 'subject' (Gather): index 5 is out of range [0, 2)");
  EXPECT_EQ(message(RunOp("FloorDiv", {pair, pair})),
            "node 'subject' (FloorDiv): integer division by zero");
  Tensor text(DType::kString, {});
  text.mutable_elements<std::string>()[0] = "too weak";
  EXPECT_EQ(message(RunOp("Assert", {Tensor::Scalar(false), text})),
            "node 'subject' (Assert): assertion failed: [too weak]");
}

// A weighted sum of the op's outputs, followed by its gradient for each input if that is wanted.
absl::StatusOr<Tensors> Loss(const OpRow& row, const Tensors& inputs, bool with_gradients) {
  Builder builder;
  RecordedOp step{.spec = {.op = row.op, .attrs = row.attrs}};
  for (const Tensor& input : inputs) step.spec.inputs.push_back(Constant(input));
  step.outputs = builder.Emit(step.spec);
  TRACEFUSE_RETURN_IF_ERROR(builder.status());
  step.spec = step.outputs[0].node()->spec();
  Values results = {Scalar(0, DType::kFloat64)};
  Values targets;
  Values seeds;
  for (size_t i = 0; i < row.expected.size(); ++i) {
    if (!IsDifferentiable(row.expected[i].dtype())) continue;
    std::vector<double> weights = Numbers(row.expected[i]);
    for (size_t j = 0; j < weights.size(); ++j)
      weights[j] = std::cos(static_cast<double>(3 * j + i));
    targets.push_back(step.outputs[i]);
    seeds.push_back(Constant(FromNumbers(targets.back().dtype(), row.expected[i].dims(), weights)));
    results[0] = results[0] + Sum(Cast(Real(targets.back() * Conj(seeds.back())), DType::kFloat64));
  }
  if (with_gradients) {
    for (const Value& gradient : Backpropagate({step}, targets, seeds, step.spec.inputs))
      results.push_back(gradient ? gradient : results[0]);
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, builder.Finish(results));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr primitives, Lower(*graph));
  return Evaluate(*primitives, {});
}

// By TensorFlow's definition these are not the derivative: they pass through rounding, or refuse.
bool HasStandInGradient(const std::string& op) {
  return op.find("Quant") != std::string::npos || op == "PreventGradient";
}

TEST(Ops, GradientsMatchFiniteDifferences) {
  for (OpRow row : OpRows()) {
    if (FindOp(row.op)->stops_gradient || HasStandInGradient(row.op)) continue;
    SCOPED_TRACE(row.op);
    // The records leave out vectors, whose signs are free. Ours keep theirs over a small step.
    if ((row.op == "Svd" || row.op == "SelfAdjointEigV2") && IsFloat(row.inputs[0].dtype()))
      row.expected = *RunOp(row.op, row.inputs, row.attrs);
    Tensors inputs = row.inputs;
    for (Tensor& x : inputs) {
      if (IsDifferentiable(x.dtype()))
        x = FromNumbers(IsFloat(x.dtype()) ? DType::kFloat64 : DType::kComplex128, x.dims(),
                        Numbers(x));
    }
    // Where the signature fixes float32 anywhere, the step must be coarse.
    const absl::StatusOr<Tensors> wide = RunOp(row.op, inputs, row.attrs);
    const bool is_wide = wide.ok() && RealDType(wide->at(0).dtype()) == DType::kFloat64;
    if (!is_wide) inputs = row.inputs;
    const double step = is_wide ? 1e-6 : 4e-3;
    const absl::StatusOr<Tensors> analytic = Loss(row, inputs, true);
    EXPECT_EQ(analytic.status(), absl::OkStatus());
    for (size_t i = 0; analytic.ok() && i < inputs.size(); ++i) {
      if (!IsDifferentiable(inputs[i].dtype())) continue;
      if (row.op.starts_with("ScaleAndTranslate") && i > 1) continue;  // They must be constants.
      const std::vector<double> gradient = Numbers(analytic->at(i + 1));
      // Where the input is symmetric, only the diagonal can move alone.
      const bool is_symmetric = row.op == "Cholesky" || row.op == "SelfAdjointEigV2";
      const size_t stride = is_symmetric ? 4 : gradient.size() / 6 + 1;
      for (size_t j = 0; j < gradient.size(); j += stride) {
        const auto moved = [&](double by) {
          std::vector<double> numbers = Numbers(inputs[i]);
          numbers[j] += by;
          Tensors changed = inputs;
          changed[i] = FromNumbers(inputs[i].dtype(), inputs[i].dims(), numbers);
          return Loss(row, changed, false)->at(0).DoubleAt(0);
        };
        const double slope = (moved(step) - moved(-step)) / (2 * step);
        EXPECT_NEAR(gradient[j], slope, (is_wide ? 1e-5 : 5e-3) * (1 + std::abs(slope)))
            << "input " << i << " at " << j;
      }
    }
  }
}

}  // namespace
}  // namespace tracefuse::testing
