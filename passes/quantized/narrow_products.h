// Makes a product or convolution with dequantised weights multiply the stored numbers, in the forms
// of graph/primitives/narrow_forms.h. Scales that are the same along the depth move after the sum:
//
//   dot((x - 3) * a, w * b[n])    =>    convert(dot(x - 3, w) in int32) * (a * b[n])
//
// If only the weights are quantised, the sum stays float. Weights with a scale for each block of
// the depth keep their scales. A depthwise convolution has few weights and short sums, and is
// fastest in floats, so its weights are dequantised now.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

GraphOr NarrowProducts(const GraphPtr& graph);

// Whether it is a product or convolution whose right operand has a fixed size, and is not empty.
bool IsContraction(const Node& node);
int64_t GroupsOf(const Node& node);
// The same of other operands, in the current builder. `right` is a constant, or is finite. With
// `is_padded`, `left` already has a convolution's padding.
Value ContractionLike(const Node& node, const Value& left, const Value& right,
                      bool is_padded = false);
// Adds zeros to the end of both operands' channels, up to a multiple. `right` must be foldable.
void PadDepth(Value& left, Value& right, int64_t multiple);

}  // namespace tracefuse
