// Cutting a graph down to what its outputs need, and refusing what cannot run.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// By node id: whether `fetches` or `targets` need the node, through data or control edges.
std::vector<bool> NeededNodes(const Graph& graph, const Values& fetches,
                              const std::vector<Node*>& targets,
                              absl::FunctionRef<bool(const Value&)> is_fed);

struct Feed {
  Value value;  // Any tensor. Everything above it is cut off.
  Type type;
  std::string name;
};

// A graph with one parameter per feed, whose results are `fetches`. Functions are pruned too.
absl::StatusOr<GraphPtr> Prune(const Graph& graph, const std::vector<Feed>& feeds,
                               const Values& fetches, const std::vector<Node*>& targets = {});
// The same with the graph's own parameters, results and effects.
absl::StatusOr<GraphPtr> Prune(const Graph& graph);

struct UnsupportedOp {
  std::string op;
  std::string node;  // The first that has it.
};

// In the graph and those nested in it, by name.
std::vector<UnsupportedOp> UnsupportedOps(const Graph& graph);

// Fails with one message that lists them all, or with what the loader found wrong with a node.
absl::Status CheckSupported(const Graph& graph);

}  // namespace tracefuse
