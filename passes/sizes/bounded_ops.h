// The ops whose results' sizes depend on data, written with ops that compile.
#pragma once

#include <optional>

#include "graph/ir/builder.h"
#include "graph/ir/op_rules.h"

namespace tracefuse {

// Makes an integer scalar the size of a new dim, and gives that dim. If the op knows no bound for
// it, the user must give one.
using SetSize = absl::FunctionRef<int64_t(const Value& size, std::optional<int64_t> most)>;
using BoundedOp = std::optional<Values> (*)(const OpCall&, SetSize);

// Null for any other op.
BoundedOp FindBoundedOp(absl::string_view op);

}  // namespace tracefuse
