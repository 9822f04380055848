// The derivative of a determinant, which exists even where the inverse does not.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse {

// The cofactors of each matrix, in public ops. For use in a gradient rule. Their own gradient goes
// through the inverse, and so refuses a singular matrix.
Value Cofactors(const Value& matrices);

}  // namespace tracefuse
