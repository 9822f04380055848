// The elementwise primitives, as graph/ir/primitive.h defines them, on scalars and vectors.
#pragma once

#include "codegen/emit/ir.h"
#include "graph/ir/primitive.h"

namespace tracefuse::ir {

// `dtype` is that of the result.
Value Elementwise(Primitive primitive, DType dtype, const Values& operands);

Value Combine(Combiner combiner, Value total, Value term);

}  // namespace tracefuse::ir
