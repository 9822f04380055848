#include "graph/base/dtype.h"

#include <bit>
#include <cmath>
#include <ostream>
#include <utility>

namespace tracefuse {
namespace {

constexpr std::pair<DType, absl::string_view> kNames[] = {
    {DType::kBool, "bool"},
    {DType::kInt8, "int8"},
    {DType::kInt16, "int16"},
    {DType::kInt32, "int32"},
    {DType::kInt64, "int64"},
    {DType::kUInt8, "uint8"},
    {DType::kUInt16, "uint16"},
    {DType::kUInt32, "uint32"},
    {DType::kUInt64, "uint64"},
    {DType::kFloat16, "float16"},
    {DType::kBFloat16, "bfloat16"},
    {DType::kFloat32, "float32"},
    {DType::kFloat64, "float64"},
    {DType::kComplex64, "complex64"},
    {DType::kComplex128, "complex128"},
    {DType::kString, "string"},
    {DType::kResource, "resource"},
    {DType::kVariant, "variant"},
};

// Drops the low `count` bits, rounding to nearest with ties to even.
uint32_t ShiftRounding(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

}  // namespace

absl::string_view Name(DType dtype) {
  for (const auto& [known, name] : kNames) {
    if (known == dtype) return name;
  }
  return "unknown";
}

std::optional<DType> DTypeFromName(absl::string_view name) {
  for (const auto& [dtype, known] : kNames) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << Name(dtype); }

int SizeOf(DType dtype) {
  int size = 0;
  VisitNumeric(dtype, [&]<typename T>() { size = sizeof(T); });
  return size;
}

bool IsFloat(DType dtype) {
  return ComputeDType(dtype) == DType::kFloat32 || dtype == DType::kFloat64;
}

bool IsComplex(DType dtype) { return dtype == DType::kComplex64 || dtype == DType::kComplex128; }

bool IsSigned(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kInt16 || dtype == DType::kInt32 ||
         dtype == DType::kInt64;
}

bool IsUnsigned(DType dtype) {
  return dtype == DType::kUInt8 || dtype == DType::kUInt16 || dtype == DType::kUInt32 ||
         dtype == DType::kUInt64;
}

DType RealDType(DType dtype) {
  if (!IsComplex(dtype)) return dtype;
  return dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}

DType ComputeDType(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 ? DType::kFloat32 : dtype;
}

Float16::Float16(float value) {
  constexpr uint32_t kExponentRebias = (127 - 15) << 23;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) {
    bits = 0x7E00;
  } else if (magnitude >= 0x1p16F) {
    bits = 0x7C00;
  } else if (magnitude < 0x1p-14F) {
    bits = static_cast<uint16_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    bits = ShiftRounding(std::bit_cast<uint32_t>(magnitude) - kExponentRebias, 13);
  }
  if (std::signbit(value)) bits |= 0x8000;
}

Float16::operator float() const {
  const uint32_t exponent = (bits >> 10) & 0x1F;
  const uint32_t fraction = bits & 0x3FF;
  const uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  const float magnitude = exponent == 0
                              ? static_cast<float>(fraction) * 0x1p-24F
                              : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

BFloat16::BFloat16(float value)
    : bits(std::isnan(value) ? 0x7FC0 : ShiftRounding(std::bit_cast<uint32_t>(value), 16)) {}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace tracefuse
