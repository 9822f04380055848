// Divides attention's result by the sum of its weights, instead of dividing each weight. That saves
// a pass over the scores, of which there are more:
//
//   y = dot(e * (1 / sum(e)), v)    =>    y = dot(e, v) * (1 / sum(e))
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// It works on primitives, and only where `e` is an exponential.
GraphOr DeferSoftmax(const GraphPtr& graph);

}  // namespace tracefuse
