// TensorFlow's ops that print, and the one op that stands for them in a graph that we run.
#pragma once

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// Whether the op is Print or PrintV2.
bool IsPrint(const NodeSpec& node);

// What such a node prints, as an op without results that takes no string made at run time. It
// prints only if the bool scalar `is_wanted` holds.
absl::StatusOr<NodeSpec> AsFormattedPrint(const NodeSpec& print, Value is_wanted);

}  // namespace tracefuse
