// Lays values with variable dims out at their bounds, so that every address in a plan is as static
// as ever. Only the part within a value's sizes means anything, and the rest may hold any bits:
//
//   y = exp(x[n, 4]), n <= 512    =>    y = exp(x[512, 4]), of which [n, 4] counts
//
// Lowering then limits loops to the sizes, and tests against them wherever it would test against a
// dim. The caller's buffers are dense, as is a reshape's order, so those are packed and unpacked.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse::plan {

struct BoundedGraph {
  // Every dim is a number. Its nodes are unchecked: a pad may have any result, and its `low`, like
  // that of a window, may vary or be negative.
  GraphPtr graph;
  // For the values that have variable dims. Their bounds are those values' dims.
  absl::flat_hash_map<Value, Dims> sizes;
};

absl::StatusOr<BoundedGraph> LayOutAtBounds(const Graph& primitives);

}  // namespace tracefuse::plan
