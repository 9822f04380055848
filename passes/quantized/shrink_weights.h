// Stores the float32 weights of products and convolutions in fewer bits:
//
//   dot(x, w)    =>    dot(x, convert(w as bfloat16))
//
// JitOptions::weights and precision ask for that. Without them it is done only for a product of
// few rows, and where it changes no weight, as in a model that was trained or published in 16 bits.
#pragma once

#include "graph/base/options.h"
#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr ShrinkWeights(const GraphPtr& graph, const JitOptions& options);

}  // namespace tracefuse
