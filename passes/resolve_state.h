// Making a graph pure: variables become constants, and what changes becomes explicit.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/rewriter.h"

namespace tracefuse {

using VariableReader = std::function<absl::StatusOr<Tensor>(const Node& variable)>;

struct StateValue {
  std::string name;
  Tensor initial;
};

struct PureGraph {
  // Each piece of state is one more trailing parameter, and its next value one more trailing
  // result.
  GraphPtr graph;
  std::vector<StateValue> state;
};

// The state is each variable that the graph both reads and writes, and a counter for the random
// ops, which become stateless ones unless they are kept. Calls must have been inlined, and loops
// rotated.
absl::StatusOr<PureGraph> ResolveState(const GraphPtr& graph, const VariableReader& read_variable,
                                       bool keep_random_ops);

}  // namespace tracefuse
