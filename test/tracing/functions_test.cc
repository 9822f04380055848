// Traced functions as objects: saving, loading, cutting and walking them, and extending the
// compiler.
#include <dlfcn.h>

#include <cmath>
#include <set>

#include "test/support/scratch.h"
#include "test/tracing/values.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

const absl::Status kOk;
const Type kRows{DType::kFloat64, Shape::OfRank(1)};

Value Affine(const Value& w, const Value& x) { return Square(w * x) + 1; }

TEST(Save, NamesPlaceholdersAfterParametersAndLoadsAsADifferentiableFunction) {
  const Scratch scratch;
  for (const char* file : {"f.pb", "f.pbtxt"}) {
    const Function named = Jit(Function(Affine).Named({"w", "x"}, {"y"}));
    ASSERT_EQ(named.Trace(kRows, kRows)->Save(scratch.Path(file)), kOk);
    const TracedFunctionPtr loaded = Load(scratch.Path(file));
    ASSERT_EQ(loaded->status(), kOk);
    EXPECT_THAT(loaded->input_names(), ElementsAre("w", "x"));
    EXPECT_THAT(loaded->output_names(), ElementsAre("y"));
    Expect(Function(loaded)(Vector({2}), Vector({3})), {37});
    Expect(Grad(loaded)(Vector({2}), Vector({3})), {36});
    Expect(Jit(Vmap(Grad(loaded), {.in = {std::nullopt, 1}}))(Vector({2}),
                                                              Vector({3, 1}).Reshaped({1, 2})),
           {36, 4});
    // Saved again, it keeps its names.
    ASSERT_EQ(loaded->Save(scratch.Path("again.pb")), kOk);
    Expect(Function(Load(scratch.Path("again.pb"), {.outputs = {"y"}}))(Vector({2}), Vector({3})),
           {37});
  }
}

TEST(Load, InputsWithDefaultsMayBeLeftOut) {
  const TracedFunctionPtr scale = Load(TRACEFUSE_WRITTEN_FOLDER "/defaults/model");
  const Value x = ToValue(Tensor::Of<float>({2}, {2, 4}));
  EXPECT_EQ(*Read(scale->Call({x})[0]), Tensor::Of<float>({2}, {5, 10}));
  EXPECT_EQ(*Read(scale->Call({x, ToValue(Tensor::Scalar(3.0F))})[0]),
            Tensor::Of<float>({2}, {6, 12}));
}

TEST(Save, ALoadedLoopThatCountsHasAGradientAndKeepsItsStops) {
  const Scratch scratch;
  const Function power = [](const Value& x) {
    const auto step = [&](const Value& i, const Value& y) { return Values{i + 1, y * x}; };
    return While([](const Value& i, const Value&) { return i < 2; }, step,
                 {Scalar(0, DType::kInt32), x})[1] +
           StopGradient(x);
  };
  ASSERT_EQ(power.Trace(kRows)->Save(scratch.Path("f.pb")), kOk);
  Expect(Jit(Grad(Load(scratch.Path("f.pb"))))(Vector({2})), {12});
}

TEST(Save, AFailedTraceOrLoadGivesItsErrorWhereverItIsUsed) {
  const Scratch scratch;
  const TracedFunctionPtr broken = Function(Affine).Trace(Vector({1, 2}), Vector({1, 2, 3}));
  for (const absl::Status& status :
       {broken->Save(scratch.Path("f.pb")), broken->SaveModel(scratch.Path()),
        broken->Compile({.folder = scratch.Path()})})
    EXPECT_THAT(ErrorOf(status), HasSubstr("[2] and [3]"));
  EXPECT_THAT(ErrorOf(Function(Load(scratch.Path("missing.pb")))(1)), HasSubstr("missing.pb"));
  EXPECT_THAT(ErrorOf(Function(Affine).Named({"x", "x"}).Trace(kRows, kRows)->status()),
              HasSubstr("two parameters have the name 'x'"));
}

class Counter : public ::testing::Test {
 protected:
  const Scratch scratch_;
  const Variable total_{Vector({1}), "total"};
  const Variable scale_{Tensor::Scalar(10.0)};
  const Function add_ = [this](const Value& x) {
    EXPECT_EQ(total_.Assign(total_.Get() + x * scale_.Get()), kOk);
    return total_.Get();
  };
};

TEST_F(Counter, ASavedModelHoldsTheVariablesAndGoesOnFromThem) {
  const TracedFunctionPtr traced = add_.Named({"x"}, {"sum"}).Trace(Vector({0}));
  Expect(traced->Call({ToValue(Vector({1}))})[0], {11});
  EXPECT_THAT(ErrorOf(traced->Save(scratch_.Path("f.pb"))),
              HasSubstr("assigns the variable 'total'"));
  ASSERT_EQ(traced->SaveModel(scratch_.Path("model")), kOk);
  const TracedFunctionPtr loaded = Load(scratch_.Path("model"));
  EXPECT_THAT(loaded->output_names(), ElementsAre("sum"));
  Expect(Function(loaded)(Vector({2})), {31});
  Expect(Function(loaded)(Vector({3})), {61});
  Expect(total_.Get(), {11});
}

TEST_F(Counter, ALibraryKeepsTheWrittenVariablesAsState) {
  ASSERT_EQ(add_.Trace(Vector({0}))->Compile({.name = "counter", .folder = scratch_.Path()}), kOk);
  void* library = dlopen(scratch_.Path("libcounter.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr);
  void* context = nullptr;
  ASSERT_EQ(reinterpret_cast<int (*)(int, void**)>(dlsym(library, "counter_create"))(1, &context),
            0);
  const auto run = reinterpret_cast<int (*)(void*, void**, void**)>(dlsym(library, "counter_run"));
  double x = 2;
  double sum = 0;
  void* input = &x;
  void* output = &sum;
  for (const double expected : {21, 41}) {
    ASSERT_EQ(run(context, &input, &output), 0);
    EXPECT_EQ(sum, expected);
  }
  reinterpret_cast<void (*)(void*)>(dlsym(library, "counter_destroy"))(context);

  ASSERT_EQ(
      Function(Affine).Trace(kRows, kRows)->Compile({.name = "rows", .folder = scratch_.Path()}),
      kOk);
  EXPECT_THAT(ReadText(scratch_.Path("rows.h")), HasSubstr("rows_run_batch"));
}

TEST_F(Counter, VariablesAreRestoredAllOrNotAtAll) {
  const std::string path = scratch_.Path("variables.npz");
  ASSERT_EQ(SaveVariables({total_, scale_}, path), kOk);
  add_(Vector({1}));
  EXPECT_THAT(ErrorOf(RestoreVariables({total_, Variable(Vector({1, 2}))}, path)),
              HasSubstr("'variable_1' is float64[2]"));
  Expect(total_.Get(), {11});
  ASSERT_EQ(RestoreVariables({total_, scale_}, path), kOk);
  Expect(total_.Get(), {1});
}

TEST(Jit, AStepReusesTheMemoryOfItsWeightsAndLeavesEarlierReadsAlone) {
  const Variable w(Tensor(DType::kFloat64, {5000}));
  const Function step = Jit([&] { EXPECT_EQ(w.Assign(w.Get() + 1), kOk); });
  step();
  const Value first = w.Get();
  std::set<const void*> buffers;
  for (int i = 0; i < 20; ++i) {
    step();
    buffers.insert(Read(w.Get())->data());
  }
  EXPECT_LE(buffers.size(), 2);
  Expect(Max(first), {1});
  Expect(Min(w.Get()), {21});
}

TEST(Jit, TakesADeviceAndDefaults) {
  Expect(Jit(Affine, {.device = "reference"})(Vector({2}), Vector({3})), {37});
  EXPECT_THAT(ErrorOf(Jit(Affine, {.device = "abacus"})(Vector({2}), Vector({3}))),
              AllOf(HasSubstr("abacus"), HasSubstr("cpu")));
  SetDefaultJitOptions({.constant_folding = false, .min_cluster_size = 7});
  const Function made = Jit(Affine);
  SetDefaultJitOptions({});
  EXPECT_FALSE(made.options().constant_folding);
  EXPECT_EQ(made.options().min_cluster_size, 7);
  Expect(made(Vector({2}), Vector({3})), {37});
}

TEST(Implementations, AreChosenByName) {
  class Negating : public TracingContext {
    Values Execute(NodeSpec spec) override {
      if (spec.op == "Square") spec.op = "Neg";
      return TracingContext::Execute(std::move(spec));
    }
  };
  const auto factory = [] { return std::make_unique<Negating>(); };
  ASSERT_EQ(RegisterTracingImplementation("negating", factory), kOk);
  EXPECT_NE(RegisterTracingImplementation("negating", factory), kOk);
  EXPECT_THAT(ErrorOf(SetDefaultTracingImplementation("mlir")),
              HasSubstr("'graphdef', 'negating'"));
  ASSERT_EQ(SetDefaultTracingImplementation("negating"), kOk);
  Expect(Jit(Affine)(Vector({2}), Vector({3})), {-5});
  ASSERT_EQ(SetDefaultTracingImplementation("graphdef"), kOk);
}

TEST(Subgraph, BecomesAFunctionUnlessItsEndsAreWrong) {
  const TracedFunctionPtr whole = Function(Affine).Named({"w", "x"}).Trace(kRows, kRows);
  const TracedFunctionPtr other = Function(Affine).Trace(kRows, kRows);
  const Graph& graph = whole->graph();
  const Value w = graph.parameters[0];
  const Value product = w.node()->uses()[0].user->output();
  Expect(Function(SubgraphToFunction(graph, {product}, graph.results))(Vector({3})), {10});
  const auto refusal = [&](const Values& inputs, const Values& outputs) {
    return ErrorOf(SubgraphToFunction(graph, inputs, outputs)->status());
  };
  EXPECT_THAT(refusal({w, w}, {w}), HasSubstr("'w' is listed twice"));
  EXPECT_THAT(refusal({w}, other->graph().results), HasSubstr("output 0 is not in the graph"));
  EXPECT_THAT(refusal({w}, graph.results), HasSubstr("need 'x'"));
}

TEST(Introspection, WalksByIndexAndByNameUpToTheEnd) {
  const TracedFunctionPtr traced =
      Function([](const Value& x) { return Stack({x, x}, 1); }).Named({"x"}).Trace(kRows);
  const Node* x = *FindNode(traced->graph(), "x");
  const Node& pack = **NodeAt(traced->graph(), 1);
  EXPECT_EQ(UseAt(*x, 1)->user, &pack);
  EXPECT_EQ(*InputAt(pack, 1), *OutputAt(*x, 0));
  EXPECT_EQ(FindInputs(pack, "values")->size(), 2);
  EXPECT_EQ((*AttrAt(pack.attrs(), 2))->first, "axis");
  EXPECT_EQ(*GetAttr<int64_t>(pack.attrs(), "axis"), 1);
  EXPECT_EQ(ErrorOf(GetAttr<float>(pack.attrs(), "axis").status()),
            "attr 'axis' is of kind int, not float");
  EXPECT_THAT(ErrorOf(FindAttr(pack.attrs(), "axes").status()), HasSubstr("did you mean 'axis'"));
  for (const absl::Status& past :
       {NodeAt(traced->graph(), 2).status(), NodeAt(traced->graph(), -1).status(),
        InputAt(pack, 2).status(), OutputAt(pack, 1).status(), UseAt(pack, 0).status(),
        ControlInputAt(pack, 0).status(), AttrAt(pack.attrs(), 3).status()})
    EXPECT_EQ(past.code(), absl::StatusCode::kOutOfRange);
}

TEST(CustomOps, AKernelIsCreatedOnceAndDestroyedWithItsFunction) {
  static int created = 0;
  static const auto kToken = std::make_shared<int>();
  ASSERT_EQ(
      RegisterCustomOp({
          .signature = "Repeat(x: float64) -> y: float64; count: int",
          .shape = [](const OpCall&) { return std::vector<Type>{{.shape = Dims{2}}}; },
          .create = [](const AttrMap& attrs) -> absl::StatusOr<Kernel> {
            ++created;
            TRACEFUSE_ASSIGN_OR_RETURN(const int64_t count, GetAttr<int64_t>(attrs, "count"));
            if (count < 0) throw std::invalid_argument("a negative count");
            return [count, token = kToken](absl::Span<const Tensor> inputs) {
              return std::vector{Tensor::Full(DType::kFloat64, {count}, inputs[0].DoubleAt(0))};
            };
          },
      }),
      kOk);
  const auto repeat = [](int64_t count) -> Function {
    return [count](const Value& x) { return Call("Repeat", {x}, {{"count", count}}); };
  };
  {
    const Function twice = Jit(repeat(2));
    for (const double x : {1, 2, 3}) Expect(twice(Vector({x})), {x, x});
    EXPECT_EQ(created, 1);
    EXPECT_GT(kToken.use_count(), 1);
  }
  EXPECT_EQ(kToken.use_count(), 1);
  EXPECT_THAT(ErrorOf(repeat(3)(Vector({1}))), HasSubstr("gives float64[3] instead of float64[2]"));
  EXPECT_THAT(ErrorOf(Jit(repeat(-1))(Vector({1}))),
              AllOf(HasSubstr("Repeat"), HasSubstr("a negative count")));

  EXPECT_THAT(ErrorOf(Grad(repeat(2))(Vector({1}))), HasSubstr("the op Repeat has no gradient"));
  const auto gradient = [](const OpCall&, const Values&, const Values& dy) {
    return Values{Sum(dy[0], 0, true)};
  };
  ASSERT_EQ(RegisterGradient("Repeat", gradient), kOk);
  Expect(Grad(repeat(2))(Vector({1})), {2});
  for (const char* op : {"Repeat", "Tanh", "Floor"})
    EXPECT_EQ(RegisterGradient(op, gradient).code(), absl::StatusCode::kAlreadyExists);
}

TEST(CustomPasses, RunAtTheirPhase) {
  for (const auto& [phase, op] : {std::pair(Phase::kSpecialized, "Exp"),
                                  {Phase::kOptimized, "Exp"},
                                  {Phase::kLowered, "prim.exp"}}) {
    const auto rule = [op](const Node& node, const Values& in) -> std::optional<Values> {
      return node.op() == op ? std::optional(Values{in[0] * ToValue(Tensor::Scalar(5.0))})
                             : std::nullopt;
    };
    ASSERT_EQ(RegisterPass(
                  {"quintuple", phase, [&](const GraphPtr& g) { return RewriteGraph(g, rule); }}),
              kOk);
    const Function exp = [](const Value& x) { return Exp(x); };
    Expect(Jit(exp)(Vector({2})), {10});
    Expect(Jit(exp, {.disabled_passes = {"quintuple"}})(Vector({2})), {std::exp(2)});
    ASSERT_EQ(UnregisterPass("quintuple"), kOk);
  }
}

TEST(CustomPasses, AFailureNamesThePassAndOnlyFailsThatCompilation) {
  int attempt = 0;
  const auto flaky = [&](const GraphPtr& graph) -> absl::StatusOr<GraphPtr> {
    if (++attempt == 1) return absl::InternalError("not today");
    return attempt == 2 ? std::make_shared<Graph>() : graph;
  };
  ASSERT_EQ(RegisterPass({.name = "flaky", .run = flaky}), kOk);
  EXPECT_NE(RegisterPass({.name = "cluster", .run = flaky}), kOk);
  const Function compiled = Jit(Affine);
  EXPECT_EQ(ErrorOf(compiled(Vector({2}), Vector({3}))), "the pass 'flaky' failed: not today");
  EXPECT_THAT(ErrorOf(compiled(Vector({2}), Vector({3}))), HasSubstr("0 parameters instead of 2"));
  Expect(compiled(Vector({2}), Vector({3})), {37});
  ASSERT_EQ(UnregisterPass("flaky"), kOk);
}

TEST(Plugins, BringAnOpWithItsGradientAndAPass) {
  ASSERT_EQ(LoadPlugin(TRACEFUSE_PLUGIN), kOk);
  ASSERT_EQ(LoadPlugin(TRACEFUSE_PLUGIN), kOk);
  const Function scale = [](const Value& x) { return -Call("Scale", {x}, {{"by", 3.0F}}); };
  Expect(scale(2.0F), {-6});
  Expect(Grad(scale)(2.0F), {-3});
  Expect(Jit(scale)(2.0F), {6});
  ASSERT_EQ(UnregisterPass("drop-negation"), kOk);
}

TEST(Plugins, AFileThatIsNoneIsRefused) {
  const Scratch scratch;
  EXPECT_THAT(ErrorOf(LoadPlugin(scratch.Write("text.so", "words"))), HasSubstr("text.so"));
}

}  // namespace
}  // namespace tracefuse::testing
