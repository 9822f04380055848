// The same function bodies in the eager, asynchronous and tracing contexts.
#include <atomic>
#include <cmath>
#include <set>

#include "graph/ir/op_def.h"
#include "test/graph/op_table.h"
#include "test/tracing/values.h"

namespace tracefuse::testing {
namespace {

enum class Way { kEager, kAsynchronous, kTraced };

class EveryContext : public ::testing::TestWithParam<Way> {
 protected:
  template <typename... Arguments>
  Value Run(const Function& function, const Arguments&... arguments) {
    return (GetParam() == Way::kTraced ? Jit(function) : function)(arguments...);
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

TEST_P(EveryContext, FakeQuantisationKeepsZeroExact) {
  const Tensor zeros = Tensor::Full(DType::kFloat32, {4}, 0);
  for (const float max : {0.3F, 1.5F, 2.0F, 7.7F}) {
    const auto quantised = [&](const Value& x) {
      return raw::FakeQuantWithMinMaxArgs({x}, {{"min", -1.0F}, {"max", max}})[0];
    };
    EXPECT_EQ(RealsOf(Run(quantised, zeros)), Reals(4, 0)) << max;
  }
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

TEST_P(EveryContext, VariablesChangeInsideLoopsAndBranches) {
  const Variable total(Tensor::Scalar(1.0));
  const Variable scale(Tensor::Scalar(10.0));
  const Function add_positive = [&](const Value& xs) {
    const auto step = [&](const Value& x) {
      Cond(x > 0, [&] { EXPECT_TRUE(total.Assign(total.Get() + x * scale.Get()).ok()); }, [] {});
      return total.Get();
    };
    return Scan(step, {}, {xs});
  };
  Expect(Run(add_positive, Vector({1, -5, 2})), {11, 11, 31});
  Expect(total.Get(), {31});
}

TEST_P(EveryContext, AResourceHandleCarriesItsTypeAndTakesTensorFlowsOps) {
  const Variable v(Vector({1, 2}));
  EXPECT_EQ(Cat(v.handle().dtype(), " ", *v.handle().type().content), "resource float64[2]");
  const Function add = [&](const Value& x) {
    ApplyMulti("AssignAddVariableOp", {v.handle(), x});
    return Apply("ReadVariableOp", {v.handle()});
  };
  Expect(Run(add, Vector({10, 20})), {11, 22});
  const Function wrong = [&](const Value& x) {
    return ApplyMulti("AssignVariableOp", {v.handle(), x});
  };
  EXPECT_THAT(ErrorOf(Run(wrong, Vector({1}))), HasSubstr("float64[2] cannot take float64[1]"));
}

TEST_P(EveryContext, ACustomGradientSurvivesLoopsVmapAndTracing) {
  const Function scaled = [](const Value& x) {
    return CustomGradient({x}, {x + 1}, [x](const Values& dy) { return Values{dy[0] * x * x}; });
  };
  const Function looped = [&](const Value& xs) { return Scan(scaled, {}, {xs}); };
  const Function traced = scaled.Trace(Vector({0, 0}));
  for (const Function& function : {looped, Vmap(scaled), traced})
    Expect(Run(Grad(function), Vector({3, 4})), {9, 16});
  Expect(Run(Grad(Grad(scaled)), Vector({3, 4})), {6, 8});
}

TEST_P(EveryContext, ScanHasASecondDerivativeAndTakesNoRows) {
  const Function power = [](const Value& x) {
    return Scan([&](const Value& y) { return y * x; }, {x}, {}, 3);
  };
  Expect(Run(Grad(Grad(power)), Tensor::Scalar(2.0)), {4 * 3 * 4});
  const Function nothing = [](const Value& xs) { return ShapeOf(Scan(Cube, {}, {xs})[0]); };
  Expect(Run(nothing, Tensor(DType::kFloat64, {0, 3})), {0, 3});
}

TEST_P(EveryContext, VmapTakesAxesAndSharedArguments) {
  const Tensor matrix = Tensor::Of<double>({2, 3}, {1, 2, 3, 4, 5, 6});
  const Function weigh = [](const Value& w, const Value& column) { return w * column; };
  Expect(Run(Vmap(weigh, {.in = {std::nullopt, -1}}), Vector({1, 10}), matrix),
         {1, 40, 2, 50, 3, 60});
  Expect(Run(Vmap(weigh, {.in = {std::nullopt, 1}, .out = {1}}), Vector({1, 10}), matrix),
         {1, 2, 3, 40, 50, 60});
  Expect(Run(Grad(Vmap(weigh, {.in = {std::nullopt, 1}})), Vector({1, 10}), matrix), {6, 15});
  Expect(Run(Vmap(Vmap(Cube)), matrix), {1, 8, 27, 64, 125, 216});
  EXPECT_THAT(ErrorOf(Run(Vmap(weigh), Vector({1, 2, 3}), matrix)),
              HasSubstr("argument 0 has 3 rows, but argument 1 has 2"));
  EXPECT_THAT(ErrorOf(Run(Vmap(Cube, {.in = {2}}), matrix)), HasSubstr("has no axis 2"));
}

TEST_P(EveryContext, VmapLetsEachRowTakeItsOwnPath) {
  const Function root = [](const Value& x) {
    return Cond(x > 0, [&] { return Sqrt(x); }, [&] { return -x; });
  };
  Expect(Run(Vmap(root), Vector({4, -3})), {2, 3});
  Expect(Run(Grad(Vmap(root)), Vector({4, -3})), {0.25, -1});
  const Function power = [](const Value& x) {
    return While([](const Value& y) { return y < 20; }, [&](const Value& y) { return y * x; }, {x},
                 9);
  };
  Expect(Run(Vmap(power), Vector({2, 3, 30})), {32, 27, 30});
  Expect(Run(Grad(Vmap(power)), Vector({2, 3, 30})), {80, 27, 1});
  const Function guarded = [](const Value& i) {
    return Cond(
        i < 2, [&] { return Gather(Vector({5, 6}), i); },
        [] { return Scalar(0, DType::kFloat64); });
  };
  Expect(Run(Vmap(guarded), Tensor::Of<int32_t>({2}, {1, 7})), {6, 0});
  const Function sums = [](const Value& xs) {
    return Scan([](const Value& sum, const Value& x) { return Values(2, sum + x); },
                {Scalar(0, DType::kFloat64)}, {xs})
        .back();
  };
  Expect(Run(Vmap(sums), Tensor::Of<double>({2, 2}, {1, 2, 3, 4})), {1, 3, 3, 7});
}

TEST_P(EveryContext, VmapDrawsNumbersForEachRow) {
  const Function noisy = [](const Value& x) {
    return x + raw::RandomUniform({Dims{}}, {{"dtype", DType::kFloat64}})[0];
  };
  const Reals drawn = RealsOf(Run(Vmap(noisy), Vector({0, 0, 0})));
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 3);
}

Value Uniform() { return raw::RandomUniform({Dims{}}, {{"dtype", DType::kFloat64}})[0]; }

TEST_P(EveryContext, AGradientSeesTheNumbersThatItsLoopOrBranchDrew) {
  const Function branch = [](const Value& x) {
    return Cond(x > 0, [&] { return x * Uniform(); }, [&] { return x; });
  };
  const Function loop = [&](const Value& x) { return Scan(branch, {x}, {}, 3); };
  for (const Function& scaled : {branch, loop}) {
    // Each multiplies by a random factor, so at 1 its value is its slope.
    const Function both = [&](const Value& x) { return Stack(ValueAndGrad(scaled).Call({x})); };
    const Reals found = RealsOf(Run(both, Tensor::Scalar(1.0)));
    ASSERT_EQ(found.size(), 2);
    EXPECT_NEAR(found[1], found[0], 1e-12);
  }
}

TEST_P(EveryContext, EachOpOfEachIterationOfEachRowDrawsItsOwnNumbers) {
  const Function noisy = [](const Value& x) {
    return Scan([&] { return x + Stack({Uniform(), Uniform()}); }, {}, {}, 3);
  };
  const Reals drawn = RealsOf(Run(Vmap(noisy), Vector({0, 0})));
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 2 * 3 * 2);
}

TEST(Grad, RefusesACallWhoseRandomNumbersItCannotRepeat) {
  const Function scaled = [](const Value& x) { return x * Uniform(); };
  ASSERT_EQ(RegisterFunction("scaled", scaled.Trace(Vector({0}))), absl::OkStatus());
  const Function call = [](const Value& x) { return CallRegistered("scaled", {x}); };
  EXPECT_THAT(ErrorOf(Jit(Grad(call))(Vector({1}))), HasSubstr("other random numbers"));
}

TEST_P(EveryContext, ARegisteredFunctionIsCalledAndDifferentiated) {
  const Variable scale(Tensor::Scalar(2.0));
  TracedFunctionPtr cube;
  {
    TracingContext trace;
    const Value x = trace.AddParameter({DType::kFloat64, Shape::OfRank(1)}, "x");
    cube = trace.Finalize({Cube(x) * scale.Get()}, {"y"});
  }
  ASSERT_EQ(RegisterFunction("cube", cube), absl::OkStatus());
  EXPECT_EQ(RegisterFunction("cube", cube).code(), absl::StatusCode::kAlreadyExists);
  const Function call = [](const Value& x) { return CallRegistered("cube", {x}); };
  Expect(Run(call, Vector({1, 2, 3})), {2, 16, 54});
  Expect(Run(Grad(call), Vector({1, 2})), {6, 24});
  EXPECT_THAT(ErrorOf(Run(call, 1.0F)), HasSubstr("input 'x' must be float64[?]"));
  ASSERT_EQ(UnregisterFunction("cube"), absl::OkStatus());
  EXPECT_THAT(ErrorOf(Run(call, Vector({1}))), HasSubstr("there is no function 'cube'"));
}

TEST_P(EveryContext, ATapeTakesSeedsAndForgetsWhatIsUnwatched) {
  const Function slopes = [](const Value& x, const Value& y) {
    GradientTape tape;
    tape.Watch(x);
    tape.Watch(y);
    tape.Unwatch(y);
    const Value z = Cube(x) + Cube(y);
    return Concat(tape.Gradient({z}, {x, y}, {ToValue(Vector({10}))}), 0);
  };
  Expect(Run(slopes, Vector({2}), Vector({3})), {120, 0});
}

// Other numbers in the same domain for floats, and the same for integers, which are often indices.
Tensor SecondRow(const Tensor& x) {
  if (!IsFloat(RealDType(x.dtype()))) return x;
  Reals numbers = Numbers(x);
  for (double& number : numbers) number *= 1.03;
  return FromNumbers(x.dtype(), x.dims(), numbers);
}

TEST(Vmap, AgreesWithALoopForEveryOpAndChoiceOfMappedInputs) {
  int compared = 0;
  for (const OpRow& row : OpRows()) {
    std::vector<int> fixed;
    {
      Builder builder;
      Values inputs;
      for (const Tensor& x : row.inputs) inputs.push_back(builder.Parameter({x.dtype(), x.dims()}));
      fixed = StaticInputs(*ApplyMulti(row.op, inputs, row.attrs)[0].node());
    }
    // Each input alone, and then all together.
    for (int alone = -1; alone < std::ssize(row.inputs); ++alone) {
      Values first;
      Values second;
      Values both;
      VmapAxes axes{.in = {}};
      for (int i = 0; i < std::ssize(row.inputs); ++i) {
        const bool is_mapped = (alone < 0 || alone == i) && std::ranges::count(fixed, i) == 0;
        first.push_back(ToValue(row.inputs[i]));
        second.push_back(is_mapped ? ToValue(SecondRow(row.inputs[i])) : first.back());
        both.push_back(is_mapped ? Stack({first.back(), second.back(), first.back()})
                                 : first.back());
        axes.in.push_back(is_mapped ? std::optional(0) : std::nullopt);
      }
      if (both == first) continue;
      SCOPED_TRACE(Cat(row.op, " with input ", alone));
      const Function op = [&](const Values& inputs) {
        Values outputs = ApplyMulti(row.op, inputs, row.attrs);
        outputs.resize(row.expected.size());
        return outputs;
      };
      const Values found = Vmap(op, axes).Call(both);
      const Values of_first = op.Call(first);
      const Values of_second = op.Call(second);
      for (size_t i = 0; i < of_first.size(); ++i, ++compared) {
        const absl::StatusOr<Tensor> batched = Read(found[std::min(i, found.size() - 1)]);
        EXPECT_EQ(batched.status(), absl::OkStatus());
        if (batched.ok())
          ExpectClose(*batched, *Read(Stack({of_first[i], of_second[i], of_first[i]})));
      }
    }
  }
  EXPECT_GT(compared, 700);
}

TEST(Vmap, MakesOneProductOfManyAndNoLoop) {
  const Function layer = [](const Value& w, const Value& x) {
    return Softmax(Tanh(MatMul(w, ExpandDims(x, 1))) + 1);
  };
  const TracedFunctionPtr traced =
      Vmap(layer, {.in = {std::nullopt, 0}})
          .Trace(Type{DType::kFloat32, Dims{5, 4}}, Type{DType::kFloat32, Dims{100, 4}});
  std::multiset<std::string> ops;
  for (const Node* node : traced->graph().nodes()) ops.insert(node->op());
  EXPECT_EQ(ops.count("MatMul"), 1);
  EXPECT_EQ(ops.count("While") + ops.count("BatchMatMulV2"), 0);
}

TEST(Asynchronous, AnOpReturnsBeforeItsResultIsReady) {
  static std::atomic<bool> released;
  ASSERT_EQ(RegisterCustomOp({.signature = "Wait(x: T) -> y: T",
                              .shape = [](const OpCall& op) { return std::vector{op[0].type()}; },
                              .kernel =
                                  [](const AttrMap&, absl::Span<const Tensor> inputs) {
                                    released.wait(false);
                                    return std::vector{inputs[0]};
                                  }}),
            absl::OkStatus());
  const EagerContext context(EagerContext::Timing::kAsynchronous);
  const Value y = Call("Wait", {Vector({1})}) + 1;
  EXPECT_FALSE(IsReady(y));
  released = true;
  released.notify_one();
  Expect(y, {2});
}

TEST(RawOps, AreRegisteredOpsAndIncludeEveryRecordedOne) {
#define TRACEFUSE_NAME(op) raw::op.name,
  const std::set<std::string> names = {TRACEFUSE_FOR_EACH_RAW_OP(TRACEFUSE_NAME)};
  for (const std::string& name : names) EXPECT_NE(FindOp(name), nullptr) << name;
  for (const OpRow& row : OpRows())
    EXPECT_TRUE(names.contains(row.op)) << "add " << row.op << " to graph/ops/raw.h";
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
  for (const Reals& x : {Reals{1}, Reals{2}, Reals{1, 2}})
    ASSERT_TRUE(Read(function(Vector(x))).ok());
  EXPECT_EQ(traces, 2);
}

TEST(Trace, RefusesAValueOfAnotherTrace) {
  Value leaked;
  const Type type{DType::kFloat32, Shape::OfRank(1)};
  ASSERT_TRUE(Function([&](const Value& x) { return leaked = Exp(x); }).Trace(type)->status().ok());
  const auto graph = Function([&](const Value& x) { return x + leaked; }).Trace(type);
  EXPECT_THAT(std::string(graph->status().message()), HasSubstr("another trace"));
  EXPECT_THAT(ErrorOf(leaked + 1), HasSubstr("belongs to a trace"));
}

}  // namespace
}  // namespace tracefuse::testing
