// Variable dims inside a stage: their values, tests against them, and limits on its loops.
#include <algorithm>

#include "codegen/plan/lower/fusion.h"

namespace tracefuse::plan {
namespace {

using Kind = Expr::Kind;
constexpr DType kWide = DType::kInt64;

// Narrow numbers fill more of a vector.
DType DTypeFor(int64_t most) { return most < INT32_MAX / 2 ? DType::kInt32 : kWide; }

ExprId Number(Stage& stage, const Index& index, DType dtype) {
  return stage.Add({.kind = Kind::kIndex, .dtype = dtype, .index = index});
}

}  // namespace

Dims Fusion::SizesOf(Value value) const {
  const auto found = variables_.sizes.find(value);
  return found != variables_.sizes.end() ? found->second : value.dims();
}

ExprId Fusion::Size(Stage& stage, int64_t size, DType dtype) {
  const auto same_everywhere = [&](ExprId id) {
    stage.exprs[id].is_size = true;
    return id;
  };
  const auto op = [&](Primitive primitive, ExprId a, ExprId b) {
    return same_everywhere(stage.Op(primitive, kWide, {a, b}));
  };
  if (dtype != kWide) return same_everywhere(stage.Convert(Size(stage, size), dtype));
  if (!Varies(size))
    return same_everywhere(stage.Add({.dtype = kWide, .bits = static_cast<uint64_t>(size)}));
  const auto [kind, a, b] = LastStep(size);
  if (kind == DimStep::Kind::kVariable) {
    const auto [buffer, element] = variables_.places.at(size);
    return same_everywhere(stage.Load(kWide, buffer, element));
  }
  if (kind != DimStep::Kind::kDivide) {
    constexpr Primitive kOps[] = {Primitive::kNone, Primitive::kAdd, Primitive::kMul,
                                  Primitive::kNone, Primitive::kMin, Primitive::kMax};
    const ExprId left = Size(stage, a);
    return op(kOps[static_cast<int>(kind)], left, Size(stage, b));
  }
  // Division rounds towards zero, so the dividend is first raised above that.
  const int64_t divisor = Larger(b, 1);
  const int64_t raise = CeilDiv(std::max<int64_t>(-Least(a), 0), Least(divisor));
  const ExprId dividend = Size(stage, a + Dim(divisor) * raise);
  const ExprId quotient = op(Primitive::kDiv, dividend, Size(stage, divisor));
  return raise == 0 ? quotient : op(Primitive::kSub, quotient, Size(stage, raise));
}

Index Fusion::Offset(Stage& stage, int64_t size) {
  if (!Varies(size)) return size;
  return stage.Clamped(Size(stage, Dim(size) - Least(size)), Most(size) - Least(size) + 1) +
         Least(size);
}

ExprId Fusion::Below(Stage& stage, const Index& index, int64_t size, ExprId guard) {
  if (!Varies(size) || index.range().max < Least(size)) return guard;
  const ExprId test = stage.Add({.kind = Kind::kInRange,
                                 .dtype = DType::kBool,
                                 .operands = {Size(stage, size)},
                                 .bits = 1,
                                 .index = index,
                                 .high = std::max(Most(size), -Least(size))});
  return guard == kNone ? test : stage.Op(Primitive::kAnd, DType::kBool, {guard, test});
}

ExprId Fusion::Within(Stage& stage, const Index& index, int64_t size, ExprId guard) {
  return Below(stage, index, size, stage.Within(index, Most(size), guard));
}

void Fusion::Limit(Stage& stage, const Point& point, DimsView sizes) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (Varies(sizes[axis]))
      stage.limits.push_back({point[axis], Size(stage, Larger(sizes[axis], 0))});
  }
}

std::pair<Index, ExprId> Fusion::DenseAddress(const Site& site, DimsView sizes) {
  Stage& stage = *site.stage;
  const Dims bounds = Bounds(sizes);
  ExprId guard = site.guard;
  // From the last variable dim on, the strides are numbers.
  size_t fixed = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    guard = Below(stage, site.point[axis], sizes[axis], guard);
    if (Varies(sizes[axis])) fixed = axis;
  }
  const DimsView inner = DimsView(bounds).subspan(fixed);
  const Index within =
      Linearize({site.point.begin() + static_cast<ptrdiff_t>(fixed), site.point.end()}, inner);
  if (ElementCount(bounds) == ElementCount(inner)) return {within, guard};
  const DType dtype = DTypeFor(ElementCount(bounds));
  ExprId start = stage.Literal(dtype, 0);
  for (size_t axis = 0; axis < fixed; ++axis) {
    const ExprId step = stage.Op(Primitive::kMul, dtype,
                                 {Number(stage, site.point[axis], dtype),
                                  Size(stage, ElementCount(sizes.subspan(axis + 1)), dtype)});
    start = stage.Op(Primitive::kAdd, dtype, {start, step});
  }
  return {stage.Clamped(start, ElementCount(bounds) - ElementCount(inner) + 1) + within, guard};
}

}  // namespace tracefuse::plan
