// Turns a loop's thin updates of a large matrix into a few deep ones. The gradient of a recurrent
// layer's weights is such a sum, and adding each trip's part would read and write all of it:
//
//   while (c) { ...; g += dot(a, b) }
//     =>    while (c) { A = B = 0; while (c && k < 20) { ...; A[k] = a; B[k] = b }; g += dot(A, B)
//     }
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr StackUpdates(const GraphPtr& graph);

}  // namespace tracefuse
