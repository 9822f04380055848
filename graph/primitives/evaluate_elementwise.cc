// Evaluates the elementwise primitives.
#include <algorithm>
#include <cstring>

#include "graph/base/convert_number.h"
#include "graph/ir/op_def.h"
#include "graph/primitives/evaluator_kernels.h"

namespace tracefuse::evaluator {
namespace {

using enum Primitive;

template <typename T, typename Function>
Tensor Map(const Tensor& x, Function function) {
  using Result = decltype(function(T()));
  Tensor y(kDTypeOf<Result>, x.dims());
  std::ranges::transform(x.elements<T>(), y.mutable_elements<Result>().begin(), function);
  return y;
}

template <typename T, typename Function>
Tensor Map(const Tensor& x, const Tensor& y, Function function) {
  using Result = decltype(function(T(), T()));
  Tensor z(kDTypeOf<Result>, x.dims());
  std::ranges::transform(x.elements<T>(), y.elements<T>(), z.mutable_elements<Result>().begin(),
                         function);
  return z;
}

using RealFunction = double (*)(double);

RealFunction FunctionOf(Primitive primitive) {
  switch (primitive) {
    case kNeg:
      return [](double x) { return -x; };
    case kAbs:
      return std::fabs;
    case kFloor:
      return std::floor;
    case kCeil:
      return std::ceil;
    case kRound:
      return std::nearbyint;
    case kSqrt:
      return std::sqrt;
    case kRsqrt:
      return [](double x) { return 1 / std::sqrt(x); };
    case kExp:
      return std::exp;
    case kExpm1:
      return std::expm1;
    case kLog:
      return std::log;
    case kLog1p:
      return std::log1p;
    case kTanh:
      return std::tanh;
    case kLogistic:
      return
          [](double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); };
    case kErf:
      return std::erf;
    case kErfc:
      return std::erfc;
    case kSin:
      return std::sin;
    default:
      return std::cos;
  }
}

template <typename T>
Tensor Unary(Primitive primitive, DType dtype, const Tensor& x) {
  if constexpr (std::is_floating_point_v<T>) {
    return Map<T>(x,
                  [function = FunctionOf(primitive)](T a) { return static_cast<T>(function(a)); });
  } else {
    const T ones = dtype == DType::kBool ? T{1} : ~T{0};
    return Map<T>(x, [&](T a) -> T {
      if (primitive == kNot) return a ^ ones;
      return primitive == kNeg || a < 1 ? -static_cast<uint64_t>(a) : a;
    });
  }
}

template <typename T>
T IntegerBinary(Primitive primitive, T a, T b, int bits) {
  const bool negates = std::is_signed_v<T> && b == T(-1);
  switch (primitive) {
    case kDiv:
      return b == 0 ? 0 : negates ? -static_cast<uint64_t>(a) : a / b;
    case kRem:
      return b == 0 || negates ? 0 : a % b;
    case kAnd:
      return a & b;
    case kOr:
      return a | b;
    case kXor:
      return a ^ b;
    case kShiftLeft:
      return static_cast<uint64_t>(a) << std::clamp<T>(b, 0, bits - 1);
    default:
      return a >> std::clamp<T>(b, 0, bits - 1);
  }
}

template <typename T>
Tensor Binary(Primitive primitive, DType dtype, const Tensor& x, const Tensor& y) {
  using W = Wrapping<T>;
  switch (primitive) {
    case kAdd:
      return Map<T>(x, y, [](W a, W b) -> T { return a + b; });
    case kSub:
      return Map<T>(x, y, [](W a, W b) -> T { return a - b; });
    case kMul:
      return Map<T>(x, y, [](W a, W b) -> T { return a * b; });
    case kMax:
      return Map<T>(x, y, [](T a, T b) { return Max(a, b); });
    case kMin:
      return Map<T>(x, y, [](T a, T b) { return Min(a, b); });
    case kEqual:
      return Map<T>(x, y, std::equal_to<T>());
    case kNotEqual:
      return Map<T>(x, y, std::not_equal_to<T>());
    case kLess:
      return Map<T>(x, y, std::less<T>());
    case kLessEqual:
      return Map<T>(x, y, std::less_equal<T>());
    default:
      break;
  }
  if constexpr (std::is_integral_v<T>) {
    const int bits = 8 * SizeOf(dtype);
    return Map<T>(x, y, [&](T a, T b) { return IntegerBinary(primitive, a, b, bits); });
  } else {
    if (primitive == kDiv) return Map<T>(x, y, std::divides<T>());
    return Map<T>(x, y, [&](double a, double b) -> T {
      if (primitive == kRem) return std::fmod(a, b);
      return primitive == kPow ? std::pow(a, b) : std::atan2(a, b);
    });
  }
}

// The primitives that only copy bytes.
Tensor CopyBytes(Primitive primitive, DType dtype, Tensors inputs) {
  Tensor y(dtype, inputs[0].dims());
  const int64_t size = SizeOf(dtype);
  for (int64_t i = 0; i < y.size(); ++i) {
    std::byte* out = y.mutable_data() + i * size;
    if (primitive == kSelect) {
      std::memcpy(out, inputs[inputs[0].elements<bool>()[i] ? 1 : 2].data() + i * size, size);
    } else if (primitive == kComplex) {
      std::memcpy(out, inputs[0].data() + i * size / 2, size / 2);
      std::memcpy(out + size / 2, inputs[1].data() + i * size / 2, size / 2);
    } else {
      const int64_t source = primitive == kBitcast ? i : 2 * i + (primitive == kImag ? 1 : 0);
      std::memcpy(out, inputs[0].data() + source * size, size);
    }
  }
  return y;
}

}  // namespace

DType LaneDType(DType dtype) {
  if (IsFloat(dtype)) return ComputeDType(dtype);
  return IsSigned(dtype) ? DType::kInt64 : DType::kUInt64;
}

Tensor Convert(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor y;
  if (x.dtype() != LaneDType(x.dtype())) {
    VisitNumeric(x.dtype(), [&]<typename T>() {
      if constexpr (std::is_integral_v<T>) {
        y = Map<T>(
            x, [](T a) { return std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{a}; });
      } else if constexpr (sizeof(T) == 2) {
        y = Map<T>(x, [](T a) { return static_cast<float>(a); });
      }
    });
    return Convert(y, dtype);
  }
  VisitLane(x.dtype(), [&]<typename Lane>() {
    VisitNumeric(dtype, [&]<typename To>() {
      if constexpr (!requires(To z) { z.real(); })
        y = Map<Lane>(x, [](Lane a) { return ConvertNumber<To>(a); });
    });
  });
  return y;
}

Tensor Elementwise(const NodeSpec& node, Tensors inputs) {
  const Primitive primitive = node.def->primitive;
  const DType result = node.types[0].dtype;
  if (primitive == kConvert) return Convert(inputs[0], result);
  if (primitive == kSelect || (primitive >= kBitcast && primitive <= kComplex)) {
    return CopyBytes(primitive, result, inputs);
  }
  const DType dtype = inputs[0].dtype();
  Tensor y;
  VisitLane(dtype, [&]<typename T>() {
    y = inputs.size() == 1 ? Unary<T>(primitive, dtype, Widen(inputs[0]))
                           : Binary<T>(primitive, dtype, Widen(inputs[0]), Widen(inputs[1]));
  });
  return Convert(y, result);
}

}  // namespace tracefuse::evaluator
