// Loops and branches whose values differ in size from one path, or one trip, to another. Such a
// value crosses the border padded to its bounds, with its sizes beside it.
#pragma once

#include "graph/ir/clustered_graph.h"
#include "passes/sizes/data_sizes.h"

namespace tracefuse {

// The results of the If or Case `like`, with these inputs and specialised branches.
Values BranchAnySizes(DataSizes& sizes, const Node& like, const Values& inputs,
                      std::vector<GraphPtr> branches);

// Whether tensors whose shapes are known at the start lose a dim in the types that hold for every
// trip, and nothing else stands in the way of compiling.
bool ChangesSizes(const Values& state, absl::Span<const Argument> settled);

// The results of such a While. The user gives the range of its dims, by the loop's name. `call`
// applies the function in an attr of the loop to some state.
using LoopCall = absl::FunctionRef<Values(const char* attr, const Values& state)>;
Values LoopAnySizes(DataSizes& sizes, const Node& like, const Values& state,
                    absl::Span<const Argument> settled, LoopCall call);

}  // namespace tracefuse
