// Replacing each call by the function's nodes.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Also inside loops and branches. An inlined node's name starts with that of the call.
// IdentityN nodes go too. With `keeps_gradients` those stay that carry a custom gradient, and a
// node whose custom gradient is not in the graph gets one that refuses.
GraphOr InlineCalls(const GraphPtr& graph, bool keeps_gradients = false);

// Refuses a graph that would be too large once every function is copied to where it is used.
absl::Status CheckInlinedSize(const Graph& graph);

}  // namespace tracefuse
