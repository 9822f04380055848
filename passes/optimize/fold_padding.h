// Zero padding of an image's height and width becomes the padding of the convolution that reads it,
// so that the planner decides whether a padded copy is worth making:
//
//   Conv2D(Pad(x, p), w, padding=VALID)  =>  Conv2D(x, w, padding=EXPLICIT, explicit_paddings=p)
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr FoldPadding(const GraphPtr& graph);

}  // namespace tracefuse
