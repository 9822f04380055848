// The options that every front end spells as NAME=VALUE.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/base/size.h"

namespace tracefuse {

struct Assignment {
  std::string name;
  std::string value;
};

// Splits NAME=VALUE. Either side may hold an equals sign itself, so the split is the first that
// `fits` or, if none does, the first.
std::optional<Assignment> SplitAssignment(const std::string& text,
                                          absl::FunctionRef<bool(const Assignment&)> fits);

// The values of a repeatable flag, in order. A name may not have two values. `form` is an example.
absl::StatusOr<std::vector<Assignment>> Assignments(
    const char* flag, const std::vector<std::string>& texts, const char* form,
    absl::FunctionRef<bool(const Assignment&)> fits);

// "x" and "x:0" are one name. Gives the count of names if it is none of them.
size_t IndexOfName(const std::vector<std::string>& names, absl::string_view name);

struct DimRange {
  std::string name;
  int64_t least = 0;
  int64_t most = 0;

  int64_t dim() const { return VariableDim(name, least, most); }
};

// Each is "length=1..512", or "length=8".
absl::StatusOr<std::vector<DimRange>> ParseRanges(const std::vector<std::string>& texts);

// Each is "ids=1,length". Gives each input's name and dims.
absl::StatusOr<std::vector<std::pair<std::string, Dims>>> ParseShapes(
    const std::vector<std::string>& texts, const std::vector<DimRange>& ranges);

// `shape` with each dim that the model's file names, and that has a range, made variable.
Shape WithNamedDims(const Shape& shape, const std::vector<std::string>& names,
                    const std::vector<DimRange>& ranges);

}  // namespace tracefuse
