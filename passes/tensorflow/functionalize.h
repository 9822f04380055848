// TensorFlow 1's dataflow control flow as If and While.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Switch and Merge become If; Enter, LoopCond, NextIteration and Exit become While. Both may nest.
GraphOr Functionalize(const GraphPtr& graph);

}  // namespace tracefuse
