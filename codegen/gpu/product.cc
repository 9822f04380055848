// A tile of a product or convolution. The operands pass through a ring of buffers in shared memory:
// while the threads multiply one slice of the depth, the next slices are on their way.
#include "codegen/gpu/product.h"

#include "codegen/emit/sums.h"
#include "codegen/plan/gpu_model.h"

namespace tracefuse::gpu {
namespace {

using plan::kGpuPipelineStages;

constexpr int kLeastAsyncBytes = 4;

// One operand's way into shared memory. Its outer axis is the rows, or the columns.
class Operand {
 public:
  Operand(const Body& body, const plan::Contraction& c, bool is_left, ir::Value first_outer,
          Tile layout, int64_t start)
      : c_(c),
        load_(is_left ? c.left : c.right),
        fetch_(is_left ? c.block.left : c.block.right),
        layout_(layout),
        elements_((is_left ? c.block.rows : c.block.columns) * c.block.depth),
        start_(start) {
    const plan::VarId outer = is_left ? c.row : c.column;
    const int line = layout.line / fetch_.lanes;
    const int outer_lanes = fetch_.along_depth ? 1 : fetch_.lanes;
    const ir::Value in_line = Remainder(ir::ThreadId(), line) * fetch_.lanes;
    const ir::Value own_line = Quotient(ir::ThreadId(), line);
    position_ = fetch_.along_depth ? own_line : in_line;
    level_ = fetch_.along_depth ? in_line : own_line;
    for (int first = 0; first < elements_ / layout.line; first += plan::kGpuBlockThreads / line) {
      const int further = fetch_.along_depth ? first : 0;
      // Past the end, it fetches the last again, for sums that nobody stores.
      const ir::Value clamped = Min(first_outer + Cast(position_ + further, first_outer.dtype()),
                                    body.stage().extent(outer) - outer_lanes);
      pieces_.push_back({At(body, outer, clamped, outer_lanes), further, first - further});
    }
  }

  int64_t end() const { return start_ + int64_t{kGpuPipelineStages} * elements_; }
  Tile Buffer(ir::Value which) const {
    Tile tile = layout_;
    tile.start = Offset(ir::SharedMemory(), tile.dtype, which * elements_ + start_);
    return tile;
  }

  // Starts to move this thread's part of the slice from `first_level`, with zeros from `end_level`
  // on. What is too small to go by itself comes back in registers, for Finish.
  ir::Values Start(ir::Value first_level, ir::Value end_level, ir::Value which) const {
    const int bytes = fetch_.lanes * SizeOf(layout_.dtype);
    ir::Values values;
    for (const Piece& piece : pieces_) {
      const plan::Expr& load = piece.body.stage().exprs[load_];
      const ir::Value level = first_level + Cast(level_ + piece.more_level, first_level.dtype());
      Body point = At(piece.body, c_.depth[0], level, fetch_.along_depth ? fetch_.lanes : 1);
      ir::Value wanted = level < end_level;
      if (bytes < kLeastAsyncBytes) {
        values.push_back(
            IfElse(wanted, [&] { return point.Evaluate(load_); }, ir::FromBits(load.dtype, 0)));
        continue;
      }
      if (!load.operands.empty()) wanted = wanted & point.Evaluate(load.operands[0]);
      StartCopy(Place(piece, which), point.Address(load.buffer, load.dtype, load.index), bytes,
                wanted);
    }
    return values;
  }

  void Finish(const ir::Values& values, ir::Value which) const {
    for (size_t i = 0; i < values.size(); ++i) Store(Place(pieces_[i], which), values[i]);
  }

 private:
  // Its distance from the thread's first.
  struct Piece {
    Body body;
    int more_outer;
    int more_level;
  };

  ir::Value Place(const Piece& piece, ir::Value which) const {
    return Buffer(which).Place(position_, piece.more_outer, level_, piece.more_level);
  }

  const plan::Contraction& c_;
  plan::ExprId load_;
  plan::BlockTile::Fetch fetch_;
  Tile layout_;
  int elements_;
  int64_t start_;
  ir::Value position_;  // These two count from the tile's corner.
  ir::Value level_;
  std::vector<Piece> pieces_;
};

}  // namespace

ir::Values MultiplyTile(const Body& body, const plan::Contraction& c, const Multiplier& multiplier,
                        Corner corner, const ir::Values& sums, const ResidentLeft* left) {
  std::vector<Operand> operands;
  operands.emplace_back(body, c, false, corner.column, multiplier.LayOut(false), 0);
  if (left == nullptr)
    operands.emplace_back(body, c, true, corner.row, multiplier.LayOut(true), operands[0].end());
  const int64_t depth = body.stage().extent(c.depth[0]);
  const DType counter = CounterDType(depth);
  const int64_t most = plan::CeilDiv(left ? left->tile.line : depth, c.block.depth);
  const ir::Value first = left ? left->first_level : ir::Constant(counter, 0);
  const ir::Value end = left ? Min(first + left->tile.line, depth) : ir::Constant(counter, depth);

  // Slice `next` is fetched while `meanwhile` runs. Every slice is one group of copies.
  const auto fetch = [&](ir::Value next, bool may_exist, absl::FunctionRef<void()> meanwhile) {
    const ir::Value which = Cast(Remainder(next, kGpuPipelineStages), DType::kInt32);
    std::vector<ir::Values> held(operands.size());
    for (size_t i = 0; i < operands.size() && may_exist; ++i)
      held[i] = operands[i].Start(first + next * c.block.depth, end, which);
    ir::EndCopyGroup();
    meanwhile();
    for (size_t i = 0; i < operands.size(); ++i) operands[i].Finish(held[i], which);
  };
  constexpr int kAhead = kGpuPipelineStages - 1;
  for (int slice = 0; slice < kAhead; ++slice)
    fetch(ir::Constant(counter, slice), slice < most, [] {});
  const int64_t block =
      ir::SumBlocks(sums[0].dtype(), {most}, c.block.depth, plan::kGpuLongestProductRun)[0];
  const ir::Values totals = ir::ForSum(
      left ? most : NeededTrips(body, c.depth[0], c.block.depth), most, block, sums,
      [&](ir::Value i, ir::Values carried) {
        const ir::Value slice = Narrowed(i, counter);
        // After this barrier the slice is whole, and nobody still reads the buffer before it.
        ir::WaitForCopies(kAhead - 1);
        ir::Barrier();
        fetch(slice + kAhead, kAhead < most, [&] {
          const ir::Value which = Cast(Remainder(slice, kGpuPipelineStages), DType::kInt32);
          Tile rows = left ? left->tile : operands[1].Buffer(which);
          if (left) rows.first_level = Cast(slice, DType::kInt32) * c.block.depth;
          carried = multiplier.Add(rows, operands[0].Buffer(which), carried);
        });
        return carried;
      });
  ir::WaitForCopies(0);
  ir::Barrier();
  return totals;
}

ir::Values ZeroSums(const plan::BlockTile& tile, DType dtype) {
  return ir::Values(tile.rows * tile.columns / plan::kGpuBlockThreads,
                    ir::Constant(ComputeDType(dtype), 0));
}

void EmitEpilogue(const Body& body, Corner corner, const std::vector<Run>& runs,
                  const ir::Values& sums) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const DType counter = corner.column.dtype();
  for (size_t first = 0; first < sums.size(); first += stage.lanes) {
    const Run& run = runs[first / c.block.run];
    const ir::Value row = corner.row + Cast(run.row, counter);
    const ir::Value column = corner.column + Cast(run.column + first % c.block.run, counter);
    const ir::Value has_row = row < stage.extent(c.row);
    If(has_row & (column < stage.extent(c.column)), [&] {
      ir::Value sum = Broadcast(sums[first], stage.lanes);
      for (int lane = 1; lane < stage.lanes; ++lane) sum = Insert(sum, lane, sums[first + lane]);
      At(At(body, c.row, row), c.column, column, stage.lanes).WithAccumulator(sum).EmitStores();
    });
  }
}

void EmitProductTile(const Body& body, ir::Value row, ir::Value column) {
  const plan::Contraction& c = body.stage().contraction;
  const DType dtype = body.stage().exprs[c.right].dtype;
  const std::unique_ptr<Multiplier> multiplier = MakeMultiplier(c.block, dtype);
  const ir::Values sums =
      MultiplyTile(body, c, *multiplier, {row, column}, ZeroSums(c.block, dtype));
  EmitEpilogue(body, {row, column}, multiplier->Runs(), sums);
}

}  // namespace tracefuse::gpu
