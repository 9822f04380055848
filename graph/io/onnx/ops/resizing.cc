// ONNX's Resize and Upsample. Coordinates are worked out in float32, as ONNX Runtime does.
#include <cmath>

#include "graph/io/foreign/control_flow.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// What happens along one axis.
struct Stretch {
  int axis;
  Value from;  // The sizes.
  Value to;
  Value scale;  // Floats, as are the ends of the region that is read.
  Value start;
  Value end;
};

struct Method {
  explicit Method(const Operator& op, bool is_old)
      : mode(op.Choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        coordinates(is_old ? "asymmetric"
                           : op.Choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                        "tf_crop_and_resize"})),
        rounding(is_old ? "by_scale"
                        : op.Choice("nearest_mode",
                                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        op(op) {}

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
  // Whether a whole scale repeats each element that many times.
  bool repeats() const {
    if (mode != "nearest") return false;
    if (coordinates == "asymmetric") return rounding == "floor" || rounding == "by_scale";
    return coordinates.ends_with("half_pixel") && rounding.starts_with("round");
  }

  std::string mode;
  std::string coordinates;
  std::string rounding;
  const Operator& op;
};

Value Float(const Value& x) { return Cast(x, kFloat32); }

// Where each result lies among the input's elements.
Value Sources(const Method& method, const Stretch& s) {
  const Value y = Count(s.to, kFloat32);
  const Value last = Float(s.from) - 1;
  const Value steps = Float(s.to) - 1;
  const std::string& mode = method.coordinates;
  if (mode == "asymmetric") return y / s.scale;
  if (mode == "tf_half_pixel_for_nn") return (y + 0.5) / s.scale;
  if (mode == "align_corners") return DivNoNan(y * last, steps);
  if (method.crops()) {
    return Select(steps > 0, s.start * last + DivNoNan(y * (s.end - s.start) * last, steps),
                  (s.start + s.end) * 0.5 * last);
  }
  const Value centred = (y + 0.5) / s.scale - 0.5;
  if (mode == "pytorch_half_pixel") return Select(steps > 0, centred, 0);
  if (mode == "half_pixel") return centred;
  return Float(s.from) * 0.5 * (1 - Float(s.to) / (s.scale * Float(s.from))) + centred;
}

Value Nearest(const Method& method, const Stretch& s, const Value& source) {
  if (method.rounding == "by_scale") return Select(s.scale < 1, Ceil(source), Floor(source));
  if (method.rounding == "floor") return Floor(source);
  if (method.rounding == "ceil") return Ceil(source);
  return method.rounding == "round_prefer_floor" ? Ceil(source - 0.5) : Floor(source + 0.5);
}

Value Taken(const Value& x, const Stretch& s, const Value& places) {
  return Gather(x, Clip(Cast(places, kInt32), 0, Cast(s.from - 1, kInt32)), s.axis);
}

// A weighted sum of the elements round each source. Against aliasing, the kernel is as much wider
// as the result is smaller.
Value Interpolated(const Method& method, const Value& x, const Stretch& s, const Value& source) {
  const Operator& op = method.op;
  const int radius = method.mode == "cubic" ? 2 : 1;
  const bool widens = op.Flag("antialias");
  const Value narrowing = widens ? Minimum(s.scale, 1) : Scalar(1, kFloat32);
  const Value reach = Ceil(radius / narrowing);
  const Value places = ExpandDims(Floor(source), 1) + (Count(reach * 2, kFloat32) + 1 - reach);
  const Value distance = Abs(places - ExpandDims(source, 1)) * narrowing;
  Value weights = radius == 1 ? Maximum(1 - distance, 0)
                              : CubicWeight(distance, op.Float("cubic_coeff_a", -0.75F));
  if (op.Flag("exclude_outside"))
    weights = Select((places >= 0) & (places < Float(s.from)), weights, 0);
  if (widens || op.Flag("exclude_outside")) weights = DivNoNan(weights, Sum(weights, 1, true));
  weights = Cast(weights, x.dtype());
  if (widens) {
    for (int after = s.axis + 1; after < x.rank(); ++after) weights = ExpandDims(weights, -1);
    return Sum(Taken(x, s, places) * weights, s.axis + 1);
  }
  Value sum;
  for (int64_t k = 0; k < 2 * radius; ++k) {
    const Value weight = Along(Index(weights, {kAll, k}), s.axis, x.rank());
    sum = PlusAny(Taken(x, s, Index(places, {kAll, k})) * weight, sum);
  }
  return sum;
}

Value Stretched(const Method& method, const Value& x, const Stretch& s) {
  const std::optional<double> scale = UniformValue(s.scale);
  if (method.repeats() && scale >= 1 && *scale == std::floor(*scale))
    return Repeated(x, s.axis, Cast(s.scale, kInt64));
  const Value source = Sources(method, s);
  const Value y = method.mode == "nearest" ? Taken(x, s, Nearest(method, s, source))
                                           : Interpolated(method, x, s, source);
  if (!method.crops()) return y;
  const Value inside = (source >= 0) & (source <= Float(s.from) - 1);
  return Select(Along(inside, s.axis, x.rank()), y,
                Scalar(method.op.Float("extrapolation_value", 0), x.dtype()));
}

// A scale that is a short binary fraction gives the size in integers, which variable dims need.
Value ScaledSize(const Value& size, const Value& scale) {
  const double known = UniformValue(scale).value_or(kNaN);
  for (int64_t unit = 1; unit <= 64 && known > 0 && known <= INT32_MAX; unit *= 2) {
    const double parts = known * static_cast<double>(unit);
    if (parts == std::floor(parts)) return FloorDiv(size * static_cast<int64_t>(parts), unit);
  }
  return AsSize(Float(size) * scale);
}

std::vector<Stretch> StretchesOf(const Method& method, const Value& x, const Value& scales,
                                 const Value& sizes) {
  const Operator& op = method.op;
  const Dims axes = op.Has("axes") ? op.Ints("axes") : Sequence(0, RankOf(x));
  const bool has_sizes = sizes && sizes.dim(0) != 0;
  Require(has_sizes || scales, "it needs scales or sizes");
  const auto numbers = [&](const Value& list, size_t each) {
    return ElementsOf(Reshape(list, {static_cast<int64_t>(each * axes.size())}));
  };
  const Values given = numbers(has_sizes ? sizes : scales, 1);
  const Values region = method.crops() ? numbers(Float(op[1]), 2) : Values(2 * axes.size());
  const std::string policy =
      op.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Stretch> all;
  Value common;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value from = Dim(x, axes[i]);
    const Value scale = has_sizes ? Float(given[i]) / Float(from) : given[i];
    all.push_back({AxisIn(x, axes[i]), from, has_sizes ? given[i] : ScaledSize(from, scale), scale,
                   region[i], region[i + axes.size()]});
    common = !common                  ? scale
             : policy == "not_larger" ? Minimum(common, scale)
                                      : Maximum(common, scale);
  }
  for (Stretch& s : all) {
    if (!has_sizes || policy == "stretch") continue;
    s.scale = common;
    s.to = AsSize(common * Float(s.from) + 0.5);
  }
  return all;
}

Value Resized(const Method& method, const Value& scales, const Value& sizes) {
  const Operator& op = method.op;
  const Value given = sizes && sizes.dim(0) != 0 ? sizes : scales;
  Value x =
      op.Has("axes") || given.dim(0) < 0 ? op[0] : OfRank(op[0], static_cast<int>(given.dim(0)));
  const DType dtype = x.dtype();
  const bool is_rounded = method.mode != "nearest" && !IsFloat(dtype);
  if (is_rounded) x = Float(x);
  std::vector<Stretch> stretches = StretchesOf(method, x, scales, sizes);
  for (auto s = stretches.rbegin(); s != stretches.rend(); ++s) {
    Value stays = given == sizes && op.String("keep_aspect_ratio_policy", "stretch") == "stretch"
                      ? Equal(s->to, s->from)
                      : Equal(s->scale, 1);
    if (method.crops()) stays = stays & Equal(s->start, 0) & Equal(s->end, 1);
    // Exporters give the batch and the channels as sizes too, which are only later seen to stay.
    if (stays.constant() == nullptr && s->axis >= 2) stays = Scalar(0, kBool);
    x = Branch(
        stays, [&] { return Values{x}; }, [&] { return Values{Stretched(method, x, *s)}; })[0];
  }
  return is_rounded ? Cast(Round(x), dtype) : x;
}

Value Upsample(Operator& op) {
  const std::vector<float> listed = op.Floats("scales");
  return Resized(Method(op, true),
                 op[1] ? op[1] : Constant(Tensor::Of({std::ssize(listed)}, listed)), {});
}

}  // namespace

Value CubicWeight(const Value& distance, float a) {
  const Value& d = distance;
  return Select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
                Select(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0));
}

void AddResizingOps(OpTable& ops) {
  ops.Add("Upsample(X scales?) mode scales", Upsample).InFloat32();
  ops.Add(
         "Resize(X roi? scales? sizes?) antialias axes coordinate_transformation_mode "
         "cubic_coeff_a "
         "exclude_outside extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
         [](Operator& op) {
           return op.opset < 11 ? Upsample(op) : Resized(Method(op, false), op[2], op[3]);
         })
      .InFloat32();
}

}  // namespace tracefuse::onnx
