// XlaCallModule, the node in which a SavedModel holds a JAX function.
#pragma once

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// The function that a node with these attrs calls.
absl::StatusOr<GraphPtr> ImportXlaCall(AttrMap attrs);

}  // namespace tracefuse
