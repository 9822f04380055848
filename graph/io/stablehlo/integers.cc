#include "graph/io/stablehlo/integers.h"

#include <algorithm>

#include "graph/ops/shape_rules.h"
#include "graph/ops/structured.h"

namespace tracefuse::stablehlo {
namespace {

constexpr char kBoundsAttr[] = "_bounds";
// How many ops a number is followed through. Each may have two operands to follow.
constexpr int kMaxFollowedOps = 10;

int64_t Saturated(int64_t number) { return std::clamp<int64_t>(number, INT32_MIN, INT32_MAX); }

}  // namespace

Integer::Integer(Value base, int64_t offset, int64_t low, int64_t high)
    : base_(std::move(base)), offset_(offset), low_(low), high_(high) {
  if (low != Saturated(low) || high != Saturated(high)) low_ = INT32_MIN, high_ = INT32_MAX;
  if (low_ == high_) *this = low_;
}

Value Integer::value() const {
  Require(offset_ == Saturated(offset_), "the size ", offset_, " exceeds the limit of ", INT32_MAX);
  if (!base_) return Input(offset_).As(DType::kInt32);
  return offset_ == 0 ? base_ : base_ + offset_;
}

Integer Integer::Dim(const Value& x, int axis) {
  Require(axis >= -x.rank() && axis < x.rank(), "the operand ", x.type(), " has no axis ", axis);
  if (x.dim(axis) != kUnknownDim) return x.dim(axis);
  return {Extent(x, axis), 0, 0, INT32_MAX};
}

Integer Integer::Element(const Value& x, int64_t index) {
  Require(IsInteger(x.dtype()) && x.shape().is_static() && index < ElementCount(x.dims()),
          "it needs ", index + 1, " integers, but gets ", x.type());
  return Follow(x, index, 0);
}

Integer Integer::Follow(const Value& x, int64_t index, int depth) {
  if (const Tensor* tensor = x.constant()) {
    const int64_t number = tensor->IntAt(index);
    return number < 0 && IsUnsigned(x.dtype()) ? INT32_MAX : Saturated(number);
  }
  const Node& node = *x.node();
  const std::string& op = node.op();
  const auto is_followed = [](const Value& input) {
    return input.shape().is_static() &&
           (input.dtype() == DType::kInt32 || input.dtype() == DType::kInt64);
  };
  // Moves cost no depth: there is one operand to follow, and it comes earlier in the graph.
  Value source = x;
  while (source.node()->def() != nullptr && is_followed(source) &&
         std::ranges::all_of(source.node()->inputs(), is_followed)) {
    const Node& move = *source.node();
    if (move.op() == "Reshape" || (move.op() == "Cast" && source.dtype() == DType::kInt64)) {
      source = move.input(0);
    } else if (move.op() == "BroadcastTo" && ElementCount(move.input(0).dims()) == 1) {
      source = move.input(0), index = 0;
    } else if (move.op() == "ConcatV2" && KnownInt(move.inputs().back()) == 0) {
      int part = 0;
      while (index >= ElementCount(move.input(part).dims()))
        index -= ElementCount(move.input(part++).dims());
      source = move.input(part);
    } else {
      break;
    }
  }
  if (source != x) return Follow(source, index, depth);

  const auto opaque = [&](int64_t low = INT32_MIN, int64_t high = INT32_MAX) {
    Value element = x.rank() == 0 ? x : Index(Reshape(x, {-1}), {index});
    if (x.dtype() == DType::kUInt32 || x.dtype() == DType::kUInt64)
      element = Minimum(element, INT32_MAX);
    if (x.dtype() == DType::kInt64 && (low == INT32_MIN || high == INT32_MAX))
      element = Clip(element, INT32_MIN, INT32_MAX);
    return Integer(Cast(element, DType::kInt32), 0, low, high);
  };
  if (const Dims& bounds = node.attrs().Ints(kBoundsAttr); bounds.size() == 2)
    return opaque(bounds[0], bounds[1]);
  if (op == "StridedSlice" && node.input(0).node()->op() == "Shape") return opaque(0);
  const bool is_arithmetic = op == "AddV2" || op == "Sub" || op == "Mul";
  const auto lines_up = [&](const Value& input) {
    return is_followed(input) && (input.shape() == x.shape() || ElementCount(input.dims()) == 1);
  };
  if (depth == kMaxFollowedOps || !(is_arithmetic || op == "Maximum" || op == "Minimum") ||
      !std::ranges::all_of(node.inputs(), lines_up)) {
    return opaque();
  }
  const auto operand = [&](int i) {
    return Follow(node.input(i), node.input(i).shape() == x.shape() ? index : 0, depth + 1);
  };
  const Integer a = operand(0);
  const Integer b = operand(1);
  if (!is_arithmetic) return op == "Maximum" ? Greatest(a, b) : Least(a, b);
  const Integer result = op == "AddV2" ? a + b : op == "Sub" ? a - b : a * b;
  // Arithmetic in int32 stands for that in int64 only if nothing saturates or wraps.
  const auto is_exact = [](const Integer& n) { return n.low_ > INT32_MIN && n.high_ < INT32_MAX; };
  const bool wraps = result.offset_ != Saturated(result.offset_);
  if (wraps || (x.dtype() == DType::kInt64 && !(is_exact(a) && is_exact(b) && is_exact(result))))
    return opaque();
  return result;
}

Integer operator+(const Integer& a, const Integer& b) {
  if (!a.base_ && !b.base_) return a.offset_ + b.offset_;
  const Value base = a.base_ && b.base_ ? a.base_ + b.base_ : a.base_ ? a.base_ : b.base_;
  return {base, a.offset_ + b.offset_, a.low_ + b.low_, a.high_ + b.high_};
}

Integer operator-(const Integer& a, const Integer& b) {
  if (a.base_ == b.base_) return a.offset_ - b.offset_;
  if (!b.base_) return a + Integer(-b.offset_);
  return {a.value() - b.value(), 0, a.low_ - b.high_, a.high_ - b.low_};
}

Integer operator*(const Integer& a, const Integer& b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  for (const Integer* n : {&a, &b}) {
    Require(n->offset_ == Saturated(n->offset_), "a size exceeds the limit of ", INT32_MAX);
  }
  if (!a.base_ && !b.base_) return a.offset_ * b.offset_;
  const auto [low, high] =
      std::minmax({a.low_ * b.low_, a.low_ * b.high_, a.high_ * b.low_, a.high_ * b.high_});
  return {a.value() * b.value(), 0, low, high};
}

Integer Least(const Integer& a, const Integer& b) {
  if (a == b || a.high_ <= b.low_) return a;
  if (b.high_ <= a.low_) return b;
  return {Minimum(a.value(), b.value()), 0, std::min(a.low_, b.low_), std::min(a.high_, b.high_)};
}

Integer Greatest(const Integer& a, const Integer& b) {
  if (a == b || a.low_ >= b.high_) return a;
  if (b.low_ >= a.high_) return b;
  return {Maximum(a.value(), b.value()), 0, std::max(a.low_, b.low_), std::max(a.high_, b.high_)};
}

Integer Quotient(const Integer& a, const Integer& b) {
  Require(b.high_ > 0, "a stride must be positive");
  if (b == 1) return a;
  if (!a.base_ && !b.base_) return a.offset_ / b.offset_;
  return {FloorDiv(a.value(), b.value()), 0, 0, std::max<int64_t>(a.high_, 0)};
}

Integers IntegersOf(DimsView numbers) { return {numbers.begin(), numbers.end()}; }

Integers ElementsOf(const Value& x) {
  Require(x.shape().is_static() && ElementCount(x.dims()) <= 2 * kMaxRank,
          "it needs a few integers, but gets ", x.type());
  Integers elements;
  for (int64_t i = 0; i < ElementCount(x.dims()); ++i) elements.push_back(Integer::Element(x, i));
  return elements;
}

Integers DimsOf(const Value& x) {
  Integers dims;
  for (int axis = 0; axis < x.rank(); ++axis) dims.push_back(Integer::Dim(x, axis));
  return dims;
}

Value VectorOf(const Integers& numbers) {
  Dims known;
  for (const Integer& number : numbers) {
    if (const std::optional<int64_t> n = number.known(); n && *n == Saturated(*n))
      known.push_back(*n);
  }
  if (known.size() == numbers.size()) return Input(known).As(DType::kInt32);
  Values scalars;
  for (const Integer& number : numbers) scalars.push_back(number.value());
  return Stack(scalars);
}

Integer Product(const Integers& numbers) {
  Integer product = 1;
  for (const Integer& number : numbers) product = product * number;
  return product;
}

Value Count(const Integer& count) { return Call("Range", {0, count.value(), 1}); }

Value Bounded(const Value& counter, int64_t low, int64_t high) {
  return Call("Identity", {counter}, {{kBoundsAttr, Dims{low, high}}});
}

}  // namespace tracefuse::stablehlo
