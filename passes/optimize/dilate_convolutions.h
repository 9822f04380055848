// TensorFlow writes a dilated convolution as a plain one over a rearranged image. Generated code
// can step over the gaps itself, so this pass saves both rearrangements:
//
//   BatchToSpaceND(Conv2D(SpaceToBatchND(x, block), w), block)  =>  Conv2D(x, w, dilations=block)
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr DilateConvolutions(const GraphPtr& graph);

}  // namespace tracefuse
