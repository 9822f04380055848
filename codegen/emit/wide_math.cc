// After the usual reductions, each function is its Taylor series, cut off below 2^-56.
#include "codegen/emit/wide_math.h"

#include <bit>
#include <limits>
#include <numbers>

#include "codegen/emit/math.h"

namespace tracefuse::ir {
namespace {

constexpr DType kWord = DType::kUInt64;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Adding this rounds to an integer, which it leaves in the lowest bits.
constexpr double kShifter = 0x1.8p52;
// The first parts of ln 2 and pi / 2 have 33 bits, so that their products with a count are exact.
constexpr double kLn2[] = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
constexpr double kHalfPi[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};

// 1 / first!, sign / (first + step)!, 1 / (first + 2 * step)! and so on, up to `last`.
std::vector<double> OverFactorials(int first, int step, int last, double sign) {
  std::vector<double> terms;
  double factorial = 1;
  for (int n = 1; n <= last; ++n) {
    factorial *= n;
    if (n >= first && (n - first) % step == 0)
      terms.push_back((terms.size() % 2 == 0 ? 1 : sign) / factorial);
  }
  return terms;
}

// The polynomial as two chains of multiply-adds, which run side by side.
Value Series(Value x, const std::vector<double>& terms) {
  std::vector<double> halves[2];
  for (size_t i = 0; i < terms.size(); ++i) halves[i % 2].push_back(terms[i]);
  const Value square = x * x;
  const Value odd = Polynomial(square, halves[1]);
  return MulAdd(odd, x, Polynomial(square, halves[0]));
}

// e^x = 2 * half_scale * (1 + excess). Half the scale is a normal number even where the whole is
// not.
struct Exponential {
  explicit Exponential(Value x) {
    x = Clamp(x, -709, 710);
    const Value shifted = MulAdd(x, std::numbers::log2e, kShifter + 1022);
    const Value n = shifted - (kShifter + 1022);
    const Value r = MulAdd(n, -kLn2[1], MulAdd(n, -kLn2[0], x));
    excess = MulAdd(r * r, Series(r, OverFactorials(2, 1, 13, 1)), r);
    half_scale = Bitcast(Bitcast(Max(kShifter, shifted), kWord) << 52, DType::kFloat64);
  }

  Value half_scale;
  Value excess;
};

}  // namespace

Value WideExp(Value x) {
  const Exponential e(x);
  const Value power = e.excess + 1;
  return (power + power) * e.half_scale;
}

Value WideExpm1(Value x) {
  const Exponential e(x);
  return Select(x == 0, x, MulAdd(e.half_scale, e.excess, e.half_scale - 0.5) * 2);
}

Value NearArctangent(Value x) {
  std::vector<double> terms(x.dtype() == DType::kFloat64 ? 20 : 8);
  for (int n = 3; double& term : terms) {
    term = (n % 4 == 3 ? -1.0 : 1.0) / n;
    n += 2;
  }
  return MulAdd(x * x * x, Series(x * x, terms), x);
}

Value WideLog(Value x) {
  // x = 2^exponent * (1 + f), with 1 + f between the square roots of a half and of two.
  constexpr uint64_t kSqrtHalfBits = 0x3FE6A09E667F3BCD;
  constexpr uint64_t kOneBits = 0x3FF0000000000000;
  const bool has_denormals = !CurrentTarget().FlushesDenormals();
  const Value normal = has_denormals ? Select(x < 0x1p-1022, x * 0x1p54, x) : x;
  const Value moved = Bitcast(normal, kWord) + FromBits(kWord, kOneBits - kSqrtHalfBits);
  Value exponent =
      Bitcast(moved >> 52 | FromBits(kWord, std::bit_cast<uint64_t>(kShifter)), DType::kFloat64) -
      (kShifter + 1023);
  if (has_denormals) exponent = Select(x < 0x1p-1022, exponent - 54, exponent);
  const Value f =
      Bitcast((moved << 12 >> 12) + FromBits(kWord, kSqrtHalfBits), DType::kFloat64) - 1;
  // log(1 + f) = 2 atanh(s) = 2s + s * rest, where 2s = f - s * f.
  const Value s = f / (f + 2);
  std::vector<double> terms;
  for (int n = 3; n <= 21; n += 2) terms.push_back(2.0 / n);
  const Value rest = s * s * Series(s * s, terms);
  const Value ordinary = MulAdd(exponent, kLn2[0], f + MulAdd(s, rest - f, exponent * kLn2[1]));
  const Value nan = Constant(x.dtype(), std::numeric_limits<double>::quiet_NaN());
  return Select(x > 0, Select(x < kInfinity, ordinary, x), Select(x == 0, -kInfinity, nan));
}

Value WideSine(Value x, int quarter_turns) {
  const Value shifted = MulAdd(x, 2 / std::numbers::pi, kShifter);
  const Value n = shifted - kShifter;
  Value r = x;
  for (const double part : kHalfPi) r = MulAdd(n, -part, r);
  const Value s = r * r;
  const Value sine = Select(r == 0, r, MulAdd(-r * s, Series(s, OverFactorials(3, 2, 17, -1)), r));
  const Value cosine = MulAdd(-s, Series(s, OverFactorials(2, 2, 16, -1)), 1);
  const Value quadrant = Bitcast(shifted, kWord) + quarter_turns;
  const Value magnitude = Select((quadrant & 1) == 0, sine, cosine);
  return Select((quadrant & 2) == 0, magnitude, -magnitude);
}

}  // namespace tracefuse::ir
