// A clustered graph: what passes/partition/cluster.h makes and runtime/executor.h runs.
//
// Its nodes are constants, ops that run on the host, control flow whose bodies are clustered graphs
// again, and clusters. A cluster is a PartitionedCall with the attrs below.
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace tracefuse {

enum class ClusterKind : uint8_t {
  kStatic,   // Every shape is known, so it compiles once.
  kRows,     // Only a count of rows is unknown, and the rows are independent of each other.
  kDynamic,  // It is specialised to each call's shapes.
  kSmall,    // Below the minimum size, so it is never compiled.
};

inline constexpr char kClusterKindAttr[] = "_cluster";
// The positions of the inputs whose values decide shapes, and not just results.
inline constexpr char kClusterValuesAttr[] = "_static_inputs";

// What a graph's parameter is specialised to.
struct Argument {
  Type type;
  std::optional<Tensor> value;

  static Argument ShapeOf(const Tensor& tensor) { return {{tensor.dtype(), tensor.dims()}}; }
};

}  // namespace tracefuse
