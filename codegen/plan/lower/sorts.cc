// Sorts each row's positions by their keys. A few of the smallest come from a heap. Otherwise it is
// a radix sort, which keeps the order of equal keys as it goes from the lowest digit to the
// highest:
//
//   counts[d, digit d of key] += 1;  starts = the sums before each count
//   for each d, and each position p in the last order:  order[starts[d, digit d of keys[p]]++] = p
#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/fusion.h"

namespace tracefuse::plan {
namespace {

constexpr DType kInt = DType::kInt32;

class RadixSort {
 public:
  RadixSort(Fusion& fusion, Value keys)
      : fusion_(fusion),
        keys_(keys),
        length_(keys.dim(1)),
        bits_(length_ >= kLeastKeysForWideDigits ? 11 : 8),
        digits_(CeilDiv(int64_t{8} * SizeOf(keys.dtype()), bits_)),
        radix_(int64_t{1} << bits_) {}

  void Lower(BufferId result, int64_t count) {
    const BufferId starts = Starts(Counts());
    BufferId order = kNone;
    for (int64_t digit = 0; digit < digits_; ++digit) {
      const bool is_last = digit + 1 == digits_;
      const BufferId next = is_last ? result : fusion_.AddTemporary(kInt, keys_.dim(0) * length_);
      Place(digit, starts, order, next, is_last ? count : length_);
      order = next;
    }
  }

 private:
  // A stage that goes through each row in order.
  Stage& AddPass() {
    Stage& stage = fusion_.AddStage("sort");
    stage.loops = {stage.AddVar(keys_.dim(0))};
    stage.inner_loops = {stage.AddVar(length_)};
    stage.vars[stage.inner_loops[0]].ordered = true;
    fusion_.Limit(stage, stage.At(stage.loops), {fusion_.SizesOf(keys_)[0]});
    return stage;
  }

  // Adds one to the counter of the key at `position`, and gives its value before.
  ExprId Count(Stage& stage, BufferId counters, int64_t digit, const Index& position) {
    const Index row = stage.At(stage.loops[0]);
    const DType dtype = keys_.dtype();
    const auto op = [&](Primitive primitive, ExprId x, int64_t number) {
      return stage.Op(primitive, dtype, {x, stage.Literal(dtype, 1.0 * number)});
    };
    const ExprId key = stage.Load(dtype, fusion_.Stored(keys_), row * length_ + position);
    const ExprId shifted = op(Primitive::kShiftRight, key, digit * bits_);
    // The highest digit has the sign.
    const ExprId value = digit + 1 == digits_ ? op(Primitive::kAdd, shifted, radix_ / 2)
                                              : op(Primitive::kAnd, shifted, radix_ - 1);
    const Index address = (row * digits_ + digit) * radix_ + stage.Clamped(value, radix_);
    const ExprId before = stage.Load(kInt, counters, address);
    stage.stores.push_back(
        {counters, address, stage.Op(Primitive::kAdd, kInt, {before, stage.Literal(kInt, 1)})});
    return before;
  }

  BufferId Counts() {
    const Dims dims = {fusion_.SizesOf(keys_)[0], digits_ * radix_};
    const BufferId counts = fusion_.AddTemporary(kInt, ElementCount(Bounds(dims)));
    fusion_.AddMap("sort", counts, dims,
                   [](const Site& site) { return site.stage->Literal(kInt, 0); });
    Stage& stage = AddPass();
    for (int64_t digit = 0; digit < digits_; ++digit)
      Count(stage, counts, digit, stage.At(stage.inner_loops[0]));
    return counts;
  }

  BufferId Starts(BufferId counts) {
    const Dims dims = {fusion_.SizesOf(keys_)[0], digits_, radix_};
    const BufferId starts = fusion_.AddTemporary(kInt, ElementCount(Bounds(dims)));
    Stage& scan = fusion_.AddMap("sort", starts, dims, [&](const Site& site) {
      Stage& stage = *site.stage;
      const ExprId own = stage.Load(kInt, counts, Linearize(site.point, Bounds(dims)));
      return stage.Op(
          Primitive::kSub, kInt,
          {stage.Add({.kind = Expr::Kind::kRunning, .dtype = kInt, .operands = {own}}), own});
    });
    scan.inner_loops = {scan.loops.back()};
    scan.loops.pop_back();
    scan.vars[scan.inner_loops[0]].ordered = true;
    return starts;
  }

  // Fills the first `count` places of each row of `next`.
  void Place(int64_t digit, BufferId starts, BufferId order, BufferId next, int64_t count) {
    Stage& stage = AddPass();
    const Index row = stage.At(stage.loops[0]);
    const Index i = stage.At(stage.inner_loops[0]);
    const ExprId position = order == kNone
                                ? stage.Add({.kind = Expr::Kind::kIndex, .dtype = kInt, .index = i})
                                : stage.Load(kInt, order, row * length_ + i);
    const ExprId place =
        Count(stage, starts, digit, order == kNone ? i : stage.Clamped(position, length_));
    const ExprId is_wanted = count == length_ ? kNone
                                              : stage.Op(Primitive::kLess, DType::kBool,
                                                         {place, stage.Literal(kInt, 1.0 * count)});
    stage.stores.push_back({next, row * count + stage.Clamped(place, count), position, is_wanted});
  }

  Fusion& fusion_;
  Value keys_;
  int64_t length_;
  int64_t bits_;
  int64_t digits_;
  int64_t radix_;
};

}  // namespace

void LowerSort(Fusion& fusion, const Node& node, BufferId result) {
  const Value keys = node.input(0);
  const int64_t count = node.output().dim(1);
  if (!fusion.options().target.IsGpu() && keys.dim(1) >= kLeastRadixSortKeys &&
      count * kMostRadixKeysPerResult > keys.dim(1))
    return RadixSort(fusion, keys).Lower(result, count);
  Stage& stage = fusion.AddStage("sort");
  stage.kind = Stage::Kind::kSort;
  stage.loops = {stage.AddVar(keys.dim(0))};
  stage.inner_loops = stage.AddVars({keys.dim(1), count});
  const Index row = stage.At(stage.loops[0]);
  fusion.Limit(stage, {row}, {fusion.SizesOf(keys)[0]});
  const ExprId key = stage.Load(keys.dtype(), fusion.Stored(keys),
                                row * keys.dim(1) + stage.At(stage.inner_loops[0]));
  stage.stores.push_back({result, row * count + stage.At(stage.inner_loops[1]), key});
}

}  // namespace tracefuse::plan
