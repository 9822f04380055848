// Element types, and the C++ types that store them.
#pragma once

#include <complex>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <type_traits>

#include "absl/strings/string_view.h"

namespace tracefuse {

// The numbers are those of TensorFlow's DataType. A graph may hold others (quantised types, and
// reference types at 100 more), which have no name here and cannot be computed with.
enum class DType : uint8_t {
  kInvalid = 0,
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kUInt16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kResource = 20,
  kVariant = 21,
  kUInt32 = 22,
  kUInt64 = 23,
};

// NumPy's name, such as "float32".
absl::string_view Name(DType dtype);
std::optional<DType> DTypeFromName(absl::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

// Bytes per element; 0 unless IsNumeric.
int SizeOf(DType dtype);
bool IsFloat(DType dtype);
bool IsComplex(DType dtype);
bool IsSigned(DType dtype);    // Signed integers only.
bool IsUnsigned(DType dtype);  // Not bool.
inline bool IsInteger(DType dtype) { return IsSigned(dtype) || IsUnsigned(dtype); }
// Bool, integers, floats and complex numbers: what is stored as plain bytes.
inline bool IsNumeric(DType dtype) { return SizeOf(dtype) > 0; }
// The dtype of a complex number's parts; any other dtype unchanged.
DType RealDType(DType dtype);
// Internal: the dtype that arithmetic is done in, which is float32 for the 16-bit floats.
DType ComputeDType(DType dtype);

// The 16-bit floats only store. Making one rounds to nearest, ties to even.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;
  uint16_t bits = 0;
};

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
  uint16_t bits = 0;
};

// Internal.
#define TRACEFUSE_FOR_EACH_NUMERIC_DTYPE(X) \
  X(kBool, bool)                            \
  X(kInt8, int8_t)                          \
  X(kInt16, int16_t)                        \
  X(kInt32, int32_t)                        \
  X(kInt64, int64_t)                        \
  X(kUInt8, uint8_t)                        \
  X(kUInt16, uint16_t)                      \
  X(kUInt32, uint32_t)                      \
  X(kUInt64, uint64_t)                      \
  X(kFloat16, Float16)                      \
  X(kBFloat16, BFloat16)                    \
  X(kFloat32, float)                        \
  X(kFloat64, double)                       \
  X(kComplex64, std::complex<float>)        \
  X(kComplex128, std::complex<double>)

template <typename T>
inline constexpr DType kDTypeOf = DType::kInvalid;
#define TRACEFUSE_DTYPE_OF(name, type) \
  template <>                          \
  inline constexpr DType kDTypeOf<type> = DType::name;
TRACEFUSE_FOR_EACH_NUMERIC_DTYPE(TRACEFUSE_DTYPE_OF)
#undef TRACEFUSE_DTYPE_OF

// Calls `visit.operator()<T>()` with the C++ type of a numeric dtype. Does nothing for another.
//
//   VisitNumeric(dtype, [&]<typename T>() { ... });
template <typename Visitor>
void VisitNumeric(DType dtype, Visitor&& visit) {
  switch (dtype) {
#define TRACEFUSE_DTYPE_CASE(name, type) \
  case DType::name:                      \
    visit.template operator()<type>();   \
    break;
    TRACEFUSE_FOR_EACH_NUMERIC_DTYPE(TRACEFUSE_DTYPE_CASE)
#undef TRACEFUSE_DTYPE_CASE
    default:
      break;
  }
}

}  // namespace tracefuse
