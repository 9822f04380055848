// Reducing with any function.
#pragma once

#include "graph/io/stablehlo/scalar_function.h"

namespace tracefuse::stablehlo {

// Drops `axes`. Each result starts from its scalar in `initial`.
Values Reduce(const ScalarFunction& function, const Values& tensors, const Values& initial,
              const Dims& axes);

// Combines the initial values into results that were reduced without them.
Values WithInitial(const ScalarFunction& function, const Values& results, const Values& initial);

}  // namespace tracefuse::stablehlo
