#include "graph/base/suggest.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tracefuse {
namespace {

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced =
          diagonal + (absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]) ? 1 : 0);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string DidYouMean(absl::string_view given, absl::Span<const absl::string_view> names) {
  constexpr size_t kLongest = 256;
  if (given.size() > kLongest) return "";
  const std::string scoped = absl::StrCat("/", given);
  size_t best = std::max<size_t>(given.size() / 3, 2) + 1;
  absl::string_view closest;
  for (absl::string_view name : names) {
    const size_t gap = std::max(name.size(), given.size()) - std::min(name.size(), given.size());
    // Leaving out the scope is the likeliest slip.
    const size_t distance = absl::EndsWith(name, scoped) ? 0
                            : gap >= best                ? best
                                                         : EditDistance(given, name);
    if (distance < best) std::tie(best, closest) = std::pair(distance, name);
  }
  return closest.empty() ? "" : absl::StrCat("; did you mean '", closest, "'?");
}

}  // namespace tracefuse
