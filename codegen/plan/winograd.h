// What the stages of a Winograd convolution and its weights must agree on.
#pragma once

#include <optional>
#include <vector>

#include "graph/base/tensor.h"

namespace tracefuse::plan {

// A tile of 2 interpolates at 0, ±1 and infinity, and a tile of 4 at 0, ±a, ±b and infinity. These
// values round several times less than the textbook 1 and 2, and are exact in binary.
inline std::vector<double> WinogradMagnitudes(int tile) {
  return tile == 2 ? std::vector{1.0} : std::vector{0.625, 1.5};
}

// Winograd's rounding error is in proportion to the largest inputs times the largest weights, where
// a direct sum's follows each product. That is as good only for weights like trained ones: dense,
// of both signs, and with many digits. With others, a program may count on an exact zero, sign or
// whole number.
//
// For a float32 [3, 3, channels, filters] that is like those: how strongly it weighs each input
// channel, in (0, 1]. For any other, nothing.
std::optional<Tensor> WinogradChannelScales(const Tensor& filter);

}  // namespace tracefuse::plan
