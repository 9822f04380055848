// Guesses the flags that a model needs, from its inputs' and outputs' names and shapes.
#pragma once

#include <string>
#include <vector>

#include "graph/base/options.h"
#include "tracing/driver/binding.h"

namespace tracefuse::cli {

// Likely sizes for the unknown dims of `shape`, such as 1,224,224,3 for an image.
Dims UsualDims(const Shape& shape);

// "IN=OUT" for each input whose next value an output seems to be. `outputs` has their types.
std::vector<std::string> SuggestState(const Binding& binding, const std::vector<Type>& outputs);

// Adds shapes and dims for what is unknown in `types`, which are the inputs'. A first dim is left
// to be 1. With `varies` the others get ranges, and otherwise their usual sizes.
void SuggestSizes(const Binding& binding, const std::vector<Type>& types,
                  const std::vector<Type>& outputs, bool varies, CompileOptions& flags);

}  // namespace tracefuse::cli
