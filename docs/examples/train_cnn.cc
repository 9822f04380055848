// Trains a small CNN to tell noisy horizontal stripes from vertical ones.
#include <iostream>

#include "tracing/tracefuse.h"

using namespace tracefuse;

constexpr int kBatch = 32;
constexpr int kSide = 12;

Value Noise(const Dims& dims, int seed) { return raw::StatelessRandomNormal({dims, {seed, 0}})[0]; }

Value Images(const Value& labels, int seed) {
  const Value stripes = Sin(Cast(raw::Range({0, kSide, 1})[0], DType::kFloat32) * 2);
  const Value vertical = Reshape(labels, {kBatch, 1, 1, 1}) > 0;
  return Select(vertical, Reshape(stripes, {kSide, 1}), Reshape(stripes, {kSide, 1, 1})) +
         Noise({kBatch, kSide, kSide, 1}, seed) * 0.5;
}

Value Loss(const Value& filter, const Value& dense, const Value& images, const Value& labels) {
  const Value features = MaxPool(Relu(Conv2D(images, filter, 1, "SAME")), 2, 2, "VALID");
  const Value logits = MatMul(Mean(features, {1, 2}), dense);
  return Mean(raw::SparseSoftmaxCrossEntropyWithLogits({logits, labels})[0]);
}

int main() {
  const Variable filter(*Read(Noise({3, 3, 1, 8}, 1) * 0.3));
  const Variable dense(*Read(Noise({8, 2}, 2) * 0.3));
  const Function step = Jit([&](const Value& images, const Value& labels) {
    const Values out = ValueAndGrad(Loss, {0, 1}).Call({filter.Get(), dense.Get(), images, labels});
    // A failed assignment also fails the call.
    filter.Assign(filter.Get() - out[1] * 0.3).IgnoreError();
    dense.Assign(dense.Get() - out[2] * 0.3).IgnoreError();
    return out[0];
  });

  const Value labels = raw::Range({0, kBatch, 1})[0] % 2;
  double loss = 0;
  for (int i = 0; i < 60; ++i) {
    const absl::StatusOr<Tensor> result = Read(step(Images(labels, 10 + i), labels));
    if (!result.ok()) {
      std::cerr << result.status() << '\n';
      return 1;
    }
    loss = result->DoubleAt(0);
    if (i % 10 == 0) std::cout << "step " << i << ": loss " << loss << '\n';
  }
  return loss < 0.1 ? 0 : 1;
}
