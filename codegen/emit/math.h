// Transcendental functions, on scalars and vectors.
//
// For float32 these are polynomials and ratios of polynomials, within 4 ulp (erfc: 8) of the true
// value. They take denormals to be flushed. For float64 they are those of wide_math.h, or
// call libm lane by lane.
#pragma once

#include "codegen/emit/ir.h"

namespace tracefuse::ir {

Value Rsqrt(Value x);
Value Logistic(Value x);
Value Exp(Value x);
Value Expm1(Value x);
Value Log(Value x);
Value Log1p(Value x);
Value Tanh(Value x);
Value Pow(Value x, Value y);
Value Erf(Value x);
Value Erfc(Value x);
Value Atan2(Value y, Value x);
// As C's fmod.
Value Remainder(Value x, Value y);
Value Sin(Value x);
Value Cos(Value x);

// The coefficients go from the constant term up, and are each multiplied by `factor`.
Value Polynomial(Value x, absl::Span<const double> coefficients, double factor = 1);

// The libm function for the operands' dtype, given the name of the one for double.
Value Libm(const std::string& name, Values operands);

}  // namespace tracefuse::ir
