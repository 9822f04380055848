// The steps from fused stages to a finished plan, one file each. planner.cc gives their order.
#pragma once

#include "codegen/plan/planner.h"

namespace tracefuse::plan {

// Cuts a long reduction with few results into parts that can run at once.
void SplitLongReductions(Program& program, const Target& target);

// For a GPU: does the same for a deep product.
void SplitDeepProducts(Program& program);

// Moves an elementwise stage into the contraction whose result only it reads.
void MergeEpilogues(Program& program);

// Joins stages into kernels that pass rows on through scratch memory.
void GroupStages(Program& program, const Target& target);

// Has results written where they are copied to, which also updates loop state in place.
void ElideCopies(Program& program);

// Leaves each map one loop over rows, orders the rest, and picks the one that becomes a vector.
void ArrangeLoops(Kernel& kernel, const Target& target);

// Adds copies in another layout of small operands that vector loops read with a stride.
void RearrangeReusedOperands(Program& program, const Target& target);

// Divides kernels into tasks, and contractions into register tiles.
void ChooseTiles(Program& program, const Target& target);

// Makes each loop of a few small steps one piece of machine code.
void JoinSmallLoops(Program& program, const Target& target);

// For a GPU, in place of the last four: divides kernels among blocks, and stages among threads.
void ArrangeBlocks(Program& program, const Options& options);

// Gives arena and scratch buffers their offsets.
void PlaceBuffers(Program& program);

// Refuses a finished plan with a launch that a GPU would refuse, naming its node.
absl::Status CheckGpuLaunches(const Program& program);

}  // namespace tracefuse::plan
