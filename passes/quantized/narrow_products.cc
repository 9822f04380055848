#include "passes/quantized/narrow_products.h"

#include <algorithm>
#include <cmath>

#include "graph/base/size.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/narrow_forms.h"
#include "graph/primitives/primitive_ops.h"
#include "passes/quantized/dequantized.h"

namespace tracefuse {
namespace {

using enum DType;
using enum Primitive;

// The bytes of a word, which a micro-kernel multiplies at once.
constexpr int64_t kLevelsPerWord = 4;
// With more terms than this, each up to 255 * 255, a sum might not fit 32 bits.
constexpr int64_t kMostIntegerDepth = 32768;

Value Times(const Value& a, const Value& b) { return a ? prim::Elementwise(kMul, {a, b}) : b; }
Value Minus(const Value& a, const Value& b) { return prim::Elementwise(kSub, {a, b}); }

// The same moves of another constant.
Value Showing(const Value& view, const Tensor& constant) {
  if (view.constant() != nullptr) return Constant(constant);
  const Node& move = *view.node();
  return EmitRetyped(move.op(), {Showing(move.input(0), constant)}, move.attrs());
}

// Adds `shift` to the numbers and their zero, which gives them `dtype`.
void Shift(Dequantized& weights, int shift, DType dtype) {
  const Tensor& old = *prim::ShownConstant(weights.numbers);
  Tensor shifted(dtype, old.dims());
  std::transform(old.data(), old.data() + old.bytes(), shifted.mutable_data(),
                 [&](std::byte x) { return static_cast<std::byte>(static_cast<int>(x) + shift); });
  weights.numbers = Showing(weights.numbers, shifted);
  const Dims ones(weights.numbers.rank(), 1);
  const Factor zero =
      weights.zero.value_or(Factor{Constant(Tensor(kInt8, ones)), weights.numbers.dims()});
  const DType wide = IsFloat(zero.compact.dtype()) ? kFloat32 : kInt16;
  weights.zero = {Folded(prim::Elementwise(kAdd, {prim::Convert(zero.compact, wide),
                                                  Constant(Tensor::Full(wide, {}, shift))})),
                  zero.repeats};
}

// Makes the numbers int8. Where there is room, as with weights of 7 bits, their zero becomes 0,
// which spares the sums of the other operand's rows.
void MakeSigned(Dequantized& weights) {
  const Tensor& stored = *prim::ShownConstant(weights.numbers);
  const auto fit_around = [&]<typename T>(T, double zero) {
    const auto [least, most] = std::ranges::minmax(stored.elements<T>());
    return zero == std::round(zero) && least - zero >= INT8_MIN && most - zero <= INT8_MAX;
  };
  const double zero = weights.zero ? AsNumber(Folded(weights.zero->compact)).value_or(0) : 0;
  if (zero != 0 &&
      (stored.dtype() == kInt8 ? fit_around(int8_t{}, zero)
                               : stored.dtype() == kUInt8 && fit_around(uint8_t{}, zero))) {
    Shift(weights, -static_cast<int>(zero), kInt8);
  } else if (stored.dtype() == kUInt8) {
    Shift(weights, -128, kInt8);
  }
  if (weights.zero && AsNumber(Folded(weights.zero->compact)) == 0) weights.zero.reset();
}

// Whether each byte, plus `shift`, is below 16.
bool FitNibbles(const Tensor& numbers, int shift) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(numbers.data());
  constexpr int64_t kChunk = 4096;
  for (int64_t first = 0; first < numbers.size(); first += kChunk) {
    uint8_t all = 0;
    for (int64_t i = first; i < std::min(first + kChunk, numbers.size()); ++i)
      all |= static_cast<uint8_t>(bytes[i] + shift);
    if (all >= 16) return false;
  }
  return true;
}

// A zero point as int32, or nothing if it may be no level of 8 bits.
Value WholeZero(const Factor& zero) {
  if (IsInteger(zero.compact.dtype()) && SizeOf(zero.compact.dtype()) == 1)
    return Folded(prim::Convert(zero.compact, kInt32));
  const Tensor* known = Folded(zero.compact).constant();
  for (int64_t i = 0; known != nullptr && i < known->size(); ++i) {
    const double level = known->DoubleAt(i);
    if (level != std::round(level) || level < -128 || level > 255) return {};
  }
  return known != nullptr ? Folded(prim::Convert(Constant(*known), kInt32)) : Value();
}

class Product {
 public:
  Product(const Node& node, const Values& operands)
      : node_(node), left_(operands[0]), right_(operands[1]), is_dot_(node.primitive() == kDot) {}

  Value Rewrite() {
    std::optional<Dequantized> weights = AsDequantized(right_);
    if (!weights || prim::ShownConstant(weights->numbers) == nullptr) return WithWideWeights();
    if (GroupsOf(node_) > 1 && right_.dim(-2) % kLevelsPerWord != 0) {
      right_ = Folded(right_);
      const Value folded = WithWideWeights();
      return folded ? folded : ContractionLike(node_, left_, right_);
    }
    const auto is_per_column = [&](const std::optional<Factor>& factor) {
      return !factor || (factor->Broadcasts() && IsEvenAlongDepth(*factor, is_dot_ ? -2 : 0, -2));
    };
    return is_per_column(weights->zero) && is_per_column(weights->scale) ? PerColumn(*weights)
                                                                         : InBlocks(*weights);
  }

 private:
  static bool IsEvenAlongDepth(const Factor& factor, int first, int last) {
    const int rank = factor.compact.rank();
    for (int axis = (first + rank) % rank; axis <= last + rank; ++axis) {
      if (!factor.IsEvenAlong(axis)) return false;
    }
    return true;
  }

  // The left operand's parts, if its scale and zero are the same for all terms of a sum.
  std::optional<Dequantized> QuantizedLeft() const {
    const std::optional<Dequantized> parts = AsDequantized(left_);
    const auto is_even = [&](const std::optional<Factor>& factor) {
      return !factor || (factor->Broadcasts() && IsEvenAlongDepth(*factor, is_dot_ ? -1 : 0, -1));
    };
    return parts && is_even(parts->zero) && is_even(parts->scale) ? parts : std::nullopt;
  }

  // Float weights take over the scale of a quantised input.
  Value WithWideWeights() const {
    if (right_.constant() == nullptr || right_.dtype() != kFloat32) return {};
    const std::optional<Dequantized> x = QuantizedLeft();
    const std::optional<double> scale = x && x->scale ? AsNumber(x->scale->compact) : std::nullopt;
    const Value zero = scale && x->zero ? WholeZero(*x->zero) : Value();
    if (!scale || (x->zero && !zero)) return {};
    Value numbers = prim::Convert(x->numbers, kInt32);
    if (zero) numbers = Minus(numbers, zero);
    return ContractionLike(node_, prim::Convert(numbers, kFloat32),
                           Folded(Times(right_, Constant(Tensor::Full(kFloat32, {}, *scale)))));
  }

  // The product with a right operand of ones: with one column, unless there are groups.
  Value SumsOfRows(const Value& left) const {
    const int64_t groups = GroupsOf(node_);
    const auto by_group = [&](const Value& x, int64_t size) {
      return Joined(Part(x.dims(), 0, -1), {groups, size});
    };
    const Value grouped = groups == 1 ? left : prim::Reshape(left, by_group(left, right_.dim(-2)));
    const Value sums = prim::Reshape(prim::Reduce(grouped, Combiner::kAdd, {grouped.rank() - 1}),
                                     With(left.dims(), -1, groups));
    if (is_dot_) return sums;
    const auto per_axis = [&](const char* name, int64_t elsewhere) {
      return Joined({elsewhere}, node_.attrs().Ints(name), {elsewhere});
    };
    const Value y =
        prim::ReduceWindow(sums, Combiner::kAdd, Joined({1}, Part(right_.dims(), 0, -2), {1}),
                           {per_axis("strides", 1), per_axis("dilations", 1), per_axis("low", 0),
                            per_axis("high", 0)});
    if (groups == 1) return y;
    const Value spread =
        prim::Broadcast(prim::Reshape(y, by_group(y, 1)), by_group(y, right_.dim(-1) / groups));
    return prim::Reshape(spread, With(y.dims(), -1, right_.dim(-1)));
  }

  Value PerColumn(Dequantized weights) const {
    MakeSigned(weights);
    const int64_t depth = is_dot_ ? right_.dim(-2) : ElementCount(Part(right_.dims(), 0, -1));
    const std::optional<Dequantized> x = QuantizedLeft();
    const Value left_zero = x && x->zero ? WholeZero(*x->zero) : Value();
    const bool is_integer = x && (!x->zero || left_zero) && depth <= kMostIntegerDepth &&
                            (!weights.zero || WholeZero(*weights.zero));
    const DType dtype = is_integer ? kInt32 : left_.dtype();
    if (!is_integer && dtype == kInt32) return {};

    // A filter's axes cannot be packed through a transpose.
    Value numbers = is_dot_ ? weights.numbers : Folded(weights.numbers);
    Value left = is_integer ? prim::Convert(x->numbers, kInt32) : left_;
    // A zero that is found in each call would make the left operand's range 9 bits wide.
    const bool defers_zero = is_integer && left_zero && !AsNumber(left_zero) &&
                             (is_dot_ || x->zero->compact.dtype() == x->numbers.dtype());
    const Value centered = is_integer && left_zero ? Minus(left, left_zero) : left;
    const bool is_padded = defers_zero && !is_dot_;
    if (is_padded) left = prim::Convert(PaddedWith(x->numbers, x->zero->compact), kInt32);
    if (!defers_zero) left = centered;
    if (is_integer) PadDepth(left, numbers, kLevelsPerWord);
    Value sums = ContractionLike(node_, left, prim::Convert(numbers, dtype), is_padded);
    if (defers_zero) sums = Minus(sums, Times(left_zero, SumsOfColumns(numbers)));
    if (weights.zero) {
      const Value zero = Folded(prim::Convert(weights.zero->compact, dtype));
      sums = Minus(sums, Times(zero, SumsOfRows(centered)));
    }
    Value scale;
    for (const auto& factor : {is_integer ? x->scale : std::nullopt, weights.scale}) {
      if (factor) scale = Folded(Times(scale, prim::Convert(factor->compact, left_.dtype())));
    }
    sums = prim::Convert(sums, left_.dtype());
    return scale ? Times(sums, scale) : sums;
  }

  // A convolution's input with its padding, which must stand for 0 too.
  Value PaddedWith(const Value& numbers, const Value& zero) const {
    return prim::Pad(numbers, prim::Reshape(zero, {}), Joined({0}, node_.attrs().Ints("low"), {0}),
                     Joined({0}, node_.attrs().Ints("high"), {0}));
  }

  Value SumsOfColumns(const Value& numbers) const {
    if (!numbers) return {};
    // A filter's taps are more of its depth.
    const Dims filter = Joined(Dims(numbers.rank() - 2, 1),
                               {ElementCount(Part(numbers.dims(), 0, -1)), numbers.dim(-1)});
    const Value dense = Folded(is_dot_ ? numbers : prim::Reshape(numbers, filter));
    if (!dense) return {};
    Tensor sums(kInt32, With(dense.dims(), -2, 1));
    const int64_t columns = dense.dim(-1);
    const int8_t* from = dense.constant()->elements<int8_t>().data();
    for (int64_t line = 0; line < dense.constant()->size() / columns; ++line, from += columns) {
      int32_t* to = sums.mutable_elements<int32_t>().data() + line / dense.dim(-2) * columns;
      for (int64_t column = 0; column < columns; ++column) to[column] += from[column];
    }
    return Constant(sums);
  }

  Value InBlocks(Dequantized weights) const {
    if (right_.rank() != 2 || left_.dtype() != kFloat32 || !weights.scale) return {};
    const int64_t size = weights.scale->repeats[0];
    if (size == 1 || Varies(right_.dims())) return {};
    const auto per_block = [&](const Factor& factor) {
      const bool fits = (factor.IsEvenAlong(0) || factor.repeats[0] == size) &&
                        (factor.IsEvenAlong(1) || factor.repeats[1] == 1) &&
                        prim::ShownConstant(factor.compact) != nullptr;
      return fits ? prim::Broadcast(factor.compact, {right_.dim(0) / size, right_.dim(1)})
                  : Value();
    };
    const Tensor& stored = *prim::ShownConstant(weights.numbers);
    if (stored.dtype() == kInt8 && FitNibbles(stored, 8)) Shift(weights, 8, kUInt8);
    if (stored.dtype() == kUInt8 && !FitNibbles(stored, 0)) Shift(weights, -128, kInt8);
    if (weights.zero && AsNumber(weights.zero->compact) == 0) weights.zero.reset();
    const prim::Blocks blocks{weights.numbers, per_block(*weights.scale),
                              weights.zero ? per_block(*weights.zero) : Value(), size};
    if (!blocks.scales || (weights.zero && !blocks.zeros)) return {};

    Value left = left_;
    if (const std::optional<Dequantized> x = AsDequantized(left_);
        x && !x->zero && x->scale && x->scale->repeats == Dims{1, size}) {
      left = prim::InBlocks({x->numbers, x->scale->compact, {}, size}, 0);
    }
    return prim::Dot(left, prim::InBlocks(blocks, 1));
  }

  const Node& node_;
  Value left_;
  Value right_;
  bool is_dot_;
};

}  // namespace

bool IsContraction(const Node& node) {
  return (node.primitive() == kDot || node.primitive() == kConvolution) &&
         !Varies(node.input(1).dims()) && ElementCount(node.input(1).dims()) > 0;
}

int64_t GroupsOf(const Node& node) {
  return node.primitive() == kDot ? 1 : node.attrs().Int("groups");
}

Value ContractionLike(const Node& node, const Value& left, const Value& right, bool is_padded) {
  AttrMap attrs = node.attrs();
  for (const char* side : {"low", "high"}) {
    if (is_padded) attrs.Set(side, Dims(attrs.Ints(side).size(), 0));
  }
  // No stored number gives NaN with the padding.
  if (node.primitive() == kConvolution && right && right.constant() == nullptr)
    attrs.Set("skips_padding", false);
  return EmitRetyped(node.op(), {left, right}, attrs);
}

void PadDepth(Value& left, Value& right, int64_t multiple) {
  const int64_t more = (multiple - right.dim(-2) % multiple) % multiple;
  const auto padded = [&](const Value& x, int axis) {
    const Dims none(x.rank(), 0);
    return prim::Pad(x, Constant(Tensor(x.dtype(), {})), none, With(none, axis, more));
  };
  if (more == 0) return;
  left = padded(left, -1);
  right = Folded(padded(right, -2));
}

GraphOr NarrowProducts(const GraphPtr& graph) {
  const auto widens_bytes = [](const Node& node) {
    return node.primitive() == kConvert && IsInteger(node.input(0).dtype()) &&
           SizeOf(node.input(0).dtype()) == 1;
  };
  if (!Contains(*graph, widens_bytes)) return graph;
  return RewriteNodes(
      graph, [](Rewriter&, const Node& node, const Values& inputs) -> std::optional<Values> {
        const Value product = IsContraction(node) ? Product(node, inputs).Rewrite() : Value();
        return product ? std::optional(Values{product}) : std::nullopt;
      });
}

}  // namespace tracefuse
