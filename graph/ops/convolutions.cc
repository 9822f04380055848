// Convolutions, and the ops that compute their gradients.
#include <algorithm>
#include <numeric>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/windows.h"

namespace tracefuse {
namespace {

// A convolution with channels last, whatever the op's layout. The lists cover the spatial axes.
struct Geometry {
  Dims input;
  Dims filter;  // As Primitive::kConvolution has it.
  Dims output;
  prim::Window window;
  int64_t groups = 1;
  Shape result;  // In the op's layout.
};

bool IsDepthwise(Op op) { return op.def.name.starts_with("Depthwise"); }
int RankOf(Op op) { return op.def.name.starts_with("Conv3D") ? 5 : 4; }
Value ToChannelsLast(Op op, const Value& x) { return ChannelsFirst(op) ? MoveAxis(x, 1, -1) : x; }
Value FromChannelsLast(Op op, const Value& x) { return ChannelsFirst(op) ? MoveAxis(x, -1, 1) : x; }

Geometry Measure(Op op, const Shape& input, const Shape& filter) {
  const int rank = RankOf(op);
  Require(
      (!input.has_rank() || input.rank() == rank) && (!filter.has_rank() || filter.rank() == rank),
      "the input and the filter must have rank ", rank, ", but are ", input, " and ", filter);
  const Dims x = MergeShapes(input, Shape::OfRank(rank)).dims();
  const int channel = ChannelsFirst(op) ? 1 : rank - 1;
  const int first = ChannelsFirst(op) ? 2 : 1;
  const auto spatial = [&](const Dims& list) { return Part(list, first, first + rank - 2); };
  Geometry g{.filter = MergeShapes(filter, Shape::OfRank(rank)).dims()};
  Require(!Varies(g.filter) && !Varies(x[channel]),
          "its filter and its channels must have fixed sizes");
  Dims sizes(rank, 1);
  std::copy_n(g.filter.begin(), rank - 2, sizes.begin() + first);
  const Sliding sliding = Slide(op, x, sizes, op.attrs.Ints("strides"), op.attrs.Ints("dilations"));
  const prim::Window& w = sliding.window;
  for (const int axis : {0, channel}) {
    Require(w.strides[axis] == 1 && w.low[axis] + w.high[axis] == 0,
            "it cannot stride or pad the batch or the channels");
  }
  int64_t& depth = g.filter[rank - 2];
  if (IsDepthwise(op)) {
    g.groups = MergeDims(x[channel], depth, "the input's and the filter's channels");
    g.filter.back() = MultiplyDims(g.groups, g.filter.back());
    depth = 1;
  } else if (depth != kUnknownDim && x[channel] != kUnknownDim && depth != x[channel]) {
    g.groups = DivideDims(x[channel], depth, "the number of input channels");
    DivideDims(g.filter.back(), g.groups, "the number of output channels");
  }
  g.input = spatial(x);
  g.output = spatial(sliding.output);
  g.window = {spatial(w.strides), spatial(w.dilations), spatial(w.low), spatial(w.high)};
  g.result = With(sliding.output, channel, g.filter.back());
  return g;
}

// A convolution with these spatial dims in its result. `window.low` may be negative.
Value Convolve(const Value& x, const Value& filter, prim::Window window, int64_t groups,
               const Dims& output, bool skips_padding) {
  Dims low(x.rank(), 0);
  Dims high(x.rank(), 0);
  window.high.resize(output.size());
  for (int i = 0; i < output.size(); ++i) {
    const int64_t reach =
        (Dim(output[i]) - 1) * window.strides[i] + (filter.dim(i) - 1) * window.dilations[i] + 1;
    window.high[i] = Dim(reach) - window.low[i] - x.dim(i + 1);
    if (window.low[i] >= 0 && window.high[i] >= 0) continue;
    // What is cropped is not padded. If nothing of x is left, all of it is padding.
    const bool misses =
        !Varies(reach) && (window.low[i] >= reach || Least(window.high[i]) >= reach);
    if (misses && skips_padding) {
      return Full(x.dtype(), Joined({x.dim(0)}, output, {filter.dim(-1)}), 0);
    }
    if (window.low[i] < 0 || misses) low[i + 1] = std::exchange(window.low[i], 0);
    if (window.high[i] < 0 || misses) high[i + 1] = std::exchange(window.high[i], 0);
  }
  return prim::Convolution(PadOrCrop(x, low, high), filter, window, groups, skips_padding);
}

// The results at positions r, r + stride, ... of an axis read every stride-th tap, so each such
// phase is an ordinary convolution. This does `axis` and those after it, and interleaves the
// phases.
Value Phases(const Geometry& g, const Value& dy, const Value& filter, prim::Window window,
             Dims counts, int axis) {
  // The padding stands for results that do not exist, so no weight multiplies it.
  if (axis == g.input.size()) {
    return Convolve(dy, filter, window, g.groups, counts, /*skips_padding=*/true);
  }
  const int64_t stride = g.window.strides[axis];
  const int64_t dilation = g.window.dilations[axis];
  const int64_t tap_step = stride / std::gcd(stride, dilation);
  Require(!Varies(g.window.low[axis]), "its padding would depend on the size of ",
          Dim(g.input[axis]));
  counts[axis] = (Dim(g.input[axis]) + stride - 1) / stride;
  window.dilations[axis] = dilation / std::gcd(stride, dilation);
  const Dims dims = Joined({dy.dim(0)}, counts, {filter.dim(-1)});
  Values phases;
  for (int64_t r = 0; r < std::min(stride, g.input[axis]); ++r) {
    const int64_t shift = r + g.window.low[axis];
    int64_t last = filter.dim(axis) - 1;
    while (last >= 0 && (shift - last * dilation) % stride != 0) --last;
    window.low[axis] = (last * dilation - shift) / stride;
    const Value phase =
        last < 0 ? Full(dy.dtype(), dims, 0)
                 : Phases(g, dy, SliceAxis(filter, axis, last, last / tap_step + 1, -tap_step),
                          window, counts, axis + 1);
    phases.push_back(ExpandDims(phase, axis + 2));
  }
  const Value woven = prim::Reshape(prim::Concat(phases, axis + 2),
                                    With(dims, axis + 1, Dim(counts[axis]) * std::ssize(phases)));
  return SliceAxis(woven, axis + 1, 0, g.input[axis]);
}

Value LowerBackpropInput(Op op) {
  const Geometry g = Measure(op, op.dims(), op[1].shape());
  const Dims taps = Part(g.filter, 0, -2);
  const int64_t depth = g.filter[taps.size()];
  const int64_t width = g.filter.back() / g.groups;
  const Value swapped = prim::Transpose(
      prim::Reshape(op[1], {ElementCount(taps), depth, g.groups, width}), {0, 3, 2, 1});
  const Dims ones(taps.size(), 1);
  const Value filter = prim::Reshape(swapped, Joined(taps, {width, g.groups * depth}));
  return FromChannelsLast(
      op, Phases(g, ToChannelsLast(op, op[2]), filter, {ones, ones, ones, ones}, g.input, 0));
}

// With one filter for each channel, a product would have a single column. This sums whole vectors
// of channels instead. `x` is [batch, rows, columns, channels], and so is `dy`.
Value DepthwiseFilterGradient(const Geometry& g, const Value& x, const Value& dy) {
  const prim::Window& w = g.window;
  Dims high;
  for (int i = 0; i < 2; ++i) {
    high.push_back((dy.dim(i + 1) - 1) * w.strides[i] + (g.filter[i] - 1) * w.dilations[i] + 1 -
                   w.low[i] - g.input[i]);
  }
  const Value padded = PadOrCrop(x, Joined({0}, w.low, {0}), Joined({0}, high, {0}), 0);
  const auto pixels = [&](const Dims& dims, const Dims& steps) {
    const Value places =
        Positions(dims, 0) * (steps[0] * padded.dim(2)) + Positions(dims, 1) * steps[1];
    return Reshape(prim::Broadcast(places, dims), {-1});
  };
  const Value places = ExpandDims(pixels(Part(g.filter, 0, 2), w.dilations), 1) +
                       pixels(Part(dy.dims(), 1, 3), w.strides);
  const Value patches = prim::Gather(Reshape(padded, {x.dim(0), -1, x.dim(3)}), places, 1);
  return Sum(patches * Reshape(dy, {x.dim(0), 1, -1, x.dim(3)}), {0, 2});
}

// Slides the gradient over the input, with the batch in the place of the channels.
Value LowerBackpropFilter(Op op) {
  const Geometry g = Measure(op, op[0].shape(), op.dims());
  const int64_t batch = op[0].dim(0);
  const int64_t depth = g.filter[g.input.size()];
  if (RankOf(op) == 4 && depth == 1 && g.filter.back() == g.groups && g.groups > 1 &&
      ElementCount(op[2].dims()) > 0 && ElementCount(op[0].dims()) > 0 &&
      ElementCount(g.input) < (1 << 30) && op.dtype() == ComputeDType(op.dtype())) {
    return prim::Reshape(
        DepthwiseFilterGradient(g, ToChannelsLast(op, op[0]), ToChannelsLast(op, op[2])),
        op.dims());
  }
  const Value grouped =
      prim::Reshape(ToChannelsLast(op, op[0]), {batch, ElementCount(g.input), g.groups, depth});
  const Value x = prim::Reshape(prim::Transpose(grouped, {3, 1, 2, 0}),
                                Joined({depth}, g.input, {g.groups * batch}));
  const Value dy = MoveAxis(ToChannelsLast(op, op[2]), 0, -2);
  if (ElementCount(dy.dims()) == 0) return Full(op.dtype(), op.dims(), 0);
  // TensorFlow's kernels multiply the input's padding in two dimensions, but not in three.
  const Value sums = Convolve(x, dy, {g.window.dilations, g.window.strides, g.window.low}, g.groups,
                              Part(g.filter, 0, -2), /*skips_padding=*/RankOf(op) == 5);
  return prim::Reshape(MoveAxis(sums, 0, -2), op.dims());
}

Shape BackpropInputShape(Op op) {
  Shape input = HeldShape(op[0]);
  if (input.rank() == 2 && RankOf(op) == 4) {  // Only the height and the width are given.
    const int64_t channels = op[1].dim(2);
    input = ChannelsFirst(op) ? Joined({op[2].dim(0), channels}, input.dims())
                              : Joined({op[2].dim(0)}, input.dims(), {channels});
  }
  MergeShapes(Measure(op, input, op[1].shape()).result, op[2].shape());
  return MergeShapes(input, Shape::OfRank(RankOf(op)));
}

void DefineTriple(OpLibrary& ops, const char* forward, const char* to_input, const char* to_filter,
                  const std::string& attrs) {
  const auto gradient_of_input = [=](Op op, const Value& shape, const Value& filter,
                                     const Value& dy) {
    return CallWithAttrs(to_input, {shape, filter, dy}, op);
  };
  const auto gradient_of_filter = [=](Op op, const Value& x, const Value& filter, const Value& dy) {
    return CallWithAttrs(to_filter, {x, ShapeOf(filter), dy}, op);
  };
  ops.Define(forward, "(input: T, filter: T) -> output: T; " + attrs)
      .Shape([](Op op) { return Measure(op, op[0].shape(), op[1].shape()).result; })
      .Lower([](Op op) {
        const Geometry g = Measure(op, op[0].shape(), op[1].shape());
        return FromChannelsLast(
            op, prim::Convolution(ToChannelsLast(op, op[0]), prim::Reshape(op[1], g.filter),
                                  g.window, g.groups));
      })
      .Gradient([=](Op op, Value, Value dy) {
        return Values{gradient_of_input(op, ShapeOf(op[0]), op[1], dy),
                      gradient_of_filter(op, op[0], op[1], dy)};
      })
      .Batch(batching::Folded({0}))
      .VariableDims();
  const std::string sizes = absl::string_view(forward) == "Conv3D" ? "Tshape" : "int32";
  ops.Define(to_input, "(static input_sizes: " + sizes +
                           ", filter: T, out_backprop: T) -> output: T; " + attrs)
      .Shape(BackpropInputShape)
      .Lower(LowerBackpropInput)
      .Gradient([=](Op op, Value, Value dx) {
        return Values{
            {}, gradient_of_filter(op, dx, op[1], op[2]), CallWithAttrs(forward, {dx, op[1]}, op)};
      })
      .Batch(batching::Folded({2}, 0))
      .VariableDims();
  ops.Define(to_filter,
             "(input: T, static filter_sizes: int32, out_backprop: T) -> output: T; " + attrs)
      .Shape([](Op op) {
        MergeShapes(Measure(op, op[0].shape(), HeldShape(op[1])).result, op[2].shape());
        return HeldShape(op[1]);
      })
      .Lower(LowerBackpropFilter)
      .Gradient([=](Op op, Value, Value dw) {
        return Values{gradient_of_input(op, ShapeOf(op[0]), dw, op[2]),
                      {},
                      CallWithAttrs(forward, {op[0], dw}, op)};
      });
}

}  // namespace

void RegisterConvolutionOps(OpLibrary& ops) {
  const std::string planar =
      "T: real, strides: ints, padding: 'SAME'|'VALID'|'EXPLICIT', explicit_paddings = [], "
      "data_format: 'NHWC'|'NCHW' = 'NHWC', dilations = [1, 1, 1, 1]";
  DefineTriple(ops, "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", planar);
  DefineTriple(ops, "DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput",
               "DepthwiseConv2dNativeBackpropFilter", planar);
  DefineTriple(ops, "Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2",
               "T: real, strides: ints, padding: 'SAME'|'VALID', data_format: 'NDHWC'|'NCDHW' = "
               "'NDHWC', dilations = [1, 1, 1, 1, 1]");
}

}  // namespace tracefuse
