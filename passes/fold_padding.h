// Folding the ops round a convolution into its own padding and dilation.
#pragma once

#include "passes/rewriter.h"

namespace tracefuse {

// Zero padding of the spatial axes before a convolution becomes its explicit padding.
GraphOr FoldPadding(const GraphPtr& graph);

// SpaceToBatchND, a convolution and BatchToSpaceND become one dilated convolution.
GraphOr DilateConvolutions(const GraphPtr& graph);

}  // namespace tracefuse
