// How messages name a node.
#pragma once

#include <string>

#include "graph/ir/graph.h"

namespace tracefuse {

// "node 'dense' (MatMul)", then its source location if it has one. A nameless node is only its op.
std::string Describe(const NodeSpec& node);

// The location of the nodes that an importer makes from another format's op. Describe() names that
// op in the place of the node's own.
std::string ForeignLocation(absl::string_view op);

}  // namespace tracefuse
