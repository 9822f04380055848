// What the runtime asks of the CUDA driver. This program links the stand-in, whose name is
// libcuda.so.1, so that is what the runtime finds on any machine.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "codegen/devices.h"
#include "codegen/library.h"
#include "graph/primitives/primitive_ops.h"
#include "test/codegen/cuda/stand_in/stand_in.h"
#include "test/support/scratch.h"

extern "C" int cuMemAlloc_v2(void** memory, size_t bytes);
extern "C" int cuMemFree_v2(void* memory);

namespace tracefuse {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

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

class Driver : public ::testing::Test {
 protected:
  void SetUp() override { controls_ = {}; }
  void TearDown() override { EXPECT_THAT(controls_.complaints, IsEmpty()); }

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

  int64_t Count(const char* call) const { return std::ranges::count(controls_.calls, call); }

  StandIn& controls_ = *StandInControls();
  float input_[kSide * kSide] = {};
  float output_[kSide * kSide] = {};
  int64_t calls_before_closing_ = 0;
};

TEST_F(Driver, UploadsWeightsOnceAndReplaysLaterCallsAsOneGraph) {
  ASSERT_TRUE(CompileAndRun(5).ok());
  EXPECT_EQ(Count("cuMemcpyHtoDAsync_v2"), 1 + 5);
  EXPECT_EQ(Count("cuGraphInstantiateWithFlags"), 1);
  EXPECT_EQ(Count("cuGraphLaunch"), 4);
  EXPECT_EQ(Count("cuStreamSynchronize"), 1 + 5);
  EXPECT_EQ(StandInLeaks(), 0);
}

TEST_F(Driver, AFailureOfAnyCallIsReportedAndLeaksNothing) {
  ASSERT_TRUE(CompileAndRun(3).ok());
  const int64_t calls = calls_before_closing_;
  for (int call = 0; call < calls; ++call) {
    controls_ = {.failing_call = call};
    EXPECT_THAT(std::string(CompileAndRun(3).message()), HasSubstr("CUDA_ERROR_UNKNOWN"))
        << controls_.calls[call];
    EXPECT_THAT(controls_.complaints, IsEmpty()) << controls_.calls[call];
    ASSERT_EQ(StandInLeaks(), 0) << controls_.calls[call];
  }
}

TEST_F(Driver, EachCommonCauseHasItsOwnMessage) {
  EXPECT_THAT(FailureOf("cuInit", 100), HasSubstr("finds no GPU"));
  EXPECT_THAT(FailureOf("cuInit", 34), HasSubstr("no NVIDIA driver"));
  EXPECT_THAT(FailureOf("cuModuleLoadData", 222), HasSubstr("driver is too old"));
  EXPECT_THAT(FailureOf("cuMemAlloc_v2", 2), HasSubstr("too little free memory"));
  controls_.compute_capability = 7;
  EXPECT_THAT(FailureOf("", 0), HasSubstr("GPU is too old"));
}

TEST_F(Driver, BuffersOnTheDeviceAreUsedWhereTheyAre) {
  const auto executable = MakeCompiler({.device = "cuda"}).value()->Compile(Model()).value();
  void* memory = nullptr;
  cuMemAlloc_v2(&memory, 3 * sizeof input_);
  char* start = static_cast<char*>(memory);
  controls_ = {};
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(executable->Run({start}, {start + sizeof input_}).ok());
  EXPECT_THAT(controls_.calls, Not(Contains("cuMemcpyHtoDAsync_v2")));
  EXPECT_EQ(Count("cuGraphLaunch"), 1);
  // The graph holds the old addresses.
  ASSERT_TRUE(executable->Run({start}, {start + 2 * sizeof input_}).ok());
  EXPECT_EQ(Count("cuGraphLaunch"), 1);
  EXPECT_THAT(std::string(executable->Run({start + 4}, {output_}).message()), HasSubstr("aligned"));
  EXPECT_THAT(controls_.complaints, IsEmpty());
  cuMemFree_v2(memory);
  controls_ = {};
}

TEST_F(Driver, ALibraryCarriesItsPtxAndSaysWhyItCannotStart) {
  const testing::Scratch scratch;
  const std::string folder = scratch.Path("out");
  ASSERT_TRUE(WriteLibrary({LibraryModel{{Model(), {"x"}, {"y"}}}}, {.device = "cuda"},
                           {.name = "net", .folder = folder})
                  .ok());
  void* library = dlopen((folder + "/libnet.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto create = reinterpret_cast<int (*)(int, void**)>(dlsym(library, "net_create"));
  const auto run = reinterpret_cast<int (*)(void*, float**, float**)>(dlsym(library, "net_run"));
  const auto error = reinterpret_cast<const char* (*)(void*)>(dlsym(library, "net_error"));
  const auto destroy = reinterpret_cast<void (*)(void*)>(dlsym(library, "net_destroy"));

  void* context = nullptr;
  ASSERT_EQ(create(0, &context), 0) << error(nullptr);
  float* buffers[] = {input_, output_};
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(run(context, &buffers[0], &buffers[1]), 0) << error(context);
  destroy(context);
  EXPECT_THAT(controls_.modules, Contains(HasSubstr(".target sm_80")));
  EXPECT_EQ(Count("cuGraphLaunch"), 1);
  EXPECT_EQ(StandInLeaks(), 0);

  controls_.failing_name = "cuInit";
  controls_.failure = 100;
  EXPECT_NE(create(0, &context), 0);
  EXPECT_THAT(error(nullptr), HasSubstr("finds no GPU"));
}

}  // namespace
}  // namespace tracefuse
