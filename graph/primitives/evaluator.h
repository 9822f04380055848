// Runs primitives with plain loops: the oracle for generated code, and the constant folder.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// Runs a graph of primitives on one tensor per parameter.
absl::StatusOr<std::vector<Tensor>> Evaluate(const Graph& primitives,
                                             absl::Span<const Tensor> arguments);

// Runs one op on the side: a primitive directly, a host op by its kernel, and any other through its
// decomposition. `spec` gives the op, the attrs and the name for errors; its inputs are ignored.
absl::StatusOr<std::vector<Tensor>> EvaluateOp(const NodeSpec& spec,
                                               absl::Span<const Tensor> inputs);

}  // namespace tracefuse
