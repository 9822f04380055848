// How a block's threads multiply two tiles in shared memory, and which sums each of them keeps.
#pragma once

#include <memory>

#include "codegen/gpu/emit.h"

namespace tracefuse::gpu {

// Consecutive columns of one row, counted from the tile's corner.
struct Run {
  ir::Value row;
  ir::Value column;
};

class Multiplier {
 public:
  virtual ~Multiplier() = default;

  // Adds the product of two tiles, which are laid out as plan::BlockTile says, to the thread's
  // sums.
  virtual ir::Values Add(ir::Value left, ir::Value right, ir::Values sums) const = 0;
  // Where its sums belong: plan::BlockTile::run() of them to each.
  virtual std::vector<Run> Runs() const = 0;
};

// For tiles of `dtype`.
std::unique_ptr<Multiplier> MakeMultiplier(const plan::BlockTile& tile, DType dtype);

}  // namespace tracefuse::gpu
