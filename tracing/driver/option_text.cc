#include "tracing/driver/option_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/limits.h"
#include "graph/base/status.h"
#include "graph/base/tensor.h"

namespace tracefuse {
namespace {

bool IsName(absl::string_view text) {
  return !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::StatusOr<Dims> ParseDims(const std::string& text, const std::vector<DimRange>& ranges) {
  Dims dims;
  const auto misread = [&] {
    return InvalidArgument("'", text, "' is not a shape, such as 1,224,224,3");
  };
  for (absl::string_view part :
       absl::StrSplit(text, absl::ByAnyChar(",[]() "), absl::SkipEmpty())) {
    if (const auto range = std::ranges::find(ranges, part, &DimRange::name);
        range != ranges.end()) {
      dims.push_back(range->dim());
      continue;
    }
    if (IsName(part))
      return InvalidArgument(misread().message(),
                             ", unless a range is given for its dim, as in --dim ", part,
                             "=1..512");
    for (absl::string_view dim : absl::StrSplit(part, 'x', absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(dim, &dims.emplace_back()) || dims.back() < 0 || Varies(dims.back()))
        return misread();
    }
  }
  if (dims.size() > kMaxRankInFile) return misread();
  return dims;
}

std::optional<DimRange> ParseRange(const Assignment& text) {
  const std::vector<absl::string_view> ends = absl::StrSplit(text.value, "..");
  DimRange range{text.name};
  const bool is_read = ends.size() <= 2 && absl::SimpleAtoi(ends[0], &range.least) &&
                       absl::SimpleAtoi(ends.back(), &range.most);
  return is_read ? std::optional(range) : std::nullopt;
}

}  // namespace

std::optional<Assignment> SplitAssignment(const std::string& text,
                                          absl::FunctionRef<bool(const Assignment&)> fits) {
  std::optional<Assignment> first;
  for (size_t at = text.find('=', 1); at != std::string::npos; at = text.find('=', at + 1)) {
    Assignment assignment{text.substr(0, at), text.substr(at + 1)};
    if (fits(assignment)) return assignment;
    if (!first) first = std::move(assignment);
  }
  return first;
}

absl::StatusOr<std::vector<Assignment>> Assignments(
    const char* flag, const std::vector<std::string>& texts, const char* form,
    absl::FunctionRef<bool(const Assignment&)> fits) {
  std::vector<Assignment> all;
  for (const std::string& text : texts) {
    const std::optional<Assignment> next = SplitAssignment(text, fits);
    if (!next) return InvalidArgument("'", text, "' is not of the form ", form);
    const auto earlier = std::ranges::find(all, next->name, &Assignment::name);
    if (earlier != all.end() && earlier->value != next->value) {
      return InvalidArgument(flag, " is given twice for '", next->name, "', as '", earlier->value,
                             "' and as '", next->value, "'");
    }
    all.push_back(*next);
  }
  return all;
}

size_t IndexOfName(const std::vector<std::string>& names, absl::string_view name) {
  const auto is_it = [&](absl::string_view known) {
    return absl::StripSuffix(known, ":0") == absl::StripSuffix(name, ":0");
  };
  return std::ranges::find_if(names, is_it) - names.begin();
}

absl::StatusOr<std::vector<DimRange>> ParseRanges(const std::vector<std::string>& texts) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Assignment> all,
                             Assignments("--dim", texts, "NAME=1..512", [](const Assignment& each) {
                               return ParseRange(each).has_value();
                             }));
  std::vector<DimRange> ranges;
  for (const Assignment& each : all) {
    const std::optional<DimRange> range = ParseRange(each);
    if (!range || range->least < 0 || range->least > range->most || range->most > INT32_MAX / 8)
      return InvalidArgument("'", each.value, "' is not a range for the dim '", each.name,
                             "', such as 1..512");
    ranges.push_back(*range);
  }
  return ranges;
}

absl::StatusOr<std::vector<std::pair<std::string, Dims>>> ParseShapes(
    const std::vector<std::string>& texts, const std::vector<DimRange>& ranges) {
  const auto has_dims = [&](const Assignment& shape) {
    return ParseDims(shape.value, ranges).ok();
  };
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Assignment> all,
                             Assignments("--shape", texts, "NAME=1,224,224,3", has_dims));
  std::vector<std::pair<std::string, Dims>> shapes;
  for (const auto& [name, text] : all) {
    TRACEFUSE_ASSIGN_OR_RETURN(Dims dims, ParseDims(text, ranges));
    shapes.emplace_back(name, std::move(dims));
  }
  return shapes;
}

Shape WithNamedDims(const Shape& shape, const std::vector<std::string>& names,
                    const std::vector<DimRange>& ranges) {
  Dims dims = shape.dims();
  for (size_t axis = 0; axis < std::min(names.size(), dims.size()); ++axis) {
    const auto range = std::ranges::find(ranges, names[axis], &DimRange::name);
    if (range != ranges.end()) dims[axis] = range->dim();
  }
  return shape.has_rank() ? Shape(dims) : shape;
}

}  // namespace tracefuse
