// A model's graph as its own file has it, for people to look at.
#pragma once

#include "graph/io/model.h"

namespace tracefuse {

// One node for each of the model's `file_nodes`, with that name and op, and one for each input and
// constant. `typed` is a copy of the model's graph, node for node, that gives the types. The result
// cannot be run. Without file nodes it is `typed` itself.
GraphPtr FileGraph(const Model& model, const GraphPtr& typed);

}  // namespace tracefuse
