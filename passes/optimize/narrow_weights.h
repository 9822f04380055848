// What keeps constant folding from writing quantised weights out as wider numbers.
#pragma once

#include "graph/ir/op_def.h"

namespace tracefuse {

// Whether the node casts a large constant of bytes to a wider type. Every formula that dequantises
// or unpacks weights starts with such a cast, so leaving it keeps them at their stored size.
inline bool WidensNarrowWeights(const NodeSpec& node) {
  // Fewer than this are scales, zero points or tables, whose size does not matter.
  constexpr int64_t kLeastElements = 1024;
  if (node.op != "Cast" && node.def->primitive != Primitive::kConvert) return false;
  const Tensor* stored = node.inputs[0].constant();
  return stored != nullptr && IsInteger(stored->dtype()) && SizeOf(stored->dtype()) == 1 &&
         SizeOf(node.types[0].dtype) > 1 && stored->size() > kLeastElements;
}

}  // namespace tracefuse
