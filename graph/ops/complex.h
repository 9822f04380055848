// Complex arithmetic and functions, spelt out on real and imaginary parts. Infinities and NaN give
// what Annex G of the C standard says, as TensorFlow's kernels do.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse::complex {

// The plain formula, as in TensorFlow's vector code: an infinite factor may give NaN in both parts.
Value Product(const Value& z, const Value& w);
// The same, but an infinity times anything other than zero or NaN stays infinite.
Value CarefulProduct(const Value& z, const Value& w);
Value Quotient(const Value& z, const Value& w);
Value Power(const Value& z, const Value& w);

Value Direction(const Value& z);
Value SquareRoot(const Value& z);
Value Exponential(const Value& z);
Value ExponentialMinusOne(const Value& z);
Value Logarithm(const Value& z);
Value LogarithmOfOnePlus(const Value& z);

Value HyperbolicSine(const Value& z);
Value HyperbolicCosine(const Value& z);
Value HyperbolicTangent(const Value& z);
Value ArcSine(const Value& z);
Value ArcCosine(const Value& z);
Value HyperbolicArcCosine(const Value& z);
Value HyperbolicArcTangent(const Value& z);

// These turn a hyperbolic function into a circular one, and back.
Value TimesI(const Value& z);
Value OverI(const Value& z);

}  // namespace tracefuse::complex
