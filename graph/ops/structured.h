// Loops and branches in public ops, written as C++ functions. For use in a rule or an importer.
//
// The functions may read any enclosing value, which becomes a further operand.
#pragma once

#include <functional>
#include <vector>

#include "graph/ops/functions.h"

namespace tracefuse {

using Transition = absl::FunctionRef<Values(const Values& state)>;

// The last state. The shapes of the first must hold for every iteration.
Values WhileLoop(const Values& state, absl::FunctionRef<Value(const Values&)> cond,
                 Transition body);

// Runs `body` with the int32 scalars 0, 1, ..., count - 1.
Values CountedLoop(const Input& count, const Values& state,
                   absl::FunctionRef<Values(const Value& i, const Values&)> body);

// The results of the branch that an int32 scalar picks. An index out of range picks the last.
Values Switch(const Value& index, const std::vector<std::function<Values()>>& branches);

// One dim of `x` as an int32 scalar, which is a constant if the dim is known.
Value Extent(const Value& x, int axis);

}  // namespace tracefuse
