// Hash tables with integer keys.
//
// The importer makes each a variable of int64 [1 + entries, 2, value dims...]: the keys, ascending,
// beside the bits of their values. The first row is no entry, so that a search always finds a row.
#pragma once

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// Makes a node that creates such a table a VarHandleOp. An op on strings becomes an unknown one.
void AdoptTableOp(NodeSpec& spec);

// Whether the op replaces all of a table's entries.
bool FillsTable(const Node& node);
// Whether it reads a table. ReadTable gives its results, from the variable's value, in a rule.
bool ReadsTable(const Node& node);
Values ReadTable(const Node& node, const Values& inputs);

// The variable's value for a table with these entries.
absl::StatusOr<Tensor> TableOf(const Tensor& keys, const Tensor& values);

}  // namespace tracefuse
