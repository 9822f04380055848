// How far one tensor's values are from another's.
#pragma once

#include "graph/base/tensor.h"

namespace tracefuse::cli {

// It applies to floats only.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

// Two NaNs count as equal, and one NaN as infinitely far off.
struct Gap {
  double relative = 0;  // The norm of the difference, over that of the reference.
  double largest = 0;
  double peak = 0;      // The reference's largest finite magnitude.
  int64_t outside = 0;  // The count of elements that are not within the tolerance.
  int64_t worst = 0;    // The farthest of those.
};

// They are numeric, and have equally many elements.
Gap GapBetween(const Tensor& values, const Tensor& reference, Tolerance tolerance = {});

}  // namespace tracefuse::cli
