// Replaces a costly function from one quantised byte to another by a table of its 256 values:
//
//   quantize(x * quantize(sigmoid(x))), x = dequantize(q)    =>    gather(table, q + 128)
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr TabulateActivations(const GraphPtr& graph);

}  // namespace tracefuse
