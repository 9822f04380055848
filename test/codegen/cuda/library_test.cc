// What a library for a GPU asks of the CUDA driver.
#include "codegen/library.h"

#include <dlfcn.h>

#include "graph/base/size.h"
#include "graph/base/status.h"
#include "test/codegen/cuda/driver_fixture.h"
#include "test/support/scratch.h"

namespace tracefuse {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// y = x * x, or with state: y = x * s, and s = s + s.
WholeGraph Square(const Dims& dims, bool has_state = false) {
  Builder builder;
  const Value x = builder.Parameter({DType::kFloat32, dims});
  if (!has_state)
    return {builder.Finish({prim::Elementwise(Primitive::kMul, {x, x})}).value(), {"x"}, {"y"}};
  const Value s = builder.Parameter({DType::kFloat32, dims});
  const Values results = {prim::Elementwise(Primitive::kMul, {x, s}),
                          prim::Elementwise(Primitive::kAdd, {s, s})};
  return {builder.Finish(results).value(),
          {"x"},
          {"y"},
          {{.name = "s", .initial = Tensor::Full(DType::kFloat32, dims, 7)}}};
}

class Library : public Driver {
 protected:
  void Open(const std::vector<LibraryModel>& models) {
    const std::string folder = scratch_.Path("out");
    const auto written =
        WriteLibrary(models, {.device = "cuda"}, {.name = "net", .folder = folder});
    ASSERT_TRUE(written.ok()) << written.status();
    library_ = dlopen((folder + "/libnet.so").c_str(), RTLD_NOW);
    ASSERT_NE(library_, nullptr) << dlerror();
    ASSERT_EQ(Do("create", 0, &context_), 0) << Do<const char*>("error", nullptr);
    Forget();
  }
  void TearDown() override {
    if (library_ != nullptr) Do<void>("destroy", context_);
    Driver::TearDown();
  }

  template <typename Result = int, typename... Arguments>
  Result Do(const char* function, Arguments... arguments) {
    void* address = dlsym(library_, Cat("net_", function).c_str());
    return reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...);
  }

  void* context_ = nullptr;
  float numbers_[2][64] = {};
  void* host_[2] = {numbers_[0], numbers_[1]};

 private:
  testing::Scratch scratch_;
  void* library_ = nullptr;
};

TEST_F(Library, CarriesItsPtxAndSaysWhyItCannotStart) {
  ASSERT_NO_FATAL_FAILURE(Open({{Square({5})}}));
  EXPECT_EQ(Do("run", context_, &host_[0], &host_[1]), 0);
  EXPECT_THAT(controls_.modules, Contains(HasSubstr(".target sm_80")));

  const void* const no_options[8] = {};
  void* other = nullptr;
  ASSERT_EQ(Do("create_on", 1, &no_options[0], &other), 0);
  EXPECT_EQ(controls_.device, 1);
  Do<void>("destroy", other);
  controls_.failing_name = "cuInit";
  controls_.failure = 100;
  EXPECT_NE(Do("create", 0, &other), 0);
  EXPECT_THAT(Do<const char*>("error", nullptr), HasSubstr("finds no GPU"));
}

TEST_F(Library, ADynamicBatchTakesRowsOfAnySizeOnTheDeviceInFewLaunches) {
  const auto for_batch = [](int64_t batch) -> GraphOr { return Square({batch, 3}).graph; };
  ASSERT_NO_FATAL_FAILURE(Open({{.whole = Square({1, 3}), .for_batch = for_batch}}));
  for (const auto [batch, launches] : {std::pair<size_t, int>{3, 2}, {7, 3}, {4096, 1}}) {
    void* buffers[] = {OnDevice(batch * 12), OnDevice(batch * 12)};
    Forget();
    EXPECT_EQ(Do("run_batch", context_, batch, &buffers[0], &buffers[1]), 0)
        << Do<const char*>("error", context_);
    EXPECT_EQ(Count("cuLaunchKernel"), launches);
  }
}

TEST_F(Library, ItsStateStaysOnTheDeviceAndACallOnAStreamNeverWaits) {
  ASSERT_NO_FATAL_FAILURE(Open({{Square({4}, /*has_state=*/true)}}));
  void* buffers[] = {OnDevice(16), OnDevice(16)};
  Do<void>("set_stream", context_, nullptr);
  for (int i = 0; i < 3; ++i) ASSERT_EQ(Do("run", context_, &buffers[0], &buffers[1]), 0);
  for (const char* call : {"cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize",
                           "cuCtxSynchronize", "cuEventSynchronize"})
    EXPECT_EQ(Count(call), 0) << call;

  float state[4] = {1, 2, 3, 4};
  float seen[4] = {};
  Do<void>("set_state", context_, &state[0]);
  Do<void>("get_state", context_, &seen[0]);
  EXPECT_THAT(seen, ElementsAre(1, 2, 3, 4));
  Do<void>("reset", context_);
  Do<void>("get_state", context_, &seen[0]);
  EXPECT_THAT(seen, ElementsAre(7, 7, 7, 7));
}

TEST_F(Library, ReadsOnlyWhatAnInputHoldsAtTheSizesOfACall) {
  const int64_t length = VariableDim("length", 1, 20);
  ASSERT_NO_FATAL_FAILURE(
      Open({{.whole = PassSizes(Square({length, 3}), {length}).value(), .name = "sized"},
            {.whole = Square({5}), .name = "fixed"}}));
  const int64_t size = 7;
  EXPECT_EQ(Do("run_entry", context_, 0, &size, &host_[0], &host_[1]), 0);
  EXPECT_EQ(Do("run_entry", context_, 1, nullptr, &host_[0], &host_[1]), 0);
  EXPECT_THAT(controls_.uploads, ElementsAre(7 * 3 * 4, sizeof size, 5 * 4));
}

}  // namespace
}  // namespace tracefuse
