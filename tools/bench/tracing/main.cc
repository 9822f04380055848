// Times the front end. Each line of output is a name, a tab, and microseconds or a ratio.
//
//   tracefuse_bench_tracing [ops|cnn|scan|replicas|all_reduce]...
#include <tracefuse/tracefuse.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

namespace tracefuse {
namespace {

using Clock = std::chrono::steady_clock;

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// The median time of a call, after one to warm up.
double Microseconds(int calls, absl::FunctionRef<void()> work) {
  std::vector<double> times;
  for (int call = -1; call < calls; ++call) {
    const Clock::time_point start = Clock::now();
    work();
    if (call >= 0)
      times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void Print(const std::string& what, double figure) {
  std::printf("%s\t%.2f\n", what.c_str(), figure);
}

Value Noise(const Dims& dims, int seed) { return raw::StatelessRandomNormal({dims, {seed, 0}})[0]; }

// A compiled step of gradient descent on the mean over replicas. `loss` takes the weights, and then
// the step's own arguments.
Function TrainingStep(const Function& loss, const std::vector<Dims>& shapes) {
  std::vector<Variable> weights;
  std::vector<int> positions;
  for (const Dims& dims : shapes) {
    positions.push_back(static_cast<int>(weights.size()));
    weights.emplace_back(Noise(dims, positions.back()) * 0.05);
  }
  return Jit([=](Values arguments) {
    for (const int i : positions) arguments.insert(arguments.begin() + i, weights[i].Get());
    const Values out = AllReduce(ValueAndGrad(loss, positions).Call(arguments), Reduction::kMean);
    for (const int i : positions) Check(weights[i].Assign(arguments[i] - out[i + 1] * 0.01));
    return out[0];
  });
}

void TimeOps() {
  const Value x = ToValue(Tensor(DType::kFloat32, {16}));
  const auto chain = [](int count, const Function& op) -> Function {
    return [=](Value y) {
      for (int i = 0; i < count; ++i) y = op(y);
      return y;
    };
  };
  const auto sums = [](int count) -> Function {
    return [=](Value y) {
      for (int i = 0; i < count; ++i) y = y + y;
      return y;
    };
  };
  for (const int count : {1000, 10000, 100000}) {
    Print(Cat("traced op, of ", count),
          Microseconds(9, [&] { Check(sums(count).Trace(x)->status()); }) / count);
  }
  constexpr int kCalls = 10000;
  const auto each = [&](const Function& many) {
    return Microseconds(21, [&] { Check(Read(many(x)).status()); }) / kCalls;
  };
  Print("eager op on 16 floats", each(sums(kCalls)));
  Print("cached Jit call", each(chain(kCalls, Jit(sums(1)))));
}

Value CrossEntropy(const Value& logits, const Value& labels) {
  return Mean(raw::SparseSoftmaxCrossEntropyWithLogits({logits, labels})[0]);
}

Value Block(const Value& x, const Value& filter) {
  return MaxPool(Relu(Conv2D(x, filter, 1, "SAME")), 2, 2, "VALID");
}

// compare.py has the same two networks.
void TimeCnn() {
  const auto time = [](const char* what, const Function& step, const Dims& dims, int calls) {
    const Value images = Noise(dims, 9);
    const Value labels = raw::Range({0, dims[0], 1})[0] % 2;
    Print(what, Microseconds(calls, [&] { Check(Read(step(images, labels)).status()); }));
  };
  const auto example = [](const Value& filter, const Value& dense, const Value& x, const Value& y) {
    return CrossEntropy(MatMul(Mean(Block(x, filter), {1, 2}), dense), y);
  };
  time("step of the example's CNN", TrainingStep(example, {{3, 3, 1, 8}, {8, 2}}), {32, 12, 12, 1},
       2000);
  const auto larger = [](const Values& v) {
    return CrossEntropy(MatMul(Reshape(Block(Block(v[3], v[0]), v[1]), {64, -1}), v[2]), v[4]);
  };
  time("step of a CNN for 28x28",
       TrainingStep(larger, {{3, 3, 1, 16}, {3, 3, 16, 32}, {7 * 7 * 32, 10}}), {64, 28, 28, 1},
       200);
}

void TimeScan() {
  const auto recurrence = [](const Value& xs, const Value& w) {
    const auto cell = [&](const Value& h, const Value& x) {
      return Values(2, Tanh(MatMul(h, w) + x));
    };
    return Sum(Square(Scan(cell, {Zeros(DType::kFloat32, {8, 32})}, {xs})[1]));
  };
  const Function gradient = Jit(Grad(recurrence, {0, 1}));
  const Value w = Noise({32, 32}, 1) * 0.1;
  for (const int length : {100, 1000, 10000}) {
    const Value xs = Noise({length, 8, 32}, 2);
    Print(Cat("step of a Scan's gradient, of ", length),
          Microseconds(5, [&] { Check(Read(gradient(xs, w)).status()); }) / length);
  }
}

ParallelDevicePtr OneCoreReplicas(int count) {
  std::vector<Device> devices = SplitCores(IsMpiJob() ? 1 : 2);
  devices.resize(count);
  for (Device& device : devices) device.cores.resize(std::min<size_t>(device.cores.size(), 1));
  const absl::StatusOr<ParallelDevicePtr> device = ParallelDevice::Create({devices, IsMpiJob()});
  Check(device.status());
  return *device;
}

// Both devices train on batches of the same size, in turns, so that noise meets them alike.
void TimeReplicas() {
  constexpr int64_t kWidth = 512;
  const auto loss = [](const Values& v) {
    return Mean(Square(MatMul(Relu(MatMul(Relu(MatMul(v[3], v[0])), v[1])), v[2]) - v[3]));
  };
  const Value batch = Noise({2048, kWidth}, 9);
  std::vector<std::function<void()>> steps;
  for (const int count : {1, 2}) {
    steps.push_back([device = OneCoreReplicas(count), &batch,
                     step = TrainingStep(loss, std::vector(3, Dims{kWidth, kWidth}))] {
      const ParallelContext context(device);
      Check(Read(step(device->Shard(batch))).status());
    });
  }
  double best[2] = {1e30, 1e30};
  for (int round = 0; round < 10; ++round)
    best[round % 2] = std::min(best[round % 2], Microseconds(5, steps[round % 2]));
  Print("step on one replica", best[0]);
  Print("step on two replicas", best[1]);
  Print("ratio of throughputs", best[0] / best[1]);
}

void TimeAllReduce() {
  const ParallelDevicePtr device = OneCoreReplicas(IsMpiJob() ? 1 : 2);
  const ParallelContext context(device);
  for (int64_t bytes = 16; bytes <= 64 << 20; bytes *= bytes < (1 << 20) ? 16 : 4) {
    const Value x = BroadcastTo(Cast(ReplicaId(), DType::kFloat32), {bytes / 4});
    const double time =
        Microseconds(bytes < (4 << 20) ? 500 : 30, [&] { Check(Read(AllReduce(x)).status()); });
    if (device->first_replica() == 0) Print(Cat("all-reduce of ", bytes, " bytes"), time);
  }
}

}  // namespace
}  // namespace tracefuse

int main(int argc, char** argv) try {
  using namespace tracefuse;
  const std::map<std::string, void (*)()> benchmarks = {{"ops", TimeOps},
                                                        {"cnn", TimeCnn},
                                                        {"scan", TimeScan},
                                                        {"replicas", TimeReplicas},
                                                        {"all_reduce", TimeAllReduce}};
  for (const std::string& name : argc > 1 ? std::vector<std::string>(argv + 1, argv + argc)
                                          : std::vector<std::string>{"ops"}) {
    if (!benchmarks.contains(name))
      throw std::invalid_argument("choose from ops, cnn, scan, replicas and all_reduce");
    benchmarks.at(name)();
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
