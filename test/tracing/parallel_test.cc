// The parallel device. CTest also runs the suite FourReplicas under mpirun, as 2 and as 4
// processes.
#include <atomic>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "test/tracing/values.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using namespace std::chrono_literals;

ParallelDevicePtr MakeDevice(const ParallelOptions& options) {
  return ParallelDevice::Create(options).value();
}

Value Id() { return Cast(ReplicaId(), DType::kFloat64); }

void Assert(const Value& holds) {
  Tensor text(DType::kString, {});
  text.mutable_elements<std::string>()[0] = "injected";
  raw::Assert({holds, text});
}

class FourReplicas : public ::testing::Test {
 protected:
  static int Processes() { return IsMpiJob() ? std::atoi(std::getenv("OMPI_COMM_WORLD_SIZE")) : 1; }

  // `expected` has one entry for each of the four replicas, or one for them all.
  void ExpectEach(const Value& value, const std::vector<Reals>& expected,
                  std::source_location at = std::source_location::current()) {
    int replica = device_->first_replica();
    for (const Value& own : device_->Unpack(value))
      Expect(own, expected[replica++ % expected.size()], at);
  }
  // Eagerly, and compiled.
  void ExpectBoth(const Function& function, const Value& x, const std::vector<Reals>& expected,
                  std::source_location at = std::source_location::current()) {
    ExpectEach(function(x), expected, at);
    ExpectEach(Jit(function)(x), expected, at);
  }
  // Replica r has r + 1 and 10 - r.
  static Value Pair() { return Stack({Id() + 1, 10 - Id()}); }

  const ParallelDevicePtr device_ =
      MakeDevice({.devices = SplitCores(4 / Processes()), .mpi = IsMpiJob(), .timeout = 30s});
  const ParallelContext context_{device_};
};

TEST_F(FourReplicas, OpsAndCompiledFunctionsRunOnEach) {
  EXPECT_EQ(ReplicaCount(), 4);
  ExpectBoth([](const Value& x) { return x * 2 + Id(); }, Pair(),
             {{2, 20}, {5, 19}, {8, 18}, {11, 17}});
  ExpectEach(device_->Shard(ToValue(Vector({1, 2, 3, 4}))), {{1}, {2}, {3}, {4}});
  ExpectEach(device_->Broadcast(ToValue(Vector({7}))), {{7}});
  EXPECT_THAT(ErrorOf(device_->Shard(ToValue(Vector({1, 2})))), HasSubstr("equally among 4"));
}

TEST_F(FourReplicas, CollectivesJoinThem) {
  using enum Reduction;
  for (const auto& [reduction, expected] : {std::pair<Reduction, Reals>(kSum, {10, 34}),
                                            {kMean, {2.5, 8.5}},
                                            {kMin, {1, 7}},
                                            {kMax, {4, 10}}})
    ExpectBoth([&](const Value& x) { return AllReduce(x, reduction); }, Pair(), {expected});
  ExpectBoth([](const Value& x) { return AllGather(x); }, Pair(), {{1, 10, 2, 9, 3, 8, 4, 7}});
  ExpectBoth([](const Value& x) { return ReduceScatter(Concat({x, -x}, 0)); }, Pair(),
             {{10}, {34}, {-10}, {-34}});
  ExpectBoth([](const Value& x) { return BroadcastFrom(x, 2); }, Pair(), {{3, 8}});
  for (const DType dtype : {DType::kInt32, DType::kUInt8, DType::kBFloat16, DType::kFloat32})
    ExpectEach(AllReduce(Cast(Pair(), dtype)), {{10, 34}});
  ExpectEach(AllReduce(Index(Pair(), {Span(0, 0)})), {{}});
}

TEST_F(FourReplicas, LargeTensorsOfAnyLengthAreReducedAndGathered) {
  const Value steps = raw::Range({Scalar(0, DType::kFloat64), 100003, 1})[0];
  ExpectEach(Max(Abs(AllReduce(steps + Id()) - (steps * 4 + 6))), {{0}});
  ExpectEach(Max(Reshape(AllGather(steps + Id()), {4, -1}) - steps, 1), {{0, 1, 2, 3}});
}

TEST_F(FourReplicas, TheOrderOfASumIsFixed) {
  // From the left this is 1, and in pairs it is 0. With two threads a process, each pair comes
  // first.
  const Value x = device_->Shard(ToValue(Vector({1e17, 1, -1e17, 1})));
  for (int run = 0; run < 20; ++run) ExpectEach(AllReduce(x), {{Processes() == 2 ? 0.0 : 1.0}});
}

TEST_F(FourReplicas, GradientsAreThoseOfTheSumOverReplicas) {
  const auto weighed = [](Function collective) {
    return Grad([collective](const Value& x) { return collective(x) * (Id() + 1); });
  };
  ExpectBoth(weighed([](const Value& x) { return AllReduce(x); }), Pair(), {{10, 10}});
  ExpectBoth(weighed([](const Value& x) { return AllReduce(x, Reduction::kMean); }), Pair(),
             {{2.5, 2.5}});
  ExpectBoth(weighed([](const Value& x) { return AllReduce(x, Reduction::kMax); }), Pair(),
             {{0, 10}, {0, 0}, {0, 0}, {10, 0}});
  ExpectBoth(weighed([](const Value& x) { return Square(AllGather(x)); }), Pair(),
             {{20, 200}, {40, 180}, {60, 160}, {80, 140}});
  ExpectBoth(weighed([](const Value& x) { return ReduceScatter(x); }), Tile(Pair(), {2}),
             {{1, 2, 3, 4}});
  ExpectBoth(weighed([](const Value& x) { return BroadcastFrom(x, 1); }), Pair(),
             {{0, 0}, {10, 10}, {0, 0}, {0, 0}});
}

TEST_F(FourReplicas, SmallValuesTravelTogether) {
  const Function reduce = [](const Value& x) {
    return AllReduce({x, Cast(x, DType::kFloat32), Sum(x), Tile(x, {100000}), x * 2});
  };
  const TracedFunctionPtr traced = reduce.Trace(Pair());
  EXPECT_EQ(std::ranges::count(traced->graph().nodes(), "CollectiveReduceV2", &Node::op), 3);
  const Values sums = traced->Call({Pair()});
  ExpectEach(sums[2], {{44}});
  ExpectEach(sums[4], {{20, 68}});
}

TEST_F(FourReplicas, ControlFlowVariablesAndRandomNumbersAreEachReplicasOwn) {
  const Variable total(Tensor::Scalar(1.0));
  const Function doubled = [&](const Value& limit) {
    const Values y = While([&](const Value& x) { return x < limit; },
                           [](const Value& x) { return x * 2; }, {total.Get()});
    EXPECT_TRUE(total.Assign(y[0]).ok());
  };
  doubled(Id() + 2);
  ExpectEach(total.Get(), {{2}, {4}, {4}, {8}});
  Jit(doubled)(Id() * 3);
  ExpectEach(total.Get(), {{2}, {4}, {8}, {16}});
  const Reals drawn = RealsOf(
      Jit([] { return AllGather(raw::RandomUniform({{1}}, {{"dtype", DType::kFloat64}})[0]); })());
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 4);
}

TEST_F(FourReplicas, AFunctionIsTracedAndCompiledOnce) {
  int traces = 0;
  std::atomic<int> compilations = 0;
  const auto count = [&](const GraphPtr& graph) {
    ++compilations;
    return graph;
  };
  ASSERT_TRUE(RegisterPass({"count", Phase::kLowered, count}).ok());
  const Function function = Jit([&](const Value& x) { return x + ++traces; });
  for (int call = 0; call < 3; ++call) ExpectEach(function(Id()), {{1}, {2}, {3}, {4}});
  EXPECT_EQ(compilations, 1);
  ASSERT_TRUE(UnregisterPass("count").ok());
}

TEST_F(FourReplicas, CollectivesThatDoNotMatchGiveAnError) {
  const std::pair<Function, const char*> deviations[] = {
      {[](const Value& x) { return AllReduce(x, Reduction::kMax); }, "all-reduce (max)"},
      {[](const Value& x) { return Index(AllGather(x), {Span(0, 2)}); }, "all-gather"},
      {[](const Value& x) { return x + AllReduce(Sum(x)); }, "float64[] among 4"},
      {[](const Value& x) { return Cast(AllReduce(Cast(x, DType::kInt32)), x.dtype()); },
       "int32[2]"},
      {[](const Value& x) { return x; }, "has finished"}};
  for (const auto& [deviation, words] : deviations) {
    const Value result =
        Cond(Id() < 2, [](const Value& x) { return AllReduce(x); }, deviation, {Pair()})[0];
    EXPECT_THAT(ErrorOf(result), AllOf(HasSubstr("do not match"), HasSubstr("(sum) of float64[2]"),
                                       HasSubstr(words)));
    ExpectEach(AllReduce(Id()), {{6}});
  }
}

TEST_F(FourReplicas, AFailureCancelsALoopOnAnotherReplica) {
  const Function spin = Jit([](const Value& x) {
    Assert(Equal(FloorMod(x, 2), 0));  // In each process one replica fails.
    return While([](const Value& y) { return y >= 0; }, [](const Value& y) { return y + 1; }, {x});
  });
  const Value x = Processes() == 4 ? Id() * 0 + 1 : Id();
  EXPECT_THAT(ErrorOf(spin(x)), HasSubstr("injected"));
}

TEST_F(FourReplicas, AFailedArgumentInOneProcessFailsTheCallInAll) {
  const Function sum = Jit([](const Value& x) { return AllReduce(x); });
  ExpectEach(sum(Id()), {{6}});
  const Value x = device_->first_replica() == 0 ? ToValue(absl::NotFoundError("no data")) : Id();
  EXPECT_THAT(ErrorOf(sum(x)), HasSubstr("no data"));
  EXPECT_THAT(ErrorOf(AllReduce(x)), HasSubstr("no data"));
  ExpectEach(sum(Id()), {{6}});
}

TEST_F(FourReplicas, AThousandCallsSurviveInjectedFailures) {
  const Variable steps(Tensor::Scalar(0.0));
  // Each check needs the collective before it, so that it cannot run earlier.
  const Function step = Jit([&](const Value& victim, const Value& stage) {
    Value x = Id();
    for (int here = 0; here < 3; ++here) {
      Assert(~(Equal(ReplicaId(), victim) & Equal(stage, here) & (Max(x) >= 0)));
      if (here < 2) x = AllReduce(here == 0 ? BroadcastTo(x, {40000}) : Max(x));
    }
    EXPECT_TRUE(steps.Assign(steps.Get() + 1).ok());
    return x;
  });
  std::mt19937 random(7);
  int successes = 0;
  for (int call = 0; call < 1000; ++call) {
    const int victim = static_cast<int>(random() % 4);
    const int stage = static_cast<int>(random() % 5);
    const Value result = step(victim, stage);
    if (stage < 3) {
      ASSERT_THAT(ErrorOf(result), AllOf(::testing::StartsWith(Cat("replica ", victim, ":")),
                                         HasSubstr("injected")));
    } else {
      ExpectEach(result, {{24}});
      ++successes;
    }
  }
  ExpectEach(steps.Get(), {{static_cast<double>(successes)}});
}

TEST(Parallel, ComponentsMayDifferInShape) {
  const ParallelDevicePtr device = MakeDevice({SplitCores(2)});
  const ParallelContext context(device);
  const Value x = device->Pack({ToValue(Vector({1, 2})), ToValue(Vector({3}))});
  EXPECT_THAT(ErrorOf(device->CommonShape(x).status()), HasSubstr("replica 1 has [1]"));
  EXPECT_THAT(ErrorOf(x), HasSubstr("differs between replicas"));
  EXPECT_EQ(*device->CommonShape(Sum(x)), Dims());
  const Function slopes = Grad([](const Value& y) { return AllReduce(Sum(Square(y))); });
  Expect(device->Unpack(slopes(x))[0], {4, 8});
  Expect(device->Unpack(Jit(slopes)(x))[1], {12});
  EXPECT_THAT(ErrorOf(AllReduce(x)), HasSubstr("do not match"));
  EXPECT_THAT(ErrorOf(device->Pack({x})), HasSubstr("2 members"));
  EXPECT_THAT(ErrorOf(device->Pack({Scalar(1, DType::kInt32), Scalar(1, DType::kInt8)})),
              HasSubstr("component 1 is int8"));
}

TEST(Parallel, DevicesNestAndConcurrentCallersDoNotDeadlock) {
  const ParallelDevicePtr a = MakeDevice({SplitCores(2)});
  const ParallelDevicePtr b = MakeDevice({SplitCores(1)});
  const ParallelDevicePtr ab = MakeDevice({{{.nested = a}, {.nested = b}}});
  const ParallelDevicePtr ba = MakeDevice({{{.nested = b}, {}, {.nested = a}}});
  const Values parts = ab->Unpack(ab->Pack({a->ReplicaIds(), ToValue(Tensor::Scalar(7))}));
  Expect(a->Unpack(parts[0])[1], {1});
  Expect(b->Unpack(parts[1])[0], {7});
  EXPECT_THAT(ErrorOf(ParallelDevice::Create({{{.nested = a}, {.nested = ab}}}).status()),
              HasSubstr("twice"));

  const Function sum = Jit([] { return AllReduce(Id() + 1); });
  std::vector<std::jthread> callers;
  for (const ParallelDevicePtr& device : {a, ab, ab, ba}) {
    callers.emplace_back([&sum, device] {
      const ParallelContext context(device);
      const double count = device->replica_count();
      for (int call = 0; call < 100; ++call) Expect(sum(), {count * (count + 1) / 2});
    });
  }
}

TEST(Parallel, ReplicasMayHaveSeveralCoresOrAnotherKindOfDevice) {
  const ParallelContext context(
      MakeDevice({{SplitCores(1)[0], {.kind = "cuda-sim"}, {.kind = "reference"}}}));
  const Function product =
      Jit([](const Value& x) { return AllReduce(Max(MatMul(x, x) * Cast(Id(), x.dtype()))); });
  Expect(product(Tensor::Full(DType::kFloat32, {128, 128}, 0.5)), {32 * 3});
  EXPECT_THAT(ErrorOf(ParallelDevice::Create({{{.cores = {100000}}}}).status()),
              HasSubstr("core 100000"));
  EXPECT_THAT(ErrorOf(ParallelDevice::Create({{{.kind = "abacus"}}}).status()),
              HasSubstr("abacus"));
  EXPECT_THAT(ErrorOf(ParallelDevice::Create({SplitCores(0)}).status()), HasSubstr("from 1 to"));
}

TEST(Parallel, WaitingHasATimeLimit) {
  const auto nap = [](const AttrMap&, absl::Span<const Tensor> inputs) {
    if (inputs[0].DoubleAt(0) == 1) std::this_thread::sleep_for(1s);
    return std::vector{inputs[0]};
  };
  ASSERT_TRUE(RegisterCustomOp({"Nap(x: T) -> y: T",
                                [](const OpCall& op) { return std::vector{op[0].type()}; }, nap})
                  .ok());
  const ParallelContext context(MakeDevice({.devices = SplitCores(2), .timeout = 300ms}));
  const Function sum = Jit([](const Value& x) { return AllReduce(Call("Nap", {x})); });
  const absl::Status late = Read(sum(Id())).status();
  EXPECT_EQ(late.code(), absl::StatusCode::kDeadlineExceeded);
  EXPECT_THAT(ErrorOf(late), HasSubstr("replica 1 did not reach a collective"));
  Expect(sum(Id() * 2), {2});
}

TEST(Parallel, WithoutADeviceThereIsOneReplica) {
  Expect(ReduceScatter(AllGather(BroadcastFrom(AllReduce(Vector({1, 2}))))) + Id(), {1, 2});
  TracedFunctionPtr for_two;
  {
    const ParallelContext context(MakeDevice({SplitCores(2)}));
    for_two = Function([](const Value& x) { return AllReduce(x); }).Trace(Vector({1}));
  }
  EXPECT_THAT(ErrorOf(Function(for_two)(Vector({1}))),
              HasSubstr("among 2 needs a parallel device"));
}

// Each of these ends its job, so CTest runs it alone under mpirun, and looks for the message.
void WhileRankOne(void (*deserts)(), std::chrono::seconds timeout) {
  const ParallelDevicePtr device =
      MakeDevice({.devices = SplitCores(1), .mpi = true, .timeout = timeout});
  const ParallelContext context(device);
  if (device->first_replica() == 1) deserts();
  std::cerr << ErrorOf(AllReduce(Id())) << '\n';
}

TEST(DISABLED_MpiJob, ARankExits) {
  WhileRankOne([] { std::exit(3); }, 600s);
}
TEST(DISABLED_MpiJob, ARankIsKilled) {
  WhileRankOne([] { std::raise(SIGKILL); }, 600s);
}
TEST(DISABLED_MpiJob, ARankIsLate) {
  WhileRankOne([] { std::this_thread::sleep_for(600s); }, 2s);
}

}  // namespace
}  // namespace tracefuse::testing
