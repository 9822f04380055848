// Geometric transforms of images. Coordinates are worked out in float32, as TensorFlow does.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/autodiff/autodiff.h"
#include "graph/ops/batching.h"
#include "graph/ops/formulas.h"

namespace tracefuse {
namespace {

using enum DType;

Shape WarpedShape(const Value& images, const Value& size) {
  const Dims dims = WithRank(images, 4);
  const Dims wanted = MergeShapes(HeldShape(size), Shape::OfRank(2)).dims();
  Require(wanted[0] != 0 && wanted[1] != 0, "the size must be positive, but is ", wanted);
  return Dims{dims[0], wanted[0], wanted[1], dims[3]};
}

// Brings a coordinate into an axis of `n` pixels, as the fill mode says.
Value Inside(const Value& x, int64_t n, const std::string& mode) {
  if (mode == "CONSTANT") return x;
  const auto periods = [&](int64_t period) { return Floor(Abs(x) / period); };
  Value y = x;
  if (mode == "REFLECT") {
    const Value before = x + periods(2 * n) * (2 * n);
    const Value after = x - periods(2 * n) * (2 * n);
    y = Select(x < 0, Select(before < -n, before + 2 * n, -before - 1),
               Select(after >= n, 2 * n - after - 1, after));
  } else if (mode == "WRAP" && n > 1) {
    y = Select(x < 0, x + (periods(n - 1) + 1) * n, Select(x > n - 1, x - periods(n - 1) * n, x));
  }
  return Clip(y, 0, n - 1);
}

Value LowerProjection(Op op) {
  const Dims& dims = op[0].dims();
  const Value fill = Cast(op.inputs.size() > 3 ? op[3] : Scalar(0, kFloat32), op.dtype());
  if (ElementCount(dims) == 0) return prim::Broadcast(fill, op.dims());
  const Dims grid = With(op.dims(), 3, 1);
  const auto t = [&](int i) { return Reshape(SliceAxis(op[1], 1, i, 1), {-1, 1, 1, 1}); };
  const auto linear = [&](int i) {
    return t(i) * Positions(grid, 2, kFloat32) + t(i + 1) * Positions(grid, 1, kFloat32);
  };
  const Value projection = linear(6) + 1;
  const Value x = Inside((linear(0) + t(2)) / projection, dims[2], op.attrs.String("fill_mode"));
  const Value y = Inside((linear(3) + t(5)) / projection, dims[1], op.attrs.String("fill_mode"));
  const Value pixels = Reshape(op[0], {-1, dims[3]});
  const Value image = AsIndices(Positions(grid, 0), pixels.dim(0));
  const auto read = [&](const Value& row, const Value& column) {
    const Value is_inside = (row >= 0) & (row < dims[1]) & (column >= 0) & (column < dims[2]);
    const auto index = [&](const Value& at) {
      return Cast(Select(is_inside, at, 0), image.dtype());
    };
    const Value at =
        prim::Broadcast((image * dims[1] + index(row)) * dims[2] + index(column), grid);
    return Select(is_inside, prim::Gather(pixels, Reshape(at, Part(grid, 0, 3)), 0), fill);
  };
  const auto mix = [](const Value& at, absl::FunctionRef<Value(const Value&)> value) {
    const Value low = Floor(at);
    return (low + 1 - at) * Cast(value(low), kFloat32) +
           (at - low) * Cast(value(low + 1), kFloat32);
  };
  // Halves round away from zero.
  const auto nearest = [](const Value& at) {
    return Sign(at) * Select(Abs(at) - Floor(Abs(at)) >= 0.5, Ceil(Abs(at)), Floor(Abs(at)));
  };
  const Value warped =
      op.attrs.String("interpolation") == "NEAREST"
          ? read(nearest(y), nearest(x))
          : Cast(mix(y,
                     [&](const Value& row) {
                       return mix(x, [&](const Value& column) { return read(row, column); });
                     }),
                 op.dtype());
  return Select(Equal(projection, 0), fill, warped);
}

struct Kernel {
  absl::string_view name;
  float radius;
  float (*weight)(float distance, float radius);
};

float Lanczos(float x, float radius) {
  const float angle = std::numbers::pi_v<float> * x;
  return x <= 1e-3F ? 1 : radius * std::sin(angle) * std::sin(angle / radius) / (angle * angle);
}

// Mitchell and Netravali's family of cubics.
float Cubic(float x, float b, float c) {
  if (x >= 2) return 0;
  if (x < 1) return (((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + 6 - 2 * b) / 6;
  return ((((-b - 6 * c) * x + 6 * b + 30 * c) * x - 12 * b - 48 * c) * x + 8 * b + 24 * c) / 6;
}

constexpr Kernel kKernels[] = {
    {"lanczos1", 1, Lanczos},
    {"lanczos3", 3, Lanczos},
    {"lanczos5", 5, Lanczos},
    {"gaussian", 1.5, [](float x, float radius) { return x >= radius ? 0 : std::exp(-2 * x * x); }},
    {"box", 1, [](float x, float) { return x < 0.5F    ? 1
                                           : x == 0.5F ? 0.5F
                                                       : 0; }},
    {"triangle", 1, [](float x, float) { return 1 - x; }},
    {"keyscubic", 2, [](float x, float) { return Cubic(x, 0, 0.5); }},
    {"mitchellcubic", 2, [](float x, float) { return Cubic(x, 1.0F / 3, 1.0F / 3); }}};

// The pixels that each result along an axis reads, and their weights, both [results, taps]. A tap
// that a result does not need has the index -1.
struct Spans {
  Value indices;
  Value weights;
};

Spans SpansOf(Op op, int axis, int64_t from, int64_t to) {
  const Kernel& kernel =
      *std::ranges::find(kKernels, op.attrs.String("kernel_type"), &Kernel::name);
  const auto scale = static_cast<float>(op[2].constant()->DoubleAt(axis - 1));
  const auto shift = static_cast<float>(op[3].constant()->DoubleAt(axis - 1));
  Require(scale > 0 && std::isfinite(scale) && std::isfinite(shift) && from > 0,
          "it needs pixels, a positive scale and a finite translation");
  const float step = 1 / scale;
  const float stretch = op.attrs.Bool("antialias") ? std::max(step, 1.0F) : 1;
  const float reach = kernel.radius * stretch;
  const auto taps =
      static_cast<int64_t>(std::min(2 * std::ceil(reach) + 1, static_cast<float>(from)));
  Dims indices(ElementCount({to, taps}), -1);
  std::vector<double> weights(indices.size());
  for (int64_t i = 0; i < to; ++i) {
    const float centre = (static_cast<float>(i) + 0.5F) * step - step * shift;
    if (!(centre >= 0 && centre <= static_cast<float>(from))) continue;
    const auto pixel = [&](float at) {
      return static_cast<int64_t>(std::clamp(at, 0.0F, static_cast<float>(from - 1)));
    };
    const int64_t first = pixel(std::ceil(centre - reach - 0.5F));
    const int64_t count = std::min(pixel(std::floor(centre + reach - 0.5F)) - first + 1, taps);
    double total = 0;
    for (int64_t k = 0; k < count; ++k) {
      const float distance = std::abs((static_cast<float>(first + k) + 0.5F - centre) / stretch);
      indices[i * taps + k] = first + k;
      total += weights[i * taps + k] =
          distance > kernel.radius ? 0 : kernel.weight(distance, kernel.radius);
    }
    for (int64_t k = 0; k < count; ++k)
      weights[i * taps + k] = total != 0 ? weights[i * taps + k] / total : 0;
  }
  const Dims dims = With(With(Dims(5, 1), axis, to), axis + 1, taps);
  return {prim::Reshape(IndexTable(indices), dims), RealTable(kFloat32, dims, weights)};
}

Value LowerScaling(Op op) {
  Value x = Cast(op[0], kFloat32);
  for (const int axis : {1, 2}) {
    const Spans s = SpansOf(op, axis, x.dim(axis), op.dims()[axis]);
    const Value read = prim::Gather(x, Reshape(s.indices, {op.dims()[axis], -1}), axis);
    x = Sum(Select(s.indices >= 0, read * s.weights, 0), axis + 1);
  }
  return x;
}

Value LowerScalingGradient(Op op) {
  Value x = op[0];
  for (const int axis : {2, 1}) {
    const Spans s = SpansOf(op, axis, op.dims()[axis], x.dim(axis));
    const Value terms = Reshape(ExpandDims(x, axis + 1) * s.weights,
                                With(x.dims(), axis, ElementCount(s.weights.dims())));
    x = ScatterAddAxis(terms, Reshape(s.indices, {-1}), axis, op.dims()[axis]);
  }
  return x;
}

void DefineScaling(OpLibrary& ops) {
  const std::string rest = "static scale: float32, static translation: float32) -> ";
  std::string attrs = "antialias = true, kernel_type: ";
  for (const Kernel& kernel : kKernels)
    attrs += Cat(&kernel == kKernels ? "'" : "|'", kernel.name, "'");
  attrs += " = 'lanczos3'";
  const auto check = [](Op op) { MergeShapes(MergeShapes(op[2].shape(), op[3].shape()), Dims{2}); };
  ops.Define(Cat("ScaleAndTranslate(images: T, static size: int32, ", rest,
                 "resized_images: float32; T: real, ", attrs))
      .Shape([check](Op op) {
        check(op);
        return WarpedShape(op[0], op[1]);
      })
      .Lower(LowerScaling)
      .Batch(batching::Folded({0}))
      .Gradient([](Op op, Value, Value dy) {
        return Cast(
            CallWithAttrs("ScaleAndTranslateGrad", {dy, Cast(op[0], kFloat32), op[2], op[3]}, op),
            op[0].dtype());
      });
  ops.Define(Cat("ScaleAndTranslateGrad(grads: T, original_image: T, ", rest,
                 "output: T; T: float32|float64, ", attrs))
      .Shape([check](Op op) {
        check(op);
        return MergeShapes(op[1].shape(),
                           Dims{WithRank(op[0], 4)[0], kUnknownDim, kUnknownDim, op[0].dim(3)});
      })
      .Lower(LowerScalingGradient)
      .Gradient([](Op op, Value, Value dx) {
        return CallWithAttrs("ScaleAndTranslate",
                             {dx, Index(ShapeOf(op[0]), {Span(1, 3)}), op[2], op[3]}, op);
      });
}

// The gradients of CropAndResize, which a stored training step names.
// They are recorded first, since differentiating needs each op's result to be a value of its own.
Values CropGradients(Op op, const Value& image, const Value& boxes, const Value& box_indices) {
  const auto crop = [&](const Values& in) {
    return Values{
        CallWithAttrs("CropAndResize", {in[0], in[1], in[2], Part(op[0].dims(), 1, 3)}, op)};
  };
  const Values operands = {Cast(image, kFloat32), boxes, box_indices, op[0]};
  const FunctionAttr gradients = RecordFunction(operands, [&](const Values& in) {
    const Values slopes = Pullback({in[0], in[1], in[2]}, {in[3]}, crop);
    return Values{slopes[0], slopes[1]};
  });
  return Builder::Current().Inline(*gradients.body, operands);
}

void DefineCropGradients(OpLibrary& ops) {
  const auto check = [](const Value& grads, const Value& boxes, const Shape& image) {
    MergeShapes(boxes.shape(), Dims{WithRank(grads, 4)[0], 4});
    return MergeShapes(image, Dims{kUnknownDim, kUnknownDim, kUnknownDim, grads.dim(3)});
  };
  ops.Define(
         "CropAndResizeGradImage(grads: float32, boxes: float32, box_ind: int32, static "
         "image_size: int32) -> "
         "output: T; T: floating, method: 'bilinear'|'nearest' = 'bilinear'")
      .Shape([check](Op op) { return check(op[0], op[1], HeldShape(op[3])); })
      .Lower([](Op op) {
        return Cast(CropGradients(op, Full(kFloat32, op.dims(), 0), op[1], op[2])[0], op.dtype());
      })
      .Gradient(ByDecomposition);
  ops.Define(
         "CropAndResizeGradBoxes(grads: float32, image: T, boxes: float32, box_ind: int32) -> "
         "output: float32; "
         "T: real, method = 'bilinear'")
      .Shape([check](Op op) {
        check(op[0], op[2], op[1].shape());
        return op[2].shape();
      })
      .Lower([](Op op) { return CropGradients(op, op[1], op[2], op[3])[1]; })
      .Gradient(ByDecomposition);
}

}  // namespace

void RegisterWarpOps(OpLibrary& ops) {
  for (const char* version : {"V2", "V3"}) {
    ops.Define(Cat("ImageProjectiveTransform", version,
                   "(images: dtype, transforms: float32, static output_shape: int32",
                   version[1] == '3' ? ", fill_value: float32" : "",
                   ") -> transformed_images: dtype; dtype: real, "
                   "interpolation: 'NEAREST'|'BILINEAR', fill_mode: "
                   "'REFLECT'|'WRAP'|'CONSTANT'|'NEAREST' = 'CONSTANT'"))
        .Shape([](Op op) {
          const int64_t count = MergeShapes(op[1].shape(), Dims{kUnknownDim, 8}).dim(0);
          if (count != 1)
            MergeDims(count, WithRank(op[0], 4)[0], "the numbers of transforms and images");
          if (op.inputs.size() > 3) WithRank(op[3], 0);
          return WarpedShape(op[0], op[2]);
        })
        .Lower(LowerProjection)
        .Gradient(ByDecomposition);
  }
  DefineScaling(ops);
  DefineCropGradients(ops);
}

}  // namespace tracefuse
