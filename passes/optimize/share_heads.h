// Attention whose heads share keys and values is often written with a copy of those for each head.
// The heads that share a matrix become the rows of one product instead, which reads it once:
//
//   a[G * R, M, K] @ Reshape(BroadcastTo(b[G, 1, K, N], [G, R, K, N]))
//       =>  Reshape(a[G, R * M, K] @ b[G, K, N])
//
// The copies may be transposed and scaled on their way to the product.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr ShareHeads(const GraphPtr& graph);

}  // namespace tracefuse
