// Specialising a graph to its inputs' shapes, and folding constants in the same walk, because axes
// and shapes arrive as tensors.
#pragma once

#include "absl/types/span.h"
#include "graph/ir/clustered_graph.h"
#include "passes/rewriting/rewriter.h"
#include "passes/sizes/data_sizes.h"

namespace tracefuse {

// Checks every node and infers its types. Branches with constant predicates are inlined, constants
// move into the loops and branches that read them, and a short loop whose shapes change is unrolled
// if its trip count is constant. Without `fold_all`, only what a shape may depend on is folded.
//
// With `ranges`, sizes that depend on data become variable dims, as passes/sizes/data_sizes.h says.
GraphOr Specialize(const Graph& graph, absl::Span<const Argument> arguments, bool fold_all,
                   const DataSizes::Ranges* ranges = nullptr);

// The same without `fold_all`, keeping the nodes that stop a gradient.
GraphOr SpecializeForGradients(const Graph& graph, absl::Span<const Argument> arguments);

}  // namespace tracefuse
