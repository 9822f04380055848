// Sorts each row's positions by their keys. A few of the smallest come from a heap, and in a short
// row each key counts those before it. Otherwise it is a radix sort, which keeps the order of equal
// keys as it goes from the lowest digit to the highest:
//
//   counts[d, digit d of key] += 1;  starts = the sums before each count
//   for each d, and each position p in the last order:  order[starts[d, digit d of keys[p]]++] = p
#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/fusion.h"
#include "codegen/plan/lower/gpu.h"

namespace tracefuse::plan {
namespace {

constexpr DType kInt = DType::kInt32;

// A stage that goes through each row in order.
Stage& AddPass(Fusion& fusion, const Value& keys) {
  Stage& stage = fusion.AddStage("sort");
  stage.loops = {stage.AddVar(keys.dim(0))};
  stage.inner_loops = {stage.AddVar(keys.dim(1))};
  stage.vars[stage.inner_loops[0]].ordered = true;
  fusion.Limit(stage, stage.At(stage.loops), {fusion.SizesOf(keys)[0]});
  return stage;
}

// Has a pass store `position` at `place` in its row of `order`, whose rows keep the first `count`.
void AddPlace(Stage& pass, BufferId order, int64_t count, ExprId place, ExprId position) {
  const ExprId is_wanted =
      count == pass.extent(pass.inner_loops[0])
          ? kNone
          : pass.Op(Primitive::kLess, DType::kBool, {place, pass.Literal(kInt, 1.0 * count)});
  pass.stores.push_back(
      {order, pass.At(pass.loops[0]) * count + pass.Clamped(place, count), position, is_wanted});
}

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
    Stage& stage = AddPass(fusion_, keys_);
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
    Stage& stage = AddPass(fusion_, keys_);
    const Index row = stage.At(stage.loops[0]);
    const Index i = stage.At(stage.inner_loops[0]);
    const ExprId position = order == kNone
                                ? stage.Add({.kind = Expr::Kind::kIndex, .dtype = kInt, .index = i})
                                : stage.Load(kInt, order, row * length_ + i);
    const ExprId place =
        Count(stage, starts, digit, order == kNone ? i : stage.Clamped(position, length_));
    AddPlace(stage, next, count, place, position);
  }

  Fusion& fusion_;
  Value keys_;
  int64_t length_;
  int64_t bits_;
  int64_t digits_;
  int64_t radix_;
};

void LowerByRanks(Fusion& fusion, const Value& keys, int64_t count, BufferId result) {
  const int64_t length = keys.dim(1);
  const Dims sizes = {fusion.SizesOf(keys)[0], length};
  const BufferId ranks = fusion.AddTemporary(kInt, keys.dim(0) * length);
  fusion.AddMap("sort", ranks, sizes, [&](const Site& site) {
    Stage& stage = *site.stage;
    const auto key = [&](const Index& position) {
      return stage.Load(keys.dtype(), fusion.Stored(keys), site.point[0] * length + position);
    };
    const auto number = [&](const Index& position) {
      return stage.Add({.kind = Expr::Kind::kIndex, .dtype = kInt, .index = position});
    };
    const auto test = [&](Primitive op, ExprId a, ExprId b) {
      return stage.Op(op, DType::kBool, {a, b});
    };
    const ExprId own = key(site.point[1]);
    const auto precedes = [&](const Index& other) {
      const ExprId wins_tie = test(Primitive::kAnd, test(Primitive::kEqual, key(other), own),
                                   test(Primitive::kLess, number(other), number(site.point[1])));
      return stage.Convert(test(Primitive::kOr, test(Primitive::kLess, key(other), own), wins_tie),
                           kInt);
    };
    const VarId other = stage.AddVar(length);
    return stage.Add({.kind = Expr::Kind::kReduce,
                      .dtype = kInt,
                      .operands = {precedes(stage.At(other))},
                      .vars = {other}});
  });
  Stage& stage = AddPass(fusion, keys);
  const Index row = stage.At(stage.loops[0]);
  const Index i = stage.At(stage.inner_loops[0]);
  AddPlace(stage, result, count, stage.Load(kInt, ranks, row * length + i),
           stage.Add({.kind = Expr::Kind::kIndex, .dtype = kInt, .index = i}));
}

}  // namespace

void LowerSort(Fusion& fusion, const Node& node, BufferId result) {
  const Value keys = node.input(0);
  const int64_t count = node.output().dim(1);
  if (fusion.options().target.IsGpu()) {
    return AddGpuSort(fusion, fusion.Stored(keys), {fusion.SizesOf(keys)[0], keys.dim(1)}, count,
                      result);
  }
  if (count * kMostRadixKeysPerResult > keys.dim(1)) {
    if (keys.dim(1) <= kMostRankedKeys) return LowerByRanks(fusion, keys, count, result);
    return RadixSort(fusion, keys).Lower(result, count);
  }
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
