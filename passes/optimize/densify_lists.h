// Tensor lists as plain tensors, so that the loops that carry them compile natively.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// A list whose length and element shape are known becomes one tensor with a row per element. Any
// other stays a list on the host, and the two are converted where they meet.
GraphOr DensifyLists(const GraphPtr& graph);

}  // namespace tracefuse
