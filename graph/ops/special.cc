// Special functions. Those without a primitive are computed in float64, whatever their dtype.
#include <cmath>
#include <numbers>

#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

using std::numbers::pi;

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
// The asymptotic series below are exact to float64 from this argument on.
constexpr int kShift = 10;
// The Bernoulli numbers B2, B4, ...
constexpr double kBernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                 5. / 66, -691. / 2730, 7. / 6};

// The sum over k from 1 of B(2k) / divisor(2k) / z^(2k - 2).
Value BernoulliSeries(const Value& z, double (*divisor)(int)) {
  const Value step = 1 / Square(z);
  Value sum = Scalar(0, z.dtype());
  for (int k = std::size(kBernoulli); k > 0; --k)
    sum = sum * step + kBernoulli[k - 1] / divisor(2 * k);
  return sum;
}

Value LogGamma(const Value& x) {
  const Value positive = Select(x < 0, 1 - x, x);
  const Value shifts = positive < kShift;
  const Value z = Select(shifts, positive + kShift, positive);
  Value product = positive;
  for (int i = 1; i < kShift; ++i) product = product * (positive + i);
  const Value stirling = (z - 0.5) * Log(z) - z + std::log(2 * pi) / 2 +
                         BernoulliSeries(z, [](int n) { return n * (n - 1.0); }) / z;
  const Value y = stirling - Log(Select(shifts, product, 1));
  const Value reflected = std::log(pi) - Log(Abs(Sin((x - Round(x)) * pi))) - y;
  return Select(IsInf(x), kInfinity,
                Select(Equal(x, 1) | Equal(x, 2), 0, Select(x < 0, reflected, y)));
}

Value Psi(const Value& x) {
  const Value reflects = x <= 0;
  const Value positive = Select(reflects, 1 - x, x);
  const Value z = positive + kShift;
  Value y = Log(z) - 0.5 / z - BernoulliSeries(z, [](int n) -> double { return n; }) / Square(z);
  for (int i = 0; i < kShift; ++i) y = y - 1 / (positive + i);
  const Value fraction = Select(reflects, x - Round(x), 0.25);
  return Select(reflects, Select(Equal(fraction, 0), kNaN, y - pi / Tan(fraction * pi)), y);
}

// The y >= 0 with erf(y) = head, given also tail = 1 - head, which is exact where head is not.
// Winitzki's approximation is good to three digits, and each of Halley's steps triples them.
Value InverseErf(const Value& head, const Value& tail) {
  constexpr double kShape = 0.147;
  const Value log = Log(tail * (1 + head));
  const Value t = log * 0.5 + 2 / (pi * kShape);
  Value y = Sqrt(Maximum(Sqrt(t * t - log / kShape) - t, 0));
  for (int step = 0; step < 3; ++step) {
    const Value newton = Select(head < 0.5, Erf(y) - head, tail - Erfc(y)) * Exp(y * y) / kErfSlope;
    y = y - newton / (1 + y * newton);
  }
  return Select(Equal(tail, 0), kInfinity, y);
}

OpDefiner Special(OpLibrary& ops, const char* name) {
  return ops.Define(name, "(x: T) -> y: T; T: floating").Shape(SameShape).Elementwise();
}

Decomposition InFloat64(Value (*function)(const Value&)) {
  return [function](Op op) {
    return Values{Cast(function(Cast(op[0], DType::kFloat64)), op.dtype())};
  };
}

}  // namespace

void RegisterSpecialOps(OpLibrary& ops) {
  Special(ops, "Erf").Lower(As(Primitive::kErf)).Gradient([](Op op, Value, Value dy) {
    return dy * kErfSlope * Exp(-Square(op[0]));
  });
  Special(ops, "Erfc").Lower(As(Primitive::kErfc)).Gradient([](Op op, Value, Value dy) {
    return dy * -kErfSlope * Exp(-Square(op[0]));
  });
  Special(ops, "Erfinv")
      .Lower(InFloat64([](const Value& x) { return Sign(x) * InverseErf(Abs(x), 1 - Abs(x)); }))
      .Gradient([](Op, Value y, Value dy) { return dy * Exp(Square(y)) / kErfSlope; });
  Special(ops, "Ndtri")
      .Lower(InFloat64([](const Value& p) {
        const Value x = p * 2 - 1;
        return Sign(x) * std::numbers::sqrt2 * InverseErf(Abs(x), Minimum(p, 1 - p) * 2);
      }))
      .Gradient(
          [](Op, Value y, Value dy) { return dy * std::sqrt(2 * pi) * Exp(Square(y) * 0.5); });
  Special(ops, "Lgamma").Lower(InFloat64(LogGamma)).Gradient([](Op op, Value, Value dy) {
    return dy * Digamma(op[0]);
  });
  Special(ops, "Digamma").Lower(InFloat64(Psi)).Gradient(ByDecomposition);
}

}  // namespace tracefuse
