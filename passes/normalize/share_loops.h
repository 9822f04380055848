// A loop's gradient repeats that loop, with more state that keeps what the way back will need. The
// longer loop takes the place of the first, so that the forward pass runs once:
//
//   y = while(x);  ...  y2, saved = while(x, zeros)    =>    y, saved = while(x, zeros)
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr ShareLoops(const GraphPtr& graph);

}  // namespace tracefuse
