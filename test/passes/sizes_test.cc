// Graphs whose sizes depend on data, compiled as a whole, and entry points that share state.
#include <dlfcn.h>

#include "absl/strings/str_replace.h"
#include "codegen/cpu_compiler.h"
#include "test/support/run_graph.h"
#include "test/support/scratch.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

Module ModuleOf(const std::string& text) {
  Module module{.graph = Must(CutAtY(Parse(text))), .output_names = {"y"}};
  for (const Value& input : module.graph->parameters) {
    module.inputs.push_back({input.type()});
    module.input_names.push_back(input.node()->name());
  }
  return module;
}

absl::StatusOr<Tensor> RunWhole(const std::string& text, int32_t n,
                                const std::vector<std::string>& dims = {}) {
  TRACEFUSE_ASSIGN_OR_RETURN(const WholeGraph whole,
                             LowerWhole(ModuleOf(Cat(kNumbers, text)), {}, {.dims = dims}));
  const AnySizeProgram program(whole,
                               Must(Must(MakeCpuCompiler({.verify = true}))->Compile(whole.graph)));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto results, program.Run({Int(n)}, nullptr));
  return results[0];
}

Tensor Ints(Dims dims, const std::vector<int32_t>& values) {
  return Tensor::Of(std::move(dims), values);
}

// Collects the squares that are below n, in `state`.
std::string Squares(const std::string& state, const std::string& append, const std::string& y) {
  return Cat("state = ", state,
             "\nloop = While(zero, n, state) cond=@test body=@step T=types[int32,int32,",
             state.starts_with("Const") ? "int32" : "variant", "]\ny = ", y, R"(
    function test(i, n, state)
      square = Mul(i, i)
      more = Less(square, n)
    return more
    function step(i, n, state)
      one = Const() value=int32[]{1}
      zero = Const() value=int32[]{0}
      square = Mul(i, i)
      row = Pack(square)
      next = AddV2(i, one)
      longer = )",
             append, "\nreturn next, n, longer");
}

TEST(DataSizes, ALoopsResultGrowsUpToTheUsersBound) {
  const std::string stack = "TensorListStack(loop:2, any) element_dtype=int32";
  for (const std::string& graph :
       {Squares("Const() value=int32[0]{}", "ConcatV2(state, row, zero)", "Identity(loop:2)"),
        Squares("EmptyTensorList(any, any) element_dtype=int32",
                "TensorListPushBack(state, square) element_dtype=int32", stack),
        Squares("TensorListReserve(any, one) element_dtype=int32",
                "TensorListSetItem(state, i, square) element_dtype=int32 "
                "resize_if_index_out_of_bounds=true",
                stack)}) {
    EXPECT_THAT(RunWhole(graph, 10).status().ToString(), HasSubstr("--dim 'loop=")) << graph;
    EXPECT_EQ(Must(RunWhole(graph, 10, {"loop=0..5"})), Ints({4}, {0, 1, 4, 9})) << graph;
    EXPECT_EQ(Must(RunWhole(graph, 25, {"loop=0..5"})), Ints({5}, {0, 1, 4, 9, 16})) << graph;
    EXPECT_FALSE(RunWhole(graph, 26, {"loop=0..5"}).ok()) << graph;
  }
}

TEST(DataSizes, ALoopThatCountsItsTripsBoundsItsList) {
  const std::string graph =
      absl::StrReplaceAll(Squares("EmptyTensorList(any, any) element_dtype=int32",
                                  "TensorListPushBack(state, square) element_dtype=int32",
                                  "TensorListStack(loop:2, any) element_dtype=int32"),
                          {{"return more",
                            "most = Const() value=int32[]{3}\n early = Less(i, most)\n both = "
                            "LogicalAnd(early, more)\n return both"}});
  EXPECT_EQ(Must(RunWhole(graph, 2)), Ints({2}, {0, 1}));
  EXPECT_EQ(Must(RunWhole(graph, 99)), Ints({3}, {0, 1, 4}));
}

TEST(DataSizes, AnOpThatItsInputBoundsNeedsNoRange) {
  const std::string x = "x = Const() value=int32[6]{3,9,1,7,5,8}\n";
  EXPECT_EQ(Must(RunWhole(x + "y = TopKV2(x, n)", 2)), Ints({2}, {9, 8}));
  EXPECT_FALSE(RunWhole(x + "y = TopKV2(x, n)", 7).ok());
  const std::string reshape = x + "shape = Pack(n, any)\n y = Reshape(x, shape)";
  EXPECT_EQ(Must(RunWhole(reshape, 3)), Ints({3, 2}, {3, 9, 1, 7, 5, 8}));
  EXPECT_FALSE(RunWhole(reshape, 4).ok());
}

TEST(DataSizes, SortedSegmentsTakeTheUsersBound) {
  const std::string graph =
      "x = Const() value=int32[3]{-4,-2,6}\n ids = Pack(zero, zero, n)\n y = SegmentMax(x, ids)";
  EXPECT_EQ(Must(RunWhole(graph, 2, {"y=0..4"})), Ints({3}, {-2, 0, 6}));
  EXPECT_FALSE(RunWhole(graph, -1, {"y=0..4"}).ok());
}

TEST(EntryPoints, OneSeesWhatAnotherWrites) {
  std::vector<EntryPoint> entries;
  for (const auto& [name, nodes] :
       {std::pair("predict", "w = ReadVariableOp(v) dtype=int32\n y = Mul(w, n)"),
        {"set", "write = AssignVariableOp(v, n)\n y = Neg(n, ^write)"}}) {
    entries.push_back(
        {ModuleOf(Cat(kNumbers, "v = VarHandleOp() dtype=int32 shared_name='v'\n", nodes)),
         {},
         name});
    entries.back().module.read_variable = [](const Node&) { return Int(10); };
  }
  const Scratch scratch;
  Must(CompileLibrary(entries, {}, {.name = "net", .folder = scratch.Path("out")}));
  void* library = dlopen(scratch.Path("out/libnet.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr);
  void* context = nullptr;
  ASSERT_EQ(reinterpret_cast<int (*)(int, void**)>(dlsym(library, "net_create"))(1, &context), 0);
  const auto run = [&](int entry, int32_t n) -> std::optional<int32_t> {
    using Run = int (*)(void*, int, const int64_t*, int32_t**, int32_t**);
    int32_t y = 0;
    int32_t* buffers[] = {&n, &y};
    if (reinterpret_cast<Run>(dlsym(library, "net_run_entry"))(context, entry, nullptr, buffers,
                                                               buffers + 1) != 0)
      return std::nullopt;
    return y;
  };
  EXPECT_EQ(run(0, 2), 20);
  EXPECT_EQ(run(1, 7), -7);
  EXPECT_EQ(run(0, 2), 14);
  EXPECT_EQ(run(2, 2), std::nullopt);
  reinterpret_cast<void (*)(void*)>(dlsym(library, "net_destroy"))(context);
  dlclose(library);
}

}  // namespace
}  // namespace tracefuse::testing
