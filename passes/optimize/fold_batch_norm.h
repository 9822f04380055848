// Folding constant scales of each channel into the weights before them.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// A Mul by a constant, or an inference FusedBatchNorm, that alone reads a convolution or MatMul
// with constant weights scales those weights instead:
//
//   batch_norm(x @ w)    =>    (x @ (w * scale) - mean * scale) + offset
//
// Shifts are never joined, and no scale moves past one, since that would regroup elementwise
// arithmetic: `(1 - x) + epsilon` would lose its epsilon. They cost little in a product's epilogue.
GraphOr FoldBatchNorm(const GraphPtr& graph);

}  // namespace tracefuse
