#include "codegen/plan/limits.h"

namespace tracefuse::plan {
namespace {

// The limit as one of `var` alone. No other variable's part of it is negative, so it holds with
// that part left out.
std::optional<Digit> AsDigit(const Stage& stage, const Limit& limit, VarId var) {
  const Index own = limit.index.Substitute(
      [&](VarId other) { return other == var ? std::nullopt : std::optional(Index()); });
  if (own.is_constant() || (limit.index - own).Uses(var)) return std::nullopt;
  Digit digit{.unit = stage.extent(var), .size = limit.size};
  int64_t end = stage.extent(var);
  for (const Index::Term& term : own.terms()) {
    const int64_t divisor = term.numerator ? term.bound : 1;
    if (term.coefficient > 0)
      std::tie(digit.unit, digit.step) = std::pair(divisor, term.coefficient);
    if (term.coefficient < 0) end = divisor;
  }
  if (end % digit.unit != 0 || stage.extent(var) % end != 0) return std::nullopt;
  digit.radix = end / digit.unit;
  return own == stage.At(var) / digit.unit % digit.radix * digit.step ? std::optional(digit)
                                                                      : std::nullopt;
}

}  // namespace

std::vector<Digit> DigitsOf(const Stage& stage, VarId var) {
  std::vector<Digit> limited;
  for (const Limit& limit : stage.limits) {
    if (const std::optional<Digit> digit = AsDigit(stage, limit, var)) limited.push_back(*digit);
  }
  if (limited.empty()) return {};
  std::ranges::sort(limited, std::greater(), &Digit::unit);
  std::vector<Digit> digits;
  int64_t covered = stage.extent(var);
  for (const Digit& digit : limited) {
    const int64_t end = digit.unit * digit.radix;
    if (covered % end != 0) continue;
    if (covered > end) digits.push_back({end, covered / end});
    digits.push_back(digit);
    covered = digit.unit;
  }
  if (covered > 1) digits.push_back({1, covered});
  return digits;
}

}  // namespace tracefuse::plan
