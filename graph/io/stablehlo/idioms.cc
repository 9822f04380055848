#include "graph/io/stablehlo/idioms.h"

#include <cmath>
#include <numbers>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace tracefuse::stablehlo {
namespace {

// An operand of the node that gives `x`, if that is of this op.
Value Operand(const Value& x, absl::string_view op, int position = 0) {
  return x && x.node()->op() == op ? x.node()->input(position) : Value();
}

bool IsNumber(const Value& x, double number) {
  return x && x.rank() == 0 && std::abs(Uniform(x).value_or(NAN) - number) < 1e-7;
}

// The other operand of a binary op that has this number at `position`.
Value Beside(const Value& x, absl::string_view op, int position, double number) {
  return IsNumber(Operand(x, op, position), number) ? Operand(x, op, 1 - position) : Value();
}

}  // namespace

Value AsSigmoid(const Value& dividend, const Value& divisor) {
  if (!IsFloat(divisor.dtype()) || dividend.rank() != 0 || Uniform(dividend) != 1) return {};
  const Value one = Operand(divisor, "AddV2");
  const Value x = Operand(Operand(Operand(divisor, "AddV2", 1), "Exp"), "Neg");
  return x && one.rank() == 0 && Uniform(one) == 1 ? Sigmoid(x) : Value();
}

// Near zero it is 1 - x * (2 / sqrt(pi) + ...). Elsewhere it is a tail, or 2 less that for x < 0.
Value AsErfc(const Value& condition, const Value& if_true, const Value& if_false) {
  const Value x = Operand(Beside(condition, "Less", 1, 1), "Abs");
  if (!x || x.dtype() != DType::kFloat32) return {};
  const Value product = Beside(if_true, "Sub", 0, 1);
  const Value tail = Operand(if_false, "SelectV2", 2);
  const bool fits = tail && Operand(product, "Mul") == x &&
                    Beside(Operand(product, "Mul", 1), "AddV2", 1, 2 * std::numbers::inv_sqrtpi) &&
                    Beside(Operand(if_false, "SelectV2"), "Less", 1, 0) == x &&
                    Beside(Operand(if_false, "SelectV2", 1), "Sub", 0, 2) == tail;
  // Only JAX's own expansion gives each of its steps this name.
  const auto is_named = [](const Value& step) {
    return absl::StrContains(step.node()->name(), "erfc");
  };
  return fits && is_named(if_true) && is_named(tail) ? Erfc(x) : Value();
}

Value AsEinsum(const Value& x, const Dims& permutation) {
  const Node& node = *x.node();
  if (node.op() != "Einsum" || node.inputs().size() != 2 || permutation.empty()) return {};
  const std::vector<std::string> terms =
      absl::StrSplit(node.attrs().String("equation"), absl::ByAnyChar(",->"), absl::SkipEmpty());
  if (terms.size() != 3 || terms[2].size() != permutation.size() ||
      absl::StrContains(terms[2], '.'))
    return {};
  std::string result;
  for (const int64_t axis : permutation) result += terms[2][axis];
  const int last = absl::StrContains(terms[1], result.back()) ? 1 : 0;
  return Einsum(Cat(terms[1 - last], ",", terms[last], "->", result),
                {node.input(1 - last), node.input(last)});
}

}  // namespace tracefuse::stablehlo
