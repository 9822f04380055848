// JAX spells some functions out that we have ops for. These find them again, given the operands of
// the last step, and give nothing for anything else.
#pragma once

#include "graph/io/stablehlo/arrays.h"

namespace tracefuse::stablehlo {

// 1 / (1 + exp(-x)).
Value AsSigmoid(const Value& dividend, const Value& divisor);

// The choice among three polynomials that stands for erfc(x) in float32.
Value AsErfc(const Value& condition, const Value& if_true, const Value& if_false);

// A transposed Einsum, as one whose operands are in the order that needs no transpose.
Value AsEinsum(const Value& x, const Dims& permutation);

}  // namespace tracefuse::stablehlo
