// Making a graph pure: variables become constants, and what changes becomes explicit.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

using VariableReader = std::function<absl::StatusOr<Tensor>(const Node& variable)>;

struct StateValue {
  std::string name;
  Tensor initial;
  // If set, it is an int64 scalar that each user starts from SystemSeed() instead.
  bool is_system_seed = false;
  // Whether a call writes only parts that no call has read yet, so that a failed one does no harm.
  bool only_grows = false;
  // Graphs of one model share the pieces that have the same key, unless that is empty.
  std::string key;
};

struct PureGraph {
  // Each piece of state is one more trailing parameter, and its next value one more trailing
  // result.
  GraphPtr graph;
  std::vector<StateValue> state;
};

// The keys of the variables that any of a model's graphs writes, so that all of them take those as
// state. Each graph adds its own.
using WrittenVariables = std::set<std::string>;

// Nodes with the same string in this attr are copies of one op, and share its count of draws or
// prints.
inline constexpr char kCopyOfAttr[] = "_copy_of";

// The state is each variable that the graph both reads and writes. Unless they are kept for
// TensorFlow, random ops become stateless ones and printing ops a formatted print, which adds
// counters: one for all ops without a seed, and one for each op with a seed or with a limit on its
// prints. Calls must have been inlined, and loops rotated.
absl::StatusOr<PureGraph> ResolveState(const GraphPtr& graph, const VariableReader& read_variable,
                                       bool keep_random_ops, WrittenVariables* shared = nullptr);

}  // namespace tracefuse
