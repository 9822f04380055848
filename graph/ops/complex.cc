#include "graph/ops/complex.h"

#include <numbers>

#include "graph/ops/rules.h"

namespace tracefuse::complex {
namespace {

// From here on, z * z + 1 rounds to z * z even in float64.
constexpr double kHuge = 1e8;

Value Modulus(const Value& z) { return Call("ComplexAbs", {z}, {{"Tout", RealDType(z.dtype())}}); }
Value Argument(const Value& z) { return Atan2(Imag(z), Real(z)); }
Value Scaled(const Value& z, const Input& by) { return Complex(Real(z) * by, Imag(z) * by); }
// Adding a complex constant would turn an imaginary -0 into +0, which is across a branch cut.
Value PlusReal(const Value& z, double shift) { return Complex(Real(z) + shift, Imag(z)); }

Value IsHuge(const Value& z) { return (Abs(Real(z)) > kHuge) | (Abs(Imag(z)) > kHuge); }
Value IsInfinite(const Value& z) { return IsInf(Real(z)) | IsInf(Imag(z)); }

// `magnitude` with the sign of `x`, which counts for a zero too.
Value SignedAs(const Value& x, const Value& magnitude) {
  return Select((x < 0) | (1 / x < 0), -magnitude, magnitude);
}

// A formula's result, or `limit` where the formula gives NaN though `has_limit` holds.
Value OrLimit(const Value& result, const Value& has_limit, const Input& limit) {
  return Select(IsNan(result) & has_limit, limit, result);
}

// `result`, or `instead` where both its parts are NaN though `has_value` holds.
Value Recovered(const Value& result, const Value& has_value, const Value& instead) {
  return Select(IsNan(Real(result)) & IsNan(Imag(result)) & has_value, instead, result);
}

// Where an infinite `z` points: each part becomes 1 if it is infinite and otherwise 0, with its
// sign. Any other `z` only has its NaN parts made 0.
Value Boxed(const Value& z) {
  return OnParts(z, [&](const Value& x) {
    return Select(IsInfinite(z), SignedAs(x, Cast(IsInf(x), x.dtype())), Select(IsNan(x), 0, x));
  });
}

// log(2 |z|), which the inverse functions tend to. The modulus itself may overflow.
Value LogOfTwice(const Value& z) { return Log(Modulus(Scaled(z, 0.5))) + 2 * std::numbers::ln2; }

}  // namespace

Value TimesI(const Value& z) { return Complex(-Imag(z), Real(z)); }
Value OverI(const Value& z) { return Complex(Imag(z), -Real(z)); }

Value Product(const Value& z, const Value& w) {
  const Value a = Real(z), b = Imag(z), c = Real(w), d = Imag(w);
  return Complex(a * c - b * d, a * d + b * c);
}

Value CarefulProduct(const Value& z, const Value& w) {
  const Value overflows = IsInf(Real(z) * Real(w)) | IsInf(Imag(z) * Imag(w)) |
                          IsInf(Real(z) * Imag(w)) | IsInf(Imag(z) * Real(w));
  return Recovered(Product(z, w), IsInfinite(z) | IsInfinite(w) | overflows,
                   Scaled(Product(Boxed(z), Boxed(w)), kInfinity));
}

Value Quotient(const Value& z, const Value& w) {
  // Scaling the divisor keeps its squared modulus finite.
  const Value scale = Select(IsInfinite(w), kInfinity, Maximum(Abs(Real(w)), Abs(Imag(w))));
  const Value unit = Select(IsInfinite(w), Boxed(w), Complex(Real(w) / scale, Imag(w) / scale));
  const Value norm = Square(Real(unit)) + Square(Imag(unit));
  const Value inverse = Complex(Real(unit) / norm, -Imag(unit) / norm);
  const Value plain = OnParts(Product(z, inverse), [&](const Value& x) { return x / scale; });
  const Value by_zero = Complex(Real(z) / Real(w), Imag(z) / Real(w));
  return Select(Equal(w, 0), by_zero,
                Recovered(plain, IsInfinite(z) & IsFinite(scale),
                          Scaled(Product(Boxed(z), inverse), kInfinity)));
}

Value Power(const Value& z, const Value& w) {
  const Value power = Exponential(CarefulProduct(w, Logarithm(z)));
  return Select(Equal(w, 0), 1, Select(Equal(z, 0) & (Real(w) > 0), z, power));
}

Value Direction(const Value& z) {
  const Value near = Scaled(z, Select(IsHuge(z), Scalar(0.5, RealDType(z.dtype())), 1));
  return OnParts(near, [&](const Value& x) { return DivNoNan(x, Modulus(near)); });
}

Value SquareRoot(const Value& z) {
  // A huge number is quartered first, so that its modulus is finite.
  const Value half = Select(IsHuge(z), Scalar(0.5, RealDType(z.dtype())), 1);
  const Value near = Scaled(z, half * half);
  const Value large = Sqrt((Modulus(near) + Abs(Real(near))) * 0.5) / half;
  const Value small = DivNoNan(Abs(Imag(z)), large * 2);
  const Value is_left = Real(z) < 0;
  // On the negative axis, the sign of a zero tells the side of the cut.
  const Value root =
      Complex(Select(is_left, small, large), SignedAs(Imag(z), Select(is_left, large, small)));
  return Select(IsInf(Imag(z)), Complex(Abs(Imag(z)), Imag(z)), root);
}

Value Exponential(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  const Value radius = Exp(x);
  // The radius overflows a little before its parts do.
  const Value root = Exp(x * 0.5);
  const auto part = [&](const Value& share) {
    return Select(IsInf(radius), root * share * root, radius * share);
  };
  return Complex(OrLimit(part(Cos(y)), IsInf(x), radius),
                 Select(Equal(y, 0), y, OrLimit(part(Sin(y)), Equal(x, -kInfinity), 0)));
}

Value ExponentialMinusOne(const Value& z) {
  const Value power = Exponential(z);
  const Value real = Expm1(Real(z)) * Cos(Imag(z)) - Square(Sin(Imag(z) * 0.5)) * 2;
  return Complex(Select(IsNan(real), Real(power) - 1, real), Imag(power));
}

Value Logarithm(const Value& z) {
  const Value modulus = Modulus(z);
  return Complex(Select(IsInf(modulus), LogOfTwice(z) - std::numbers::ln2, Log(modulus)),
                 Argument(z));
}

Value LogarithmOfOnePlus(const Value& z) {
  const Value far = Logarithm(PlusReal(z, 1));
  const Value near = Log1p(Real(z) * (Real(z) + 2) + Square(Imag(z))) * 0.5;
  return Complex(Select(Modulus(z) < 0.5, near, Real(far)), Imag(far));
}

Value HyperbolicSine(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  return Complex(OrLimit(Sinh(x) * Cos(y), Equal(x, 0) | IsInf(x), Abs(x)),
                 OrLimit(Cosh(x) * Sin(y), Equal(y, 0), y));
}

Value HyperbolicCosine(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  return Complex(OrLimit(Cosh(x) * Cos(y), IsInf(x), kInfinity),
                 OrLimit(Sinh(x) * Sin(y), Equal(x, 0) | Equal(y, 0), 0));
}

Value HyperbolicTangent(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  const Value real = Tanh(x);
  const Value imaginary = Select(IsInf(x) & NotEqual(y, 0), 0, Tan(y));
  const Value ratio = Quotient(Complex(real, imaginary), Complex(1, real * imaginary));
  return Complex(OrLimit(Real(ratio), Equal(x, 0) | IsInf(x), real),
                 OrLimit(Imag(ratio), Equal(y, 0) | IsInf(x), 0));
}

// The inverse sine and cosines are in Kahan's forms ("Branch Cuts for Complex Elementary
// Functions", 1987), whose square roots carry the side of a cut into the result.
Value ArcSine(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  const Value a = SquareRoot(PlusReal(-z, 1));
  const Value b = SquareRoot(PlusReal(z, 1));
  const Value real = Atan2(x, Real(a) * Real(b) - Imag(a) * Imag(b));
  return Select(
      IsHuge(z), Complex(Atan2(x, Abs(y)), SignedAs(y, LogOfTwice(z))),
      Complex(OrLimit(real, Equal(x, 0), x), Asinh(Real(a) * Imag(b) - Imag(a) * Real(b))));
}

Value ArcCosine(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  const Value a = SquareRoot(PlusReal(-z, 1));
  const Value b = SquareRoot(PlusReal(z, 1));
  const Value real = OrLimit(Atan2(Real(a), Real(b)) * 2, Equal(x, 0), std::numbers::pi / 2);
  return Select(IsHuge(z), Complex(Atan2(Abs(y), x), -SignedAs(y, LogOfTwice(z))),
                Complex(real, Asinh(Real(b) * Imag(a) - Imag(b) * Real(a))));
}

Value HyperbolicArcCosine(const Value& z) {
  const Value angle = ArcCosine(z);
  return Complex(Abs(Imag(angle)), SignedAs(Imag(z), Real(angle)));
}

Value HyperbolicArcTangent(const Value& z) {
  const Value x = Real(z), y = Imag(z);
  // By parts, as a complex product would spread a pole's infinity as NaN.
  const Value half = Scaled(LogarithmOfOnePlus(z) - LogarithmOfOnePlus(-z), 0.5);
  return Complex(OrLimit(Real(half), Equal(x, 0) | IsInfinite(z), SignedAs(x, ZerosLike(x))),
                 OrLimit(Imag(half), IsInf(y), SignedAs(y, ZerosLike(y) + std::numbers::pi / 2)));
}

}  // namespace tracefuse::complex
