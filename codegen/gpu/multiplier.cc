#include "codegen/gpu/multiplier.h"

#include <algorithm>

namespace tracefuse::gpu {
namespace {

using plan::BlockTile;

constexpr int kChunkBytes = 16;
constexpr int kChunksInBanks = 8;

Tile Unswizzled(const BlockTile& tile, DType dtype, bool is_left) {
  const bool along_depth = (is_left ? tile.left : tile.right).along_depth;
  const int outer = is_left ? tile.rows : tile.columns;
  return {dtype, along_depth, along_depth ? tile.depth : outer};
}

// The threads form a 16 x 16 grid. Each takes runs of rows and columns, with the other threads'
// runs between them. Where a tile's lines are along the depth, a run is one line, and a vector
// holds several levels.
class OuterProducts : public Multiplier {
 public:
  OuterProducts(const BlockTile& tile, DType dtype)
      : tile_(tile),
        dtype_(dtype),
        levels_(kChunkBytes / SizeOf(dtype)),
        rows_{tile.rows / kGrid, tile.left.along_depth ? 1 : std::min(tile.rows / kGrid, levels_),
              Quotient(ir::ThreadId(), kGrid)},
        columns_{tile.columns / kGrid, tile.run, Remainder(ir::ThreadId(), kGrid)} {}

  Tile LayOut(bool is_left) const override {
    // Neighbouring threads read the same rows, and different columns.
    Tile tile = Unswizzled(tile_, dtype_, is_left);
    tile.swizzle = !is_left && tile.along_depth ? 1 : 0;
    return tile;
  }

  ir::Values Add(const Tile& left, const Tile& right, ir::Values sums) const override {
    for (int first = 0; first < tile_.depth; first += levels_) {
      const std::vector<ir::Values> a = Read(left, rows_, first);
      const std::vector<ir::Values> b = Read(right, columns_, first);
      for (int level = 0; level < levels_; ++level) {
        for (size_t i = 0; i < sums.size(); ++i)
          sums[i] = MulAdd(a[level][i / columns_.count], b[level][i % columns_.count], sums[i]);
      }
    }
    return sums;
  }

  std::vector<Run> Runs() const override {
    std::vector<Run> runs;
    for (int row = 0; row < rows_.count; ++row) {
      for (int column = 0; column < columns_.count; column += columns_.run) {
        runs.push_back({rows_.First() + rows_.Distance(row),
                        columns_.First() + columns_.Distance(column), row});
      }
    }
    return runs;
  }

  int RowSharers() const override { return kGrid; }

 private:
  static constexpr int kGrid = BlockTile::kThreadGrid;

  // A thread's rows, or its columns.
  struct Axis {
    int count;
    int run;
    ir::Value thread;

    ir::Value First() const { return thread * run; }
    int Distance(int i) const { return i / run * run * kGrid + i % run; }
  };

  // For each of a vector's levels from `first`, the thread's elements.
  std::vector<ir::Values> Read(const Tile& tile, const Axis& axis, int first) const {
    std::vector<ir::Values> elements(levels_);
    const int lanes = tile.along_depth ? levels_ : axis.run;
    for (int level = 0; level < (tile.along_depth ? 1 : levels_); ++level) {
      for (int i = 0; i < axis.count; i += axis.run) {
        const ir::Value vector = LoadAligned(
            tile.Place(axis.First(), axis.Distance(i), 0, first + level), dtype_, lanes);
        for (int lane = 0; lane < lanes; ++lane)
          elements[tile.along_depth ? lane : level].push_back(Extract(vector, lane));
      }
    }
    return elements;
  }

  BlockTile tile_;
  DType dtype_;
  int levels_;
  Axis rows_;
  Axis columns_;
};

// Each warp takes a rectangle of 16 x 8 fragments. In PTX's layout, lane 4g + t holds words t and
// t + 4 of the depth, for rows g and g + 8 and for column g, and the sums at columns 2t and 2t + 1
// of those rows.
class TensorCores : public Multiplier {
 public:
  TensorCores(const BlockTile& tile, DType dtype)
      : tile_(tile),
        dtype_(dtype),
        chunk_(kChunkBytes / SizeOf(dtype)),
        lane_(Remainder(ir::ThreadId(), plan::kGpuWarpThreads)) {
    const int warps_across = plan::kGpuBlockThreads / plan::kGpuWarpThreads / tile.warps_down;
    rows_ = tile.rows / tile.warps_down;
    columns_ = tile.columns / warps_across;
    const ir::Value warp = Quotient(ir::ThreadId(), plan::kGpuWarpThreads);
    first_row_ = Quotient(warp, warps_across) * rows_;
    first_column_ = Remainder(warp, warps_across) * columns_;
  }

  Tile LayOut(bool is_left) const override {
    Tile tile = Unswizzled(tile_, dtype_, is_left);
    tile.swizzle = HasMatrixLoad(tile) ? 1 : 2;
    return tile;
  }

  ir::Values Add(const Tile& left, const Tile& right, ir::Values sums) const override {
    for (int level = 0; level < tile_.depth; level += 2 * chunk_) {
      std::vector<ir::Values> b;
      for (int column = 0; column < columns_; column += 2 * kWidth) {
        const ir::Values words = Read(right, first_column_, column, level);
        b.insert(b.end(), {{words[0], words[2]}, {words[1], words[3]}});
      }
      auto sum = sums.begin();
      for (int row = 0; row < rows_; row += kHeight) {
        const ir::Values a = Read(left, first_row_, row, level);
        for (const ir::Values& fragment : b) {
          sum = std::ranges::copy(MultiplyFragments(dtype_, a, fragment, {sum, sum + 4}), sum).out;
        }
      }
    }
    return sums;
  }

  std::vector<Run> Runs() const override {
    const ir::Value top = first_row_ + (lane_ >> 2);
    const ir::Value start = first_column_ + (lane_ & 3) * 2;
    std::vector<Run> runs;
    for (int row = 0; row < rows_; row += kHeight) {
      for (int column = 0; column < columns_; column += kWidth) {
        for (const int lower : {row, row + 8})
          runs.push_back({top + lower, start + column, lower / 8});
      }
    }
    return runs;
  }

  int RowSharers() const override { return 4; }

 private:
  static constexpr int kHeight = 16;
  static constexpr int kWidth = 8;

  // ldmatrix transposes only 16-bit elements.
  static bool HasMatrixLoad(const Tile& tile) {
    return tile.along_depth || SizeOf(tile.dtype) == 2;
  }

  // Of 16 rows or columns and two chunks of depth: word t of g, and of g + 8, in the first chunk,
  // and then the same in the second.
  ir::Values Read(const Tile& tile, ir::Value outer, int more_outer, int level) const {
    ir::Values words;
    if (HasMatrixLoad(tile)) {
      outer = outer + (lane_ & 8);
      ir::Value own_level = (lane_ >> 4) * chunk_;
      ir::Value& line = tile.along_depth ? outer : own_level;
      line = line + (lane_ & 7);
      words = LoadMatrices(tile.Place(outer, more_outer, own_level, level), !tile.along_depth);
    } else {
      for (int i = 0; i < 4; ++i) {
        words.push_back(Load(tile.Place(outer + (lane_ >> 2), more_outer + i % 2 * 8, lane_ & 3,
                                        level + i / 2 * chunk_),
                             DType::kUInt32));
      }
    }
    if (dtype_ == DType::kFloat32) std::ranges::transform(words, words.begin(), ir::RoundToTf32);
    return words;
  }

  BlockTile tile_;
  DType dtype_;
  int chunk_;  // In elements.
  ir::Value lane_;
  int rows_;  // These two are a warp's.
  int columns_;
  ir::Value first_row_;
  ir::Value first_column_;
};

}  // namespace

ir::Value Tile::Place(ir::Value outer, int more_outer, ir::Value level, int more_level) const {
  level = ir::Constant(DType::kInt32, level) + first_level;
  if (!along_depth) {
    std::swap(outer, level);
    std::swap(more_outer, more_level);
  }
  // The permutation repeats after as many lines as the banks hold chunks.
  const int turned_lines = swizzle == 0 ? 0 : more_outer % kChunksInBanks;
  const int turned_levels = swizzle == 0 ? 0 : more_level;
  ir::Value offset = outer * line + level + (turned_lines * line + turned_levels);
  if (swizzle > 0) {
    const int chunk = kChunkBytes / SizeOf(dtype);
    const ir::Value turn = Quotient(offset, std::max(line, kChunksInBanks * chunk)) &
                           (std::min(line / chunk, kChunksInBanks) / swizzle - 1);
    offset = offset ^ turn * (swizzle * chunk);
  }
  return Offset(Offset(start, dtype, offset), dtype,
                (more_outer - turned_lines) * line + more_level - turned_levels);
}

std::unique_ptr<Multiplier> MakeMultiplier(const BlockTile& tile, DType dtype) {
  if (tile.on_tensor_cores()) return std::make_unique<TensorCores>(tile, dtype);
  return std::make_unique<OuterProducts>(tile, dtype);
}

}  // namespace tracefuse::gpu
