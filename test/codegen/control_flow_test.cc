// Native loops, branches and checks, and what a call promises its caller.
#include <gmock/gmock.h>

#include <cfenv>
#include <future>

#include "graph/primitives/evaluator.h"
#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum Primitive;
using ::testing::HasSubstr;
using ::testing::Not;

Value Int(int value) { return Scalar(DType::kInt32, value); }

// `body` sees the counter first, and returns the rest of the state.
Values Repeat(int trips, Values state, const std::function<Values(const Values&)>& body) {
  state.insert(state.begin(), Int(0));
  return prim::While(
      state, [&](const Values& now) { return Op(kLess, {now[0], Int(trips)}); },
      [&](const Values& now) {
        Values next = body(now);
        next.insert(next.begin(), Op(kAdd, {now[0], Int(1)}));
        return next;
      });
}

TEST(Loops, StateThatChangesPlacesIsNotOverwrittenTooSoon) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    const Values state = {in.Floats({9, 9}), in.Floats({9, 9}), in.Floats({9, 9})};
    return Repeat(5, state, [](const Values& s) {
      return Values{s[2], s[1], Op(kAdd, {prim::Transpose(s[3], {1, 0}), s[1]})};
    });
  }));
}

TEST(Loops, RowsOfAListAreWrittenInPlace) {
  const Example example = MakeExample([](Inputs& in) {
    const Value frames = in.Floats({6, 33});
    const Value weights = in.Weights({33, 33});
    const Value list = prim::Broadcast(Scalar(DType::kFloat32, 0), {6, 33});
    return Repeat(6, {list, in.Floats({1, 33})}, [&](const Values& s) {
      const Value position = prim::Reshape(s[0], {1});
      const Value frame = prim::Gather(frames, position, 0);
      const Value next = Op(kTanh, {Op(kAdd, {prim::Dot(s[2], weights), frame})});
      return Values{prim::Scatter(s[1], position, next, Combiner::kReplace), next};
    });
  });
  const std::string plan = PlanOf(example);
  EXPECT_THAT(plan.substr(plan.find("\n  loop")), Not(HasSubstr("to out1")));
  ExpectMatchesEvaluator(example, 1e-4);
}

TEST(Loops, InvariantsSurviveNestedLoops) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    const Value step = Op(kAbs, {in.Floats({40})});
    return Repeat(3, {in.Floats({40})}, [&](const Values& outer) {
      const Value start = prim::Scan(Op(kAdd, {outer[1], step}), Combiner::kMax, 0);
      return Values{Repeat(2, {start}, [&](const Values& inner) {
        return Values{prim::Scan(Op(kSub, {inner[1], outer[1]}), Combiner::kMin, 0)};
      })[1]};
    });
  }));
}

// Each trip adds the element before to the next, and fails if that is above `most`.
Example RunningTable(int length, int most) {
  return MakeExample([&](Inputs& in) {
    const Value ones = in.Feed(Tensor::Full(DType::kInt32, {length, 1}, 1));
    return Repeat(length - 1, {ones}, [&](const Values& s) {
      const Value before = prim::Gather(s[1], prim::Reshape(s[0], {1}), 0);
      const Value next =
          prim::Scatter(s[1], prim::Reshape(Op(kAdd, {s[0], Int(1)}), {1}), before, Combiner::kAdd);
      const Value value = prim::Reshape(before, {});
      prim::Check(Op(kLess, {Int(0), value}), Scalar(DType::kInt64, 0), "it is not positive");
      prim::Check(Op(kLessEqual, {value, Int(most)}), prim::Convert(value, DType::kInt64),
                  "{} is too much");
      return Values{next};
    });
  });
}

TEST(Loops, ATableThatEachTripReadsAndWritesIsNotCopied) {
  const Example example = RunningTable(10'000, 10'000);
  const std::string plan = PlanOf(example);
  EXPECT_THAT(plan.substr(plan.find("loop, as one kernel")), Not(HasSubstr("to out1")));
  EXPECT_EQ(RunCompiled(example, {}).value()[1].IntAt(9'999), 10'000);
  ExpectMatchesEvaluator(RunningTable(70, 70));
}

TEST(Loops, ALoopThatIsOneKernelStopsAtTheCheckThatFails) {
  EXPECT_THAT(RunCompiled(RunningTable(10'000, 5'000), {}).status().ToString(),
              HasSubstr("5001 is too much"));
}

Example Guarded(int index) {
  return MakeExample([&](Inputs& in) {
    const Value x = in.Floats({7});
    const Value chosen = in.Feed(Tensor::Scalar(index));
    return prim::Case(chosen, {[&] { return Values{x}; },
                               [&] {
                                 prim::Check(Op(kLess, {chosen, Int(0)}),
                                             Scalar(DType::kInt64, -12345), "level {} is wrong");
                                 return Values{x};
                               },
                               [&] { return Values{Op(kNeg, {x})}; }});
  });
}

TEST(Branches, OnlyTheChosenOneRunsAndAnyOtherIndexPicksTheLast) {
  for (int index : {0, 2, 9, -1}) ExpectMatchesEvaluator(Guarded(index));
  EXPECT_THAT(RunCompiled(Guarded(1), {}).status().ToString(), HasSubstr("level -12345 is wrong"));
}

TEST(Calls, KeepTheCallersRoundingModeAndDoNotUseIt) {
  const Example example =
      MakeExample([](Inputs& in) { return Values{Op(kDiv, {in.Floats({99}), in.Floats({99})})}; });
  const auto nearest = RunCompiled(example, {});
  std::fesetround(FE_UPWARD);
  const auto upward = RunCompiled(example, {});
  const volatile float one = 1;
  const bool still_rounds_up = one + 1e-30F > one;
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(still_rounds_up);
  EXPECT_TRUE(upward == nearest);
}

TEST(Calls, FromSeveralThreadsAtOnceGiveTheSameBits) {
  const Example example = MakeExample([](Inputs& in) {
    return Values{RowSoftmax(prim::Dot(in.Floats({150, 200}), in.Weights({200, 300})))};
  });
  const Tensor want = RunCompiled(example, {.threads = 1}).value()[0];
  const auto executable = MakeCpuCompiler({.threads = 5}).value()->Compile(example.graph).value();
  std::vector<std::future<bool>> callers(4);
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      bool same = true;
      for (int call = 0; call < 50; ++call) {
        Tensor got(want.dtype(), want.dims());
        same &= executable->Run({example.arguments[0].data()}, {got.mutable_data()}).ok() &&
                got == want;
      }
      return same;
    });
  }
  for (auto& caller : callers) EXPECT_TRUE(caller.get());
}

TEST(Calls, TemporariesPastTheMemoryLimitAreRefused) {
  const Example example = MakeExample([](Inputs& in) {
    const Value huge = prim::Broadcast(in.Floats({1, 1}), {200000, 200000});
    return Values{prim::Reduce(prim::Scan(huge, Combiner::kAdd, 0), Combiner::kMax, {0, 1})};
  });
  EXPECT_THAT(RunCompiled(example, {}).status().ToString(), HasSubstr("limit"));
}

}  // namespace
}  // namespace tracefuse::testing
