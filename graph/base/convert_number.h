// Converting one element to another dtype's C++ type.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "graph/base/dtype.h"

namespace tracefuse {

template <typename T>
constexpr bool kIsNarrowFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Converts as Primitive::kConvert does, so that no value has undefined behaviour.
template <typename To, typename From>
To ConvertNumber(From value) {
  if constexpr (requires { value.real(); }) {
    return ConvertNumber<To>(value.real());
  } else if constexpr (kIsNarrowFloat<From> ||
                       (kIsNarrowFloat<To> && !std::is_same_v<From, float>)) {
    return ConvertNumber<To>(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace tracefuse
