// A tile of a product or convolution. Both operands pass through two buffers in shared memory:
// while the threads multiply one slice of the depth, their loads of the next are under way.
#include "codegen/emit/sums.h"
#include "codegen/gpu/emit.h"
#include "codegen/gpu/multiplier.h"
#include "codegen/plan/gpu_model.h"

namespace tracefuse::gpu {
namespace {

using plan::BlockTile;

// To nearest, where the tensor cores would only cut the low bits off.
ir::Value RoundToTf32(ir::Value x) {
  return Select(IsNan(x), x, Bitcast(Bitcast(x, DType::kUInt32) + 0x1000, x.dtype()));
}

// One operand's way into shared memory. Its outer axis is the rows, or the columns.
class Operand {
 public:
  Operand(const Body& body, plan::ExprId load, plan::VarId outer, Range range, int size,
          BlockTile::Fetch fetch, int64_t start)
      : c_(body.stage().contraction),
        load_(load),
        dtype_(body.stage().exprs[load].dtype),
        size_(size),
        fetch_(fetch),
        start_(start) {
    const int line = (fetch.along_depth ? c_.block.depth : size) / fetch.lanes;
    const int outer_lanes = fetch.along_depth ? 1 : fetch.lanes;
    for (int first = 0; first < size * c_.block.depth / fetch.lanes;
         first += plan::kGpuBlockThreads) {
      const ir::Value number = ir::ThreadId() + first;
      ir::Value level = Remainder(number, line) * fetch.lanes;
      ir::Value position = Quotient(number, line);
      if (!fetch.along_depth) std::swap(level, position);
      // Past the end, it fetches the last again, for sums that nobody stores.
      const ir::Value clamped =
          Min(range.begin + Cast(position, range.begin.dtype()), range.end - outer_lanes);
      pieces_.push_back({At(body, outer, clamped, outer_lanes), position, level});
    }
  }

  int64_t elements() const { return c_.block.Elements(size_, dtype_); }
  ir::Value Buffer(ir::Value which) const {
    return Offset(ir::SharedMemory(), dtype_, which * elements() + start_);
  }

  // This thread's part of the slice from `first_level`, with zeros past the depth.
  ir::Values Fetch(ir::Value first_level) const {
    ir::Values values;
    for (const Piece& piece : pieces_) {
      const int64_t depth = piece.body.stage().extent(c_.depth[0]);
      const ir::Value level = first_level + Cast(piece.level, first_level.dtype());
      const auto load = [&] {
        Body point = At(piece.body, c_.depth[0], level, fetch_.along_depth ? fetch_.lanes : 1);
        return Broadcast(point.Evaluate(load_), fetch_.lanes);
      };
      const ir::Value zero = Broadcast(ir::FromBits(dtype_, 0), fetch_.lanes);
      values.push_back(depth % c_.block.depth == 0 ? load() : IfElse(level < depth, load, zero));
    }
    return values;
  }

  void Put(const ir::Values& values, ir::Value which) const {
    const bool depth_is_minor = c_.block.tensor_cores;
    const int pitch = c_.block.Pitch(size_, dtype_);
    for (size_t i = 0; i < pieces_.size(); ++i) {
      const auto& [body, position, level] = pieces_[i];
      const ir::Value offset = depth_is_minor ? position * pitch + level : level * pitch + position;
      const ir::Value place = Offset(Buffer(which), dtype_, offset);
      const bool rounds = c_.block.tensor_cores && dtype_ == DType::kFloat32;
      const ir::Value value = rounds ? RoundToTf32(values[i]) : values[i];
      if (fetch_.along_depth == depth_is_minor) {
        StoreAligned(place, value);
        continue;
      }
      for (int lane = 0; lane < fetch_.lanes; ++lane) {
        Store(Offset(place, dtype_, lane * pitch), Extract(value, lane));
      }
    }
  }

 private:
  struct Piece {
    Body body;
    ir::Value position;  // These two count from the tile's corner.
    ir::Value level;
  };

  const plan::Contraction& c_;
  plan::ExprId load_;
  DType dtype_;
  int size_;
  BlockTile::Fetch fetch_;
  int64_t start_;
  std::vector<Piece> pieces_;
};

void EmitEpilogue(const Body& body, Range rows, ir::Value first_column,
                  const std::vector<Run>& runs, const ir::Values& sums) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const DType counter = first_column.dtype();
  for (size_t first = 0; first < sums.size(); first += stage.lanes) {
    const Run& run = runs[first / c.block.run()];
    const ir::Value row = rows.begin + Cast(run.row, counter);
    const ir::Value column = first_column + Cast(run.column + first % c.block.run(), counter);
    const ir::Value has_row = row < rows.end;
    If(has_row & (column < stage.extent(c.column)), [&] {
      ir::Value sum = Broadcast(sums[first], stage.lanes);
      for (int lane = 1; lane < stage.lanes; ++lane) sum = Insert(sum, lane, sums[first + lane]);
      At(At(body, c.row, row), c.column, column, stage.lanes).WithAccumulator(sum).EmitStores();
    });
  }
}

}  // namespace

void EmitProductTile(const Body& body, Range rows, ir::Value column) {
  const plan::Stage& stage = body.stage();
  const plan::Contraction& c = stage.contraction;
  const BlockTile& tile = c.block;
  const DType dtype = stage.exprs[c.left].dtype;
  const Range columns{column, ir::Constant(column.dtype(), stage.extent(c.column))};
  const Operand left(body, c.left, c.row, rows, tile.rows, tile.left, 0);
  const Operand right(body, c.right, c.column, columns, tile.columns, tile.right,
                      2 * left.elements());
  const std::unique_ptr<Multiplier> multiplier = MakeMultiplier(tile, dtype);
  const int64_t slices = plan::CeilDiv(stage.extent(c.depth[0]), tile.depth);
  const DType counter = CounterDType(stage.extent(c.depth[0]));

  const ir::Value zero = ir::Constant(counter, 0);
  for (const Operand* operand : {&left, &right}) operand->Put(operand->Fetch(zero), zero);
  ir::Barrier();
  const ir::Values zeros(tile.rows * tile.columns / plan::kGpuBlockThreads,
                         ir::Constant(ComputeDType(dtype), 0));
  const int64_t block = ir::SumBlocks(dtype, {slices}, tile.depth, plan::kGpuLongestProductRun)[0];
  const ir::Values sums =
      ir::ForSum(slices, slices, block, zeros, [&](ir::Value i, const ir::Values& carried) {
        const ir::Value slice = Cast(ir::Constant(ir::kIndex, i), counter);
        const ir::Value current = slice & 1;
        // After the last slice, it fetches that again rather than branch.
        const ir::Value next = Min(slice + 1, slices - 1) * tile.depth;
        const ir::Values next_left = left.Fetch(next);
        const ir::Values next_right = right.Fetch(next);
        const ir::Value left_tile = left.Buffer(current);
        ir::Values added = multiplier->Add(left_tile, right.Buffer(current), carried);
        left.Put(next_left, current ^ 1);
        right.Put(next_right, current ^ 1);
        ir::Barrier();
        return added;
      });
  EmitEpilogue(body, rows, column, multiplier->Runs(), sums);
}

}  // namespace tracefuse::gpu
