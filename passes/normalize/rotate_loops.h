// Takes writes and random draws out of loops' conditions.
//
// A condition gives only its verdict, so no state could leave it. It moves to where state can:
//
//   while (cond(x)) x = body(x);    =>    go = cond(x); while (go) { x = body(x); go = cond(x); }
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Calls must have been inlined. With `keep_random_ops`, a draw alone is no reason.
GraphOr RotateLoops(const GraphPtr& graph, bool keep_random_ops);

}  // namespace tracefuse
