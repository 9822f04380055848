// Ops that order and search.
#include <algorithm>
#include <bit>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// Signed integers in the order of `x`. The zeros tie, and a NaN is the greatest.
Value OrderKeys(const Value& x) {
  if (x.dtype() == DType::kUInt64) return prim::Bitcast(x, DType::kInt64) ^ INT64_MIN;
  if (!IsFloat(x.dtype())) return AsIndices(x);
  const bool wide = x.dtype() == DType::kFloat64;
  const Value bits =
      prim::Bitcast(Cast(x, ComputeDType(x.dtype())), wide ? DType::kInt64 : DType::kInt32);
  const int64_t greatest = wide ? INT64_MAX : INT32_MAX;
  return Select(IsNan(x), greatest, Select(bits < 0, -(bits & greatest), bits));
}

Types TopKShape(Op op) {
  const int64_t k = op.inputs.size() > 1 ? KnownSize(op[1], "k") : op.attrs.Int("k");
  if (!HasRankAtLeast(op[0], 1)) return Types(2);
  Require(op[0].dim(-1) == kUnknownDim || MayBeAtMost(k, op[0].dim(-1)), "cannot take the top ",
          Dim(k), " of ", op[0].shape());
  return Types(2, {.shape = With(op[0].dims(), -1, k)});
}

Value Rows(const Value& x) {
  return prim::Reshape(x, {ElementCount(Part(x.dims(), 0, -1)), x.dim(-1)});
}

// A binary search in each row of `sorted`, for the place before, or after, the equal elements.
Value Search(const Value& sorted, const Value& values, bool after) {
  const int64_t n = sorted.dim(1);
  // A step may pass the end by almost as much again.
  Value passed = Full(2 * Most(n) > INT32_MAX ? DType::kInt64 : DType::kInt32, values.dims(), 0);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(Most(n))); step > 0; step /= 2) {
    const Value next = passed + step;
    const Value element = GatherInRows(sorted, Minimum(next, n) - 1);
    passed = Select((next <= n) & (after ? ~(values < element) : element < values), next, passed);
  }
  return passed;
}

}  // namespace

void RegisterSortingOps(OpLibrary& ops) {
  const OpDefiner top_k =
      ops.Define(
             "TopKV2(input: T, static k: Tk) -> values: T, indices: index_type; T: real, Tk: "
             "integer, "
             "index_type: integer = int32, sorted = true")
          .Shape(TopKShape)
          .Lower([](Op op) {
            for (const DType dtype : {op.types[1].dtype, DType::kInt32}) {
              RequireFits(Most(op[0].dim(-1)) - 1, dtype, "the last index");
            }
            prim::CheckAtMost(op.dims().back(), op[0].dim(-1), "there are too few elements");
            const Value rows = Rows(op[0]);
            const Value order = prim::ArgSort(~OrderKeys(rows), op.dims().back());
            return Values{prim::Reshape(GatherInRows(rows, order), op.dims()),
                          Cast(prim::Reshape(order, op.dims()), op.types[1].dtype)};
          })
          .Gradient(ByDecomposition)
          .Batch(batching::Leading(1, {0}))
          .VariableDims();
  ops.Define("TopK(input: T) -> values: T, indices: int32; T: real, k: int, sorted = true")
      .Like(top_k);
  const OpDefiner in_top_k =
      ops.Define("InTopKV2(predictions: float32, targets: T, k: T) -> precision: bool; T: index")
          .Shape([](Op op) -> Shape {
            return Dims{MergeDims(WithRank(op[0], 2)[0], WithRank(op[1], 1)[0], "the batch sizes")};
          })
          .NoGradient()
          .VariableDims()
          .Lower([](Op op) {
            const Value is_target =
                Equal(Positions(op[0].dims(), 1, op[1].dtype()), ExpandDims(op[1], 1));
            const Value better =
                Sum(Cast(op[0] > Sum(Select(is_target, op[0], 0), 1, true), op[1].dtype()), 1);
            const Value within = op.inputs.size() > 2 ? better < op[2] : better < op.attrs.Int("k");
            return within & Any(is_target, 1) & All(IsFinite(op[0]), 1);
          })
          .Batch(batching::Folded({0, 1}));
  ops.Define("InTopK(predictions: float32, targets: T) -> precision: bool; T: index, k: int")
      .Like(in_top_k);
  for (const bool after : {false, true}) {
    ops.Define(
           after ? "UpperBound" : "LowerBound",
           "(sorted_inputs: T, values: T) -> output: out_type; T: real, out_type: index = int32")
        .Shape([](Op op) -> Shape {
          return Dims{MergeDims(WithRank(op[0], 2)[0], WithRank(op[1], 2)[0], "the batch sizes"),
                      op[1].dim(1)};
        })
        .NoGradient()
        .Lower([after](Op op) {
          RequireFits(op[0].dim(1), op.dtype(), "the last place");
          return Cast(Search(op[0], op[1], after), op.dtype());
        })
        .Batch(batching::Folded({0, 1}))
        .VariableDims();
  }
  ops.Define("Bucketize(input: T) -> output: int32; T: real, boundaries: floats")
      .Shape(SameShape)
      .Elementwise()
      .NoGradient()
      .Lower([](Op op) {
        const auto& boundaries = op.attrs.Get<std::vector<float>>("boundaries");
        Require(std::ranges::is_sorted(boundaries), "the boundaries must ascend");
        const DType dtype = op[0].dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
        const Value table = Cast(Tensor::Of({1, std::ssize(boundaries)}, boundaries), dtype);
        return prim::Reshape(Search(table, Reshape(Cast(op[0], dtype), {1, -1}), true), op.dims());
      });
}

}  // namespace tracefuse
