// The same function bodies in the eager, asynchronous and tracing contexts.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tracing/tracefuse.h"

namespace tracefuse {
namespace {

using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Numbers = std::vector<double>;

Tensor Vector(const Numbers& numbers) { return Tensor::Of({std::ssize(numbers)}, numbers); }
std::string ErrorOf(const Value& value) { return std::string(Read(value).status().message()); }

enum class Way { kEager, kAsynchronous, kTraced };

class EveryContext : public ::testing::TestWithParam<Way> {
 protected:
  template <typename... Arguments>
  Value Run(const Function& function, const Arguments&... arguments) {
    return (GetParam() == Way::kTraced ? Jit(function) : function)(arguments...);
  }
  static void Expect(const Value& value, const Numbers& expected) {
    const absl::StatusOr<Tensor> tensor = Read(value);
    ASSERT_EQ(tensor.status(), absl::OkStatus());
    Numbers found;
    for (int64_t i = 0; i < tensor->size(); ++i) found.push_back(tensor->DoubleAt(i));
    EXPECT_THAT(found, Pointwise(DoubleNear(1e-9), expected));
  }

 private:
  EagerContext context_{GetParam() == Way::kAsynchronous ? EagerContext::Timing::kAsynchronous
                                                         : EagerContext::Timing::kSynchronous};
};

INSTANTIATE_TEST_SUITE_P(Contexts, EveryContext,
                         ::testing::Values(Way::kEager, Way::kAsynchronous, Way::kTraced));

Value Cube(const Value& x) { return x * x * x; }

TEST_P(EveryContext, OperatorsBroadcastAndSlice) {
  Expect(
      Run([](const Value& x) { return Index(ExpandDims(x, 1) * x + 0.5, {-1, Span({}, {}, -2)}); },
          Vector({1, 2, 3})),
      {9.5, 3.5});
}

TEST_P(EveryContext, LargeOpsGiveTheSameResults) {
  Expect(Run([](const Value& x) { return Sum(x * 2); },
             Tensor::Full(DType::kFloat64, {300, 100}, 0.25)),
         {15000});
}

TEST_P(EveryContext, GradientsHaveHigherOrders) {
  Expect(Run(Grad(Cube), Vector({1, 2})), {3, 12});
  Expect(Run(Grad(Jit(Grad(Cube))), Vector({1, 2})), {6, 12});
}

TEST_P(EveryContext, UnconnectedAndStoppedSourcesGetZeros) {
  Expect(Run(Grad([](const Value& x, const Value& y) { return StopGradient(x) * y; }),
             Vector({1, 2}), Vector({3, 4})),
         {0, 0});
}

TEST_P(EveryContext, ACustomGradientReplacesTheOps) {
  const auto doubled = [](const Value& x) {
    return CustomGradient({x}, {Cube(x)}, [](const Values& dy) { return Values{dy[0] * 2}; });
  };
  Expect(Run(Grad(doubled), Vector({5})), {2});
}

TEST_P(EveryContext, CondFollowsAndDifferentiatesOneBranch) {
  const Function choose = [](const Value& x) {
    return Cond(Sum(x) > 0, [&] { return Cube(x); }, [&] { return -x; });
  };
  Expect(Run(choose, Vector({2})), {8});
  Expect(Run(Grad(choose), Vector({2})), {12});
  Expect(Run(Grad(choose), Vector({-2})), {-1});
}

TEST_P(EveryContext, ABoundedLoopHasAGradient) {
  const Function power = [](const Value& x) {
    return While([](const Value& y) { return y < 20; }, [&](const Value& y) { return y * x; }, {x},
                 10);
  };
  Expect(Run(power, Tensor::Scalar(3.0)), {27});
  Expect(Run(Grad(power), Tensor::Scalar(2.0)), {5 * 16});
}

TEST_P(EveryContext, ScanStacksAndDifferentiates) {
  const Function products = [](const Value& xs) {
    return Scan([](const Value& carry, const Value& x) { return Values(2, carry * x); },
                {Scalar(1, xs.dtype())}, {xs})
        .back();
  };
  Expect(Run(products, Vector({2, 3, 4})), {2, 6, 24});
  Expect(Run(Grad(products), Vector({2, 3, 4})), {1 + 3 + 12, 2 + 8, 6});
}

TEST_P(EveryContext, VmapComposesWithGrad) {
  Expect(Run(Vmap(Grad(Cube)), Vector({1, 2})), {3, 12});
  Expect(Run(Grad(Vmap(Cube)), Vector({1, 2})), {3, 12});
}

TEST_P(EveryContext, AnErrorNamesTheOpTheShapesAndTheLine) {
  const std::string line = Cat("tracing_test.cc:", __LINE__ + 1);
  const Function add = [](const Value& x, const Value& y) { return Exp(x + y); };
  const std::string error = ErrorOf(Run(add, Vector({1, 2}), Vector({1, 2, 3})));
  EXPECT_THAT(error,
              ::testing::AllOf(HasSubstr("AddV2"), HasSubstr("[2] and [3]"), HasSubstr(line)));
  Expect(Run(add, Vector({0}), Vector({0})), {1});
}

TEST_P(EveryContext, AFaultInTheDataSurfacesWhenItsResultIsRead) {
  const Function pick = [](const Value& x, const Value& i) { return Gather(x, i) + 1; };
  EXPECT_THAT(ErrorOf(Run(pick, Vector({1, 2}), Tensor::Scalar(7))),
              HasSubstr("index 7 is out of range"));
}

TEST_P(EveryContext, VariablesKeepProgramOrderAndSurviveAFailedCall) {
  const Variable total(Vector({1}));
  const Function add = [&](const Value& i) {
    total.Assign(total.Get() + Gather(Vector({10, 20}), i)).IgnoreError();
    return total.Get() * 2;
  };
  Expect(Run(add, Tensor::Scalar(0)), {22});
  Run(add, Tensor::Scalar(5));
  Expect(Run(add, Tensor::Scalar(1)), {62});
  Expect(total.Get(), {31});
}

TEST(RawOps, AreRegisteredOps) {
#define TRACEFUSE_NAME(op) raw::op.name,
  for (const char* name : {TRACEFUSE_FOR_EACH_RAW_OP(TRACEFUSE_NAME)})
    EXPECT_NE(FindOp(name), nullptr) << name;
  EXPECT_EQ(*Read(raw::TopKV2({Vector({1, 7, 4}), 2})[0]), Vector({7, 4}));
}

TEST(Tape, OnlyAPersistentOneAnswersTwice) {
  const Value x = ToValue(Tensor::Scalar(2.0));
  GradientTape once;
  GradientTape persistent(GradientTape::Use::kPersistent);
  once.Watch(x);
  persistent.Watch(x);
  const Value y = Cube(x);
  for (GradientTape* tape : {&once, &persistent, &persistent})
    EXPECT_EQ(*Read(tape->Gradient({y}, {x})[0]), Tensor::Scalar(12.0));
  EXPECT_THAT(ErrorOf(once.Gradient({y}, {x})[0]), HasSubstr("persistent"));
}

TEST(Jit, TracesOncePerSignature) {
  int traces = 0;
  const Function function = Jit([&](const Value& x) { return x + ++traces; });
  for (const Numbers& x : {Numbers{1}, Numbers{2}, Numbers{1, 2}})
    ASSERT_TRUE(Read(function(Vector(x))).ok());
  EXPECT_EQ(traces, 2);
}

TEST(Trace, RefusesAValueOfAnotherTrace) {
  Value leaked;
  const Type type{DType::kFloat32, Shape::OfRank(1)};
  ASSERT_TRUE(Function([&](const Value& x) { return leaked = Exp(x); }).Trace({type}).ok());
  const auto graph = Function([&](const Value& x) { return x + leaked; }).Trace({type});
  EXPECT_THAT(std::string(graph.status().message()), HasSubstr("another trace"));
  EXPECT_THAT(ErrorOf(leaked + 1), HasSubstr("belongs to a trace"));
}

}  // namespace
}  // namespace tracefuse
