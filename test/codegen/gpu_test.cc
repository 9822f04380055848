// Each kind of GPU kernel: that the planner chooses it, and that the simulator gets the right
// result from it. The other tests of this folder run on the simulator too.
#include <gmock/gmock.h>

#include <cstdlib>

#include "codegen/emit/jit.h"
#include "codegen/emit/lower.h"
#include "codegen/gpu/emit.h"
#include "codegen/gpu/simulated_block.h"
#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using enum Primitive;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Dump(const Example& example, CodeFormat format, bool tf32 = false) {
  return DumpCode(example.graph, {.device = "cuda", .tf32 = tf32}, format).value();
}

// Checks the result, and returns the plan.
std::string Checked(const std::function<Value(Inputs&)>& build, double tolerance = 1e-5) {
  const Example example = MakeExample([&](Inputs& in) { return Values{build(in)}; });
  ExpectSimulatorMatchesEvaluator(example, tolerance);
  return Dump(example, CodeFormat::kPlan);
}

Value Whole(Inputs& in, DType dtype, Dims dims) {
  return in.Feed(in.Whole(dtype, std::move(dims), -3, 3));
}

TEST(Gpu, ElementwiseWorkMovesWholeVectorsAndKeepsItsRounding) {
  const Example example = MakeExample([](Inputs& in) {
    const Value square = Op(kMul, {in.Floats({40, 68}), in.Floats({40, 68})});
    return Values{Op(kAdd, {square, Op(kAbs, {square})})};
  });
  ExpectSimulatorMatchesEvaluator(example);
  EXPECT_THAT(Dump(example, CodeFormat::kAssembly),
              AllOf(HasSubstr("ld.global.nc.v4"), HasSubstr("st.global.v4"), HasSubstr("mul.rn")));
}

TEST(Gpu, RowsAreReducedByNeighboursAndColumnsBySpacedThreads) {
  const auto sum = [](Dims dims, int axis) {
    return Checked([&](Inputs& in) {
      return prim::Reduce(Whole(in, DType::kInt64, dims), Combiner::kAdd, {axis});
    });
  };
  EXPECT_THAT(sum({37, 131}, 1), HasSubstr("teams of 32 adjacent"));
  EXPECT_THAT(sum({3, 2050}, 1), HasSubstr("teams of 256 adjacent"));
  EXPECT_THAT(sum({300, 45}, 0), HasSubstr("teams of 32 spaced"));
  EXPECT_THAT(sum({70001}, 0), HasSubstr("partial"));
}

TEST(Gpu, SoftmaxAndAttentionAreOneKernelEach) {
  EXPECT_THAT(Checked([](Inputs& in) { return RowSoftmax(in.Floats({301, 77})); }),
              AllOf(HasSubstr("k0: reduce | map | reduce | map"), Not(HasSubstr("k1"))));
  EXPECT_THAT(Checked([](Inputs& in) {
                const Value keys = prim::Transpose(in.Floats({3, 45, 20}), {0, 2, 1});
                return prim::Dot(RowSoftmax(prim::Dot(in.Floats({3, 41, 20}), keys)),
                                 in.Floats({3, 45, 24}));
              }),
              AllOf(HasSubstr("| product\n"), HasSubstr("k0: product |"), Not(HasSubstr("k1"))));
}

TEST(Gpu, OnlyATransposeOfTheLastAxisGoesThroughSharedMemory) {
  const auto turned = [](Dims permutation) {
    return Checked([&](Inputs& in) {
      return BiasRelu(in, prim::Transpose(in.Floats({9, 45, 70}), permutation));
    });
  };
  EXPECT_THAT(turned({0, 2, 1}), HasSubstr("transposing"));
  EXPECT_THAT(turned({1, 0, 2}), Not(HasSubstr("transposing")));
}

TEST(Gpu, ProductsOfEveryLayoutAreTiledWithTheirEpilogue) {
  for (const Dims& size : {Dims{53, 41, 75}, Dims{132, 40, 68}}) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      EXPECT_THAT(Checked([&](Inputs& in) {
                    const auto matrix = [&](int64_t a, int64_t b, bool turn) {
                      return turn ? prim::Transpose(in.Floats({b, a}), {1, 0}) : in.Floats({a, b});
                    };
                    const Value left = matrix(size[0], size[1], transposed & 1);
                    return BiasRelu(in, prim::Dot(left, matrix(size[1], size[2], transposed & 2)));
                  }),
                  AllOf(HasSubstr("k0: product+map"), HasSubstr("in blocks of")));
    }
  }
  EXPECT_THAT(
      Checked([](Inputs& in) { return prim::Dot(in.Floats({1500, 20}), in.Floats({20, 1400})); }),
      HasSubstr("in blocks of 128x128x8"));
}

TEST(Gpu, ProductsOfWideElementsClaimNoMoreAlignmentThanTheirTilesHave) {
  for (DType dtype : {DType::kFloat64, DType::kInt64}) {
    const auto product = [&](Inputs& in) {
      const Value left = Whole(in, dtype, {700, 4});
      return prim::Dot(left, Whole(in, dtype, {4, 900}));
    };
    EXPECT_THAT(Checked(product, 0), HasSubstr("in blocks of 64x64"));
  }
}

TEST(Gpu, APaddedConvolutionNeedsNoOtherBuffer) {
  EXPECT_THAT(Checked([](Inputs& in) {
                return SameConvolution(in.Floats({2, 9, 11, 8}), in.Weights({3, 3, 8, 20}), 2);
              }),
              AllOf(HasSubstr("arena: 0 bytes"), HasSubstr("along the depth by")));
}

TEST(Gpu, TensorCoresTakeHalfPrecisionAndFloat32OnlyOnRequest) {
  for (DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const Dims& size : {Dims{12, 37, 70}, Dims{70, 72, 44}}) {
      const Example example = MakeExample([&](Inputs& in) {
        const Value left = Whole(in, dtype, {size[0], size[1]});
        return Values{prim::Dot(left, Whole(in, dtype, {size[1], size[2]}))};
      });
      ExpectSimulatorMatchesEvaluator(example, 0, /*tf32=*/true);
      EXPECT_THAT(Dump(example, CodeFormat::kAssembly, /*tf32=*/true), HasSubstr("mma.sync"));
      EXPECT_EQ(Dump(example, CodeFormat::kPlan).find("tensor cores") == std::string::npos,
                dtype == DType::kFloat32);
    }
  }
}

TEST(Gpu, ABlockSortsARowThatFitsItsSharedMemory) {
  const auto sorted = [](int64_t keys) {
    return Checked(
        [&](Inputs& in) { return prim::ArgSort(Whole(in, DType::kInt32, {3, keys}), keys - 2); });
  };
  EXPECT_THAT(sorted(700), HasSubstr("teams of 256"));
  EXPECT_THAT(sorted(5000), Not(HasSubstr("teams")));
}

TEST(Gpu, OnlyAModelThatNeedsLibdeviceAsksForIt) {
  setenv("CUDA_HOME", "/nowhere", 1);
  const auto ptx = [](DType dtype) {
    const Example example =
        MakeExample([&](Inputs& in) { return Values{Op(kExp, {Whole(in, dtype, {9})})}; });
    return DumpCode(example.graph, {.device = "cuda"}, CodeFormat::kAssembly).status();
  };
  EXPECT_TRUE(ptx(DType::kFloat32).ok());
  EXPECT_THAT(std::string(ptx(DType::kFloat64).message()),
              HasSubstr("/nowhere/nvvm/libdevice/libdevice.10.bc"));
}

// Runs one block of a kernel that writes a number per thread.
absl::StatusOr<std::vector<int32_t>> RunBlock(const std::function<ir::Value()>& number,
                                              gpu::ThreadOrder order) {
  ir::Module module(plan::GpuTarget());
  ir::DefineKernel("kernel", 1, [&](const ir::Values& pointers) {
    const ir::Value value = number();
    Store(Offset(pointers[0], DType::kInt32, ir::ThreadId()), value);
  });
  const std::string object = Compile(module, ir::Output::kSimulation).value();
  const ir::LoadedCode code =
      ir::LoadObjects({object}, {"kernel"}, gpu::SimulatorSymbols()).value();
  std::vector<int32_t> numbers(plan::kGpuBlockThreads);
  void* pointer = numbers.data();
  void* parameter = &pointer;
  TRACEFUSE_RETURN_IF_ERROR(
      SimulateLaunch(reinterpret_cast<gpu::SimulatedKernel>(code.addresses[0]), &parameter, 1,
                     std::ssize(numbers) * 4, order));
  return numbers;
}

TEST(Simulator, ShowsAMissingBarrierAndOneThatNotAllThreadsReach) {
  using enum gpu::ThreadOrder;
  const auto reverse = [](const std::function<void()>& wait) {
    return [=] {
      Store(Offset(ir::SharedMemory(), DType::kInt32, ir::ThreadId()), ir::ThreadId());
      wait();
      return Load(Offset(ir::SharedMemory(), DType::kInt32, 255 - ir::ThreadId()), DType::kInt32);
    };
  };
  EXPECT_EQ(RunBlock(reverse(ir::Barrier), kAscending).value()[5], 250);
  EXPECT_EQ(RunBlock(reverse(ir::Barrier), kAscending),
            RunBlock(reverse(ir::Barrier), kDescending));
  EXPECT_NE(RunBlock(reverse([] {}), kAscending), RunBlock(reverse([] {}), kDescending));
  EXPECT_THAT(
      std::string(RunBlock(reverse([] { If(ir::ThreadId() < 64, ir::Barrier); }), kAscending)
                      .status()
                      .message()),
      HasSubstr("part ways"));
}

TEST(Simulator, ShowsAMisalignedVector) {
  const auto load_at = [](int element) {
    const auto load = [&] {
      const ir::Value place = Offset(ir::SharedMemory(), DType::kInt32, ir::ThreadId() * element);
      const ir::Value run = LoadAligned(place, DType::kInt32, 4);
      return Extract(run, 0) ^ Extract(run, 3);
    };
    return RunBlock(load, gpu::ThreadOrder::kAscending).status();
  };
  EXPECT_TRUE(load_at(4).ok());
  EXPECT_THAT(std::string(load_at(2).message()), HasSubstr("misaligned"));
}

}  // namespace
}  // namespace tracefuse::testing
