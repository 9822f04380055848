// Variables and random ops, from a stored graph to its result.
#include "passes/normalize/rotate_loops.h"
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::unique_ptr<Callable> WithVariables(const std::string& graph, const Tensor& initial) {
  return Must(Callable::Create(
      {.graph = Must(CutAtY(Parse(graph))), .read_variable = [=](const Node&) { return initial; }},
      MakeReferenceCompiler()));
}

TEST(State, AVariableThatIsOnlyReadIsAConstant) {
  const auto callable = WithVariables(
      Cat(kNumbers, "v = VarHandleOp() dtype=int32\n y = ResourceGather(v, n) dtype=int32"),
      Tensor::Of<int32_t>({2}, {5, 6}));
  EXPECT_FALSE(callable->has_state());
  EXPECT_EQ(Must(callable->Call({Int(1)}))[0], Int(6));
}

TEST(State, AWriteInABranchLastsOnlyIfTheCallSucceeds) {
  const auto callable = WithVariables(Cat(kNumbers, R"(
    v = VarHandleOp() dtype=int32
    maybe = If(n, v, n) then_branch=@add else_branch=@skip
    small = Less(n, three)
    check = Assert(small, n, ^maybe)
    y = ReadVariableOp(v, ^check) dtype=int32
    function add(v, n)
      write = AssignAddVariableOp(v, n)
    return
    function skip(v, n)
    return)"),
                                      Int(10));
  EXPECT_EQ(Must(callable->Call({Int(2)}))[0], Int(12));
  EXPECT_FALSE(callable->Call({Int(7)}).ok());
  EXPECT_EQ(Must(callable->Call({Int(0)}))[0], Int(12));
  EXPECT_EQ(Must(callable->Call({Int(1)}))[0], Int(13));
}

TEST(State, AReferenceVariableIsScatteredInto) {
  const auto callable =
      WithVariables(Cat(kNumbers, "v = VariableV2() dtype=int32\n y = ScatterAdd(v, n, three)"),
                    Tensor::Of<int32_t>({2}, {5, 6}));
  EXPECT_EQ(Must(callable->Call({Int(1)}))[0], Tensor::Of<int32_t>({2}, {5, 9}));
  EXPECT_EQ(Must(callable->Call({Int(0)}))[0], Tensor::Of<int32_t>({2}, {8, 9}));
}

TEST(State, RandomOpsWithoutSeedsDifferBetweenNodesCallsAndLoads) {
  const std::string graph = R"(
    dims = Const() value=int32[1]{4}
    a = RandomUniform(dims) dtype=float32
    b = RandomUniform(dims) dtype=float32
    y = Sub(a, b))";
  const auto callable = WithVariables(graph, {});
  const Tensor first = Must(callable->Call({}))[0];
  EXPECT_THAT(first.elements<float>(),
              ::testing::Each(AllOf(::testing::Ne(0), ::testing::Gt(-1), ::testing::Lt(1))));
  EXPECT_NE(Must(callable->Call({}))[0], first);
  EXPECT_NE(Must(RunText(graph, {})), first);
}

TEST(State, EveryRandomOpRuns) {
  const std::string numbers = R"(
    dims = Const() value=int32[2]{1,4}
    four = Const() value=int32[]{4}
    nine = Const() value=int32[]{9}
    logits = Const() value=float32[1,3]{0}
    y = )";
  for (const char* op :
       {"RandomUniform(dims) dtype=float32", "TruncatedNormal(dims) dtype=float32",
        "RandomStandardNormal(dims) dtype=float32", "RandomUniformInt(dims, four, nine) Tout=int32",
        "Multinomial(logits, four)"})
    EXPECT_EQ(Must(RunText(numbers + op, {})).dims(), (Dims{1, 4})) << op;
}

TEST(State, ASeededOpGivesTensorFlowsNumbersCallAfterCall) {
  const auto callable = WithVariables(R"(
    dims = Const() value=int32[1]{2}
    a = RandomUniform(dims) dtype=float32 seed=3 seed2=4
    other = RandomUniform(dims) dtype=float32 seed=3 seed2=5
    b = RandomUniform(dims, ^other) dtype=float32 seed=3 seed2=4
    y = Pack(a, b))",
                                      {});
  EXPECT_EQ(Must(callable->Call({}))[0],
            Floats({2, 2}, {0.923736691F, 0.37043047F, 0.923736691F, 0.37043047F}));
  EXPECT_EQ(Must(callable->Call({}))[0],
            Floats({2, 2}, {0.778252244F, 0.224855423F, 0.778252244F, 0.224855423F}));
}

TEST(State, AnUnsupportedOpThatMayWriteIsRefusedAndNotDropped) {
  for (const char* graph :
       {"v = VarHandleOp() dtype=int32\n write = Foo(v)\n y = Identity(n, ^write)",
        "write = Foo(n)\n y = Identity(n, ^write)",
        R"(v = VarHandleOp() dtype=int32
              y = StatefulPartitionedCall(n, v) f=@outer Tout=types[int32]
              function outer(n, v)
                call = StatefulPartitionedCall() f=@inner
              return n
              function inner()
                v = VarHandleOp() dtype=int32
                write = Foo(v)
              return)"}) {
    EXPECT_THAT(ErrorOf(RunText(Cat(kNumbers, graph), {Int(1)})), HasSubstr("Foo")) << graph;
  }
}

TEST(State, AnAttrThatWeDoNotKnowIsRefused) {
  EXPECT_THAT(
      ErrorOf(RunText(Cat(kNumbers, "v = VariableV2() dtype=int32\n y = Assign(v, n) twice=true"),
                      {Int(1)})),
      AllOf(HasSubstr("'y'"), HasSubstr("'twice'")));
}

TEST(State, AnOpThatWaitsForAnUpdateSeesItThroughAReferenceThatWasReadBefore) {
  const auto callable = WithVariables(Cat(kNumbers, R"(
    v = VariableV2() dtype=int32
    read = Identity(v)
    row = ExpandDims(read, zero)
    before = Neg(read)
    write = AssignAdd(v, n, ^before, ^row)
    after = Add(read, row, ^write)
    y = Add(after, before))"),
                                      Int(10));
  EXPECT_EQ(Must(callable->Call({Int(1)}))[0], Tensor::Of<int32_t>({1}, {12}));
}

TEST(State, AVariableIsKnownByItsContainerAndSharedName) {
  const auto first_after_writing_both = [](const std::string& a, const std::string& b) {
    return Must(RunText(Cat(kNumbers, "a = VarHandleOp() dtype=int32 ", a,
                            "\n b = VarHandleOp() dtype=int32 ", b, R"(
      first = AssignVariableOp(a, one)
      second = AssignVariableOp(b, three, ^first)
      y = ReadVariableOp(a, ^second) dtype=int32)"),
                        {}))
        .IntAt(0);
  };
  const std::string anonymous = "shared_name='cd2c89b7-88b7-44c8-ad83-06c2a9158347'";
  EXPECT_EQ(first_after_writing_both("shared_name='w'", "shared_name='w'"), 3);
  EXPECT_EQ(first_after_writing_both("shared_name='w'", "shared_name='w' container='localhost'"),
            3);
  EXPECT_EQ(first_after_writing_both("", ""), 3);
  EXPECT_EQ(first_after_writing_both("shared_name='w'", "shared_name='w' container='other'"), 1);
  EXPECT_EQ(first_after_writing_both(anonymous, anonymous), 1);
}

TEST(State, ABranchMayNameAVariableWithAHandleOfItsOwn) {
  const auto callable = WithVariables(Cat(kNumbers, R"(
    v = VarHandleOp() dtype=int32 shared_name='w'
    maybe = If(n, n) then_branch=@set else_branch=@skip
    y = ReadVariableOp(v, ^maybe) dtype=int32
    function set(n)
      same = VarHandleOp() dtype=int32 shared_name='w'
      write = AssignVariableOp(same, n)
    return
    function skip(n)
    return)"),
                                      Int(10));
  EXPECT_EQ(Must(callable->Call({Int(0)}))[0], Int(10));
  EXPECT_EQ(Must(callable->Call({Int(2)}))[0], Int(2));
  EXPECT_EQ(Must(callable->Call({Int(0)}))[0], Int(2));
}

TEST(State, AnAssignmentChecksTheShapeIfItIsAskedTo) {
  const std::string graph =
      Cat(kNumbers, "v = VariableV2() dtype=int32 shape=shape[2]\n y = Assign(v, n)");
  EXPECT_THAT(ErrorOf(RunText(graph, {Int(1)})), HasSubstr("must be [2]"));
  EXPECT_EQ(Must(RunText(graph + " validate_shape=false", {Int(1)})), Int(1));
}

// Counts the iterations for which `test` gives `go`. The loop also has the variable `v`.
std::string CountWhile(const char* test) {
  return Cat(kNumbers, R"(
    v = VarHandleOp() dtype=int32
    loop = While(zero, n, v) T=types[int32,int32,resource] cond=@test body=@step
    y = Identity(loop)
    function step(i, n, v)
      one = Const() value=int32[]{1}
      next = AddV2(i, one)
    return next, n, v
    function test(i, n, v)
    )",
             test, "\n return go");
}

TEST(RotateLoops, AWriteInAConditionLasts) {
  const auto callable = WithVariables(CountWhile(R"(
      one = Const() value=int32[]{1}
      write = AssignAddVariableOp(v, one)
      tests = ReadVariableOp(v, ^write) dtype=int32
      sum = AddV2(tests, i)
      go = Less(sum, n))"),
                                      Int(0));
  EXPECT_EQ(Must(callable->Call({Int(6)}))[0], Int(3));  // 1 + 0, 2 + 1 and 3 + 2 are less than 6.
  EXPECT_EQ(Must(callable->Call({Int(6)}))[0], Int(1));  // It has tested four times.
}

TEST(RotateLoops, AConditionDrawsAnewEachTime) {
  const auto callable = WithVariables(CountWhile(R"(
      scalar = Const() value=int32[0]{}
      half = Const() value=float32[]{0.5}
      coin = RandomUniform(scalar) dtype=float32 seed=1
      heads = Less(coin, half)
      early = Less(i, n)
      go = LogicalAnd(heads, early))"),
                                      Int(0));
  int64_t heads = 0;
  for (int call = 0; call < 200; ++call) heads += Must(callable->Call({Int(1000)}))[0].IntAt(0);
  EXPECT_NEAR(heads, 200, 80);  // One head before the first tail, and four standard deviations.
}

TEST(RotateLoops, LeavesAConditionThatOnlyReads) {
  const GraphPtr graph = Must(CutAtY(Parse(CountWhile(R"(
      limit = ReadVariableOp(v) dtype=int32
      go = Less(i, limit))"))));
  EXPECT_EQ(Must(RotateLoops(graph, /*keep_random_ops=*/false)), graph);
}

}  // namespace
}  // namespace tracefuse::testing
