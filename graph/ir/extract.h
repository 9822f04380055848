// Copying the part of a graph that some values need.
#pragma once

#include <vector>

#include "graph/ir/graph.h"

namespace tracefuse {

// A graph with these results, effects and parameters, and only the nodes that they need. Null if
// they need a Placeholder that is not among `parameters`, or if they are in a cycle.
GraphPtr Extract(const Graph& graph, const Values& results, const std::vector<Node*>& effects,
                 const Values& parameters);

}  // namespace tracefuse
