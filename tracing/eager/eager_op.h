// Running one op on tensors: evaluated when it is small, and compiled otherwise. Internal.
#pragma once

#include "tracing/eager/context.h"

namespace tracefuse::internal {

// Checks the op and runs it. `spec` gives the op, its attrs and, for errors, its name and location.
absl::StatusOr<std::vector<Tensor>> RunOp(const NodeSpec& spec, const Site& site,
                                          absl::Span<const Tensor> inputs);

Reach ReachOf(const NodeSpec& spec);
Reach ReachOf(const Graph& graph);

}  // namespace tracefuse::internal
