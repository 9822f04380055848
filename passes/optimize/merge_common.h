// Computing equal nodes once.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Nodes with the same op, inputs and attrs become one, unless the op is stateful. Works on public
// ops and on primitives, and drops dead nodes as every pass does.
GraphOr MergeCommonNodes(const GraphPtr& graph);

}  // namespace tracefuse
