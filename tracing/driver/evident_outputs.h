// Guessing what a graph without a signature computes.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse {

// The values that nothing reads, once gradients, optimisers, savers, summaries and initialisers are
// left aside. If some depend on a placeholder, only those.
Values EvidentOutputs(const Graph& graph);

}  // namespace tracefuse
