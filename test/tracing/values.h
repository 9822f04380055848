// Making small values, and checking their elements and errors.
#pragma once

#include <gmock/gmock.h>

#include "tracing/tracefuse.h"

namespace tracefuse::testing {

using ::testing::HasSubstr;
using Reals = std::vector<double>;

inline Tensor Vector(const Reals& numbers) { return Tensor::Of({std::ssize(numbers)}, numbers); }

inline std::string ErrorOf(const absl::Status& status) { return std::string(status.message()); }
inline std::string ErrorOf(const Value& value) { return ErrorOf(Read(value).status()); }

inline Reals RealsOf(const Value& value) {
  const absl::StatusOr<Tensor> tensor = Read(value);
  EXPECT_EQ(tensor.status(), absl::OkStatus());
  Reals found;
  for (int64_t i = 0; tensor.ok() && i < tensor->size(); ++i) found.push_back(tensor->DoubleAt(i));
  return found;
}

inline void Expect(const Value& value, const Reals& expected,
                   std::source_location at = std::source_location::current()) {
  const ::testing::ScopedTrace line(at.file_name(), static_cast<int>(at.line()), "");
  EXPECT_THAT(RealsOf(value), ::testing::Pointwise(::testing::DoubleNear(1e-9), expected));
}

}  // namespace tracefuse::testing
