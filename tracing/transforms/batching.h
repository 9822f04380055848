// Batching: applying a graph made for one row to many rows at once. Internal to Vmap.
#pragma once

#include "graph/ops/batching.h"

namespace tracefuse::internal {

// Adds batched ops to the current builder, and gives the graph's results. It may fail the builder.
MappedValues Batch(const Graph& graph, const MappedValues& arguments, const BatchSize& size);

}  // namespace tracefuse::internal
