// The parts of a block's product that attention uses too.
#pragma once

#include "codegen/gpu/multiplier.h"

namespace tracefuse::gpu {

// The place of a tile's first result.
struct Corner {
  ir::Value row;
  ir::Value column;
};

// A left operand that is in shared memory already, and stands for the levels from `first_level`.
struct ResidentLeft {
  Tile tile;
  ir::Value first_level;
};

// Adds one tile of `c` to the thread's sums. It uses plan::PipelineBytes of shared memory, from the
// start, which are free again when it ends. It has a barrier before it first reads `left`.
ir::Values MultiplyTile(const Body& body, const plan::Contraction& c, const Multiplier& multiplier,
                        Corner corner, const ir::Values& sums, const ResidentLeft* left = nullptr);

ir::Values ZeroSums(const plan::BlockTile& tile, DType dtype);

// Runs the rest of the stage on each of the thread's sums.
void EmitEpilogue(const Body& body, Corner corner, const std::vector<Run>& runs,
                  const ir::Values& sums);

}  // namespace tracefuse::gpu
