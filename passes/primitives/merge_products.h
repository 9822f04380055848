// Joins matrix products that share their left operand, such as attention's query, key and value.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Products of one matrix with several constants become one product with the constants side by side,
// and slices of it. There is then one launch, whose tasks divide more evenly. It works on
// primitives.
GraphOr MergeProducts(const GraphPtr& graph);

}  // namespace tracefuse
