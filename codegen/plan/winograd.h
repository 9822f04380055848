// The points of the Winograd transforms, which the stages and the packed weights must agree on.
#pragma once

#include <vector>

namespace tracefuse::plan {

// A tile of 2 interpolates at 0, ±1 and infinity, and a tile of 4 at 0, ±a, ±b and infinity. These
// values round several times less than the textbook 1 and 2, and are exact in binary.
inline std::vector<double> WinogradMagnitudes(int tile) {
  return tile == 2 ? std::vector{1.0} : std::vector{0.625, 1.5};
}

}  // namespace tracefuse::plan
