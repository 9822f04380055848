// Internal: making and passing on errors.
#pragma once

#include <sstream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tracefuse {

// Joins anything that can be streamed, such as dtypes, shapes and nodes.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}

// Returns `status` with "<parts>: " before its message.
template <typename... Parts>
absl::Status WithContext(const absl::Status& status, const Parts&... parts) {
  if (status.ok()) return status;
  return {status.code(), Cat(parts..., ": ", status.message())};
}

}  // namespace tracefuse

#define TRACEFUSE_RETURN_IF_ERROR(...)                                       \
  do {                                                                       \
    if (absl::Status status_ = (__VA_ARGS__); !status_.ok()) return status_; \
  } while (false)

#define TRACEFUSE_JOIN_(a, b) a##b
#define TRACEFUSE_JOIN(a, b) TRACEFUSE_JOIN_(a, b)
#define TRACEFUSE_ASSIGN_OR_RETURN_(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!result.ok()) return std::move(result).status();   \
  target = *std::move(result)
#define TRACEFUSE_ASSIGN_OR_RETURN(target, ...) \
  TRACEFUSE_ASSIGN_OR_RETURN_(TRACEFUSE_JOIN(result_, __LINE__), target, __VA_ARGS__)
