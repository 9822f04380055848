// Replacing each call by the function's nodes.
#pragma once

#include "passes/rewriter.h"

namespace tracefuse {

// Also inside loops and branches. An inlined node's name starts with that of the call.
GraphOr InlineCalls(const GraphPtr& graph);

// Refuses a graph that would be too large once every function is copied to where it is used.
absl::Status CheckInlinedSize(const Graph& graph);

}  // namespace tracefuse
