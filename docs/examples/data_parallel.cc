// Trains a small network on several replicas, each with its part of every batch. Halfway it saves
// the weights and resumes from the file. The result must be that of one replica with whole batches.
//
//   example_data_parallel [REPLICAS_PER_PROCESS [CHECKPOINT]]
//   mpirun -n 4 example_data_parallel 1
#include <tracefuse/tracefuse.h>

#include <cstdlib>
#include <iostream>

using namespace tracefuse;

constexpr int kBatch = 48;
constexpr int kSteps = 40;

Value Noise(const Dims& dims, int seed) { return raw::StatelessRandomNormal({dims, {seed, 0}})[0]; }

Value Loss(const Value& w1, const Value& b1, const Value& w2, const Value& x) {
  return Mean(Square(MatMul(Tanh(MatMul(x, w1) + b1), w2) - Sin(Sum(x, 1, true))));
}

std::vector<Variable> NewWeights() {
  return {Variable(Noise({4, 32}, 1) * 0.5, "w1"), Variable(Noise({32}, 2) * 0.1, "b1"),
          Variable(Noise({32, 1}, 3) * 0.2, "w2")};
}

// Runs the steps from `first` up to `end`, and gives the last loss.
absl::StatusOr<Tensor> Train(const ParallelDevicePtr& device, const std::vector<Variable>& weights,
                             int first, int end) {
  const ParallelContext context(device);
  const Function step = Jit([&](const Value& x) {
    const Values own = ValueAndGrad(Loss, {0, 1, 2})
                           .Call({weights[0].Get(), weights[1].Get(), weights[2].Get(), x});
    const Values mean = AllReduce(own, Reduction::kMean);
    for (size_t i = 0; i < weights.size(); ++i)
      weights[i].Assign(weights[i].Get() - mean[i + 1] * 0.1).IgnoreError();
    return mean[0];
  });
  Tensor loss;
  for (int i = first; i < end; ++i) {
    TRACEFUSE_ASSIGN_OR_RETURN(loss, Read(step(device->Shard(Noise({kBatch, 4}, 10 + i)))));
  }
  return loss;
}

absl::Status Run(int replicas, const std::string& checkpoint) {
  TRACEFUSE_ASSIGN_OR_RETURN(
      const ParallelDevicePtr device,
      ParallelDevice::Create({.devices = SplitCores(replicas), .mpi = IsMpiJob()}));
  const bool is_first = device->first_replica() == 0;
  const std::vector<Variable> weights = NewWeights();
  TRACEFUSE_RETURN_IF_ERROR(Train(device, weights, 0, kSteps / 2).status());
  if (is_first) TRACEFUSE_RETURN_IF_ERROR(SaveVariables(weights, checkpoint));

  // Only one process need see the file: it hands the weights to the others.
  const std::vector<Variable> resumed = NewWeights();
  if (is_first) TRACEFUSE_RETURN_IF_ERROR(RestoreVariables(resumed, checkpoint));
  for (const Variable& weight : resumed) {
    const ParallelContext context(device);
    TRACEFUSE_RETURN_IF_ERROR(weight.Assign(BroadcastFrom(weight.Get(), 0)));
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor loss, Train(device, resumed, kSteps / 2, kSteps));

  TRACEFUSE_ASSIGN_OR_RETURN(const ParallelDevicePtr single,
                             ParallelDevice::Create({SplitCores(1)}));
  const std::vector<Variable> expected = NewWeights();
  TRACEFUSE_RETURN_IF_ERROR(Train(single, expected, 0, kSteps).status());
  Values gaps;
  for (size_t i = 0; i < expected.size(); ++i)
    gaps.push_back(Max(Abs(resumed[i].Get() - expected[i].Get())));
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor gap, Read(Max(Stack(gaps))));
  if (is_first) {
    std::cout << device->replica_count() << " replicas: loss " << loss.DoubleAt(0)
              << ", weights within " << gap.DoubleAt(0) << " of one replica's\n";
  }
  return gap.DoubleAt(0) < 1e-5 ? absl::OkStatus() : InvalidArgument("the weights differ by ", gap);
}

int main(int argc, char** argv) {
  const absl::Status status =
      Run(argc > 1 ? std::atoi(argv[1]) : 2, argc > 2 ? argv[2] : "weights.npz");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
