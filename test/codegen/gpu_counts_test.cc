// What the simulator counts, and the counts that guard the GPU kernels' speed.
#include <gmock/gmock.h>

#include "codegen/gpu/access_counter.h"
#include "codegen/gpu/occupancy.h"
#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum Primitive;

// One request, in which each lane is `stride` bytes after the one before.
GpuCounts Strided(int stride, int bytes, bool is_shared) {
  std::vector<gpu::Access> accesses;
  for (int lane = 0; lane < 32; ++lane)
    accesses.push_back({nullptr, static_cast<uintptr_t>(lane * stride), bytes, lane, is_shared});
  GpuCounts counts;
  gpu::CountRequests(accesses, counts);
  return counts;
}

TEST(GpuCounts, BanksServe128BytesAtOnceAndBroadcast) {
  EXPECT_EQ(Strided(4, 4, true).bank_conflicts, 0);
  EXPECT_EQ(Strided(0, 4, true).bank_conflicts, 0);
  EXPECT_EQ(Strided(8, 4, true).bank_conflicts, 1);
  EXPECT_EQ(Strided(128, 4, true).bank_conflicts, 31);
  EXPECT_EQ(Strided(132, 4, true).bank_conflicts, 0);
  EXPECT_EQ(Strided(16, 16, true).bank_conflicts, 0);
  EXPECT_EQ(Strided(64, 16, true).bank_conflicts, 4 * 3);
}

TEST(GpuCounts, SectorsHold32Bytes) {
  EXPECT_EQ(Strided(4, 4, false).loads.sectors, 4);
  EXPECT_EQ(Strided(16, 4, false).loads.sectors, 16);
  EXPECT_EQ(Strided(16, 4, false).loads.least_sectors, 4);
}

TEST(GpuCounts, RegistersOrSharedMemoryBoundTheOccupancy) {
  EXPECT_EQ(gpu::Occupancy(32, 0), 1);
  EXPECT_EQ(gpu::Occupancy(33, 0), 0.75);
  EXPECT_EQ(gpu::Occupancy(128, 0), 0.25);
  EXPECT_EQ(gpu::Occupancy(32, 48 << 10), 0.375);
}

// Of the first kernel.
GpuCounts CountsOf(const std::function<Value(Inputs&)>& build, bool tf32 = false) {
  const Example example = MakeExample([&](Inputs& in) { return Values{build(in)}; });
  const auto executable =
      MakeCompiler({.device = "cuda-sim", .tf32 = tf32}).value()->Compile(example.graph).value();
  std::vector<const void*> inputs;
  for (const Tensor& argument : example.arguments) inputs.push_back(argument.data());
  Tensor result(example.graph->results[0].dtype(), example.graph->results[0].dims());
  std::vector<KernelLaunch> launches;
  EXPECT_TRUE(executable->Run(inputs, {result.mutable_data()}, &launches).ok());
  const GpuCounts counts = executable->kernels()[0].counts.value();
  EXPECT_EQ(counts.spilled_bytes, 0);
  return counts;
}

TEST(GpuCounts, ProductsOfEveryLayoutHaveNoBankConflict) {
  for (const auto [dtype, tf32] :
       {std::pair{DType::kFloat32, false}, {DType::kFloat32, true}, {DType::kFloat16, false}}) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      const int64_t rows = transposed % 3 == 0 ? 1024 : 32;
      const auto product = [&](Inputs& in) {
        const auto matrix = [&](int64_t a, int64_t b, bool turn) {
          const Value x = in.Feed(in.Whole(dtype, turn ? Dims{b, a} : Dims{a, b}, -3, 3));
          return turn ? prim::Transpose(x, {1, 0}) : x;
        };
        const Value left = matrix(rows, 96, transposed & 1);
        return prim::Dot(left, matrix(96, 256, transposed & 2));
      };
      const GpuCounts counts = CountsOf(product, tf32);
      SCOPED_TRACE(::testing::Message() << dtype << " " << tf32 << " " << transposed);
      EXPECT_GT(counts.shared_requests, 0);
      EXPECT_EQ(counts.bank_conflicts, 0);
      EXPECT_EQ(counts.loads.sectors, counts.loads.least_sectors);
      ExpectSimulatorMatchesEvaluator(MakeExample([&](Inputs& in) { return Values{product(in)}; }),
                                      0, tf32);
    }
  }
}

TEST(GpuCounts, AttentionHasNoBankConflict) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    const GpuCounts counts = CountsOf([&](Inputs& in) {
      const auto some = [&] { return in.Feed(in.Uniform(dtype, {2, 128, 32}, -1, 1)); };
      const Value keys = prim::Transpose(some(), {0, 2, 1});
      const Value weights = RowSoftmax(prim::Dot(some(), keys));
      return prim::Dot(weights, some());
    });
    EXPECT_GT(counts.shared_requests, 0);
    EXPECT_EQ(counts.bank_conflicts, 0) << dtype;
  }
}

TEST(GpuCounts, MapsReductionsScansAndTransposesTouchNoSpareSector) {
  const std::function<Value(Value)> kinds[] = {
      [](Value x) { return Op(kTanh, {x}); },
      [](Value x) { return prim::Reduce(x, Combiner::kAdd, {0}); },
      [](Value x) { return prim::Reduce(x, Combiner::kAdd, {1}); },
      [](Value x) { return prim::Scan(x, Combiner::kAdd, 1); },
      [](Value x) { return prim::Transpose(x, {1, 0}); },
      RowSoftmax};
  for (const auto& kind : kinds) {
    const GpuCounts counts = CountsOf([&](Inputs& in) { return kind(in.Floats({64, 256})); });
    SCOPED_TRACE(&kind - kinds);
    EXPECT_GT(counts.loads.requests, 0);
    EXPECT_EQ(counts.loads.sectors, counts.loads.least_sectors);
    EXPECT_EQ(counts.stores.sectors, counts.stores.least_sectors);
    EXPECT_EQ(counts.bank_conflicts, 0);
  }
}

}  // namespace
}  // namespace tracefuse::testing
