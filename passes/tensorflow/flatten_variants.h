// The pass "flatten-variants", for the gradients that TensorFlow stores in a model.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// A branch hands its gradient what that needs in optional values, and a loop collects those in
// lists. They become plain tensors and lists of tensors. Sums and zeros of lists become list ops.
// Calls must have been inlined.
GraphOr FlattenVariants(const GraphPtr& graph);

// Where one branch gives a value, the others then give a stand-in that nothing reads. Once the
// branches are specialised, this gives the stand-ins that value's type, so that it stays known.
// `before` holds the branches as they were.
void MatchStandIns(const std::vector<GraphPtr>& before, std::vector<GraphOr>& branches);

}  // namespace tracefuse
