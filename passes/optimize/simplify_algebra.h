// Removing ops that change nothing.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Every rule is exact, also for NaN, infinities and the sign of zero.
GraphOr SimplifyAlgebra(const GraphPtr& graph);

}  // namespace tracefuse
