// How a block's threads multiply two tiles in shared memory, and which sums each of them keeps.
#pragma once

#include <memory>

#include "codegen/gpu/emit.h"

namespace tracefuse::gpu {

// A slice of an operand in shared memory. Its outer axis is the product's rows, or its columns.
//
// Lines have no padding. Instead, the 16-byte chunks of each are permuted by the line's number, so
// that the same chunk of neighbouring lines lies in different banks. Whole lines, as they are
// written, still cover every bank once.
struct Tile {
  DType dtype = DType::kInvalid;
  bool along_depth = false;  // Whether its lines run along the depth.
  int line = 0;              // In elements.
  int swizzle = 0;           // How many neighbouring chunks stay together. 0 for no permutation.
  ir::Value start;
  ir::Value first_level = 0;

  // The plain numbers add to the values before them. Apart, they can become displacements.
  ir::Value Place(ir::Value outer, int more_outer, ir::Value level, int more_level) const;
};

// Consecutive columns of one row, counted from the tile's corner.
struct Run {
  ir::Value row;
  ir::Value column;
  int own_row = 0;  // Its number among the thread's rows.
};

class Multiplier {
 public:
  virtual ~Multiplier() = default;

  // The layout in which it reads an operand without bank conflicts. It has no start yet.
  virtual Tile LayOut(bool is_left) const = 0;
  // Adds the product of two tiles to the thread's sums.
  virtual ir::Values Add(const Tile& left, const Tile& right, ir::Values sums) const = 0;
  // Where its sums belong: plan::BlockTile::run of them to each.
  virtual std::vector<Run> Runs() const = 0;
  // How many neighbouring threads of a warp have the same rows.
  virtual int RowSharers() const = 0;
};

// For tiles of `dtype`.
std::unique_ptr<Multiplier> MakeMultiplier(const plan::BlockTile& tile, DType dtype);

}  // namespace tracefuse::gpu
