// What the back end's tests share: building small graphs of primitives, and running them.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "codegen/devices.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::testing {

// A graph with a value for each parameter.
struct Example {
  GraphPtr graph;
  std::vector<Tensor> arguments;
};

// Makes seeded inputs and weights while an example is built.
class Inputs {
 public:
  explicit Inputs(uint32_t seed) : random_(seed) {}

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high);
  Tensor Uniform(DType dtype, Dims dims, double low, double high);
  // Whole numbers, whose sums and products are exact in any order.
  Tensor Whole(DType dtype, Dims dims, int64_t low, int64_t high);

  Value Feed(Tensor value);
  Value Floats(Dims dims) { return Feed(Uniform(DType::kFloat32, std::move(dims), -1, 1)); }
  Value Weights(Dims dims) { return Constant(Uniform(DType::kFloat32, std::move(dims), -1, 1)); }

  const std::vector<Tensor>& fed() const { return fed_; }

 private:
  std::mt19937 random_;
  std::vector<Tensor> fed_;
};

Example MakeExample(const std::function<Values(Inputs&)>& build, uint32_t seed = 1);

// Each buffer ends, or begins, at a page that may not be touched.
absl::StatusOr<std::vector<Tensor>> RunCompiled(const Example& example, JitOptions options,
                                                bool emulates_level = false);

// On each level that this machine runs, on one thread and on two, which must agree bit for bit;
// on AVX-512's plan if it has only AVX2; and on the GPU simulator.
// `tolerance` is relative to the largest element of each result.
void ExpectMatchesEvaluator(const Example& example, double tolerance = 0);
// Also on the plans for x86's dot-product instructions, with plain arithmetic in their place.
void ExpectEveryLevelMatchesEvaluator(const Example& example, double tolerance = 0);
void ExpectSimulatorMatchesEvaluator(const Example& example, double tolerance = 0,
                                     bool tf32 = false);

// For AVX-512, whatever this machine has.
std::string PlanOf(const Example& example, bool winograd = true);
// The labels of the plan's kernels, in order.
std::vector<std::string> KernelsOf(const Example& example);

inline Value Op(Primitive primitive, Values operands) {
  return prim::Elementwise(primitive, std::move(operands));
}
Value Scalar(DType dtype, double value);
// max(x + bias, 0), with a constant bias along the last axis.
Value BiasRelu(Inputs& inputs, Value x);
Value RowSoftmax(Value x);
// With a square window, and padding that keeps the size at stride 1.
Value SameConvolution(Value x, Value filter, int64_t stride = 1, int64_t groups = 1);

}  // namespace tracefuse::testing
