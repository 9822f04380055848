// Ops that draw random numbers, and the stateless ops that stand for them once they have a seed.
#pragma once

#include "graph/graph.h"

namespace tracefuse {

// Whether the op gives other numbers each time that it runs, as RandomUniform does.
bool IsRandom(const NodeSpec& node);

// Whether the graph, or one nested in it, has such an op.
bool DrawsRandomNumbers(const Graph& graph);

// The stateless form of such an op, whose types must be set. `seed` is an int64[2].
NodeSpec Seeded(NodeSpec random, Value seed);

}  // namespace tracefuse
