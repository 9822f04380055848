#include "passes/sizes/value_range.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/base/size.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

using Range = std::optional<ValueRange>;
using Formula = double (*)(double, double);

// Arithmetic on a size has a handful of ops. This keeps a walk through anything else short.
constexpr int kMostVisits = 256;
// Relative, for one op in float32, with room to spare.
constexpr double kMostRounding = 1e-6;

// Each only rises or only falls with each operand, so its extremes are at the operands' own. The
// unary ones ignore the second.
Formula MonotonicFormula(const std::string& op) {
  static const auto& formulas = *new absl::flat_hash_map<std::string, Formula>{
      {"Add", [](double a, double b) { return a + b; }},
      {"AddV2", [](double a, double b) { return a + b; }},
      {"Sub", [](double a, double b) { return a - b; }},
      {"Mul", [](double a, double b) { return a * b; }},
      {"Div", [](double a, double b) { return a / b; }},
      {"RealDiv", [](double a, double b) { return a / b; }},
      {"FloorDiv", [](double a, double b) { return std::floor(a / b); }},
      {"Minimum", [](double a, double b) { return std::min(a, b); }},
      {"Maximum", [](double a, double b) { return std::max(a, b); }},
      {"Neg", [](double a, double) { return -a; }},
      {"Sqrt", [](double a, double) { return std::sqrt(a); }},
      {"Floor", [](double a, double) { return std::floor(a); }},
      {"Ceil", [](double a, double) { return std::ceil(a); }},
      {"Round", [](double a, double) { return std::nearbyint(a); }},
      {"Cast", [](double a, double) { return a; }}};
  const auto found = formulas.find(op);
  return found != formulas.end() ? found->second : nullptr;
}

// How many of the op's first inputs its elements are taken from.
size_t SourceCount(const Node& node) {
  static const auto& moves = *new absl::flat_hash_set<std::string>{
      "Identity",     "Reshape",  "ExpandDims", "Squeeze", "Slice",
      "StridedSlice", "GatherV2", "Unpack",     "Min",     "Max"};
  if (node.op() == "Pack") return node.inputs().size();
  if (node.op() == "ConcatV2") return node.inputs().size() - 1;
  return moves.contains(node.op()) ? 1 : 0;
}

Range Hull(const std::vector<double>& numbers) {
  if (numbers.empty() || !std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); }))
    return std::nullopt;
  const auto [least, most] = std::ranges::minmax(numbers);
  return ValueRange{least, most};
}

Range RangeOfKnown(const Value& x) {
  std::vector<double> ends;
  if (const Tensor* constant = x.constant()) {
    for (int64_t i = 0; i < constant->size(); ++i) ends.push_back(constant->DoubleAt(i));
    return Hull(ends);
  }
  const auto denominator = static_cast<double>(x.node()->attrs().Int("denominator"));
  for (const int64_t size : x.node()->attrs().Ints("sizes")) {
    for (const int64_t end : {Least(size), Most(size)})
      ends.push_back(static_cast<double>(end) / denominator);
  }
  return Hull(ends);
}

// As the dtype holds it. Conversions to integers and their quotients round towards zero.
Range Rounded(Range range, DType dtype) {
  if (!range) return range;
  const auto [least, most] = *range;
  if (IsFloat(dtype)) {
    return ValueRange{least - std::abs(least) * kMostRounding,
                      most + std::abs(most) * kMostRounding};
  }
  if (least < INT32_MIN || most > INT32_MAX) return std::nullopt;
  return ValueRange{std::trunc(least), std::trunc(most)};
}

Range Follow(const Value& x, int& visits) {
  const bool is_wide = (IsFloat(x.dtype()) || IsSigned(x.dtype())) && SizeOf(x.dtype()) >= 4;
  if (++visits > kMostVisits || !is_wide) return std::nullopt;
  if (prim::IsKnown(x)) return Rounded(RangeOfKnown(x), x.dtype());
  const Node& node = *x.node();
  const Formula formula = MonotonicFormula(node.op());
  std::vector<double> ends;
  for (size_t i = 0; i < (formula != nullptr ? node.inputs().size() : SourceCount(node)); ++i) {
    const Range range = Follow(node.inputs()[i], visits);
    if (!range) return std::nullopt;
    ends.insert(ends.end(), {range->least, range->most});
  }
  if (formula == nullptr) return Hull(ends);
  ends.resize(4);
  if (node.op().ends_with("Div") && ends[2] <= 0 && ends[3] >= 0) return std::nullopt;
  return Rounded(Hull({formula(ends[0], ends[2]), formula(ends[0], ends[3]),
                       formula(ends[1], ends[2]), formula(ends[1], ends[3])}),
                 x.dtype());
}

}  // namespace

std::optional<ValueRange> RangeOf(const Value& x) {
  int visits = 0;
  return Follow(x, visits);
}

}  // namespace tracefuse
