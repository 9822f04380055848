// Tidying what the decompositions leave.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Joins and removes moves, and with `fold_constants` computes what is constant, though never a
// broadcast or an iota. Constants move into the loops and branches that read them, and what a loop
// would compute alike in every iteration moves out of it.
GraphOr SimplifyPrimitives(const GraphPtr& graph, bool fold_constants);

}  // namespace tracefuse
