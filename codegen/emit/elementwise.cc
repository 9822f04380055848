#include "codegen/emit/elementwise.h"

#include <cmath>

#include "codegen/emit/math.h"
#include "runtime/core/cpu_features.h"

namespace tracefuse::ir {
namespace {

constexpr DType kBits = DType::kUInt32;

bool ConvertsHalves() {
  const plan::Target& target = CurrentTarget();
  return (target.features & TRACEFUSE_CPU_V3) != 0 || target.IsAArch64() || target.IsGpu();
}

// Where the hardware does not, the 16-bit floats are converted with integer instructions. LLVM
// would call helpers that older C runtimes lack.
Value Widen(Value x) {
  if (x.dtype() == ComputeDType(x.dtype())) return x;
  const Value bits = Cast(Bitcast(x, DType::kUInt16), kBits);
  if (x.dtype() == DType::kBFloat16) return Bitcast(bits << 16, DType::kFloat32);
  if (ConvertsHalves()) return WidenHalf(x);
  const Value magnitude = bits & 0x7FFF;
  const Value normal = (magnitude << 13) + ((127 - 15) << 23);
  const Value denormal = Cast(Bitcast(magnitude, DType::kInt32), DType::kFloat32) * 0x1p-24;
  const Value finite = Select(magnitude < 0x400, Bitcast(denormal, kBits), normal);
  const Value positive = Select(magnitude < 0x7C00, finite, normal | 0x7F800000);
  return Bitcast(positive | (bits & 0x8000) << 16, DType::kFloat32);
}

// Drops the low `count` bits, rounding to nearest with ties to even.
Value ShiftRounding(Value bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

Value Narrow(Value x, DType dtype) {
  if (dtype == ComputeDType(dtype)) return x;
  if (dtype == DType::kFloat16 && ConvertsHalves()) return NarrowHalf(x);
  Value bits = Bitcast(x, kBits);
  if (dtype == DType::kBFloat16) {
    bits = Select(IsNan(x), 0x7FC0, ShiftRounding(bits, 16));
  } else {
    const Value magnitude = Abs(x);
    const Value normal = ShiftRounding((bits & 0x7FFFFFFF) - ((127 - 15) << 23), 13);
    // Adding a half leaves a count of 2^-24, rounded, in the lowest bits.
    const Value denormal = Bitcast(magnitude + 0.5, kBits) & 0xFFFF;
    const Value finite = Select(magnitude < 0x1p-14, denormal, normal);
    const Value number = Select(magnitude < 0x1p16, finite, 0x7C00);
    bits = Select(IsNan(x), 0x7E00, number) | (bits >> 16 & 0x8000);
  }
  return Bitcast(Cast(bits, DType::kUInt16), dtype);
}

Value LowestOf(DType dtype) {
  return FromBits(dtype, IsSigned(dtype) ? uint64_t{1} << (8 * SizeOf(dtype) - 1) : 0);
}

Value Convert(Value x, DType dtype) {
  if (!IsFloat(x.dtype()) || !IsInteger(dtype)) return Cast(x, dtype);
  const double limit = std::ldexp(1, 8 * SizeOf(dtype) - (IsSigned(dtype) ? 1 : 0));
  const Value truncated = Cast(Max(IsSigned(dtype) ? -limit : 0, x), dtype);
  return Select(IsNan(x), 0, Select(x < limit, truncated, ~LowestOf(dtype)));
}

// `b`, or 1 where dividing by it would trap.
Value SafeDivisor(Value a, Value b) {
  const Value is_zero = b == 0;
  if (!IsSigned(a.dtype())) return Select(is_zero, 1, b);
  const Value is_lowest = a == LowestOf(a.dtype());
  return Select(is_zero | (is_lowest & (b == -1)), 1, b);
}

Value Quotient(Value a, Value b) {
  const Value quotient = a / SafeDivisor(a, b);
  return Select(b == 0, 0, quotient);
}

Value ShiftCount(Value count) { return Clamp(count, 0, 8 * SizeOf(count.dtype()) - 1); }

// A complex number is an integer with the real part in its low half.
DType PartBits(DType complex) { return complex == DType::kComplex64 ? kBits : DType::kUInt64; }

Value ComplexPart(Value z, int part) {
  const DType bits = PartBits(z.dtype());
  return Bitcast(Cast(z >> (8 * SizeOf(bits) * part), bits), RealDType(z.dtype()));
}

Value MakeComplex(Value real, Value imaginary, DType dtype) {
  const DType bits = PartBits(dtype);
  const Value low = Cast(Bitcast(real, bits), dtype);
  return low | Cast(Bitcast(imaginary, bits), dtype) << (8 * SizeOf(bits));
}

Value Compute(Primitive primitive, DType dtype, Value a, Value b) {
  switch (primitive) {
      // clang-format off
    case Primitive::kNeg: return -a;
    case Primitive::kAbs: return Abs(a);
    case Primitive::kNot: return ~a;
    case Primitive::kFloor: return Floor(a);
    case Primitive::kCeil: return Ceil(a);
    case Primitive::kRound: return RoundEven(a);
    case Primitive::kSqrt: return Sqrt(a);
    case Primitive::kRsqrt: return Rsqrt(a);
    case Primitive::kExp: return Exp(a);
    case Primitive::kExpm1: return Expm1(a);
    case Primitive::kLog: return Log(a);
    case Primitive::kLog1p: return Log1p(a);
    case Primitive::kTanh: return Tanh(a);
    case Primitive::kLogistic: return Logistic(a);
    case Primitive::kErf: return Erf(a);
    case Primitive::kErfc: return Erfc(a);
    case Primitive::kSin: return Sin(a);
    case Primitive::kCos: return Cos(a);
    case Primitive::kConvert: return Convert(a, dtype);
    case Primitive::kReal: return ComplexPart(a, 0);
    case Primitive::kImag: return ComplexPart(a, 1);
    case Primitive::kComplex: return MakeComplex(a, b, dtype);
    case Primitive::kAdd: return a + b;
    case Primitive::kSub: return a - b;
    case Primitive::kMul: return a * b;
    case Primitive::kDiv: return IsFloat(dtype) ? a / b : Quotient(a, b);
    case Primitive::kRem: return IsFloat(dtype) ? Remainder(a, b) : a % SafeDivisor(a, b);
    case Primitive::kMax: return Combine(Combiner::kMax, a, b);
    case Primitive::kMin: return Combine(Combiner::kMin, a, b);
    case Primitive::kPow: return Pow(a, b);
    case Primitive::kAtan2: return Atan2(a, b);
    case Primitive::kAnd: return a & b;
    case Primitive::kOr: return a | b;
    case Primitive::kXor: return a ^ b;
    case Primitive::kShiftLeft: return a << ShiftCount(b);
    case Primitive::kShiftRight: return a >> ShiftCount(b);
    case Primitive::kEqual: return a == b;
    case Primitive::kNotEqual: return a != b;
    case Primitive::kLess: return a < b;
    default: return a <= b;
      // clang-format on
  }
}

Value LogAddExp(Value a, Value b) {
  const Value larger = Combine(Combiner::kMax, a, b);
  const Value smaller = Min(a, b);
  // Equal infinities have no difference.
  return larger + Log1p(Exp(Select(a == b, 0, smaller - larger)));
}

}  // namespace

Value Elementwise(Primitive primitive, DType dtype, const Values& operands) {
  if (primitive == Primitive::kSelect) return Select(operands[0], operands[1], operands[2]);
  if (primitive == Primitive::kBitcast) return Bitcast(operands[0], dtype);
  const Value a = Widen(operands[0]);
  const Value b = operands.size() > 1 ? Widen(operands[1]) : Value();
  return Narrow(Compute(primitive, ComputeDType(dtype), a, b), dtype);
}

Value Combine(Combiner combiner, Value total, Value term) {
  if (combiner == Combiner::kReplace) return term;
  const DType dtype = total.dtype();
  if (dtype != ComputeDType(dtype)) {
    const Value wide = Widen(total);
    return Narrow(Combine(combiner, wide, Widen(term)), dtype);
  }
  if (combiner == Combiner::kAdd) return total + term;
  if (combiner == Combiner::kMul) return total * term;
  if (combiner == Combiner::kLogAddExp) return LogAddExp(total, term);
  // This passes on a NaN in `total`. The test for the other vanishes if it is a constant.
  const Value chosen = combiner == Combiner::kMax ? Max(term, total) : Min(term, total);
  return IsFloat(dtype) ? Select(IsNan(term), term, chosen) : chosen;
}

}  // namespace tracefuse::ir
