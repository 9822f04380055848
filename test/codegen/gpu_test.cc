// Each kind of GPU kernel: that the planner chooses it, and that the simulator gets the right
// result from it. The other tests of this folder run on the simulator too.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "codegen/emit/jit.h"
#include "codegen/emit/lower.h"
#include "codegen/gpu/emit.h"
#include "codegen/gpu/simulated_block.h"
#include "graph/primitives/narrow_forms.h"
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

TEST(Gpu, SoftmaxIsOneKernel) {
  EXPECT_THAT(Checked([](Inputs& in) { return RowSoftmax(in.Floats({301, 77})); }),
              AllOf(HasSubstr("k0: reduce | map | reduce | map"), Not(HasSubstr("k1"))));
}

// `sizes` are the queries, the keys, the keys' features and the values'.
Value Attend(Inputs& in, DType dtype, const Dims& sizes, const Tensor* mask = nullptr) {
  const auto some = [&](Dims dims) { return in.Feed(in.Uniform(dtype, std::move(dims), -1, 1)); };
  const Value queries = some({2, sizes[0], sizes[2]});
  Value scores = prim::Dot(queries, prim::Transpose(some({2, sizes[1], sizes[2]}), {0, 2, 1}));
  if (mask != nullptr) scores = Op(kAdd, {scores, in.Feed(*mask)});
  const Value weights = RowSoftmax(scores);
  return prim::Dot(weights, some({2, sizes[1], sizes[3]}));
}

TEST(Gpu, AttentionIsOneKernelAtAnyLengthWithNoScoresInMemory) {
  for (const Dims& sizes : {Dims{41, 45, 20, 24}, Dims{9, 8300, 8, 8}, Dims{17, 130, 33, 150}}) {
    EXPECT_THAT(Checked([&](Inputs& in) { return Attend(in, DType::kFloat32, sizes); }, 1e-4),
                AllOf(HasSubstr("k0: attention"), HasSubstr("arena: 0"), Not(HasSubstr("k1"))));
  }
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    const Example example =
        MakeExample([&](Inputs& in) { return Values{Attend(in, dtype, {140, 70, 24, 40})}; });
    ExpectSimulatorMatchesEvaluator(example, 1e-2, /*tf32=*/true);
    EXPECT_THAT(Dump(example, CodeFormat::kPlan, /*tf32=*/true),
                AllOf(HasSubstr("k0: attention"), HasSubstr("tensor cores")));
  }
}

TEST(Gpu, AttentionGivesMaskedKeysNoWeightAndSpreadsWhatIsNotFinite) {
  // Row r hides its first 20r keys: none, more than one step's, and in the end all.
  Tensor mask(DType::kFloat32, {1, 9, 150});
  for (int i = 0; i < mask.size(); ++i)
    mask.mutable_elements<float>()[i] = i % 150 < i / 150 * 20 ? -INFINITY : 0;
  mask.mutable_elements<float>()[150 + 100] = NAN;
  mask.mutable_elements<float>()[2 * 150 + 100] = INFINITY;
  Checked([&](Inputs& in) { return Attend(in, DType::kFloat32, {9, 150, 8, 8}, &mask); });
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
      HasSubstr("in blocks of 128x128x16"));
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

TEST(Gpu, RoundingToTf32KeepsInfinities) {
  const Example example = MakeExample([](Inputs& in) {
    Tensor left = in.Whole(DType::kFloat32, {16, 16}, 1, 3);
    left.mutable_elements<float>()[0] = INFINITY;
    left.mutable_elements<float>()[16] = -INFINITY;
    const Value rows = in.Feed(left);
    return Values{prim::Dot(rows, in.Feed(in.Whole(DType::kFloat32, {16, 16}, 1, 3)))};
  });
  ExpectSimulatorMatchesEvaluator(example, 0, /*tf32=*/true);
}

TEST(Gpu, Float16ConvertsInOneInstruction) {
  const Example example = MakeExample([](Inputs& in) {
    return Values{Op(kTanh, {in.Feed(in.Uniform(DType::kFloat16, {999}, -1e-4, 1e-4))})};
  });
  ExpectSimulatorMatchesEvaluator(example);
  EXPECT_THAT(Dump(example, CodeFormat::kAssembly),
              AllOf(HasSubstr(".f32.f16"), HasSubstr("cvt.rn.f16.f32")));
}

TEST(Gpu, ADeepProductWithFewResultsIsCutIntoParts) {
  EXPECT_THAT(Checked([](Inputs& in) {
                const Value left = in.Floats({2, 20, 1100});
                return BiasRelu(in, prim::Dot(left, in.Floats({2, 1100, 24})));
              }),
              HasSubstr("k1: sum of parts+map"));
  EXPECT_THAT(Checked([](Inputs& in) {
                return SameConvolution(in.Floats({1, 5, 5, 136}), in.Weights({3, 3, 68, 24}), 1, 2);
              }),
              HasSubstr("sum of parts"));
}

TEST(Gpu, FourBitWeightsLieTwoToAByteAndWidenInRegistersForFewRows) {
  const auto product = [](int64_t rows) {
    return Checked([&](Inputs& in) {
      const Value numbers = Constant(in.Whole(DType::kUInt8, {192, 19}, 0, 15));
      const Value zeros = Constant(in.Whole(DType::kUInt8, {3, 19}, 0, 15));
      const Value weights = prim::InBlocks({numbers, in.Weights({3, 19}), zeros, 64}, 1);
      return prim::Dot(in.Floats({rows, 192}), weights);
    });
  };
  EXPECT_THAT(product(3), AllOf(HasSubstr("uint8[1824]"), HasSubstr("arena: 0")));
  EXPECT_THAT(product(40), AllOf(HasSubstr("uint8[1824]"), HasSubstr("k0: widen")));
}

TEST(Gpu, BytesAndHalvesWidenAsTheyAreMultiplied) {
  for (const DType dtype : {DType::kInt8, DType::kFloat16, DType::kBFloat16}) {
    const auto product = [&](int64_t rows) {
      return Checked([&](Inputs& in) {
        const Value weights = Constant(in.Uniform(dtype, {70, 37}, -100, 100));
        return prim::Dot(in.Floats({rows, 70}), prim::Convert(weights, DType::kFloat32));
      });
    };
    EXPECT_THAT(product(1), HasSubstr("arena: 0"));
    EXPECT_THAT(product(11), HasSubstr("k0: widen"));
  }
}

TEST(Gpu, LongRowsAreSortedInChunksThatMerge) {
  const auto sorted = [](int64_t keys, int64_t count) {
    return Checked(
        [&](Inputs& in) {
          Tensor all = in.Whole(DType::kInt32, {2, keys}, -300, 300);
          all.mutable_elements<int32_t>()[1] = INT32_MAX;  // It ties with a chunk's filling.
          return prim::ArgSort(in.Feed(all), count);
        },
        0);
  };
  EXPECT_THAT(sorted(700, 698), AllOf(HasSubstr("teams of 256"), Not(HasSubstr("merge"))));
  for (const int64_t count : {5, 3000, 4099}) EXPECT_THAT(sorted(4099, count), HasSubstr("merge"));
}

TEST(Gpu, ScansRunInChunksAndWarps) {
  const auto scanned = [](Dims dims, Combiner combiner) {
    return Checked(
        [&](Inputs& in) { return prim::Scan(Whole(in, DType::kInt32, dims), combiner, 1); }, 0);
  };
  EXPECT_THAT(scanned({11, 77}, Combiner::kAdd), HasSubstr("teams of 32"));
  EXPECT_THAT(scanned({2, 9001}, Combiner::kAdd), HasSubstr("k2: scan"));
  EXPECT_THAT(scanned({1, 8300, 3}, Combiner::kMax), HasSubstr("k4: scan"));
}

TEST(Gpu, AScatterSortsItsUpdatesAndTheLastReplacementWins) {
  for (const Combiner combiner : {Combiner::kAdd, Combiner::kMin, Combiner::kReplace}) {
    for (const Dims& size : {Dims{3, 2500, 1}, Dims{900, 300, 5}}) {
      EXPECT_THAT(Checked(
                      [&](Inputs& in) {
                        const Value table = Whole(in, DType::kFloat32, {size[0], size[2]});
                        const Value rows =
                            in.Feed(in.Whole(DType::kInt64, {size[1]}, -2, size[0] + 1));
                        return prim::Scatter(
                            table, rows, Whole(in, DType::kFloat32, {size[1], size[2]}), combiner);
                      },
                      0),
                  HasSubstr("sort"));
    }
  }
}

// Doubles x ten times. Its two checks fail on these trips.
Example CheckedLoop(int first_fails, int second_fails) {
  const auto number = [](int64_t n) { return Constant(Tensor::Scalar(n)); };
  const auto goes_on = [&](const Values& state) { return Op(kLess, {state[0], number(10)}); };
  const auto trip = [&](const Values& state) {
    prim::Check(Op(kNotEqual, {state[0], number(first_fails)}), state[0], "first at {}");
    prim::Check(Op(kNotEqual, {state[0], number(second_fails)}), state[0], "second at {}");
    return Values{Op(kAdd, {state[0], number(1)}), Op(kAdd, {state[1], state[1]})};
  };
  return MakeExample(
      [&](Inputs& in) { return prim::While({number(0), in.Floats({5})}, goes_on, trip); });
}

TEST(Gpu, ALoopWithKnownTripsHasNoTestAndReportsItsFirstFailure) {
  ExpectSimulatorMatchesEvaluator(CheckedLoop(10, 10));
  EXPECT_THAT(Dump(CheckedLoop(10, 10), CodeFormat::kPlan), HasSubstr("10 times"));
  const auto failure = [](const Example& example) {
    return std::string(RunCompiled(example, {.device = "cuda-sim"}).status().message());
  };
  EXPECT_EQ(failure(CheckedLoop(6, 3)), "second at 3");
  EXPECT_EQ(failure(CheckedLoop(4, 4)), "first at 4");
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
