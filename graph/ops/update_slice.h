// Replacing a block of a tensor, at the cost of that block.
#pragma once

#include "graph/ir/builder.h"

namespace tracefuse {

// `x` with `update` written from `starts` on, which has an integer scalar for each axis. The block
// must lie inside `x`. For use in a decomposition.
Value UpdateSlice(const Value& x, const Value& update, const Values& starts);

}  // namespace tracefuse
