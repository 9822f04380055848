// Recognising ops that treat each row alone, so that any count of rows can run in a few fixed
// sizes.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse {

// Whether the node's inputs are static or have an unknown first dim only, and row i of each result
// depends on nothing but row i of the latter. Its static inputs must be constants.
bool IsRowwise(const Node& node);

}  // namespace tracefuse
