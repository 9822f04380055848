// Suggesting a name for a misspelt one.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tracefuse {

// "; did you mean 'x'?" for the closest of `names`, or nothing if none is close.
std::string DidYouMean(absl::string_view given, absl::Span<const absl::string_view> names);

}  // namespace tracefuse
