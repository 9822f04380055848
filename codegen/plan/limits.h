// Which values of a loop's variable are needed, given its stage's limits.
#pragma once

#include <vector>

#include "codegen/plan/stage.h"

namespace tracefuse::plan {

// A variable that runs over several axes is a number with a digit for each: var / unit % radix.
// Only the values for which digit * step < size are needed.
struct Digit {
  int64_t unit = 1;
  int64_t radix = 1;
  ExprId size = kNone;  // kNone if all its values are needed.
  int64_t step = 1;
};

// All of the variable's digits, outermost first, or none if no limit bears on it alone.
std::vector<Digit> DigitsOf(const Stage& stage, VarId var);

// Whether values that are not needed lie between those that are.
inline bool HasHoles(const Stage& stage, VarId var) {
  const std::vector<Digit> digits = DigitsOf(stage, var);
  return !digits.empty() && std::any_of(digits.begin() + 1, digits.end(),
                                        [](const Digit& digit) { return digit.size != kNone; });
}

}  // namespace tracefuse::plan
