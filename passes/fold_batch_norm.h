// Folding constant scales and shifts of each channel into the weights before them.
#pragma once

#include "passes/rewriter.h"

namespace tracefuse {

// After a convolution or MatMul with constant weights, a chain of FusedBatchNorm, Mul, Add, Sub and
// BiasAdd with constants that scales each channel becomes new weights and one BiasAdd.
GraphOr FoldBatchNorm(const GraphPtr& graph);

}  // namespace tracefuse
