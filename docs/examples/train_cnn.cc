// Trains a small CNN to tell noisy horizontal stripes from vertical ones. Then it saves the
// training step, with the weights, as the SavedModel "cnn" in the current folder.
#include <tracefuse/tracefuse.h>

#include <iostream>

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

absl::Status Train() {
  const Variable filter(Noise({3, 3, 1, 8}, 1) * 0.3, "filter");
  const Variable dense(Noise({8, 2}, 2) * 0.3, "dense");
  const Function step = Jit([&](const Value& images, const Value& labels) {
    const Values out = ValueAndGrad(Loss, {0, 1}).Call({filter.Get(), dense.Get(), images, labels});
    // In a trace, a failed assignment also fails the call.
    filter.Assign(filter.Get() - out[1] * 0.3).IgnoreError();
    dense.Assign(dense.Get() - out[2] * 0.3).IgnoreError();
    return out[0];
  });

  const Value labels = raw::Range({0, kBatch, 1})[0] % 2;
  Tensor loss;
  for (int i = 0; i < 60; ++i) {
    TRACEFUSE_ASSIGN_OR_RETURN(loss, Read(step(Images(labels, 10 + i), labels)));
    if (i % 10 == 0) std::cout << "step " << i << ": loss " << loss.DoubleAt(0) << '\n';
  }
  if (!(loss.DoubleAt(0) < 0.1)) return InvalidArgument("the loss stays at ", loss);

  // Two more steps, here and in the saved model, must give the same losses.
  const Value images = Images(labels, 0);
  TRACEFUSE_RETURN_IF_ERROR(
      step.Named({"images", "labels"}, {"loss"}).Trace(images, labels)->SaveModel("cnn"));
  const Function loaded = Load("cnn");
  const Value losses = Stack({step(images, labels), step(images, labels)});
  const Value again = Stack({loaded(images, labels), loaded(images, labels)});
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor gap, Read(Max(Abs(losses - again))));
  if (!(gap.DoubleAt(0) < 1e-6)) return InvalidArgument("the saved model is off by ", gap);
  return SaveVariables(
      {Variable(images, "images"), Variable(labels, "labels"), Variable(losses, "loss")},
      "cnn.npz");
}

int main() {
  const absl::Status status = Train();
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
