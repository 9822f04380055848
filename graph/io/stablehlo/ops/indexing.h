// Scattering with any function.
#pragma once

#include "graph/io/stablehlo/scalar_function.h"

namespace tracefuse::stablehlo {

// Combines the updates into the slices of the targets that index vectors name, as TensorScatterAdd
// does with a sum. A vector that is out of range is skipped.
Values Scatter(const ScalarFunction& function, const Values& targets, const Value& indices,
               const Values& updates, bool are_unique);

}  // namespace tracefuse::stablehlo
