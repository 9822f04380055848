// Dropping what loops and branches compute for nobody.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Removes unread results of branches, and loop state that neither a read result, the condition nor
// an effect needs. A function traced for training keeps every intermediate value in these ways.
// No two nodes may share a function, as none do once calls are inlined.
GraphOr TrimControlFlow(const GraphPtr& graph);

}  // namespace tracefuse
