// Computes only the part of a value that its readers look at.
//
// If every reader takes the same slice, or is a 1x1 convolution with the same strides, that slice
// moves up through the ops that treat positions alike. A residual block before a strided one is
// then computed at a quarter of its pixels, and a layer before `x[:, 0]` for one token.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// For a graph of primitives.
GraphOr NarrowToSlices(const GraphPtr& graph);

}  // namespace tracefuse
