// Interval arithmetic, for a size that is no polynomial of the variable dims but that they bound:
//
//   int(float(n) * 0.3), for n from 10 to 100    =>    from 2 to 30
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace tracefuse {

struct ValueRange {
  double least = 0;
  double most = 0;
};

// No element of `x` lies outside it, however its floats round. Nothing if `x` depends on data, or
// on an op that this does not follow.
std::optional<ValueRange> RangeOf(const Value& x);

}  // namespace tracefuse
