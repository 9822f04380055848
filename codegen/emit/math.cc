// The coefficients are minimax fits over the ranges that each function reduces its argument to.
#include "codegen/emit/math.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "codegen/emit/wide_math.h"

namespace tracefuse::ir {
namespace {

using Coefficients = absl::Span<const double>;  // From the constant term up.

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The first part has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

bool IsDouble(Value x) { return x.dtype() == DType::kFloat64; }

// A GPU has libdevice, whose functions are as fast.
bool UsesLibm(Value x) { return IsDouble(x) && CurrentTarget().IsGpu(); }

// AVX-512 estimates 14 bits of a reciprocal in a fraction of a division's time. One Newton step
// gives the rest.
constexpr int kEstimateLanes = 16;

bool HasEstimates(Value x) {
  return x.dtype() == DType::kFloat32 && x.lanes() >= kEstimateLanes &&
         absl::string_view(CurrentTarget().llvm_cpu) == "x86-64-v4";
}

Value Estimate(const std::string& instruction, Value x) {
  if (x.lanes() == kEstimateLanes) {
    return CallIntrinsic("llvm.x86.avx512." + instruction + ".ps.512",
                         {x, x, Constant(DType::kInt16, -1)});
  }
  const int half = x.lanes() / 2;
  return JoinLanes({Estimate(instruction, SliceLanes(x, 0, half)),
                    Estimate(instruction, SliceLanes(x, half, half))});
}

// For a finite `x` that is not zero.
Value Reciprocal(Value x) {
  if (!HasEstimates(x)) return 1 / x;
  const Value estimate = Estimate("rcp14", x);
  return MulAdd(estimate, MulAdd(-x, estimate, 1), estimate);
}

// e^r for |r| <= ln 2 / 2.
constexpr double kExp[] = {
    1, 1, 0.500000006, 0.166665425, 0.0416662806, 0.00836664394, 0.00139465546};

// e^x = 2 * half_scale * e^rest. Half the scale is a normal float even where the whole is not.
struct ReducedExponent {
  Value half_scale;
  Value rest;
};

ReducedExponent ReduceExponent(Value x, double highest = 89) {
  // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
  constexpr double kShifter = 0x1.8p23 + 126;
  x = Clamp(x, -87.5, highest);
  const Value shifted = MulAdd(x, std::numbers::log2e, kShifter);
  const Value n = shifted - kShifter;
  return {Bitcast(Bitcast(shifted, DType::kUInt32) << 23, DType::kFloat32),
          MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x))};
}

// An odd function that reaches ±1 at `limit`. Beyond it the ratio stays as it is, so that the
// product passes ±1 and is clamped to exactly that.
Value Sigmoidal(Value x, double limit, Coefficients numerator, Coefficients denominator) {
  const Value square = Min(limit * limit, x * x);
  const Value above = x * Polynomial(square, numerator);
  const Value below = Polynomial(square, denominator);
  return Clamp(HasEstimates(x) ? above * Reciprocal(below) : above / below, -1, 1);
}

Value Bits(Value x) { return Bitcast(x, IsDouble(x) ? DType::kInt64 : DType::kInt32); }
Value WithSignOf(Value x, Value magnitude) { return Select(Bits(x) < 0, -magnitude, magnitude); }

// `near`, but libm's result for the angles that are too large for it.
Value WithFarAngles(Value x, double largest, Value near, const char* libm_name) {
  const Value is_far = Abs(x) > largest;
  return IfElse(AnyLane(is_far), [&] { return Select(is_far, Libm(libm_name, {x}), near); }, near);
}

// sin(x + quarter_turns * pi / 2).
Value Sine(Value x, int quarter_turns, const char* libm_name) {
  if (UsesLibm(x)) return Libm(libm_name, {x});
  if (IsDouble(x))
    return WithFarAngles(x, kLargestWideAngle, WideSine(x, quarter_turns), libm_name);
  // The first part of pi / 2 has 33 bits, so its product with a count below 2^20 is exact.
  constexpr double kHalfPiHigh = 0x1.921fb544p0;
  constexpr double kHalfPiLow = 6.077100506506192e-11;
  constexpr double kLargestReduced = 1e6;
  constexpr double kShifter = 0x1.8p52;
  const Value wide = Cast(x, DType::kFloat64);
  const Value shifted = MulAdd(wide, 2 / std::numbers::pi, kShifter);
  const Value n = shifted - kShifter;
  const Value r = Cast(MulAdd(n, -kHalfPiLow, MulAdd(n, -kHalfPiHigh, wide)), DType::kFloat32);
  const Value quadrant = Cast(Bitcast(shifted, DType::kUInt64), DType::kUInt32) + quarter_turns;
  const Value s = r * r;
  const Value sine = r * Polynomial(s, {1, -0.166666536, 0.00833209031, -0.000195052395});
  const Value cosine =
      Polynomial(s, {1, -0.499999997, 0.0416666183, -0.00138866022, 2.4375144e-05});
  const Value magnitude = Select((quadrant & 1) == 0, sine, cosine);
  return WithFarAngles(x, kLargestReduced, Select((quadrant & 2) == 0, magnitude, -magnitude),
                       libm_name);
}

// `x`, with a zero of the same sign for a denormal. It tests bits, since LLVM does not know that
// the processor takes a denormal for zero, and would drop a test of floats.
Value Flushed(Value x) {
  const Value exponent = (Bits(x) << 1) >> (IsDouble(x) ? 53 : 24);
  return Select(exponent == 0, x * 0, x);
}

}  // namespace

Value Polynomial(Value x, Coefficients coefficients, double factor) {
  Value sum = factor * coefficients.back();
  for (size_t i = coefficients.size() - 1; i > 0; --i) {
    sum = MulAdd(sum, x, factor * coefficients[i - 1]);
  }
  return sum;
}

Value Libm(const std::string& name, Values operands) {
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  // These two scale a denormal up to read its exponent, which a call's flushing defeats.
  if ((name == "log" || name == "pow") && CurrentTarget().FlushesDenormals())
    operands[0] = Flushed(operands[0]);
  Value result = Broadcast(operands[0], lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    Values scalars;
    for (Value operand : operands) scalars.push_back(Extract(operand, lane));
    result = Insert(result, lane, CallLibrary(IsDouble(result) ? name : name + "f", scalars));
  }
  return result;
}

Value Rsqrt(Value x) {
  if (!HasEstimates(x)) return 1 / Sqrt(x);
  const Value estimate = Estimate("rsqrt14", x);
  const Value half = estimate * 0.5;
  const Value error = MulAdd(-x * estimate, estimate, 1);
  // At zero and infinity the step gives NaN, and the estimate is exact.
  return Select(IsNan(error), estimate, MulAdd(half, error, estimate));
}

Value Logistic(Value x) {
  if (IsDouble(x)) return 1 / (1 + Exp(-x));
  // e^88 is finite, and its reciprocal is a denormal, which is flushed.
  const auto [half_scale, r] = ReduceExponent(-x, 88);
  const Value result = Reciprocal(MulAdd(Polynomial(r, kExp, 2), half_scale, 1));
  return CurrentTarget().FlushesDenormals() ? result : Select(result < 0x1p-126, 0, result);
}

Value Exp(Value x) {
  if (IsDouble(x)) return UsesLibm(x) ? Libm("exp", {x}) : WideExp(x);
  const auto [half_scale, r] = ReduceExponent(x);
  return Polynomial(r, kExp, 2) * half_scale;
}

Value Expm1(Value x) {
  if (IsDouble(x)) return UsesLibm(x) ? Libm("expm1", {x}) : WideExpm1(x);
  const auto [half_scale, r] = ReduceExponent(x);
  const Value small = r * Polynomial(r, Coefficients(kExp).subspan(1));
  return MulAdd(half_scale, small, half_scale - 0.5) * 2;
}

Value Log(Value x) {
  if (IsDouble(x)) return UsesLibm(x) ? Libm("log", {x}) : WideLog(x);
  // x = 2^exponent * (1 + f), with 1 + f between the square roots of a half and of two.
  constexpr int kSqrtHalfBits = 0x3F3504F3;
  Value bits = Bitcast(x, DType::kInt32);
  // A denormal gets the bits that it would have if exponents went lower.
  if (!CurrentTarget().FlushesDenormals())
    bits = Select(x < 0x1p-126, Bitcast(x * 0x1p24, DType::kInt32) - (24 << 23), bits);
  const Value exponent = (bits - kSqrtHalfBits) >> 23;
  const Value f = Bitcast(bits - (exponent << 23), DType::kFloat32) - 1;
  const Value curve = Polynomial(f, {-0.499999831, 0.333339339, -0.250025805, 0.19963447,
                                     -0.165518702, 0.148841485, -0.144263386, 0.0897726379});
  const Value ordinary =
      MulAdd(Cast(exponent, DType::kFloat32), std::numbers::ln2, MulAdd(f * f, curve, f));
  const Value nan = Constant(x.dtype(), std::numeric_limits<double>::quiet_NaN());
  const Value positive = Select(x < kInfinity, ordinary, x);
  return Select(x > 0, positive, Select(x == 0, -kInfinity, nan));
}

Value Log1p(Value x) {
  if (UsesLibm(x)) return Libm("log1p", {x});
  // The ratio makes up for what rounding took from 1 + x.
  const Value sum = x + 1;
  const Value logarithm = Log(sum);
  const Value corrected =
      Select(Abs(x) < (IsDouble(x) ? 0x1p53 : 0x1p24), logarithm * (x / (sum - 1)), logarithm);
  return Select(sum == 1, x, corrected);
}

Value Tanh(Value x) {
  if (UsesLibm(x)) return Libm("tanh", {x});
  if (IsDouble(x)) {
    const Value excess = WideExpm1(Min(20, Abs(x)) * 2);
    return WithSignOf(x, excess / (excess + 2));
  }
  return Sigmoidal(x, 9, {1, 0.133810251, 0.00349558756, 2.06090743e-05, 1.33546524e-08},
                   {1, 0.467143407, 0.0258769799, 0.000328563395, 7.77655417e-07});
}

// Float64 has digits enough for what the exponential magnifies.
Value Pow(Value x, Value y) {
  if (IsDouble(x) || CurrentTarget().IsGpu()) return Libm("pow", {x, y});
  const Value size = Abs(x);
  const Value power =
      Cast(WideExp(Cast(y, DType::kFloat64) * WideLog(Cast(size, DType::kFloat64))), x.dtype());
  const Value magnitude = Select((y == 0) | ((size == 1) & ((x > 0) | ~IsNan(y))), 1, power);
  const Value is_whole = Floor(y) == y;
  const Value is_odd = is_whole & (Floor(y * 0.5) * 2 != y);
  const Value nan = Constant(x.dtype(), std::numeric_limits<double>::quiet_NaN());
  return Select((x < 0) & (size < kInfinity) & ~is_whole, nan,
                Select(is_odd & (Bitcast(x, DType::kInt32) < 0), -magnitude, magnitude));
}

Value Erf(Value x) {
  if (IsDouble(x)) return Libm("erf", {x});
  return Sigmoidal(
      x, 3.92,
      {1.12837915, 0.190407279, 0.0527488364, 0.00376565355, 0.000284883853, 2.05008491e-06},
      {1, 0.502076798, 0.114109453, 0.0149692894, 0.00116254497, 3.80917497e-05});
}

Value Erfc(Value x) {
  if (IsDouble(x)) return Libm("erfc", {x});
  const Value z = Min(10.2, Abs(x));
  const Value t = 1 / MulAdd(z, 0.5, 1);
  const Value scaled =
      t * Polynomial(t, {0.282065887, 0.282827862, 0.238904175, 0.224259423, -0.094419796,
                         0.413700019, -0.660582943, 0.4216302, -0.120068787, 0.0116839389});
  if (CurrentTarget().has_fma) {
    // The exponential would magnify what rounding takes from the square, so that is put back.
    const Value square = z * z;
    const Value tail = MulAdd(MulAdd(-z, z, square), scaled, scaled) * Exp(-square);
    return Select(x < 0, 2 - tail, tail);
  }
  // The square of z's first 12 bits is exact, and the exponential would magnify any rounding.
  const Value head = Bitcast(Bitcast(z, DType::kUInt32) & 0xFFFFF000, DType::kFloat32);
  const Value correction = Exp((head - z) * (head + z));
  const Value tail = scaled * correction * Exp(-head * head);
  return Select(x < 0, 2 - tail, tail);
}

Value Atan2(Value y, Value x) {
  if (CurrentTarget().IsGpu()) return Libm("atan2", {y, x});
  constexpr double kPi = std::numbers::pi;
  const Value is_steep = Abs(y) > Abs(x);
  const Value small = Select(is_steep, Abs(x), Abs(y));
  const Value large = Select(is_steep, Abs(y), Abs(x));
  const Value ratio = Select(small == large, Select(large == 0, large, 1), small / large);
  // Beyond an eighth of pi, the angle is measured from the diagonal.
  const Value is_far = ratio > std::numbers::sqrt2 - 1;
  const Value near = NearArctangent(Select(is_far, (ratio - 1) / (ratio + 1), ratio));
  const Value octant = Select(is_far, near + kPi / 4, near);
  const Value quadrant = Select(is_steep, kPi / 2 - octant, octant);
  return WithSignOf(y, Select(Bits(x) < 0, kPi - quadrant, quadrant));
}

// A fused multiply-add gives the rest exactly if the quotient is a small whole number. Rounding may
// have made that one too large.
Value Remainder(Value x, Value y) {
  if (!CurrentTarget().has_fma || CurrentTarget().IsGpu()) return Libm("fmod", {x, y});
  const Value divisor = Abs(y);
  const Value quotient = Floor(Abs(x) / divisor);
  const Value rest = MulAdd(-quotient, divisor, Abs(x));
  const Value near = WithSignOf(x, Select(rest < 0, rest + divisor, rest));
  const Value is_far = ~((quotient < (IsDouble(x) ? 0x1p51 : 0x1p22)) & (divisor > 0x1p-100) &
                         (divisor < kInfinity));
  return IfElse(AnyLane(is_far), [&] { return Select(is_far, Libm("fmod", {x, y}), near); }, near);
}

Value Sin(Value x) { return Sine(x, 0, "sin"); }

Value Cos(Value x) { return Sine(x, 1, "cos"); }

}  // namespace tracefuse::ir
