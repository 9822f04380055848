// What a call asks of the CUDA driver.
#include "codegen/devices.h"
#include "graph/base/status.h"
#include "test/codegen/cuda/driver_fixture.h"

namespace tracefuse {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Ne;
using ::testing::Pair;

constexpr int kSide = 24;

// Two products with constant weights, and a check of the input.
GraphPtr Model() {
  Builder builder;
  const Value x = builder.Parameter({DType::kFloat32, Dims{kSide, kSide}});
  Tensor weights(DType::kFloat32, {kSide, kSide});
  weights.mutable_elements<float>()[1] = 1;
  const Value corner = prim::Reshape(prim::Slice(x, {0, 0}, {1, 1}, {1, 1}), {});
  prim::Check(prim::Elementwise(Primitive::kEqual, {corner, corner}),
              Constant(Tensor::Scalar(int64_t{0})), "NaN");
  return builder.Finish({prim::Dot(prim::Dot(x, Constant(weights)), Constant(weights))}).value();
}

std::unique_ptr<Executable> Compiled(GraphPtr graph = Model(), const char* device = "cuda") {
  return MakeCompiler({.device = device}).value()->Compile(std::move(graph)).value();
}

class Call : public Driver {
 protected:
  absl::Status CompileAndRun(int calls) {
    TRACEFUSE_ASSIGN_OR_RETURN(const auto compiler, MakeCompiler({.device = "cuda"}));
    TRACEFUSE_ASSIGN_OR_RETURN(const auto executable, compiler->Compile(Model()));
    for (int i = 0; i < calls; ++i) TRACEFUSE_RETURN_IF_ERROR(executable->Run({input_}, {output_}));
    calls_before_closing_ = std::ssize(controls_.calls);
    return absl::OkStatus();
  }

  std::string FailureOf(const char* call, int error) {
    controls_.failing_name = call;
    controls_.failure = error;
    return std::string(CompileAndRun(1).message());
  }

  float input_[kSide * kSide] = {};
  float output_[kSide * kSide] = {};
  int64_t calls_before_closing_ = 0;
};

TEST_F(Call, UploadsWeightsOnceAndReplaysLaterCallsAsAGraphOnEachSideOfTheCheck) {
  ASSERT_TRUE(CompileAndRun(5).ok());
  EXPECT_EQ(Count("cuMemcpyHtoDAsync_v2"), 1 + 5);
  EXPECT_EQ(Count("cuGraphInstantiateWithFlags"), 2);
  EXPECT_EQ(Count("cuGraphLaunch"), 2 * 4);
  EXPECT_EQ(Count("cuCtxSynchronize"), 0);
}

TEST_F(Call, AFailureOfAnyCallOutsideACaptureIsReportedAndLeaksNothing) {
  ASSERT_TRUE(CompileAndRun(2).ok());
  const std::vector<std::string> calls(controls_.calls.begin(),
                                       controls_.calls.begin() + calls_before_closing_);
  bool is_capturing = false;
  for (int call = 0; call < std::ssize(calls); ++call) {
    is_capturing = calls[call] == "cuStreamBeginCapture_v2" ||
                   (is_capturing && calls[call] != "cuGraphLaunch");
    controls_ = {.failing_call = call};
    const absl::Status status = CompileAndRun(2);
    EXPECT_EQ(status.ok(), is_capturing) << calls[call];
    EXPECT_THAT(std::string(status.message()), HasSubstr(is_capturing ? "" : "CUDA_ERROR_UNKNOWN"));
    EXPECT_THAT(controls_.complaints, IsEmpty()) << calls[call];
    ASSERT_EQ(StandInLeaks(), 0) << calls[call];
  }
}

TEST_F(Call, AFailedCaptureFallsBackToLaunchesAndIsNotTriedAgain) {
  ASSERT_TRUE(CompileAndRun(1).ok());
  const int64_t launches = Count("cuLaunchKernel");
  for (const char* call : {"cuStreamEndCapture", "cuGraphInstantiateWithFlags"}) {
    controls_ = {.failing_name = call, .failure = 901};
    ASSERT_TRUE(CompileAndRun(4).ok());
    EXPECT_EQ(Count("cuStreamBeginCapture_v2"), 2);
    EXPECT_EQ(Count("cuGraphLaunch"), 0);
    EXPECT_EQ(Count("cuLaunchKernel"), (4 + 1) * launches);
  }
}

TEST_F(Call, EachCommonCauseHasItsOwnMessage) {
  EXPECT_THAT(FailureOf("cuInit", 100), HasSubstr("finds no GPU"));
  EXPECT_THAT(FailureOf("cuInit", 34), HasSubstr("no NVIDIA driver"));
  EXPECT_THAT(FailureOf("cuModuleLoadDataEx", 222), HasSubstr("driver is too old"));
  EXPECT_THAT(FailureOf("cuMemAlloc_v2", 2), HasSubstr("too little free memory"));
  controls_.compute_capability = 7;
  EXPECT_THAT(FailureOf("", 0), HasSubstr("GPU is too old"));
}

TEST_F(Call, ShowsTheLogOfTheDriversCompiler) {
  controls_.jit_log = "ptxas application ptx input, line 9; error : Unknown symbol";
  EXPECT_THAT(FailureOf("cuModuleLoadDataEx", 218), HasSubstr(controls_.jit_log));
}

TEST_F(Call, BuffersOnTheDeviceAreUsedWhereTheyAreOrElseCopiedThere) {
  const auto executable = Compiled();
  char* start = OnDevice(3 * sizeof input_);
  Forget();
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(executable->Run({start}, {start + sizeof input_}).ok());
  EXPECT_EQ(Count("cuMemcpyHtoDAsync_v2") + Count("cuMemcpyDtoDAsync_v2"), 0);
  EXPECT_EQ(Count("cuGraphLaunch"), 2);
  // The graphs hold the old addresses.
  ASSERT_TRUE(executable->Run({start}, {start + 2 * sizeof input_}).ok());
  EXPECT_EQ(Count("cuGraphLaunch"), 2);
  ASSERT_TRUE(executable->Run({start + 4}, {start + sizeof input_ + 4}).ok());
  EXPECT_EQ(Count("cuMemcpyDtoDAsync_v2"), 2);
}

TEST_F(Call, RunsOnTheDeviceThatIsNamedAndRefusesAnothersMemory) {
  const auto executable = Compiled(Model(), "cuda:1");
  EXPECT_EQ(controls_.device, 1);
  EXPECT_TRUE(executable->Run({OnDevice(sizeof input_, 1)}, {output_}).ok());
  Forget();
  EXPECT_THAT(std::string(executable->Run({OnDevice(sizeof input_, 0)}, {output_}).message()),
              HasSubstr("is on GPU 0"));
  EXPECT_EQ(Count("cuLaunchKernel"), 0);
  EXPECT_THAT(std::string(MakeCompiler({.device = "cuda:2"}).status().message()),
              HasSubstr("no GPU with the index 2"));
}

TEST_F(Call, WithoutAStreamItWaitsForAllThatMayWriteItsBuffers) {
  const auto executable = Compiled();
  Forget();
  // The driver refuses while another thread captures a graph.
  controls_.failing_name = "cuCtxSynchronize";
  controls_.failure = 900;
  controls_.failing_times = 2;
  ASSERT_TRUE(executable->Run({OnDevice(sizeof input_)}, {output_}).ok());
  EXPECT_EQ(Count("cuCtxSynchronize"), 3);
  EXPECT_LT(First("cuCtxSynchronize"), First("cuLaunchKernel"));
}

TEST_F(Call, WithAStreamItIsOrderedOnBothSidesAndReturnsAfterItsLastCheck) {
  const auto executable = Compiled();
  void* stream = Stream();
  Forget();
  ASSERT_TRUE(
      executable->RunOnStream({OnDevice(sizeof input_)}, {OnDevice(sizeof output_)}, stream).ok());
  EXPECT_THAT(controls_.orders, ElementsAre(Pair(stream, Ne(stream)), Pair(Ne(stream), stream)));
  EXPECT_LT(First("cuStreamWaitEvent"), First("cuLaunchKernel"));
  EXPECT_EQ(Count("cuCtxSynchronize"), 0);
  EXPECT_EQ(Count("cuStreamSynchronize"), 1);
  EXPECT_EQ(controls_.calls[First("cuStreamSynchronize") + 1], "cuLaunchKernel");
}

TEST_F(Call, NoKernelHasMoreParametersThanPtxAllows) {
  constexpr int kInputs = 700;
  Builder builder;
  Value sum = builder.Parameter({DType::kFloat32, Dims{4}});
  for (int i = 1; i < kInputs; ++i)
    sum = prim::Elementwise(Primitive::kAdd, {sum, builder.Parameter({DType::kFloat32, Dims{4}})});
  const std::vector<const void*> inputs(kInputs, input_);
  EXPECT_TRUE(Compiled(builder.Finish({sum}).value())->Run(inputs, {output_}).ok());
  EXPECT_EQ(Count("cuLaunchKernel"), 2);
}

TEST_F(Call, FlushesDenormalsInLibdeviceToo) {
  Builder builder;
  const Value x = builder.Parameter({DType::kFloat32, Dims{4}});
  const GraphPtr graph = builder.Finish({prim::Elementwise(Primitive::kPow, {x, x})}).value();
  const auto executable = MakeCompiler({.device = "cuda"}).value()->Compile(graph);
  if (absl::IsNotFound(executable.status())) GTEST_SKIP() << "there is no CUDA Toolkit";
  EXPECT_THAT(controls_.modules[0], HasSubstr("fma.rn.ftz.f32"));
  EXPECT_THAT(controls_.modules[0], ::testing::Not(HasSubstr("fma.rn.f32")));
}

TEST_F(Call, RoundsToTf32WithTheInstructionThatKeepsInfinities) {
  ASSERT_TRUE(MakeCompiler({.device = "cuda", .tf32 = true}).value()->Compile(Model()).ok());
  EXPECT_THAT(controls_.modules, ::testing::Contains(HasSubstr("cvt.rna.tf32.f32")));
}

}  // namespace
}  // namespace tracefuse
