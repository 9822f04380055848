// Calls, branches, loops and lists, from a stored graph to its result.
#include "passes/partition/cluster.h"
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

bool NeedsHost(const std::string& graph) { return !CheckNeedsNoHost(*OptimizeText(graph)).ok(); }

TEST(Prune, ListsEveryUnsupportedOpThatIsNeeded) {
  const std::string error =
      ErrorOf(RunText(Cat(kNumbers, "a = Foo(n)\n y = Bar(a)\n b = Baz(y)"), {Int(1)}));
  EXPECT_THAT(error, AllOf(HasSubstr("Foo, as in node 'a'"), HasSubstr("Bar, as in node 'y'"),
                           Not(HasSubstr("Baz"))));
}

TEST(Prune, CountsTheInputsOfANodeWhoseAttrIsFaulty) {
  for (const char* op : {"Merge", "Switch", "Enter", "Exit", "LoopCond", "Identity"}) {
    EXPECT_THAT(ErrorOf(RunText(Cat(kNumbers, "y = ", op, "() f=@absent"), {Int(1)})),
                AllOf(HasSubstr("'y'"), HasSubstr("but has 0")));
  }
}

TEST(Prune, FeedingATensorCutsOffWhatIsAboveIt) {
  const Model model = Parse(Cat(kNumbers, "a = Foo(n)\n y = Neg(a) T=int32"));
  const Binding binding = Must(Bind(model, {.inputs = {"a:0"}}));
  ASSERT_EQ(binding.inputs.size(), 1);
  EXPECT_EQ(binding.inputs[0].type.dtype, DType::kInt32);
  EXPECT_EQ(OpsOf(*Must(Cut(model, binding))), "Neg");
}

TEST(Prune, KeepsAnAssertionBehindAControlEdge) {
  const std::string graph = Cat(kNumbers, R"(
    small = Less(n, three)
    text = Const() value=string[]{'overheated'}
    check = Assert(small, text)
    y = Identity(n, ^check))");
  EXPECT_EQ(Must(RunText(graph, {Int(2)})), Int(2));
  EXPECT_THAT(ErrorOf(RunText(graph, {Int(3)})), HasSubstr("overheated"));
}

TEST(Calls, AreInlinedWithoutWhatOnlyAnUnreadResultNeeds) {
  const std::string graph = Cat(kNumbers, R"(
    y = twice(n)
    function twice(a)
      sum = AddV2(a, a)
      odd = Unheard(a)
    return sum, odd)");
  EXPECT_EQ(OpsOf(*OptimizeText(graph)), "AddV2");
}

TEST(Calls, RefuseRecursionAndExplosion) {
  EXPECT_THAT(
      ErrorOf(RunText(Cat(kNumbers, "y = f(n)\n function f(a)\n b = f(a)\n return b"), {Int(1)})),
      HasSubstr("calls itself"));
  std::string graph = Cat(kNumbers, "y = f40(n)\n function f0(a)\n return a\n");
  for (int i = 1; i <= 40; ++i)
    graph += Cat("function f", i, "(a)\n b = f", i - 1, "(a)\n c = f", i - 1, "(b)\n return c\n");
  EXPECT_THAT(ErrorOf(RunText(graph, {Int(1)})), HasSubstr("exceeds the limit"));
}

TEST(Branches, OneThatCannotFitTheShapesFailsOnlyWhenTaken) {
  const std::string graph = Cat(kNumbers, R"(
    y = If(n, n) Tout=types[int32] then_branch=@bad else_branch=@good
    function bad(a)
      dims = Const() value=int32[1]{7}
      misfit = Reshape(a, dims)
    return misfit
    function good(a)
    return a)");
  EXPECT_EQ(Must(RunText(graph, {Int(0)})), Int(0));
  EXPECT_THAT(ErrorOf(RunText(graph, {Int(1)})), HasSubstr("misfit"));
  EXPECT_FALSE(NeedsHost(graph));
}

TEST(Loops, StateThatNothingReadsIsNotComputed) {
  const std::string graph = Cat(kNumbers, R"(
    loop = While(zero, n, zero) T=types[int32,int32,int32] cond=@test body=@step
    y = Identity(loop:1)
    function test(i, x, log)
      limit = Const() value=int32[]{2}
      less = Less(i, limit)
    return less
    function step(i, x, log)
      one = Const() value=int32[]{1}
      next = AddV2(i, one)
      square = Mul(x, x)
      longer = Unheard(log, x)
    return next, square, longer)");
  EXPECT_EQ(Must(RunText(graph, {Int(3)})), Int(81));
}

TEST(Functionalize, ConditionalsInARowMayShareAPredicate) {
  const std::string graph = Cat(kNumbers, R"(
    p = Less(n, three)
    s = Switch(n, p)
    up = AddV2(s:1, one)
    down = Neg(s)
    m = Merge(up, down)
    t = Switch(m, p)
    square = Mul(t:1, t:1)
    y = Merge(t, square))");
  EXPECT_EQ(Must(RunText(graph, {Int(2)})), Int(9));
  EXPECT_EQ(Must(RunText(graph, {Int(5)})), Int(-5));
  EXPECT_FALSE(NeedsHost(graph));
}

// Writes i * n at each i below `limit`, as TensorFlow 1 spells it.
std::string MultiplesInAnArray(const std::string& array, const std::string& limit) {
  return Cat(kNumbers, "array = ", array, "\n limit = Enter(", limit,
             R"() frame_name='f' is_constant=true
    handle = Enter(array) frame_name='f' is_constant=true
    scale = Enter(n) frame_name='f' is_constant=true
    i0 = Enter(zero) frame_name='f'
    flow0 = Enter(array:1) frame_name='f'
    i = Merge(i0, i2)
    flow = Merge(flow0, flow2)
    less = Less(i, limit)
    go = LoopCond(less)
    i1 = Switch(i, go)
    flow1 = Switch(flow, go)
    pivot = Identity(i1:1)
    step = Const(^pivot) value=int32[]{1}
    next = AddV2(pivot, step)
    item = Mul(pivot, scale)
    written = TensorArrayWriteV3(handle, pivot, item, flow1:1)
    i2 = NextIteration(next)
    flow2 = NextIteration(written)
    done = Exit(flow1)
    size = TensorArraySizeV3(array, done)
    all = Range(zero, size, one)
    y = TensorArrayGatherV3(array, all, done) dtype=int32)");
}

TEST(Functionalize, ALoopOverAnArrayIsOneNativeLoop) {
  const std::string graph = MultiplesInAnArray("TensorArrayV3(three) dtype=int32", "three");
  EXPECT_EQ(Must(RunText(graph, {Int(5)})), Tensor::Of<int32_t>({3}, {0, 5, 10}));
  EXPECT_THAT(OpsOf(*OptimizeText(graph)), HasSubstr("While"));
  EXPECT_FALSE(NeedsHost(graph));
}

TEST(Lists, AWritePastTheEndFails) {
  EXPECT_THAT(
      ErrorOf(RunText(MultiplesInAnArray("TensorArrayV3(three) dtype=int32", "n"), {Int(4)})),
      HasSubstr("written"));
}

TEST(Lists, ConcatenationGivesAnElementThatIsNotSetItsStatedLength) {
  const auto joined = [](const char* leading_dims) {
    return Must(RunText(Cat(kNumbers, "lengths = Const() value=", leading_dims, R"(
      item = Const() value=int32[2]{7,8}
      empty = TensorListReserve(any, three) element_dtype=int32
      list = TensorListSetItem(empty, one, item)
      y = TensorListConcatV2(list, any, lengths) element_dtype=int32)"),
                        {}))
        .ToInts();
  };
  EXPECT_EQ(joined("int64[1]{1}"), (Dims{0, 7, 8, 0, 0}));
  EXPECT_EQ(joined("int64[3]{0,2,1}"), (Dims{7, 8, 0}));
  EXPECT_EQ(joined("int64[0]{}"), (Dims{0, 0, 7, 8, 0, 0}));
}

TEST(Lists, OneThatGrowsWithDataRunsOnTheHost) {
  const std::string graph =
      MultiplesInAnArray("TensorArrayV3(zero) dtype=int32 dynamic_size=true", "n");
  EXPECT_EQ(Must(RunText(graph, {Int(4)})), Tensor::Of<int32_t>({4}, {0, 4, 8, 12}));
  EXPECT_TRUE(NeedsHost(graph));
}

TEST(Lists, OneThatGrowsAConstantNumberOfTimesIsUnrolled) {
  const std::string graph =
      MultiplesInAnArray("TensorArrayV3(zero) dtype=int32 dynamic_size=true", "three");
  EXPECT_EQ(Must(RunText(graph, {Int(2)})), Tensor::Of<int32_t>({3}, {0, 2, 4}));
  EXPECT_FALSE(NeedsHost(graph));
}

TEST(Lists, GiveTheSameDenseAndOnTheHost) {
  const std::string list = Cat(kNumbers, R"(
    rows = Const() value=int32[3,2]{1,2,3,4,5,6}
    row = Const() value=int32[2]{7,8}
    none = Const() value=int64[0]{}
    order = Const() value=int32[3]{2,0,1}
    made = TensorListFromTensor(rows, any) element_dtype=int32
    list = TensorListSetItem(made, n, row)
  )");
  const auto ints = [](Dims dims, const std::vector<int32_t>& values) {
    return Tensor::Of(std::move(dims), values);
  };
  const std::string stack = "\n y = TensorListStack(l, any)";
  const std::pair<std::string, Tensor> cases[] = {
      {"y = TensorListGetItem(list, n, any)", ints({2}, {7, 8})},
      {"y = TensorListGather(list, order, any)", ints({3, 2}, {5, 6, 1, 2, 7, 8})},
      {"y = TensorListConcatV2(list, any, none)", ints({6}, {1, 2, 7, 8, 5, 6})},
      {"y = TensorListLength(list)", Int(3)},
      {"l = TensorListPushBack(list, row)" + stack, ints({4, 2}, {1, 2, 7, 8, 5, 6, 7, 8})},
      {"l = TensorListPopBack(list, any)" + stack, ints({2, 2}, {1, 2, 7, 8})},
      {"l = TensorListResize(list, one)" + stack, ints({1, 2}, {1, 2})},
      {"l = TensorListScatterIntoExistingList(list, rows, order)" + stack,
       ints({3, 2}, {3, 4, 5, 6, 1, 2})},
      {"l = TensorListScatterV2(rows, order, any, any)" + stack, ints({3, 2}, {3, 4, 5, 6, 1, 2})},
      {"r = TensorListReserve(any, three)\n l = TensorListSetItem(r, n, row)" + stack,
       ints({3, 2}, {0, 0, 7, 8, 0, 0})},
      {"e = EmptyTensorList(any, any)\n l = TensorListPushBack(e, row)" + stack,
       ints({1, 2}, {7, 8})},
  };
  for (const auto& [nodes, expected] : cases) {
    std::string text = list;
    for (const std::string& line : Words(nodes, "\n")) {
      const bool is_typed =
          !absl::StrContains(line, "Length") && !absl::StrContains(line, "Resize");
      text += line + (is_typed ? " element_dtype=int32\n" : "\n");
    }
    const std::vector<Tensor> inputs(
        absl::StrContains(nodes, "(list") || absl::StrContains(nodes, ", n,") ? 1 : 0, Int(1));
    EXPECT_EQ(Must(RunText(text, inputs)), expected) << nodes;
    EXPECT_EQ(Must(RunText(text, inputs, {{.disabled_passes = {"densify-lists"}}})), expected)
        << nodes;
    EXPECT_FALSE(NeedsHost(text)) << nodes;
  }
}

}  // namespace
}  // namespace tracefuse::testing
