// A graph as compact text, with one line per node.
#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace tracefuse::cli {

// Name and value of the attrs that say more than the node's types and its op's defaults do.
std::vector<std::pair<std::string, std::string>> TellingAttrs(const Node& node);

// `shown` selects nodes by id. The functions that they call follow them.
std::string GraphText(const Graph& graph, const std::vector<bool>& shown);

}  // namespace tracefuse::cli
