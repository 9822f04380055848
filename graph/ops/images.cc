// Resizing, cropping and colour. Coordinates are worked out in float32, as TensorFlow does.
#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// One term of each result along an axis: the element that it reads, and its weight.
struct Tap {
  Dims indices;
  std::vector<double> weights;
};
using Taps = std::vector<Tap>;

struct Resampling {
  Resampling(Op op, int64_t from, int64_t to)
      : from(from),
        to(to),
        corners(op.attrs.Bool("align_corners")),
        centres(op.attrs.Bool("half_pixel_centers")),
        scale(corners && to > 1 ? static_cast<float>(from - 1) / static_cast<float>(to - 1)
                                : static_cast<float>(from) / static_cast<float>(to)) {
    Require(from > 0 && !(corners && centres),
            "it needs an image with pixels, and not both align_corners and half_pixel_centers");
  }
  float Source(int64_t i) const {
    return centres ? (static_cast<float>(i) + 0.5F) * scale - 0.5F : static_cast<float>(i) * scale;
  }
  void Add(Tap& tap, float index, double weight) const {
    tap.indices.push_back(std::clamp<int64_t>(std::llround(index), 0, from - 1));
    tap.weights.push_back(weight);
  }

  int64_t from, to;
  bool corners, centres;
  float scale;
};

Taps Nearest(const Resampling& r) {
  Taps taps(1);
  for (int64_t i = 0; i < r.to; ++i) {
    const float source = (static_cast<float>(i) + (r.centres ? 0.5F : 0)) * r.scale;
    r.Add(taps[0], r.corners ? std::round(source) : std::floor(source), 1);
  }
  return taps;
}

Taps Linear(const Resampling& r) {
  Taps taps(2);
  for (int64_t i = 0; i < r.to; ++i) {
    const float source = r.Source(i);
    r.Add(taps[0], std::floor(source), 1 - (source - std::floor(source)));
    r.Add(taps[1], std::ceil(source), source - std::floor(source));
  }
  return taps;
}

Taps Cubic(const Resampling& r) {
  constexpr float kSteps = 1024;  // TensorFlow reads the kernel from a table of this many steps.
  const double a = r.centres ? -0.5 : -0.75;
  Taps taps(4);
  for (int64_t i = 0; i < r.to; ++i) {
    const float floor = std::floor(r.Source(i));
    const double fraction = std::nearbyint((r.Source(i) - floor) * kSteps) / kSteps;
    double total = 0;
    for (int k = 0; k < 4; ++k) {
      const double x = std::abs(k - 1 - fraction);
      const float index = floor + static_cast<float>(k - 1);
      const double weight =
          x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
      r.Add(taps[k], index,
            r.centres && (index < 0 || index >= static_cast<float>(r.from)) ? 0 : weight);
      total += taps[k].weights.back();
    }
    for (Tap& tap : taps) tap.weights.back() /= total;
  }
  return taps;
}

Taps Area(const Resampling& r) {
  Taps taps(static_cast<size_t>(std::ceil(r.scale)) + 1);
  for (int64_t i = 0; i < r.to; ++i) {
    const float begin = r.Source(i);
    const float end = r.Source(i + 1);
    float index = std::floor(begin);
    for (Tap& tap : taps) {
      r.Add(tap, std::min(index, std::ceil(end) - 1),
            std::max(std::min(index + 1, end) - std::max(index, begin), 0.0F) / r.scale);
      ++index;
    }
  }
  return taps;
}

using Method = Taps (*)(const Resampling&);

Value Weights(const Tap& tap, const Value& x, int axis) {
  return RealTable(x.dtype(), With(Dims(4, 1), axis, std::ssize(tap.weights)), tap.weights);
}

Value Repeated(const Value& x, int axis, int64_t times) {
  const Value split = ExpandDims(x, axis + 1);
  return prim::Reshape(prim::Broadcast(split, With(split.dims(), axis + 1, times)),
                       With(x.dims(), axis, Dim(x.dim(axis)) * times));
}

Value Resample(const Value& x, const Taps& taps, int axis, Method method) {
  const auto read = [&](const Tap& tap) { return prim::Gather(x, IndexTable(tap.indices), axis); };
  const int64_t to = std::ssize(taps[0].indices);
  if (method == Nearest) {
    const int64_t times = to / x.dim(axis);
    const auto repeats = [&](int64_t i) { return taps[0].indices[i] == i / times; };
    if (to % x.dim(axis) != 0 || !std::ranges::all_of(Sequence(0, to), repeats))
      return read(taps[0]);
    return Repeated(x, axis, times);
  }
  const Value first = read(taps[0]);
  if (method == Linear) return first + (read(taps[1]) - first) * Weights(taps[1], x, axis);
  Value sum = first * Weights(taps[0], x, axis);
  for (size_t k = 1; k < taps.size(); ++k) sum = sum + read(taps[k]) * Weights(taps[k], x, axis);
  return sum;
}

// The same where a size varies, and so the taps are computed with the image.
Value ResampleAnySize(Op op, const Value& x, int axis, Method method) {
  const int64_t from = x.dim(axis);
  const int64_t to = op.dims()[axis];
  const bool corners = op.attrs.Bool("align_corners");
  const bool centres = op.attrs.Bool("half_pixel_centers");
  Require(
      (method == Nearest || method == Linear) && !(corners && centres),
      "with variable dims it needs the nearest or the bilinear method, and one kind of alignment");
  prim::CheckAtMost(1, Smaller(from, to), "an image needs pixels");
  const int64_t times = Dim(to) / from;
  if (method == Nearest && !corners && !Varies(times) && Dim(from) * times == to &&
      std::has_single_bit<uint64_t>(times))
    return Repeated(x, axis, times);
  const auto real = [](int64_t size) { return Input(size).As(DType::kFloat32); };
  const Dim inset = corners ? IsBelow(1, to) : Dim(0);
  const Value scale = real(from - inset) / real(to - inset);
  const Value scaled = (Positions({to}, 0, DType::kFloat32) + (centres ? 0.5 : 0)) * scale;
  const auto read = [&](const Value& at) {
    return prim::Gather(x, Clip(Cast(at, DType::kInt32), 0, int64_t{Dim(from) - 1}), axis);
  };
  if (method == Nearest)
    return read(Floor(scaled) + Cast((scaled - Floor(scaled) >= 0.5) & corners, DType::kFloat32));
  const Value source = centres ? scaled - 0.5 : scaled;
  const Value first = read(Floor(source));
  return first + (read(Ceil(source)) - first) * AlongAxis(source - Floor(source), axis, 4);
}

Shape ResizedShape(Op op) {
  const Dims images = WithRank(op[0], 4);
  const Dims size = MergeShapes(HeldShape(op[1]), Shape::OfRank(2)).dims();
  Require(size[0] != 0 && size[1] != 0, "the size must be positive, but is ", size);
  return Dims{images[0], size[0], size[1], images[3]};
}

OpDefiner Resize(OpLibrary& ops, const std::string& signature, Method method) {
  return ops.Define(signature)
      .Shape(ResizedShape)
      .Lower([method](Op op) {
        Value x = Cast(op[0], op.dtype());
        for (const int axis : {2, 1}) {
          if (Varies({x.dim(axis), op.dims()[axis]})) {
            if (x.dim(axis) != op.dims()[axis]) x = ResampleAnySize(op, x, axis, method);
            continue;
          }
          const Resampling r(op, x.dim(axis), op.dims()[axis]);
          if (r.from != r.to) x = Resample(x, method(r), axis, method);
        }
        return x;
      })
      .Batch(batching::Folded({0}))
      .VariableDims();
}

OpDefiner ResizeGrad(OpLibrary& ops, const std::string& signature, Method method,
                     const char* forward) {
  return ops.Define(signature)
      .Lower([method](Op op) {
        Value x = op[0];
        for (const int axis : {1, 2}) {
          Value sum;
          for (const Tap& tap : method(Resampling(op, op.dims()[axis], x.dim(axis)))) {
            const Value term = ScatterAddAxis(x * Weights(tap, x, axis), IndexTable(tap.indices),
                                              axis, op.dims()[axis]);
            sum = sum ? sum + term : term;
          }
          x = sum;
        }
        return Cast(x, op.dtype());
      })
      .Gradient([forward](Op op, Value, Value dx) {
        return CallWithAttrs(forward, {dx, Index(ShapeOf(op[0]), {Span(1, 3)})}, op);
      });
}

void DefineResizing(OpLibrary& ops) {
  const std::string modes = "; T: real, align_corners = false, half_pixel_centers = false";
  const std::string to_float = "(images: T, static size: int32) -> resized_images: float32";
  Resize(ops, "ResizeArea" + to_float + "; T: real, align_corners = false", Area)
      .Gradient(ByDecomposition);
  Resize(ops, "ResizeNearestNeighbor(images: T, static size: int32) -> resized_images: T" + modes,
         Nearest)
      .Gradient([](Op op, Value, Value dy) {
        return CallWithAttrs("ResizeNearestNeighborGrad", {dy, Index(ShapeOf(op[0]), {Span(1, 3)})},
                             op);
      });
  ResizeGrad(ops, "ResizeNearestNeighborGrad(grads: T, static size: int32) -> output: T" + modes,
             Nearest, "ResizeNearestNeighbor")
      .Shape(ResizedShape)
      .Batch(batching::Folded({0}));
  for (const auto& [name, method] :
       {std::pair<const char*, Method>("ResizeBilinear", Linear), {"ResizeBicubic", Cubic}}) {
    Resize(ops, Cat(name, to_float, modes), method).Gradient([](Op op, Value, Value dy) {
      return CallWithAttrs(op.def.name + "Grad", {dy, op[0]}, op);
    });
    ResizeGrad(ops, Cat(name, "Grad(grads: float32, original_image: T) -> output: T", modes),
               method, name)
        .Shape([](Op op) -> Shape {
          WithRank(op[0], 4);
          return WithRank(op[1], 4);
        })
        .Batch(batching::Folded({0, 1}));
  }
}

Value LowerCropAndResize(Op op) {
  const Dims& dims = op[0].dims();
  CheckRange(op[2], 0, dims[0], "the box index");
  // Where each crop samples the image along axis 1 or 2, as [boxes, height, width].
  const auto samples = [&](int axis) {
    const auto corner = [&](int column) { return ExpandDims(SliceAxis(op[1], 1, column, 1), 2); };
    const Value low = corner(axis - 1), high = corner(axis + 1);
    const int64_t last = Dim(dims[axis]) - 1;
    Require(!Varies(op.dims()[axis]), "the crops must have a fixed size");
    const int64_t steps = op.dims()[axis] - 1;
    return steps == 0 ? (low + high) * 0.5 * last
                      : low * last + Positions(Part(op.dims(), 0, 3), axis, DType::kFloat32) *
                                         ((high - low) * last / steps);
  };
  const Value y = samples(1), x = samples(2);
  const Value pixels = Reshape(op[0], {-1, dims[3]});
  const Value image = Reshape(AsIndices(op[2], pixels.dim(0)), {-1, 1, 1});
  const auto read = [&](const Value& row, const Value& column) {
    const auto index = [&](const Value& at, int axis) {
      return Clip(Cast(at, image.dtype()), 0, int64_t{Dim(dims[axis]) - 1});
    };
    return Cast(
        prim::Gather(pixels, (image * dims[1] + index(row, 1)) * dims[2] + index(column, 2), 0),
        DType::kFloat32);
  };
  const auto mix = [](const Value& a, const Value& b, const Value& at) {
    return a + (b - a) * ExpandDims(at - Floor(at), 3);
  };
  const auto along = [&](const Value& row) {
    return mix(read(row, Floor(x)), read(row, Ceil(x)), x);
  };
  const Value crops = op.attrs.String("method") == "nearest"
                          ? read(Floor(y + 0.5), Floor(x + 0.5))
                          : mix(along(Floor(y)), along(Ceil(y)), y);
  const Value inside =
      (y >= 0) & (y <= int64_t{Dim(dims[1]) - 1}) & (x >= 0) & (x <= int64_t{Dim(dims[2]) - 1});
  return Select(ExpandDims(inside, 3), crops, op.attrs.Float("extrapolation_value"));
}

Value Channel(const Value& x, int i) { return SliceAxis(x, -1, i, 1); }

Value RgbToHsv(const Value& rgb) {
  const Value r = Channel(rgb, 0), g = Channel(rgb, 1), b = Channel(rgb, 2);
  const Value value = Maximum(Maximum(r, g), b);
  const Value range = value - Minimum(Minimum(r, g), b);
  const Value unit = DivNoNan(1.0 / 6, range);
  const Value hue =
      Select(Equal(r, value), unit * (g - b),
             Select(Equal(g, value), unit * (b - r) + 2.0 / 6, unit * (r - g) + 4.0 / 6));
  return Concat(
      {Select(hue < 0, hue + 1, hue), Select(value > 0, DivNoNan(range, value), 0), value}, -1);
}

Value HsvToRgb(const Value& hue, const Value& saturation, const Value& value) {
  const auto part = [&](const Value& pure) {
    return (1 - saturation + saturation * Clip(pure, 0, 1)) * value;
  };
  const Value h = hue * 6;
  return Concat({part(Abs(h - 3) - 1), part(2 - Abs(h - 2)), part(2 - Abs(h - 4))}, -1);
}

OpDefiner Colour(OpLibrary& ops, const char* head) {
  return ops.Define(head, " -> output: T; T: floating")
      .InFloat32()
      .Gradient(ByDecomposition)
      .Shape([](Op op) {
        Require(!HasRankAtLeast(op[0], 1) || op[0].dim(-1) == 3 || op[0].dim(-1) == kUnknownDim,
                "it needs 3 channels, but gets ", op[0].shape());
        return op[0].shape();
      })
      .Batch(batching::Leading(1))
      .VariableDims();
}

}  // namespace

void RegisterImageOps(OpLibrary& ops) {
  DefineResizing(ops);
  ops.Define(
         "CropAndResize(image: T, boxes: float32, box_ind: int32, static crop_size: int32) -> "
         "crops: float32; T: real, "
         "method: 'bilinear'|'nearest' = 'bilinear', extrapolation_value = 0.0")
      .Shape([](Op op) -> Shape {
        const int64_t boxes = MergeShapes(op[1].shape(), Dims{WithRank(op[2], 1)[0], 4}).dim(0);
        return Joined({boxes}, MergeShapes(HeldShape(op[3]), Shape::OfRank(2)).dims(),
                      {WithRank(op[0], 4)[3]});
      })
      .Lower(LowerCropAndResize)
      .Gradient(ByDecomposition)
      .Batch(batching::Folded({1, 2}))
      .VariableDims();
  Colour(ops, "RGBToHSV(images: T)").Lower([](Op op) { return RgbToHsv(op[0]); });
  Colour(ops, "HSVToRGB(images: T)").Lower([](Op op) {
    return HsvToRgb(Channel(op[0], 0), Channel(op[0], 1), Channel(op[0], 2));
  });
}

}  // namespace tracefuse
