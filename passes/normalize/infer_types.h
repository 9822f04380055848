// Types for a graph that is only looked at.
#pragma once

#include <utility>
#include <vector>

#include "graph/ir/graph.h"

namespace tracefuse {

// The same nodes, with the same ids, and with the types that the shape rules give. It never fails:
// a node that is unknown or faulty keeps what its attrs state. `given` fixes some values' types.
GraphPtr InferTypes(const Graph& graph, const std::vector<std::pair<Value, Type>>& given = {});

}  // namespace tracefuse
