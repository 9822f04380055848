// TensorFlow 1's tensor arrays as tensor lists.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// An array is a handle and a `flow` scalar that orders the ops on it. The flow becomes the list
// itself, so it passes through the same control flow, and the handle is left unread.
GraphOr ConvertArrays(const GraphPtr& graph);

}  // namespace tracefuse
