// Finds the k smallest of n keys in O(n log k), with a heap that lives in the result itself.
#pragma once

#include "codegen/emit/body.h"

namespace tracefuse::ir {

// For one row of a sorting stage.
void EmitHeapSort(const Body& row);

}  // namespace tracefuse::ir
