// Convolutions as contraction stages.
//
// A convolution is a product whose rows are pixels and whose depth is the window and the channels.
// Its left operand is only an address, so there is no im2col buffer.
#include <algorithm>
#include <cmath>
#include <utility>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/contractions.h"

namespace tracefuse::plan {
namespace {

// A depthwise micro-kernel is unrolled over the window's width.
constexpr int64_t kMostDepthwiseWidth = 32;

bool HasPadding(const Node& convolution) {
  const auto is_positive = [](int64_t amount) { return amount > 0; };
  return std::ranges::any_of(convolution.attrs().Ints("low"), is_positive) ||
         std::ranges::any_of(convolution.attrs().Ints("high"), is_positive);
}

void LowerAsProduct(Fusion& fusion, const Node& node, BufferId result) {
  const Value x = node.input(0);
  const Value filter = node.input(1);
  const AttrMap& attrs = node.attrs();
  const int64_t groups = attrs.Int("groups");
  const Dims pixels(node.output().dims().begin(), node.output().dims().end() - 1);
  const Dims window(filter.dims().begin(), filter.dims().end() - 1);
  const int64_t columns = filter.dim(-1) / groups;

  const PointOf input_point = [&](const Index& group, const Index& pixel, const Index& level) {
    Point point = Delinearize(pixel, pixels);
    const Point tap = Delinearize(level, window);
    for (size_t axis = 0; axis + 1 < tap.size(); ++axis) {
      point[axis + 1] =
          point[axis + 1] * attrs.Ints("strides")[axis] + tap[axis] * attrs.Ints("dilations")[axis];
    }
    point.push_back(group * window.back() + tap.back());
    return point;
  };
  Product p{groups, ElementCount(pixels), ElementCount(window), columns};
  p.batch_is_outermost = false;
  p.row_sizes = fusion.SizesOf(node.output());
  p.row_sizes.pop_back();
  p.right = filter;
  p.right_point = [&](const Index& group, const Index& level, const Index& column) {
    Point point = Delinearize(level, window);
    point.push_back(group * columns + column);
    return point;
  };
  p.dtype = x.dtype();
  const bool pads = HasPadding(node);
  ChooseNarrowKernel(fusion, node, p, window.back());
  const Operand left = p.narrow ? p.narrow->left : Operand(x);
  if (pads && fusion.options().target.IsGpu()) {
    const auto shifted = [&](const auto&... indices) {
      Point point = input_point(indices...);
      for (int axis = 1; axis + 1 < x.rank(); ++axis)
        point[axis] = point[axis] - attrs.Ints("low")[axis - 1];
      return point;
    };
    p.left = [&, shifted](const auto&... indices) {
      return std::pair(fusion.Stored(x), Linearize(shifted(indices...), x.dims()));
    };
    p.left_guard = [&, shifted](Stage& stage, const Index& pixel, const Index& level) {
      const Point point = shifted(0, pixel, level);
      ExprId guard = kNone;
      for (int axis = 1; axis + 1 < x.rank(); ++axis)
        guard = fusion.Within(stage, point[axis], fusion.SizesOf(x)[axis], guard);
      return guard;
    };
  } else if (pads) {
    // Writing the zeros out is cheap beside the products, and keeps every test out of them.
    Dims dims = x.dims();
    Dims low(dims.size(), 0);
    for (size_t axis = 1; axis + 1 < dims.size(); ++axis) {
      low[axis] = attrs.Ints("low")[axis - 1];
      dims[axis] += low[axis] + attrs.Ints("high")[axis - 1];
    }
    p.left = [&, dims, padded = StoreOperand(fusion, left, dims, low)](const auto&... indices) {
      return std::pair(padded, Linearize(input_point(indices...), dims));
    };
  } else {
    ReadLeft(fusion, p, x, input_point);
  }
  LowerProduct(fusion, p, "convolution", result);
}

// Whether every product of a zero with these weights is known to be zero.
bool IsKnownFinite(Value weights) {
  if (!IsFloat(weights.dtype())) return true;
  const Tensor* known = weights.constant();
  for (int64_t i = 0; known != nullptr && i < known->size(); ++i) {
    if (!std::isfinite(known->DoubleAt(i))) return false;
  }
  return known != nullptr;
}

void LowerDepthwise(Fusion& fusion, const Node& node, BufferId result) {
  const Value x = node.input(0);
  const Value filter = node.input(1);
  const Dims& output = node.output().dims();
  const DType dtype = ComputeDType(x.dtype());
  // The micro-kernel skips the padding, so it is written out if its products might be NaN.
  Dims skipped = node.attrs().Ints("low");
  Dims input = x.dims();
  Dims written(input.size(), 0);
  const bool may_skip = node.attrs().Bool("skips_padding") || IsKnownFinite(filter);
  const Dims sizes = fusion.SizesOf(x);
  for (int axis = 0; axis < 2 && !may_skip; ++axis) {
    written[axis + 1] = std::exchange(skipped[axis], 0);
    input[axis + 1] += written[axis + 1] + node.attrs().Ints("high")[axis];
  }
  BufferId image = StoreOperand(fusion, x, input, written);
  if (const int64_t multiplier = output[3] / x.dim(3); multiplier > 1) {
    const BufferId narrow = image;
    const Dims narrow_dims = input;
    input[3] = output[3];
    image = fusion.AddTemporary(dtype, ElementCount(input));
    fusion.AddMap("map", image, input, [&](Site site) {
      site.point[3] = site.point[3] / multiplier;
      return site.stage->Load(dtype, narrow, Linearize(site.point, narrow_dims));
    });
  }
  const BufferId weights = StoreOperand(fusion, filter);

  Stage& stage = fusion.AddStage("depthwise");
  stage.kind = Stage::Kind::kDepthwise;
  const Window& window = stage.window = {output[1],
                                         {input[1], input[2]},
                                         node.attrs().Ints("strides"),
                                         node.attrs().Ints("dilations"),
                                         skipped};
  for (int axis = 1; axis < 3 && Varies({sizes[1], sizes[2]}); ++axis)
    stage.window.sizes.push_back(
        fusion.Size(stage, Dim(sizes[axis]) + (input[axis] - x.dim(axis))));
  Contraction& c = stage.contraction = {.batch = stage.AddVar(output[0] * output[1]),
                                        .row = stage.AddVar(output[2]),
                                        .column = stage.AddVar(output[3]),
                                        .depth = stage.AddVars({filter.dim(0), filter.dim(1)})};
  const Index channel = stage.At(c.column);
  const Point pixel = {stage.At(c.batch) / output[1], stage.At(c.batch) % output[1],
                       stage.At(c.row), channel};
  fusion.Limit(stage, pixel, fusion.SizesOf(node.output()));
  const Point tap = stage.At(c.depth);
  Point source = pixel;
  for (int axis = 0; axis < 2; ++axis) {
    source[axis + 1] = pixel[axis + 1] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                       window.low[axis];
  }
  c.left = stage.Load(dtype, image, Linearize(source, input));
  c.right = stage.Load(dtype, weights, Linearize({tap[0], tap[1], 0, channel}, filter.dims()));
  const ExprId sum = stage.Add({.kind = Expr::Kind::kAccumulator, .dtype = dtype});
  stage.stores.push_back({result, Linearize(pixel, output), stage.Convert(sum, x.dtype())});
  stage.loops = {c.batch};
  stage.takes_epilogue = true;
}

void LowerDirectConvolution(Fusion& fusion, const Node& node, BufferId result) {
  if (!node.attrs().Bool("skips_padding") || !HasPadding(node) || IsKnownFinite(node.input(1))) {
    return LowerAsProduct(fusion, node, result);
  }
  LowerWithSkippedPadding(fusion, node, [&]() -> Stage& {
    LowerAsProduct(fusion, node, result);
    return fusion.program().kernels.back().stages[0];
  });
}

bool SuitsDepthwiseKernel(Fusion& fusion, const Node& node) {
  const Value x = node.input(0);
  const Value filter = node.input(1);
  return x.rank() == 4 && filter.dim(2) == 1 && x.dim(3) > 1 &&
         (!Varies(fusion.SizesOf(x)) || !node.attrs().Bool("skips_padding") ||
          IsKnownFinite(filter)) &&
         filter.dim(1) <= kMostDepthwiseWidth &&
         filter.dim(0) * filter.dim(1) <= kLongestProductRun;
}

}  // namespace

void LowerConvolution(Fusion& fusion, const Node& node, BufferId result) {
  const bool is_cpu = !fusion.options().target.IsGpu();
  if (is_cpu && SuitsDepthwiseKernel(fusion, node)) {
    LowerDepthwise(fusion, node, result);
  } else if (!is_cpu || !LowerWinograd(fusion, node, result)) {
    LowerDirectConvolution(fusion, node, result);
  }
}

}  // namespace tracefuse::plan
