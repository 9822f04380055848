// Float64 functions that fill a CPU's vectors, within 2 ulp. They take denormals to be flushed.
#pragma once

#include "codegen/emit/ir.h"

namespace tracefuse::ir {

Value WideExp(Value x);
Value WideExpm1(Value x);
Value WideLog(Value x);
// For |x| <= tan(pi / 8), in float32 too.
Value NearArctangent(Value x);
// sin(x + quarter_turns * pi / 2), for |x| <= kLargestWideAngle.
Value WideSine(Value x, int quarter_turns);
inline constexpr double kLargestWideAngle = 1e6;

}  // namespace tracefuse::ir
