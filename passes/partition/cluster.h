// Dividing a graph between the compiler and the host.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Makes a clustered graph, as graph/ir/clustered_graph.h describes it, from a specialised one.
// Clusters of fewer than `min_size` ops are marked to be evaluated.
GraphOr Cluster(const GraphPtr& graph, int min_size);

// Whether a specialised graph compiles as a whole. If not, the error names the nodes that need the
// host, and the outputs that would stop before them.
absl::Status CheckNeedsNoHost(const Graph& graph);

}  // namespace tracefuse
