// Reads a table of 256 bytes at a vector of positions.
#pragma once

#include "codegen/emit/ir.h"

namespace tracefuse::ir {

// The positions are clamped into the table. The more lanes there are, the less each costs.
Value LookUp(Value table, DType dtype, Value positions);

}  // namespace tracefuse::ir
