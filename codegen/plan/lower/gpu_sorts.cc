// Sorts and scatters of any length in parallel, without atomics, so that results repeat exactly.
//
// Blocks sort a row's chunks. Pairs of sorted runs then merge, until one is left: each key finds
// its place by a binary search in the other run. A top-k keeps only the first k of every run.
//
// A scatter sorts its updates by their rows, and each row of the table then reduces its own.
#include <bit>

#include "codegen/plan/gpu_model.h"
#include "codegen/plan/lower/gpu.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::plan {
namespace {

using enum Primitive;
constexpr DType kInt = DType::kInt32;

ExprId Number(Stage& stage, const Index& index, DType dtype = kInt) {
  return stage.Add({.kind = Expr::Kind::kIndex, .dtype = dtype, .index = index});
}

// How many of `count` sorted elements pass a test that holds for all before the first that fails.
ExprId CountPassing(Stage& stage, int64_t count, absl::FunctionRef<ExprId(const Index&)> passes) {
  ExprId passed = stage.Literal(kInt, 0);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(count)); step > 0; step /= 2) {
    const ExprId more = stage.Op(
        kMin, kInt, {stage.Op(kAdd, kInt, {passed, Number(stage, step)}), Number(stage, count)});
    const Index last = stage.Clamped(stage.Op(kSub, kInt, {more, Number(stage, 1)}), count);
    passed = stage.Select(passes(last), more, passed);
  }
  return passed;
}

class MergeSort {
 public:
  MergeSort(Fusion& fusion, BufferId keys, DimsView sizes)
      : fusion_(fusion),
        keys_(keys),
        dtype_(fusion.program().buffers[keys].dtype),
        row_size_(sizes[0]),
        rows_(Most(sizes[0])),
        length_(sizes[1]) {}

  void Add(int64_t count, BufferId result) {
    auto runs =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(length_, kGpuMostBlockSortedKeys)));
    const int64_t chunk = CeilDiv(length_, runs);
    int64_t kept = std::min(count, chunk);
    const auto next_buffer = [&] {
      return runs == 1 ? result : fusion_.AddTemporary(kInt, rows_ * runs * kept);
    };
    BufferId order = next_buffer();
    SortChunks(runs, chunk, kept, order);
    // A block gives positions within its chunk.
    for (int64_t spacing = chunk; runs > 1; spacing = 0) {
      const Dims from = {rows_, runs /= 2, 2, kept};
      kept = std::min(count, 2 * kept);
      const BufferId merged = next_buffer();
      Merge(order, from, spacing, kept, merged);
      order = merged;
    }
  }

 private:
  // Chunks are filled up with the largest key. Having the latest positions, that ends up last.
  ExprId Key(Stage& stage, const Index& row, const Index& position) const {
    const ExprId exists = stage.Within(position, length_);
    return stage.Select(exists, stage.Load(dtype_, keys_, row * length_ + position, exists),
                        stage.Identity(dtype_, Combiner::kMin));
  }

  void SortChunks(int64_t runs, int64_t chunk, int64_t kept, BufferId order) {
    Stage& stage = fusion_.AddStage("sort");
    stage.kind = Stage::Kind::kSort;
    stage.loops = {stage.AddVar(rows_ * runs)};
    stage.inner_loops = stage.AddVars({chunk, kept});
    const Index run = stage.At(stage.loops[0]);
    fusion_.Limit(stage, {run / runs}, {row_size_});
    stage.stores.push_back(
        {order, run * kept + stage.At(stage.inner_loops[1]),
         Key(stage, run / runs, run % runs * chunk + stage.At(stage.inner_loops[0]))});
  }

  // `from` has the rows, the pairs, the two sides and the positions of each.
  void Merge(BufferId order, const Dims& from, int64_t spacing, int64_t kept, BufferId merged) {
    Stage& stage = fusion_.AddStage("merge");
    stage.loops = stage.AddVars(from);
    const Point at = stage.At(stage.loops);
    fusion_.Limit(stage, {at[0]}, {row_size_});
    const auto position = [&](const Index& side, const Index& place) {
      const ExprId stored = stage.Load(kInt, order, Linearize({at[0], at[1], side, place}, from));
      return stage.Op(kAdd, kInt, {stored, Number(stage, (at[1] * 2 + side) * spacing)});
    };
    const auto key = [&](ExprId of) { return Key(stage, at[0], stage.Clamped(of, length_ + 1)); };
    const ExprId own = position(at[2], at[3]);
    const ExprId own_key = key(own);
    // Of equal keys, those of the left run come first.
    const ExprId is_left = stage.Within(at[2], 1);
    const ExprId earlier = CountPassing(stage, from[3], [&](const Index& place) {
      const ExprId other = key(position(Index(1) - at[2], place));
      return stage.Select(is_left, stage.Op(kLess, DType::kBool, {other, own_key}),
                          stage.Op(kLessEqual, DType::kBool, {other, own_key}));
    });
    const ExprId place = stage.Op(kAdd, kInt, {earlier, Number(stage, at[3])});
    stage.stores.push_back({merged, (at[0] * from[1] + at[1]) * kept + stage.Clamped(place, kept),
                            own, stage.Op(kLess, DType::kBool, {place, Number(stage, kept)})});
  }

  Fusion& fusion_;
  BufferId keys_;
  DType dtype_;
  int64_t row_size_;
  int64_t rows_;
  int64_t length_;
};

// A segment is the updates of one row, which are neighbours in the sorted order. There is one for
// each row of the table or, if those are more, for each update. Many are then empty.
class SortedScatter {
 public:
  SortedScatter(Fusion& fusion, const Node& scatter)
      : fusion_(fusion),
        node_(scatter),
        rows_(scatter.output().dim(0)),
        count_(scatter.input(2).dim(0)),
        segments_(std::min(rows_, count_)),
        keys_(fusion.AddTemporary(kInt, count_)),
        order_(fusion.AddTemporary(kInt, count_)),
        bounds_(fusion.AddTemporary(kInt, 2 * segments_)) {}

  void Add(DType wide, BufferId table) {
    AddKeys();
    MergeSort(fusion_, keys_, {1, count_}).Add(count_, order_);
    AddBounds();
    fusion_.AddCopy(fusion_.Stored(node_.input(0)), table);
    AddUpdates(wide, table);
  }

 private:
  // An update that is to be skipped gets the row after the last.
  void AddKeys() {
    fusion_.AddMap("scatter", keys_, {count_}, [&](const Site& site) {
      Stage& stage = *site.stage;
      // A negative index is a very large one when it is read as unsigned.
      const ExprId index = stage.Convert(
          stage.Convert(fusion_.Read(node_.input(1), site), DType::kInt64), DType::kUInt64);
      const ExprId row =
          stage.Op(kMin, DType::kUInt64, {index, stage.Literal(DType::kUInt64, 1.0 * rows_)});
      return stage.Select(fusion_.Below(stage, site.point[0], fusion_.SizesOf(node_.input(2))[0]),
                          stage.Convert(row, kInt), Number(stage, rows_));
    });
  }

  Index UpdateAt(Stage& stage, const Index& place) const {
    return stage.Clamped(stage.Load(kInt, order_, place), count_);
  }
  ExprId RowOf(Stage& stage, const Index& segment) const {
    return segments_ == rows_ ? Number(stage, segment)
                              : stage.Load(kInt, keys_, UpdateAt(stage, segment));
  }

  // Where the updates of each segment's row begin, and then where they end.
  void AddBounds() {
    fusion_.AddMap("scatter", bounds_, {2, segments_}, [&](const Site& site) {
      Stage& stage = *site.stage;
      const ExprId row =
          stage.Op(kAdd, kInt, {RowOf(stage, site.point[1]), Number(stage, site.point[0])});
      return CountPassing(stage, count_, [&](const Index& place) {
        return stage.Op(kLess, DType::kBool,
                        {stage.Load(kInt, keys_, UpdateAt(stage, place)), row});
      });
    });
  }

  void AddUpdates(DType wide, BufferId table) {
    const Value updates = node_.input(2);
    const Combiner combiner = prim::CombinerOf(node_);
    Stage& stage = fusion_.AddStage("scatter");
    stage.updates_table = true;
    stage.loops = stage.AddVars({segments_, updates.dim(1)});
    const Point at = stage.At(stage.loops);
    const ExprId row = RowOf(stage, at[0]);
    const ExprId begin = stage.Load(kInt, bounds_, at[0]);
    const ExprId end = stage.Load(kInt, bounds_, at[0] + segments_);
    ExprId writes = stage.Op(kLess, DType::kBool, {begin, end});
    if (segments_ < rows_) {
      writes = stage.Op(kAnd, DType::kBool,
                        {stage.Op(kEqual, DType::kBool, {begin, Number(stage, at[0])}),
                         stage.Op(kLess, DType::kBool, {row, Number(stage, rows_)})});
    }
    const auto update = [&](ExprId from, const Index& further) {
      const ExprId place = stage.Op(kAdd, kInt, {from, Number(stage, further)});
      const Site site{&stage,
                      {UpdateAt(stage, stage.Clamped(place, count_)), at[1]},
                      plan::kNone,
                      1.0 * ElementCount(updates.dims()),
                      /*in_reduction=*/true};
      return stage.Convert(fusion_.Read(updates, site), wide);
    };
    const Index address = stage.Clamped(row, rows_) * updates.dim(1) + at[1];
    if (combiner == Combiner::kReplace)
      return stage.stores.push_back({table, address, update(end, -1), writes});
    const VarId term = stage.AddVar(count_);
    const ExprId length =
        stage.Select(writes, stage.Op(kSub, kInt, {end, begin}), Number(stage, 0));
    stage.limits.push_back({stage.At(term), stage.Convert(length, DType::kInt64)});
    const ExprId total = stage.Add({.kind = Expr::Kind::kReduce,
                                    .dtype = wide,
                                    .operands = {update(begin, stage.At(term))},
                                    .combiner = combiner,
                                    .vars = {term}});
    const ExprId before = stage.Convert(stage.Load(updates.dtype(), table, address, writes), wide);
    stage.stores.push_back({table, address,
                            stage.Convert(stage.Combine(combiner, before, total), updates.dtype()),
                            writes});
  }

  Fusion& fusion_;
  const Node& node_;
  int64_t rows_;
  int64_t count_;
  int64_t segments_;
  BufferId keys_;
  BufferId order_;
  BufferId bounds_;
};

}  // namespace

void AddGpuSort(Fusion& fusion, BufferId keys, DimsView sizes, int64_t count, BufferId result) {
  MergeSort(fusion, keys, sizes).Add(count, result);
}

bool LowerSortedScatter(Fusion& fusion, const Node& scatter, DType wide, BufferId result) {
  const int64_t count = scatter.input(2).dim(0);
  // Positions and rows are added up in 32 bits.
  if (count <= kGpuMostOrderedUpdates || std::max(count, scatter.output().dim(0)) >= 1 << 30 ||
      IsScannedInOrder(wide, prim::CombinerOf(scatter)))
    return false;
  SortedScatter(fusion, scatter).Add(wide, result);
  return true;
}

}  // namespace tracefuse::plan
