// ONNX's convolutions and pools. Their channels are first, so each is TensorFlow's op between two
// transposes, which passes/optimize/sink_transposes.h takes away again.
#include <algorithm>

#include "graph/io/foreign/windows.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

std::string AutoPad(const Operator& op) {
  if (op.String("auto_pad", "").empty()) return "NOTSET";
  return op.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

// The window over `x`, whose channels are last.
Window WindowOver(const Operator& op, const Value& x, Dims sizes) {
  Window window = WindowOf(op, std::move(sizes));
  if (AutoPad(op).starts_with("SAME")) window.PadToSame(x, AutoPad(op) == "SAME_UPPER");
  return window;
}

Dims KernelOf(const Operator& op, const Value& weights) {
  const Dims own = Part(weights.dims(), 2);
  if (!op.Has("kernel_shape")) {
    Require(RankOf(weights) > 2 && Shape(own).is_static(), "the file must fix the kernel's size");
    return own;
  }
  return weights.shape().has_rank() ? MergeShapes(own, op.Ints("kernel_shape")).dims()
                                    : op.Ints("kernel_shape");
}

// [outputs, inputs, window...] as [window..., inputs, outputs].
Value AsFilter(const Value& weights, const Dims& kernel) {
  return Transpose(weights, Joined(Sequence(2, std::ssize(kernel) + 2), {1, 0}));
}

Value Image(const Value& x, const Dims& kernel) {
  return ToChannelsLast(OfRank(x, static_cast<int>(kernel.size()) + 2));
}

Value WithBias(const Value& y, const Value& bias) {
  return ToChannelsFirst(bias ? BiasAdd(y, bias) : y);
}

Value FusedConv(Operator& op) {
  const Value y = PlusAny(Convolution(op, op[0], op[1], op[2]), op[3]);
  if (!op.Has("activation")) return y;
  std::vector<float> alphas = op.Floats("activation_params");
  std::vector<float> betas(alphas.begin() + (alphas.empty() ? 0 : 1), alphas.end());
  return Activation(op.String("activation"), alphas, betas)(y);
}

Value ConvTranspose(Operator& op) {
  const Dims kernel = KernelOf(op, op[1]);
  const Value x = Image(op[0], kernel);
  Window window = WindowOf(op, kernel);
  const Dims extra = op.Has("output_padding") ? op.Ints("output_padding") : Dims(kernel.size(), 0);
  const Dims shape = Part(op.Ints("output_shape"), -window.rank());
  Require(extra.size() == kernel.size() && (shape.empty() || shape.size() == kernel.size()),
          "output_padding and output_shape need one number for each axis");
  for (int i = 0; i < window.rank(); ++i) {
    if (!shape.empty() || AutoPad(op).starts_with("SAME")) {
      Value total = AsSize(window.reach(i) - window.strides[i]) + extra[i];
      if (!shape.empty()) total = total + Dim(x, i + 1) * window.strides[i] - shape[i];
      const Value margin = Maximum(total, 0);
      const Value half = FloorDiv(margin, 2);
      const Value low = AutoPad(op) == "SAME_UPPER" ? half : margin - half;
      window.low[i] = low;
      window.high[i] = (shape.empty() ? margin : total) - low;
    }
    window.high[i] = AsSize(window.high[i]) - extra[i];
  }
  const Value channels = Dim(op[1], 1) * op.Int("group", 1);
  return WithBias(Deconvolved(x, AsFilter(op[1], kernel), window, channels), op[2]);
}

// The state holds the samples before the input that the kernel still reaches.
Values CausalConvolution(Operator& op) {
  const Window window({KnownDim(op[1], 2)}, {}, {op.Int("dilation", 1)});
  const Value past =
      op[3] ? op[3]
            : Filled({Dim(op[0], 0), Dim(op[0], 1), window.reach(0) - 1}, Scalar(0, op[0].dtype()));
  const Value all = Concat({past, op[0]}, 2);
  const Value y =
      WithBias(Convolved(ToChannelsLast(all), AsFilter(op[1], window.sizes), window), op[2]);
  const bool is_plain = op.Choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? y : y * Sigmoid(y), Sliced(all, 2, Dim(op[0], 2), INT64_MAX)};
}

// Rounding the count of windows up is the same as a wider margin at the end. It stays narrower
// than a window, since none may start in it.
Window RoundedUp(const Operator& op, Window window) {
  if (!op.Flag("ceil_mode") || AutoPad(op).starts_with("SAME")) return window;
  for (int i = 0; i < window.rank(); ++i) {
    const Value high = AsSize(window.high[i]);
    window.high[i] = Minimum(high + (window.strides[i] - 1), window.reach(i) - 1);
  }
  return window;
}

// For each window, the place in the whole input of its first greatest element.
Value WhereGreatest(const Operator& op, const Value& x, const Window& window) {
  const bool by_columns = op.Flag("storage_order");
  Dims order = Sequence(0, x.rank());
  if (by_columns) std::reverse(order.begin() + 2, order.end());
  const Value count = Call("Size", {x}, {{"out_type", kInt64}});
  const auto numbered = [&](const Dims& axes) {
    const Value places = ReshapeLike(Count(count, kInt64), Transpose(op[0], axes));
    return ToChannelsLast(Transpose(places, axes));
  };
  const Dims within = WithinWindows(window);
  const Value windows = WindowsOf(x, window, Scalar(-kInfinity, x.dtype()));
  const Value places = WindowsOf(numbered(Sequence(0, x.rank())), window, count);
  const Value first = Min(Select(windows < Max(windows, within, true), count, places), within);
  return by_columns ? Gather(Reshape(ToChannelsFirst(numbered(order)), {-1}), first) : first;
}

Values MaxPoolOf(Operator& op) {
  const Value x = Image(op[0], op.Ints("kernel_shape"));
  const Window window = RoundedUp(op, WindowOver(op, x, op.Ints("kernel_shape")));
  const Value y = ToChannelsFirst(MaxPooled(x, window));
  return op.Wants(1) ? Values{y, ToChannelsFirst(WhereGreatest(op, x, window))} : Values{y};
}

Value LpPool(Operator& op) {
  const Value x = Image(op[0], op.Ints("kernel_shape"));
  const Window window = RoundedUp(op, WindowOver(op, x, op.Ints("kernel_shape")));
  const auto p = static_cast<double>(op.Int("p", 2));
  return ToChannelsFirst(
      Pow(MeanPooled(Pow(Abs(x), p), window) * ElementCount(window.sizes), 1 / p));
}

Value MaxUnpool(Operator& op) {
  const Window window = WindowOf(op, op.Ints("kernel_shape"));
  Sizes dims = DimsOf(op[0], 0, 2);
  for (int i = 0; i < window.rank(); ++i) {
    dims.push_back((Dim(op[0], i + 2) - 1) * window.strides[i] + window.sizes[i] -
                   AsSize(window.low[i]) - AsSize(window.high[i]));
  }
  const Value shape = op[2] ? op[2] : Vector(dims);
  const Value zeros = Reshape(Zeros(op[0].dtype(), shape), {-1});
  return Reshape(
      Call("TensorScatterUpdate", {zeros, Reshape(op[1], {-1, 1}), Reshape(op[0], {-1})}), shape);
}

// Adds each element of each block to its place in the image.
Value Col2Im(Operator& op) {
  const Values image = ElementsOf(op[1]);
  const Values block = ElementsOf(op[2]);
  const Window window = WindowOf(op, Dims(image.size(), 1));
  Require(block.size() == image.size(), "the image and the block differ in rank");
  // By the place within a block and by the block: its place in the image, or less than 0.
  Value places = Filled({1, 1}, AsSize(0));
  for (int i = 0; i < window.rank(); ++i) {
    const Value low = AsSize(window.low[i]);
    const Value room =
        image[i] + low + AsSize(window.high[i]) - (block[i] - 1) * window.dilations[i];
    const Value starts = Count(CeilDiv(room, window.strides[i]), kInt64) * window.strides[i] - low;
    const Value own = Along(Count(block[i], kInt64) * window.dilations[i], 0, 3) + starts;
    const Value before = ExpandDims(ExpandDims(places, 1), 3);
    const Value next = Select((own >= 0) & (own < image[i]), before * image[i] + own, -1);
    places = Reshaped(next, {Dim(places, 0) * block[i], -1});
  }
  const Value x = OfRank(op[0], 3);
  const Value blocks = Reshaped(x, {Dim(x, 0), -1, Dim(places, 0), Dim(places, 1)});
  const Sizes dims(image.begin(), image.end());
  const Value sums =
      Call("UnsortedSegmentSum", {Transpose(blocks, {2, 3, 0, 1}), places, Product(dims)});
  return Reshaped(Moved(sums, 0, -1), Chained({Dim(x, 0), -1}, dims));
}

}  // namespace

Window WindowOf(const Operator& op, Dims sizes) {
  Window window(std::move(sizes), op.Ints("strides"), op.Ints("dilations"));
  const Dims pads = op.Ints("pads");
  if (pads.empty() || AutoPad(op) != "NOTSET") return window;
  const auto fits = [](int64_t n) { return n >= 0 && n <= INT32_MAX; };
  Require(pads.size() == 2 * window.rank() && std::ranges::all_of(pads, fits),
          "it needs two pads for each axis, none negative, but has ", pads);
  window.low.assign(pads.begin(), pads.begin() + window.rank());
  window.high.assign(pads.begin() + window.rank(), pads.end());
  return window;
}

Dims SpatialAxes(const Value& x) { return Sequence(2, RankOf(x)); }

Value Convolution(const Operator& op, const Value& x, const Value& weights, const Value& bias) {
  const Dims kernel = KernelOf(op, weights);
  const Value image = Image(x, kernel);
  const int64_t groups = op.Int("group", 1);
  Require(groups > 0, "it needs a positive number of groups");
  MergeDims(image.dim(-1), MultiplyDims(weights.dim(1), groups),
            "the input's channels and those of the weights' groups");
  return WithBias(Convolved(image, AsFilter(weights, kernel), WindowOver(op, image, kernel)), bias);
}

Value AveragePool(const Operator& op, const Value& x) {
  const Value image = Image(x, op.Ints("kernel_shape"));
  const Window window = WindowOver(op, image, op.Ints("kernel_shape"));
  Require(!op.Flag("count_include_pad") || !op.Flag("ceil_mode") || op.Has("pads") ||
              window.dilations == Dims(window.rank(), 1),
          "with dilations, ceil_mode and count_include_pad but no pads, the standard and ONNX "
          "Runtime divide by different counts, so that is not supported");
  const Window counted = op.Flag("count_include_pad") ? window : Window(window.sizes);
  return ToChannelsFirst(MeanPooledWithin(image, RoundedUp(op, window), counted.low, counted.high));
}

void AddConvolutionOps(OpTable& ops) {
  ops.Add(Cat("Conv(X W B?)", kConvolutionAttrs),
          [](Operator& op) { return Convolution(op, op[0], op[1], op[2]); })
      .InFloat32();
  ops.Add(Cat("ConvTranspose(X W B?) output_padding output_shape", kConvolutionAttrs),
          ConvTranspose)
      .InFloat32();
  ops.Add("CausalConvWithState(input weight bias? past_state?) activation dilation",
          CausalConvolution)
      .InFloat32();
  ops.Add(Cat("com.microsoft.FusedConv(X W B? Z?) activation activation_params", kConvolutionAttrs),
          FusedConv)
      .InFloat32();

  ops.Add(Cat("MaxPool(X) storage_order", kPoolAttrs), MaxPoolOf);
  ops.Add(Cat("AveragePool(X) count_include_pad", kPoolAttrs),
          [](Operator& op) { return AveragePool(op, op[0]); })
      .InFloat32();
  ops.Add(Cat("LpPool(X) p", kPoolAttrs), LpPool).InFloat32();
  ops.Add("GlobalAveragePool(X)",
          [](Operator& op) { return Mean(op[0], SpatialAxes(op[0]), true); });
  ops.Add("GlobalMaxPool(X)", [](Operator& op) { return Max(op[0], SpatialAxes(op[0]), true); });
  ops.Add("GlobalLpPool(X) p",
          [](Operator& op) {
            const auto p = static_cast<double>(op.Int("p", 2));
            return Pow(Sum(Pow(Abs(op[0]), p), SpatialAxes(op[0]), true), 1 / p);
          })
      .InFloat32();
  ops.Add("MaxUnpool(X I output_shape?) kernel_shape pads strides", MaxUnpool);
  ops.Add("Col2Im(input image_shape block_shape) dilations pads strides", Col2Im);
}

}  // namespace tracefuse::onnx
