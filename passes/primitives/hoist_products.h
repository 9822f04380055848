// Takes a recurrent loop's input products out of the loop.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Where each trip multiplies the next slice of a fixed array by fixed weights, one tall product
// before the loop does it for all slices, and the trip reads its slice of that. The weights are
// then read once, not once per trip. It works on primitives.
GraphOr HoistProducts(const GraphPtr& graph);

}  // namespace tracefuse
