#include "codegen/gpu/multiplier.h"

#include <algorithm>

namespace tracefuse::gpu {
namespace {

using plan::BlockTile;

// The threads form a 16 x 16 grid. Each takes runs of up to four rows and columns, with the other
// threads' runs between them, so that a warp's vector loads from a tile meet no bank twice.
class OuterProducts : public Multiplier {
 public:
  OuterProducts(const BlockTile& tile, DType dtype)
      : tile_(tile),
        dtype_(dtype),
        rows_{tile.rows, Quotient(ir::ThreadId(), kGrid)},
        columns_{tile.columns, Remainder(ir::ThreadId(), kGrid)} {}

  ir::Values Add(ir::Value left, ir::Value right, ir::Values sums) const override {
    left = Offset(left, dtype_, rows_.Position(0));
    right = Offset(right, dtype_, columns_.Position(0));
    for (int level = 0; level < tile_.depth; ++level) {
      const ir::Values a = Read(left, rows_, level);
      const ir::Values b = Read(right, columns_, level);
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] = MulAdd(a[i / b.size()], b[i % b.size()], sums[i]);
      }
    }
    return sums;
  }

  std::vector<Run> Runs() const override {
    std::vector<Run> runs;
    for (int row = 0; row < rows_.count(); ++row) {
      for (int column = 0; column < columns_.count(); column += columns_.run()) {
        runs.push_back({rows_.Position(row), columns_.Position(column)});
      }
    }
    return runs;
  }

 private:
  static constexpr int kGrid = BlockTile::kThreadGrid;

  struct Axis {
    int size;
    ir::Value thread;

    int count() const { return size / kGrid; }
    int run() const { return std::min(count(), BlockTile::kMostRun); }
    int Distance(int i) const { return i / run() * run() * kGrid + i % run(); }
    ir::Value Position(int i) const { return thread * run() + Distance(i); }
  };

  ir::Values Read(ir::Value start, const Axis& axis, int level) const {
    ir::Values elements;
    for (int i = 0; i < axis.count(); i += axis.run()) {
      const ir::Value place =
          Offset(start, dtype_, level * tile_.Pitch(axis.size, dtype_) + axis.Distance(i));
      const ir::Value run = LoadAligned(place, dtype_, axis.run());
      for (int lane = 0; lane < axis.run(); ++lane) elements.push_back(Extract(run, lane));
    }
    return elements;
  }

  BlockTile tile_;
  DType dtype_;
  Axis rows_;
  Axis columns_;
};

// Each warp takes a rectangle of 16 x 8 fragments. In PTX's layout, lane 4g + t holds words t and
// t + 4 of the depth, for rows g and g + 8 and for column g, and the sums at columns 2t and 2t + 1
// of those rows.
class TensorCores : public Multiplier {
 public:
  TensorCores(const BlockTile& tile, DType dtype)
      : pitch_(tile.Pitch(tile.rows, dtype) * SizeOf(dtype) / SizeOf(kWord)),
        words_(tile.depth * SizeOf(dtype) / SizeOf(kWord)),
        dtype_(dtype) {
    const int warps_down = tile.rows > kHeight ? 2 : 1;
    const int warps_across = plan::kGpuBlockThreads / plan::kGpuWarpThreads / warps_down;
    rows_ = tile.rows / warps_down;
    columns_ = tile.columns / warps_across;
    const ir::Value warp = Quotient(ir::ThreadId(), plan::kGpuWarpThreads);
    const ir::Value lane = Remainder(ir::ThreadId(), plan::kGpuWarpThreads);
    first_row_ = Quotient(warp, warps_across) * rows_;
    first_column_ = Remainder(warp, warps_across) * columns_;
    group_ = Quotient(lane, 4);
    member_ = Remainder(lane, 4);
  }

  ir::Values Add(ir::Value left, ir::Value right, ir::Values sums) const override {
    left = Offset(left, kWord, (first_row_ + group_) * pitch_ + member_);
    right = Offset(right, kWord, (first_column_ + group_) * pitch_ + member_);
    for (int word = 0; word < words_; word += 8) {
      const auto read = [&](ir::Value start, int line, int further) {
        return Load(Offset(start, kWord, line * pitch_ + word + further), kWord);
      };
      std::vector<ir::Values> b;
      for (int column = 0; column < columns_; column += kWidth) {
        b.push_back({read(right, column, 0), read(right, column, 4)});
      }
      auto sum = sums.begin();
      for (int row = 0; row < rows_; row += kHeight) {
        const ir::Values a = {read(left, row, 0), read(left, row + 8, 0), read(left, row, 4),
                              read(left, row + 8, 4)};
        for (const ir::Values& fragment : b) {
          sum = std::ranges::copy(MultiplyFragments(dtype_, a, fragment, {sum, sum + 4}), sum).out;
        }
      }
    }
    return sums;
  }

  std::vector<Run> Runs() const override {
    const ir::Value top = first_row_ + group_;
    const ir::Value start = first_column_ + member_ * 2;
    std::vector<Run> runs;
    for (int row = 0; row < rows_; row += kHeight) {
      for (int column = 0; column < columns_; column += kWidth) {
        for (int lower : {0, 8}) runs.push_back({top + (row + lower), start + column});
      }
    }
    return runs;
  }

 private:
  static constexpr DType kWord = DType::kUInt32;
  static constexpr int kHeight = 16;
  static constexpr int kWidth = 8;

  int pitch_;  // These two are in words.
  int words_;
  DType dtype_;
  int rows_;  // These two are a warp's.
  int columns_;
  ir::Value first_row_;
  ir::Value first_column_;
  ir::Value group_;
  ir::Value member_;
};

}  // namespace

std::unique_ptr<Multiplier> MakeMultiplier(const BlockTile& tile, DType dtype) {
  if (tile.tensor_cores) return std::make_unique<TensorCores>(tile, dtype);
  return std::make_unique<OuterProducts>(tile, dtype);
}

}  // namespace tracefuse::gpu
