// Gives the tensor lists of a graph in which a loop lengthens one a fixed capacity, and carries
// each one's length beside it. The loop then writes in place, and only what is read has a varying
// size:
//
//   list = push(list, x)  ...  y = stack(list)    =>    list[n] = x;  n += 1  ...  y =
//   stack(list)[:n]
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// The first loop that may lengthen a list, or null.
const Node* FindLoopThatGrowsList(const Graph& graph);

// The most elements that the lists of a specialised graph grow to, if a count of trips bounds them.
std::optional<int64_t> LongestList(const Graph& graph);

// The graph is normalised, and needs no types. A write past `capacity` fails the call.
GraphOr BoundLists(const Graph& graph, int64_t capacity);

}  // namespace tracefuse
