// A GPU's products. A block fetches its operands from wherever they are, so nothing is padded or
// laid out in panels.
//
// Narrow weights stay narrow among the constants, two to a byte if they have 4 bits. A product with
// few rows is bound by reading them, and widens them in registers. One that is tiled reads each
// many times, so a map first widens them into a temporary.
#include <algorithm>

#include "codegen/plan/gpu_model.h"
#include "codegen/plan/lower/contractions.h"

namespace tracefuse::plan {
namespace {

using enum DType;
using enum Primitive;

// The right operand's element, by level and column, in the product's dtype.
using Weights = std::function<ExprId(Stage&, const Index&, const Index&)>;

constexpr int kNibblesInWord = 8;

Weights Numbers(Fusion& fusion, const Tensor& numbers, Packing layout, DType dtype) {
  layout.word_levels =
      layout.depth % kNibblesInWord == 0 && HoldsNibbles(numbers) ? kNibblesInWord : 1;
  const BufferId buffer = fusion.program().AddBuffer({.space = Buffer::Space::kConstant,
                                                      .dtype = numbers.dtype(),
                                                      .size = layout.size(),
                                                      .contents = numbers,
                                                      .packing = layout});
  return [=, stored = numbers.dtype()](Stage& stage, const Index& level, const Index& column) {
    ExprId number = stage.Load(stored, buffer, layout.Address(0, level, column));
    if (layout.word_levels > 1) {
      const ExprId shift = stage.Add(
          {.kind = Expr::Kind::kIndex, .dtype = kInt32, .index = level % kNibblesInWord / 4 * 4});
      number = stage.Op(kShiftRight, kInt32, {stage.Convert(number, kInt32), shift});
      number = stage.Op(kAnd, kInt32, {number, stage.Literal(kInt32, 15)});
    }
    return stage.Convert(number, dtype);
  };
}

// Null unless the right operand is one constant matrix in a form of narrow_forms.h.
Weights NarrowWeights(Fusion& fusion, const Product& p) {
  const std::optional<prim::Blocks> blocks = prim::AsBlocks(p.right, 1);
  if (!blocks && p.right.node()->primitive() != kConvert) return nullptr;
  Product narrow = p;
  narrow.right = blocks ? blocks->numbers : p.right.node()->input(0);
  if (p.batches > 1 || Varies({p.depth_size, p.column_size}) ||
      SizeOf(narrow.right.dtype()) >= SizeOf(p.right.dtype()))
    return nullptr;
  const RightView view = ViewRight(fusion, narrow);
  if (view.value.constant() == nullptr || !view.strides) return nullptr;
  Weights numbers = Numbers(fusion, *view.value.constant(), *view.strides, p.right.dtype());
  if (!blocks) return numbers;
  return [=, &fusion](Stage& stage, const Index& level, const Index& column) {
    const auto of_block = [&](const Value& all) {
      const auto [value, point] = fusion.Unview(all, {level / blocks->size, 0, column});
      return stage.Convert(
          stage.Load(value.dtype(), fusion.Stored(value), Linearize(point, value.dims())),
          kFloat32);
    };
    ExprId number = numbers(stage, level, column);
    if (blocks->zeros) number = stage.Op(kSub, kFloat32, {number, of_block(blocks->zeros)});
    return stage.Op(kMul, kFloat32, {number, of_block(blocks->scales)});
  };
}

}  // namespace

void LowerGpuProduct(Fusion& fusion, const Product& p, const char* label, BufferId result) {
  const DType dtype = p.right.dtype();
  // Threads multiply only what they hold whole words of.
  const bool inner_products =
      (IsInteger(dtype) && SizeOf(dtype) < 4) || std::min(p.rows, p.columns) < kGpuLeastProductSide;
  const Weights narrow = NarrowWeights(fusion, p);
  BufferId widened = plan::kNone;
  if (narrow && !inner_products) {
    widened = fusion.AddTemporary(dtype, p.columns * p.depth);
    fusion.AddMap("widen", widened, {p.columns, p.depth}, [&](const Site& site) {
      return narrow(*site.stage, site.point[1], site.point[0]);
    });
  }

  Stage& stage = fusion.AddStage(label);
  Contraction c = AddLoops(fusion, stage, p);
  const Index level = stage.At(c.depth[0]);
  const Index column = stage.At(c.column);
  const auto [left, left_address] = p.left(stage.At(c.batch), stage.At(c.row), level);
  const ExprId counts = fusion.Below(stage, level, p.depth_size);
  c.left = stage.Load(dtype, left, left_address,
                      p.left_guard ? p.left_guard(stage, stage.At(c.row), level) : counts);
  if (!narrow) {
    const auto [right, point] =
        fusion.Unview(p.right, p.right_point(stage.At(c.batch), level, column));
    c.right = stage.Load(dtype, fusion.Stored(right), Linearize(point, right.dims()), counts);
  } else if (inner_products) {
    c.right = narrow(stage, level, column);
  } else {
    c.right = stage.Load(dtype, widened, column * p.depth + level);
  }
  AddSum(fusion, stage, p, c, inner_products, result);
}

}  // namespace tracefuse::plan
