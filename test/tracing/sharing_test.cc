// What is shared: variables between threads, and memory with the caller.
#include <thread>

#include "test/tracing/values.h"

namespace tracefuse::testing {
namespace {

const absl::Status kOk;
constexpr int kUpdates = 500;

// Calls each of `tasks` kUpdates times, on a thread of its own.
void Race(const std::vector<std::function<void()>>& tasks) {
  std::vector<std::jthread> threads;
  threads.reserve(tasks.size());
  for (const auto& task : tasks) {
    threads.emplace_back([&task] {
      for (int i = 0; i < kUpdates; ++i) task();
    });
  }
}

TEST(Threads, LoseNoUpdateOfAnyKind) {
  const Variable total(Tensor(DType::kFloat64, {500}));
  const Function add = Jit([&] { EXPECT_EQ(total.Assign(total.Get() + 1), kOk); });
  const TracedFunctionPtr traced = add.Trace(std::vector<Type>());
  Race({[&] { add(); }, [&] { add(); },
        [&] { EXPECT_EQ(total.Update([](const Value& x) { return x + 1; }), kOk); },
        [&] { CallMulti("AssignAddVariableOp", {total.handle(), OnesLike(total.Get())}); },
        [&] {
          const GradientTape tape;
          traced->Call({});
        }});
  Expect(Min(total.Get()), {5 * kUpdates});
}

TEST(Threads, WriteVariablesInEitherOrderAndSeeWholeCalls) {
  const Variable a(Vector({0}));
  const Variable b(Vector({0}));
  const auto move = [](const Variable& from, const Variable& to, double amount) {
    return Jit([=] {
      EXPECT_EQ(from.Assign(from.Get() - amount), kOk);
      EXPECT_EQ(to.Assign(to.Get() + amount), kOk);
    });
  };
  const Function there = move(a, b, 3);
  const Function back = move(b, a, 1);
  const Function sum = Jit([&] { return a.Get() + b.Get(); });
  Race({[&] { there(); }, [&] { back(); }, [&] { Expect(sum(), {0}); }});
  Expect(b.Get(), {2 * kUpdates});
}

TEST(Jit, KeepsNoMemoryOfItsArguments) {
  const Variable kept(Vector({0, 0}));
  // The op on the host keeps the graph from being one cluster, whose results are always new.
  const Function pass = Jit([&](const Value& x) {
    EXPECT_EQ(kept.Assign(x), kOk);
    return Values{x, Call("Where", {x})};
  });
  Tensor buffer = Vector({1, 2});
  const Value result = pass.Call({ToValue(buffer)})[0];
  buffer.mutable_elements<double>()[0] = 7;
  Expect(result, {1, 2});
  Expect(kept.Get(), {1, 2});
}

}  // namespace
}  // namespace tracefuse::testing
