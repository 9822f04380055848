// What the passes that rewrite a convolution's window share.
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace tracefuse {

inline bool IsChannelsLastConvolution(const Node& node) {
  return (node.op() == "Conv2D" || node.op() == "DepthwiseConv2dNative") &&
         node.attrs().String("data_format") == "NHWC";
}

// The value, if it is a constant of that many integers.
inline std::optional<Dims> ConstantInts(const Value& value, int64_t count) {
  const Tensor* tensor = value.constant();
  return tensor != nullptr && tensor->size() == count ? std::optional(tensor->ToInts())
                                                      : std::nullopt;
}

inline AttrMap WithPadding(AttrMap attrs, Dims padding) {
  attrs.Set("padding", std::string("EXPLICIT"));
  attrs.Set("explicit_paddings", std::move(padding));
  return attrs;
}

}  // namespace tracefuse
