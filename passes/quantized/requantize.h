// Shortens the way from one quantised value to the next, which is each product's epilogue:
//
//   int8(clip(round(relu(sum * a + b) / s) + z))    =>    int8(clamp(bits(sum * (a/s) + b/s + M)) +
//   z')
//
// Adding M, which is 1.5 * 2^23, leaves a float's nearest integer in its low bits. Only roundings
// that an importer has marked as quantising are touched. One whose input does not come from
// quantised numbers keeps its division, so that it gives exactly the format's result.
//
// A quantised value with one reader then goes to that as an int32, and is never narrowed.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr Requantize(const GraphPtr& graph);

}  // namespace tracefuse
