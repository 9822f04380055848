// Scans, sorts and transposes, at sizes on both sides of each algorithm's threshold.
#include <gmock/gmock.h>

#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

TEST(Scans, CarryTheirTotalsAcrossVectorsAndNotAcrossRows) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    Values results;
    for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kInt8, DType::kInt64}) {
      for (const Dims& dims : {Dims{5, 7}, {3, 29}, {2, 40'003}})
        results.push_back(prim::Scan(in.Feed(in.Whole(dtype, dims, -9, 9)),
                                     dims[0] == 3 ? Combiner::kMax : Combiner::kAdd, 1));
    }
    return results;
  }));
}

TEST(Sorts, KeepEqualKeysInOrderWhateverTheirSignAndWidth) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    const auto keys = [&](DType dtype, Dims dims, int64_t scale) {
      std::vector<int64_t> values(ElementCount(dims));
      for (int64_t& value : values) value = in.Between(-100, 100) * scale + in.Between(0, 1);
      return in.Feed(Tensor::FromInts(dtype, std::move(dims), values));
    };
    return Values{prim::ArgSort(keys(DType::kInt32, {3, 200}, 21'474'836), 200),
                  prim::ArgSort(keys(DType::kInt32, {2, 4100}, 21'474'836), 1000),
                  prim::ArgSort(keys(DType::kInt64, {2, 100}, INT64_MAX / 101), 99),
                  prim::ArgSort(keys(DType::kInt64, {1, 4096}, INT64_MAX / 101), 4096),
                  prim::ArgSort(keys(DType::kInt32, {37, 3}, 0), 3),
                  prim::ArgSort(keys(DType::kInt32, {5, 45}, 1), 7),
                  prim::ArgSort(keys(DType::kInt32, {2, 500}, 3), 5)};
  }));
}

TEST(Interleaving, ShortRowsAreWrittenManyAtATime) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    Values results;
    for (const auto& [dtype, count] : {std::pair(DType::kFloat32, 2),
                                       {DType::kUInt8, 3},
                                       {DType::kInt64, 4},
                                       {DType::kBool, 3}}) {
      Values parts(count);
      for (Value& part : parts)
        part = in.Feed(in.Whole(dtype, {3, 67, 1}, 0, dtype == DType::kBool ? 1 : 99));
      results.push_back(prim::Concat(parts, 2));
      results.push_back(
          prim::Transpose(prim::Reshape(prim::Concat(parts, 0), {count, 201}), {1, 0}));
    }
    return results;
  }));
}

TEST(Padding, VectorsLieInsideAcrossAndOutsideTheEdges) {
  ExpectMatchesEvaluator(MakeExample([](Inputs& in) {
    Values results;
    for (const DType dtype : {DType::kUInt8, DType::kFloat16, DType::kFloat32, DType::kBool})
      results.push_back(
          prim::Pad(in.Feed(in.Whole(dtype, {3, 101}, 0, 1)), Scalar(dtype, 1), {1, 37}, {2, 3}));
    return results;
  }));
}

TEST(Transposes, TurnBlocksInRegistersWithAnyRemainder) {
  const Example example = MakeExample([](Inputs& in) {
    Values results;
    for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kUInt8}) {
      for (const Dims& dims : {Dims{3, 67, 21}, {1, 13, 5}, {1, 300, 259}})
        results.push_back(prim::Transpose(in.Feed(in.Whole(dtype, dims, 0, 200)), {0, 2, 1}));
    }
    return results;
  });
  EXPECT_THAT(PlanOf(example), HasSubstr("transposing blocks of 8"));
  ExpectMatchesEvaluator(example);
}

}  // namespace
}  // namespace tracefuse::testing
