#include "passes/quantized/requantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/primitives/narrow_forms.h"
#include "graph/primitives/primitive_ops.h"
#include "passes/quantized/dequantized.h"

namespace tracefuse {
namespace {

using enum DType;
using enum Primitive;

constexpr float kRounder = 0x1.8p23F;
// Lifts a tie just clear of itself, so that it rounds away from zero.
constexpr double kAwayFromTies = 1 + 0x1p-22;
// Enough for an activation between two quantised values, or a sum of two.
constexpr int kMostNodesFollowed = 8;

bool Is(const Value& x, Primitive primitive) { return x.node()->primitive() == primitive; }
Value Operand(const Value& x, int i) { return x.node()->input(i); }
Value Number(DType dtype, double value) { return Constant(Tensor::Full(dtype, {}, value)); }
bool IsMarked(const Node& node) { return node.attrs().Bool(prim::kQuantizesAttr); }

// The second operand of `x`, if that is a finite number and `x` is this primitive.
std::optional<double> NumberIn(const Value& x, Primitive primitive) {
  const std::optional<double> number = Is(x, primitive) ? AsNumber(Operand(x, 1)) : std::nullopt;
  return number && std::isfinite(*number) ? number : std::nullopt;
}

bool ComesFromIntegers(const Value& x, int nodes = kMostNodesFollowed) {
  if (Is(x, kConvert) && IsInteger(Operand(x, 0).dtype())) return true;
  return nodes > 0 && !x.node()->inputs().empty() &&
         std::ranges::any_of(x.node()->inputs(), [&](const Value& input) {
           return IsFloat(input.dtype()) && ComesFromIntegers(input, nodes - 1);
         });
}

// A sum of values times constants, and of a constant.
class LinearForm {
 public:
  void Add(const Value& x, const Value& factor, int nodes = kMostNodesFollowed) {
    const auto times = [&](Primitive primitive, const Value& constant) {
      return Folded(prim::Elementwise(primitive, {factor, constant}));
    };
    if (const Value constant = AsConstant(x)) {
      const Value own = times(kMul, constant);
      constant_ = constant_ ? Folded(prim::Elementwise(kAdd, {constant_, own})) : own;
    } else if (nodes > 0 && (Is(x, kAdd) || Is(x, kSub))) {
      Add(Operand(x, 0), factor, nodes - 1);
      Add(Operand(x, 1), Is(x, kAdd) ? factor : times(kMul, Number(kFloat32, -1)), nodes - 1);
    } else if (nodes > 0 && Is(x, kMul) && AsConstant(Operand(x, 1))) {
      Add(Operand(x, 0), times(kMul, AsConstant(Operand(x, 1))), nodes - 1);
    } else {
      const Value term = prim::Elementwise(kMul, {x, factor});
      sum_ = sum_ ? prim::Elementwise(kAdd, {sum_, term}) : term;
    }
  }

  Value Sum() const {
    return sum_ && constant_ ? prim::Elementwise(kAdd, {sum_, constant_}) : sum_;
  }

 private:
  // The few numbers that broadcast to `x`, if it is constant and has one for each channel at most.
  static Value AsConstant(const Value& x) {
    if (!Is(x, kBroadcast) && x.constant() == nullptr) return {};
    const Factor factor = AsFactor(x);
    if (!factor.Broadcasts() || !IsFoldable(factor.compact) ||
        std::ranges::count(factor.compact.dims(), 1) + 1 < x.rank())
      return {};
    return Folded(prim::Convert(factor.compact, kFloat32));
  }

  Value sum_;
  Value constant_;
};

class Quantizer {
 public:
  explicit Quantizer(DType dtype)
      : low_(static_cast<double>(prim::RangeOf(dtype).low)),
        high_(static_cast<double>(prim::RangeOf(dtype).high)) {}

  // The int32 level that `x` is converted to, or nothing if it is no quantised value.
  Value Level(Value x) {
    while (PeelClamp(x)) continue;
    if (const std::optional<double> zero = NumberIn(x, kAdd)) {
      zero_ = *zero;
      x = Operand(x, 0);
    }
    const bool ties_away = Is(x, kSelect) && IsMarked(*Operand(x, 2).node());
    const bool is_whole = std::ranges::all_of(std::array{zero_, low_, high_}, [](double number) {
      return number == std::round(number) && std::abs(number) <= 0x1p16;
    });
    if (!is_whole || (!ties_away && !(Is(x, kRound) && IsMarked(*x.node())))) return {};
    const Value steps = ties_away ? Operand(Operand(x, 0), 0) : Operand(x, 0);
    if (!ComesFromIntegers(steps)) return ties_away ? Value() : Rounded(steps);

    scale_ = ties_away ? kAwayFromTies : 1;
    x = steps;
    while (PeelClamp(x) || PeelDivision(x)) continue;
    LinearForm form;
    form.Add(x, Number(kFloat32, scale_));
    const Value sum = form.Sum();
    return sum ? Rounded(sum) : Value();
  }

 private:
  // Rounding keeps order, so a clamp before it is one after it.
  bool PeelClamp(Value& x) {
    const std::optional<double> limit = NumberIn(x, Is(x, kMax) ? kMax : kMin);
    if (!limit) return false;
    const double level = scale_ == 0 ? *limit : std::nearbyint(*limit * scale_) + zero_;
    (Is(x, kMax) ? low_ : high_) = std::clamp(level, low_, high_);
    x = Operand(x, 0);
    return true;
  }

  bool PeelDivision(Value& x) {
    const std::optional<double> divisor = NumberIn(x, kDiv);
    if (!divisor || *divisor < 0x1p-64) return false;
    scale_ /= *divisor;
    x = Operand(x, 0);
    return true;
  }

  // The bits of floats have the floats' order, as far as the limits tell them apart.
  Value Rounded(const Value& steps) const {
    const double origin = std::bit_cast<int32_t>(kRounder) - zero_;
    Value bits =
        prim::Bitcast(prim::Elementwise(kAdd, {steps, Number(kFloat32, kRounder)}), kInt32);
    bits = prim::Elementwise(kMax, {bits, Number(kInt32, origin + low_)});
    bits = prim::Elementwise(kMin, {bits, Number(kInt32, origin + high_)});
    return prim::Elementwise(kSub, {bits, Number(kInt32, origin)});
  }

  double low_;
  double high_;
  double zero_ = 0;
  double scale_ = 0;  // From the value that is being peeled to steps, once past the rounding.
};

bool IsNarrowing(const Node& node, DType from) {
  return node.primitive() == kConvert && node.input(0).dtype() == from &&
         IsInteger(node.output().dtype()) && SizeOf(node.output().dtype()) <= 2;
}

// Whether the node starts a chain of so many, each with one reader.
bool IsReadOnce(const Node& node, int nodes) {
  return nodes == 0 ||
         (node.uses().size() == 1 && std::ranges::count(node.graph().results, node.output()) == 0 &&
          (!IsElementwise(node.uses()[0].user->primitive()) ||
           IsReadOnce(*node.uses()[0].user, nodes - 1)));
}

}  // namespace

GraphOr Requantize(const GraphPtr& graph) {
  if (!Contains(*graph, IsMarked)) return graph;
  TRACEFUSE_ASSIGN_OR_RETURN(
      const GraphPtr shorter,
      RewriteNodes(graph,
                   [](Rewriter&, const Node& node, const Values& in) -> std::optional<Values> {
                     const Value level = IsNarrowing(node, kFloat32)
                                             ? Quantizer(node.output().dtype()).Level(in[0])
                                             : Value();
                     if (!level) return std::nullopt;
                     return Values{prim::Convert(level, node.output().dtype())};
                   }));
  return RewriteNodes(shorter,
                      [](Rewriter&, const Node& node, const Values& in) -> std::optional<Values> {
                        if (node.primitive() != kConvert || !IsNarrowing(*in[0].node(), kInt32) ||
                            !IsReadOnce(*node.input(0).node(), 4))
                          return std::nullopt;
                        const Value level = Operand(in[0], 0);
                        if (!prim::IntegerRange(level).IsWithin(prim::RangeOf(in[0].dtype())))
                          return std::nullopt;
                        return Values{prim::Convert(level, node.output().dtype())};
                      });
}

}  // namespace tracefuse
