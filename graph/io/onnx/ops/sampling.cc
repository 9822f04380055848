// ONNX's ops that read images at coordinates which are data.
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// One of the elements that a sample reads along one axis.
struct Tap {
  Value index;  // An int64 within the axis.
  Value weight;
  Value counts;  // Where it does not, the element is taken as zero.
};
using Taps = std::vector<Tap>;

// The terms whose sum is each sample. The images have their channels last, and `which` chooses one
// for each sample. A term has the shape of the samples, and then the channels.
Values Terms(const Value& images, const Value& which, const std::vector<Taps>& axes) {
  Taps corners = {{which, Scalar(1, images.dtype()), Scalar(1, kBool)}};
  for (int axis = 0; axis < axes.size(); ++axis) {
    Taps more;
    for (const Tap& a : corners) {
      for (const Tap& b : axes[axis]) {
        more.push_back({a.index * Dim(images, axis + 1) + b.index,
                        a.weight * Cast(b.weight, images.dtype()), a.counts & b.counts});
      }
    }
    corners = std::move(more);
  }
  const Value pixels = Reshaped(images, {Product(DimsOf(images, 0, -1)), Dim(images, -1)});
  Values terms;
  for (const auto& [index, weight, counts] : corners)
    terms.push_back(
        Select(ExpandDims(counts, -1), Gather(pixels, index) * ExpandDims(weight, -1), 0));
  return terms;
}

Value Total(const Values& terms) { return Apply("AddN", terms); }

// The taps of `x` along an axis of `n` elements, beyond which there are zeros.
Taps TapsAt(const Value& x, const Value& n, const std::string& mode = "linear") {
  const int radius = mode.ends_with("cubic") ? 2 : 1;
  Taps taps;
  const auto add = [&](const Value& place, const Value& weight) {
    const Value index = Cast(place, kInt64);
    taps.push_back({index, weight, (index >= 0) & (index < n)});
  };
  if (mode == "nearest") add(Round(x), Scalar(1, x.dtype()));
  for (int k = 1 - radius; k <= radius && mode != "nearest"; ++k) {
    const Value distance = Abs(x - Floor(x) - k);
    add(Floor(x) + k, radius == 1 ? 1 - distance : CubicWeight(distance, -0.75F));
  }
  return taps;
}

Taps Clamped(Taps taps, const Value& n) {
  for (Tap& tap : taps) tap.index = Clip(tap.index, 0, n - 1);
  return taps;
}

Value GridSample(Operator& op) {
  constexpr int kMaxAxes = 4;  // Each one multiplies the terms by up to four.
  const int rank = RankOf(op[0].shape().has_rank() ? op[0] : op[1]);
  Require(rank > 2 && rank <= 2 + kMaxAxes, "it cannot sample a tensor of rank ", rank);
  const Value images = ToChannelsLast(OfRank(op[0], rank));
  const std::string mode = op.Choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = op.Choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = op.Flag("align_corners");
  std::vector<Taps> axes;
  for (int axis = 1; axis < rank - 1; ++axis) {
    const Value n = Dim(images, axis);
    const Value unit = Widened(Index(op[1], {kEllipsis, rank - 2 - axis})) + 1;
    const Value size = Cast(n, unit.dtype());
    Taps taps = TapsAt(corners ? unit * 0.5 * (size - 1) : (unit * size - 1) * 0.5, n, mode);
    for (Tap& tap : taps) {
      if (padding != "zeros") tap.counts = Scalar(1, kBool);
      if (padding != "reflection") continue;
      const Value period = corners ? Maximum(2 * (n - 1), 1) : 2 * n;
      const Value phase = FloorMod(tap.index, period);
      tap.index = Minimum(phase, period - phase - (corners ? 0 : 1));
    }
    axes.push_back(Clamped(taps, n));
  }
  const Value numbers = IsFloat(images.dtype()) ? images : Cast(images, kFloat32);
  const Value y = Total(Terms(numbers, Along(Count(Dim(images, 0), kInt64), 0, rank - 1), axes));
  return ToChannelsFirst(Cast(y, images.dtype()));
}

Value AffineGrid(Operator& op) {
  const Values size = ElementsOf(op[1]);
  Require(size.size() == 4 || size.size() == 5, "the size must have 4 or 5 numbers");
  const Sizes dims(size.begin() + 2, size.end());
  const int rank = static_cast<int>(dims.size());
  const DType dtype = op[0].dtype();
  Values columns;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const Value n = Cast(dims[axis], dtype);
    const Value i = Count(dims[axis], dtype);
    const Value unit = op.Flag("align_corners") ? DivNoNan(2 * i, n - 1) : (2 * i + 1) / n;
    columns.push_back(BroadcastTo(Along(unit - 1, axis, rank), Vector(dims)));
  }
  columns.push_back(OnesLike(columns[0]));
  const Value points = Reshaped(Stack(columns, -1), {Product(dims), rank + 1});
  return Reshaped(MatMul(points, op[0], false, true), Chained({Dim(op[0], 0)}, dims, {rank}));
}

// The samples are [region, row, column, row within the bin, column within the bin].
Value RoiAlign(Operator& op) {
  const Value images = ToChannelsLast(OfRank(op[0], 4));
  const bool is_centred =
      op.opset >= 16 && op.Choice("coordinate_transformation_mode",
                                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value corners = op[1] * op.Float("spatial_scale", 1) - (is_centred ? 0.5 : 0.0);
  const DType dtype = corners.dtype();
  const int64_t ratio = op.Int("sampling_ratio", 0);
  std::vector<Taps> axes;
  Value samples = Scalar(1, dtype);
  Value is_sample = Scalar(1, kBool);
  for (const int axis : {1, 2}) {
    const int64_t bins = op.Int(axis == 1 ? "output_height" : "output_width", 1);
    const Value start = Along(Index(corners, {kAll, 2 - axis}), 0, 5);
    const Value extent = Along(Index(corners, {kAll, 4 - axis}), 0, 5) - start;
    const Value bin = (is_centred ? extent : Maximum(extent, 1)) / bins;
    // Without a ratio, a region's size decides how many samples each of its bins has.
    const Value count = ratio > 0 ? Input(ratio).As(dtype) : Maximum(Ceil(bin), 0);
    const Value within = Along(Count(Maximum(Max(count), 1), dtype), axis + 2, 5);
    const Value x =
        start + Along(Count(bins, dtype), axis, 5) * bin + DivNoNan((within + 0.5) * bin, count);
    const Value n = Dim(images, axis);
    Taps taps = Clamped(TapsAt(Clip(x, 0, Cast(n - 1, dtype)), n), n);
    for (Tap& tap : taps) tap.counts = (within < count) & (x >= -1) & (x <= Cast(n, dtype));
    axes.push_back(taps);
    samples = samples * count;
    is_sample = is_sample & (within < count);
  }
  const Values terms = Terms(images, Along(Cast(op[2], kInt64), 0, 5), axes);
  if (op.Choice("mode", {"avg", "max"}) == "avg")
    return ToChannelsFirst(Sum(Total(terms) / ExpandDims(Maximum(samples, 1), -1), {3, 4}));
  // The standard takes the greatest term, and not the greatest sample.
  const Value greatest = Maximum(Maximum(terms[0], terms[1]), Maximum(terms[2], terms[3]));
  const Value takes_part = ExpandDims(is_sample | Equal(samples, 0), -1);
  return ToChannelsFirst(Max(Select(takes_part, greatest, -kInfinity), {3, 4}));
}

// Each bin takes the greatest of the whole pixels that it touches, or 0 if there are none.
Value MaxRoiPool(Operator& op) {
  const Dims bins = op.Ints("pooled_shape");
  Require(bins.size() == 2, "pooled_shape must have two numbers");
  Value y = Gather(ToChannelsLast(OfRank(op[0], 4)), Cast(Index(op[1], {kAll, 0}), kInt32));
  const Value scaled = op[1] * op.Float("spatial_scale", 1);
  const Value corners = Sign(scaled) * Floor(Abs(scaled) + 0.5);
  Value is_filled = Scalar(1, kBool);
  for (const int axis : {1, 2}) {
    const Value start = Along(Index(corners, {kAll, 3 - axis}), 0, 5);
    const Value size =
        Maximum(Along(Index(corners, {kAll, 5 - axis}), 0, 5) - start + 1, 1) / bins[axis - 1];
    const Value bin = Along(Count(bins[axis - 1], y.dtype()), axis, 5);
    const Value place = Along(Count(Dim(y, axis), y.dtype()), axis + 1, 5) - start;
    const Value inside = (place >= Floor(bin * size)) & (place < Ceil((bin + 1) * size));
    y = Max(Select(inside, ExpandDims(y, axis), -kInfinity), axis + 1);
    is_filled = is_filled & Any(inside, axis + 1);
  }
  return ToChannelsFirst(Select(is_filled, y, 0));
}

// The samples are [image and group of offsets, the kernel's places, the result's places].
Value DeformConv(Operator& op) {
  const int rank = RankOf(op[1]) - 2;
  Require(rank >= 1 && rank <= 3, "it cannot convolve over ", rank, " axes");
  const Dims kernel =
      MergeShapes(Part(op[1].dims(), 2), op.Has("kernel_shape") ? op.Ints("kernel_shape") : Shape())
          .dims();
  const Window window = WindowOf(op, kernel);
  const Value x = OfRank(op[0], rank + 2);
  const Value batch = Dim(x, 0);
  const Value fields = batch * op.Int("offset_group", 1);
  const Sizes taps(kernel.begin(), kernel.end());
  const Sizes places = DimsOf(OfRank(op[2], rank + 2), 2);
  const Value images = ToChannelsLast(Reshaped(x, Chained({fields, -1}, DimsOf(x, 2))));
  const Value offsets = Reshaped(op[2], Chained(Chained({fields}, taps, {rank}), places));
  std::vector<Taps> axes;
  for (int i = 0; i < rank; ++i) {
    const Value at =
        Along(Count(kernel[i], kInt64) * window.dilations[i], 1 + i, 1 + 2 * rank) +
        Along(Count(places[i], kInt64) * window.strides[i], 1 + rank + i, 1 + 2 * rank) -
        AsSize(window.low[i]);
    const Value n = Dim(images, i + 1);
    axes.push_back(Clamped(TapsAt(Cast(at, x.dtype()) + Gather(offsets, i, 1 + rank), n), n));
  }
  Value samples = Total(Terms(images, Along(Count(fields, kInt64), 0, 1 + 2 * rank), axes));
  if (op[4]) samples = samples * Reshaped(op[4], Chained(Chained({fields}, taps, places), {1}));
  const int64_t groups = op.Int("group", 1);
  const Value columns = Reshaped(ToChannelsFirst(samples), {batch, groups, -1, Product(places)});
  const Value weights = Reshaped(op[1], {groups, -1, Product(DimsOf(op[1], 1))});
  const Value y = Reshaped(MatMul(weights, columns), Chained({batch, Dim(op[1], 0)}, places));
  return op[3] ? y + Along(op[3], 0, rank + 1) : y;
}

}  // namespace

void AddSamplingOps(OpTable& ops) {
  for (const std::string domain : {"", "com.microsoft."})
    ops.Add(domain + "GridSample(X grid) align_corners mode padding_mode", GridSample).InFloat32();
  ops.Add("AffineGrid(theta size) align_corners", AffineGrid).InFloat32();
  ops.Add(
         "RoiAlign(X rois batch_indices) coordinate_transformation_mode mode output_height "
         "output_width sampling_ratio spatial_scale",
         RoiAlign)
      .InFloat32();
  ops.Add("MaxRoiPool(X rois) pooled_shape spatial_scale", MaxRoiPool).InFloat32();
  ops.Add("DeformConv(X W offset B? mask?) dilations group kernel_shape offset_group pads strides",
          DeformConv)
      .InFloat32();
}

}  // namespace tracefuse::onnx
