// Checking that a pass left a sound graph.
#pragma once

#include "absl/status/status.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// In the graph and those nested in it: edges stay inside their graph, lead forwards and name
// outputs that exist, and every placeholder is a parameter.
absl::Status VerifyStructure(const Graph& graph);

// For a specialised graph: every node passes its op's checks again and its types agree with its
// shape rule's, and what has an effect is listed.
absl::Status VerifyTypes(const Graph& graph);

}  // namespace tracefuse
