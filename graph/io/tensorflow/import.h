// From a GraphDef to the in-memory graph. Internal to graph/io.
#pragma once

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"
#include "proto/graph.pb.h"

namespace tracefuse {

// Sorts the nodes and connects them, without checking them against their ops. Of the types, only
// what the attrs state is known. Functions become the bodies of the attrs that name them, and a
// node whose op is a function becomes a PartitionedCall. Takes the weights out of `definition`.
absl::StatusOr<GraphPtr> ImportGraph(proto::GraphDef& definition);

// The node that "node" or "node:port" names, or null.
const Node* NodeOfTensor(const Graph& graph, absl::string_view name);

}  // namespace tracefuse
