// Elementwise ops. Where TensorFlow's would fail a call or clamp, these give what XLA gives.
#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/io/stablehlo/idioms.h"
#include "graph/io/stablehlo/translator.h"

namespace tracefuse::stablehlo {
namespace {

using X = const Value&;
using enum DType;

enum Direction : uint8_t { kEqual, kNotEqual, kGreaterEqual, kGreater, kLessEqual, kLess };
constexpr int64_t kTotalOrderComparison = 2;

int BitsOf(X x) { return 8 * SizeOf(x.dtype()); }
Value AsUnsigned(X x) { return Cast(x, IntegerDType(SizeOf(x.dtype()), false)); }
Value AsSigned(X x) { return Cast(x, IntegerDType(SizeOf(x.dtype()), true)); }

// Complex numbers are ordered by their real parts first, and false comes before true.
Value Compare(int64_t direction, X x, X y) {
  constexpr const char* kOps[] = {"Equal",   "NotEqual",  "GreaterEqual",
                                  "Greater", "LessEqual", "Less"};
  Require(direction >= kEqual && direction <= kLess, "its direction is unknown");
  if (direction > kNotEqual && x.dtype() == kBool)
    return Compare(direction, Cast(x, kInt32), Cast(y, kInt32));
  if (direction > kNotEqual && IsComplex(x.dtype())) {
    return Select(Equal(Real(x), Real(y)), Compare(direction, Imag(x), Imag(y)),
                  Compare(direction, Real(x), Real(y)));
  }
  return Call(kOps[direction], {x, y});
}

Value Larger(X x, X y) {
  if (IsComplex(x.dtype())) return Select(Compare(kGreaterEqual, x, y), x, y);
  return x.dtype() == kBool ? x | y : Maximum(x, y);
}

Value Smaller(X x, X y) {
  if (IsComplex(x.dtype())) return Select(Compare(kLessEqual, x, y), x, y);
  return x.dtype() == kBool ? x & y : Minimum(x, y);
}

// Keeps a NaN, and the sign of a zero.
Value Signum(X x) { return IsFloat(x.dtype()) ? Select(x > 0, 1, Select(x < 0, -1, x)) : Sign(x); }

// In the op and dtype that TensorFlow has a kernel for, so that it runs what `optimize` writes.
Value Remainder(X x, X y) {
  if (IsUnsigned(x.dtype())) return Call("FloorMod", {x, y});
  if (SizeOf(x.dtype()) >= 4) return x % y;
  const DType wide = IsFloat(x.dtype()) ? kFloat32 : kInt32;
  const Value dividend = Cast(x, wide);
  return Cast(dividend % Cast(y, wide), x.dtype());
}

// An integer divided by zero has every bit set, and leaves itself as the remainder.
Value Divide(X x, X y, bool wants_remainder) {
  const auto plain = [&](X divisor) {
    return wants_remainder ? Remainder(x, divisor) : x / divisor;
  };
  if (!IsInteger(x.dtype()) || Uniform(y).value_or(0) != 0) return plain(y);
  const Value is_zero = Equal(y, 0);
  return Select(is_zero, wants_remainder ? x : Input(-1).As(x.dtype()),
                plain(Select(is_zero, 1, y)));
}

Value Power(X x, X y) {
  if (!IsSigned(x.dtype()) || Uniform(y).value_or(-1) >= 0) return Pow(x, y);
  const Value power = Pow(x, Select(y < 0, y & 1, y));
  return Select((y < 0) & NotEqual(x, 1) & NotEqual(x, -1), 0, power);
}

// Shifting every bit out leaves zero, and a negative count does that too.
Value Shifted(X shifted, X count) {
  const double known = Uniform(count).value_or(-1);
  if (known >= 0 && known < BitsOf(count)) return shifted;
  return Select(AsUnsigned(count) < BitsOf(count), shifted, 0);
}

// Adds neighbouring fields of 1, 2, 4, ... bits.
Value CountOnes(X x) {
  Value sums = AsUnsigned(x);
  for (int width = 1; width < BitsOf(x); width *= 2) {
    const auto mask = static_cast<int64_t>(UINT64_MAX / ((uint64_t{1} << width) + 1));
    sums = (sums & mask) + (sums >> width & mask);
  }
  return Cast(sums, x.dtype());
}

Value CountLeadingZeros(X x) {
  Value smeared = AsUnsigned(x);
  for (int width = 1; width < BitsOf(x); width *= 2) smeared = smeared | smeared >> width;
  return Cast(CountOnes(~smeared), x.dtype());
}

Value CubeRoot(X x) {
  if (IsComplex(x.dtype())) return Pow(x, 1.0 / 3);
  const Value size = Abs(Cast(x, ComputeDType(x.dtype())));
  const Value rough = Pow(size, 1.0 / 3);
  // One of Newton's steps removes the error of the rounded exponent.
  const Value root = rough - (rough - size / Square(rough)) / 3;
  return Signum(x) * Cast(Select(IsFinite(root), root, rough), x.dtype());
}

Value RoundAwayFromZero(X x) {
  const Value whole = Floor(Abs(x));
  return Signum(x) * Select(Abs(x) - whole >= 0.5, whole + 1, whole);
}

// Rounds the mantissa to even, and then takes exponents out of range to zero or infinity.
Value ReducePrecision(X x, int64_t exponent_bits, int64_t mantissa_bits) {
  Require(IsFloat(x.dtype()) && exponent_bits > 0 && mantissa_bits >= 0,
          "it needs floats, and bits");
  const DType dtype = x.dtype();
  const int mantissa = dtype == kBFloat16  ? 7
                       : dtype == kFloat16 ? 10
                       : dtype == kFloat32 ? 23
                                           : 52;
  const int exponent = BitsOf(x) - 1 - mantissa;
  Value bits = Bitcast(x, IntegerDType(SizeOf(dtype), true));
  if (const int64_t lost = mantissa - mantissa_bits; lost > 0) {
    const int64_t last = int64_t{1} << lost;
    bits = (bits + (last / 2 - 1) + (bits >> lost & 1)) & -last;
  }
  if (exponent_bits < exponent) {
    const int64_t bias = (int64_t{1} << (exponent - 1)) - 1;
    const int64_t new_bias = (int64_t{1} << (exponent_bits - 1)) - 1;
    const int64_t all = 2 * bias + 1;
    const Value stored = bits >> mantissa & all;
    const Value zero = bits & (INT64_MIN >> (64 - BitsOf(x)));
    bits = Select(stored > bias + new_bias, zero | all << mantissa,
                  Select(stored <= bias - new_bias, zero, bits));
  }
  const Value of_nan =
      mantissa_bits > 0 ? x : Scalar(std::numeric_limits<double>::infinity(), dtype);
  return Select(IsNan(x), of_nan, Bitcast(bits, dtype));
}

// Applies `function` to exactly `count` operands.
Value Apply(const Site& op, size_t count, absl::FunctionRef<Value(const Values&)> function) {
  RequireCount(op.inputs.size(), count, "operands");
  return Elementwise(op.inputs, function);
}

void AddUnary(OpTable& table, absl::string_view names, Value (*function)(X)) {
  table.Add(names, "result_accuracy", [function](const Site& op) {
    // An op that asks for more than the default accuracy is computed in float64.
    const bool widens = op.Find("result_accuracy") != nullptr && op.Int("result_accuracy") != 0;
    return Apply(op, 1, [&](const Values& x) {
      if (!widens) return function(x[0]);
      return Cast(function(Cast(x[0], IsComplex(op.dtype()) ? kComplex128 : kFloat64)), op.dtype());
    });
  });
}

void AddBinary(OpTable& table, absl::string_view names, Value (*function)(X, X)) {
  table.Add(names, "", [function](const Site& op) {
    return Apply(op, 2, [&](const Values& x) { return function(x[0], x[1]); });
  });
}

void AddUnaryOps(OpTable& table) {
  AddUnary(table, "abs_v1", [](X x) {
    if (!IsComplex(x.dtype())) return Abs(x);
    return Call("ComplexAbs", {x}, {{"Tout", RealDType(x.dtype())}});
  });
  AddUnary(table, "cbrt_v1 cbrt_v2", CubeRoot);
  AddUnary(table, "ceil_v1", [](X x) { return Ceil(x); });
  AddUnary(table, "cosine_v1 cosine_v2", [](X x) { return Cos(x); });
  AddUnary(table, "count_leading_zeros_v1", CountLeadingZeros);
  AddUnary(table, "exponential_v1 exponential_v2", [](X x) { return Exp(x); });
  AddUnary(table, "exponential_minus_one_v1 exponential_minus_one_v2",
           [](X x) { return Expm1(x); });
  AddUnary(table, "floor_v1", [](X x) { return Floor(x); });
  AddUnary(table, "imag_v1", [](X x) { return Imag(x); });
  AddUnary(table, "is_finite_v1", [](X x) { return IsFinite(x); });
  AddUnary(table, "log_v1 log_v2", [](X x) { return Log(x); });
  AddUnary(table, "log_plus_one_v1 log_plus_one_v2", [](X x) { return Log1p(x); });
  AddUnary(table, "logistic_v1 logistic_v2", [](X x) { return Sigmoid(x); });
  AddUnary(table, "negate_v1", [](X x) { return IsUnsigned(x.dtype()) ? 0 - x : -x; });
  AddUnary(table, "not_v1", [](X x) { return ~x; });
  AddUnary(table, "popcnt_v1", CountOnes);
  AddUnary(table, "real_v1", [](X x) { return Real(x); });
  AddUnary(table, "round_nearest_afz_v1", RoundAwayFromZero);
  AddUnary(table, "round_nearest_even_v1", [](X x) { return Round(x); });
  AddUnary(table, "rsqrt_v1 rsqrt_v2", [](X x) { return Rsqrt(x); });
  AddUnary(table, "sign_v1", Signum);
  AddUnary(table, "sine_v1 sine_v2", [](X x) { return Sin(x); });
  AddUnary(table, "sqrt_v1 sqrt_v2", [](X x) { return Sqrt(x); });
  AddUnary(table, "tan_v1 tan_v2 @mhlo.tan", [](X x) { return Tan(x); });
  AddUnary(table, "tanh_v1 tanh_v2", [](X x) { return Tanh(x); });
  AddUnary(table, "@mhlo.erf chlo.erf", [](X x) { return Erf(x); });
}

void AddBinaryOps(OpTable& table) {
  AddBinary(table, "add_v1", [](X x, X y) { return x.dtype() == kBool ? x | y : x + y; });
  AddBinary(table, "and_v1", [](X x, X y) { return x & y; });
  AddBinary(table, "atan2_v1", [](X y, X x) {
    if (!IsComplex(x.dtype())) return Atan2(y, x);
    const Value i = Complex(Scalar(0, RealDType(x.dtype())), 1);
    return -i * Log((x + i * y) / Sqrt(x * x + y * y));
  });
  AddBinary(table, "complex_v1", [](X x, X y) { return Complex(x, y); });
  AddBinary(table, "divide_v1", [](X x, X y) {
    const Value sigmoid = AsSigmoid(x, y);
    return sigmoid ? sigmoid : Divide(x, y, false);
  });
  AddBinary(table, "maximum_v1", Larger);
  AddBinary(table, "minimum_v1", Smaller);
  AddBinary(table, "multiply_v1", [](X x, X y) { return x.dtype() == kBool ? x & y : x * y; });
  AddBinary(table, "or_v1", [](X x, X y) { return x | y; });
  AddBinary(table, "power_v1", Power);
  AddBinary(table, "remainder_v1", [](X x, X y) { return Divide(x, y, true); });
  AddBinary(table, "shift_left_v1", [](X x, X y) { return Shifted(x << y, y); });
  AddBinary(table, "shift_right_arithmetic_v1", [](X x, X y) {
    return Cast(AsSigned(x) >> AsSigned(Minimum(AsUnsigned(y), BitsOf(x) - 1)), x.dtype());
  });
  AddBinary(table, "shift_right_logical_v1",
            [](X x, X y) { return Shifted(Cast(AsUnsigned(x) >> AsUnsigned(y), x.dtype()), y); });
  AddBinary(table, "subtract_v1", [](X x, X y) { return x - y; });
  AddBinary(table, "xor_v1", [](X x, X y) { return x ^ y; });
}

// JAX counts a negative index from the end, which a loop's counter has no need of.
bool IsNeverNegative(X x) {
  return x.rank() == 0 && IsSigned(x.dtype()) && Integer::Element(x).low() >= 0;
}

}  // namespace

void AddElementwiseOps(OpTable& table) {
  AddUnaryOps(table);
  AddBinaryOps(table);
  table.Add("compare_v1", "compare_type comparison_direction", [](const Site& op) {
    const int64_t direction = op.Int("comparison_direction");
    return Apply(op, 2, [&](const Values& x) {
      if (op.Int("compare_type") == kTotalOrderComparison)
        return Compare(direction, TotalOrder(x[0]), TotalOrder(x[1]));
      if (direction == kLess && op.dims().empty() && Uniform(x[1]) == 0 && IsNeverNegative(x[0]))
        return Scalar(0, kBool);
      return Compare(direction, x[0], x[1]);
    });
  });
  table.Add("select_v1", "", [](const Site& op) {
    if (const std::optional<double> known = Uniform(op[0])) return op[*known != 0 ? 1 : 2];
    return Apply(op, 3, [](const Values& x) {
      const Value erfc = AsErfc(x[0], x[1], x[2]);
      return erfc ? erfc : Select(x[0], x[1], x[2]);
    });
  });
  table.Add("clamp_v1", "", [](const Site& op) {
    return Apply(op, 3, [](const Values& x) { return Smaller(Larger(x[1], x[0]), x[2]); });
  });
  table.Add("convert_v1", "", [](const Site& op) {
    if (op[0].dtype() == op.dtype()) return op[0];
    return Apply(op, 1, [&](const Values& x) {
      // What picks a branch or names an axis must stay a constant.
      if (const Tensor* known = x[0].constant(); known != nullptr && known->rank() == 0 &&
                                                 IsInteger(op.dtype()) &&
                                                 !IsFloat(RealDType(x[0].dtype())))
        return Constant(Tensor::FromInts(op.dtype(), {}, known->ToInts()));
      return Cast(x[0], op.dtype());
    });
  });
  table.Add("bitcast_convert_v1", "", [](const Site& op) { return Bitcast(op[0], op.dtype()); });
  table.Add("reduce_precision_v1", "exponent_bits mantissa_bits", [](const Site& op) {
    return ReducePrecision(op[0], op.Int("exponent_bits"), op.Int("mantissa_bits"));
  });
}

}  // namespace tracefuse::stablehlo
