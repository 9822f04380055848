#include "graph/io/foreign/windows.h"

#include <algorithm>

namespace tracefuse {
namespace {

// One entry for each axis of TensorFlow's op, to which a line is an image of one row.
Dims OverAllAxes(const Dims& list) { return Joined(Dims(list.size() == 1 ? 2 : 1, 1), list, {1}); }

Value AsImage(const Value& x, const Window& window, int axis = 1) {
  return window.rank() == 1 ? ExpandDims(x, axis) : x;
}

Value FromImage(const Value& y, const Window& window) {
  return window.rank() == 1 ? Squeezed(y, 1) : y;
}

void CheckImage(const Value& x, const Window& window) {
  Require(RankOf(x) == window.rank() + 2, "a window of ", window.sizes, " does not suit ",
          x.type());
}

// The attr `explicit_paddings`, if the margins are known and TensorFlow's op can have it.
std::optional<Dims> ExplicitPaddings(const Window& window) {
  if (window.rank() > 2) return std::nullopt;
  Sizes margins(window.rank() == 1 ? 4 : 2, 0);
  for (int i = 0; i < window.rank(); ++i)
    margins = Chained(margins, {window.low[i], window.high[i]});
  return KnownInts(Vector(Chained(margins, {0, 0})));
}

bool IsUnpadded(const Window& window) {
  return KnownInts(Vector(Chained(window.low, window.high))) == Dims(2 * window.rank(), 0);
}

// Applies a convolution or a max pool, in which padding stands for `fill`.
Value Slid(const char* op, Values inputs, const Window& window, double fill, AttrMap attrs) {
  attrs.Set("strides", OverAllAxes(window.strides));
  attrs.Set("padding", window.is_same ? "SAME" : "VALID");
  if (!window.is_same && !IsUnpadded(window)) {
    if (const std::optional<Dims> margins = ExplicitPaddings(window)) {
      attrs.Set("padding", "EXPLICIT");
      attrs.Set("explicit_paddings", *margins);
    } else {
      inputs[0] = Padded(inputs[0], 1, window.low, window.high, Scalar(fill, inputs[0].dtype()));
    }
  }
  inputs[0] = AsImage(inputs[0], window);
  return FromImage(Apply(op, inputs, std::move(attrs)), window);
}

bool IsPlainPool(const Window& window) {
  return window.rank() <= 3 && window.dilations == Dims(window.rank(), 1);
}

Value AveragePool(const Value& x, const Window& window, const char* padding) {
  return FromImage(Call(window.rank() == 3 ? "AvgPool3D" : "AvgPool", {AsImage(x, window)},
                        {{"ksize", OverAllAxes(window.sizes)},
                         {"strides", OverAllAxes(window.strides)},
                         {"padding", padding}}),
                   window);
}

}  // namespace

Window::Window(Dims given_sizes, Dims given_strides, Dims given_dilations)
    : sizes(std::move(given_sizes)),
      strides(std::move(given_strides)),
      dilations(std::move(given_dilations)),
      low(rank(), 0),
      high(rank(), 0) {
  for (Dims* list : {&sizes, &strides, &dilations}) {
    if (list->empty()) list->assign(rank(), 1);
    const auto fits = [](int64_t n) { return n > 0 && n <= INT32_MAX; };
    Require(!list->empty() && list->size() == rank() && std::ranges::all_of(*list, fits),
            "a window needs a positive size, stride and dilation for each axis, but has ", sizes,
            ", ", strides, " and ", dilations);
  }
}

void Window::PadToSame(const Value& x, bool odd_at_end) {
  CheckImage(x, *this);
  is_same = odd_at_end;
  for (int i = 0; i < rank(); ++i) {
    const Value n = Dim(x, i + 1);
    const Value total = strides[i] == 1
                            ? AsSize(reach(i) - 1)
                            : Maximum((CeilDiv(n, strides[i]) - 1) * strides[i] + reach(i) - n, 0);
    const Value half = FloorDiv(total, 2);
    low[i] = odd_at_end ? half : total - half;
    high[i] = odd_at_end ? total - half : half;
  }
}

Value Convolved(const Value& x, const Value& filter, const Window& window) {
  Require(window.rank() <= 3, "convolutions over ", window.rank(), " axes are not supported");
  const AttrMap attrs = {{"dilations", OverAllAxes(window.dilations)}};
  if (window.rank() == 3) return Slid("Conv3D", {x, filter}, window, 0, attrs);
  const int64_t channels = x.dim(-1);
  // TensorFlow runs what `optimize` writes, and its depthwise op takes only one stride and no
  // rates.
  const bool is_plain = attrs.Ints("dilations") == Dims(4, 1) &&
                        OverAllAxes(window.strides)[1] == OverAllAxes(window.strides)[2];
  if (!is_plain || filter.dim(-2) != 1 || channels <= 1 || filter.dim(-1) % channels != 0)
    return Slid("Conv2D", {x, AsImage(filter, window, 0)}, window, 0, attrs);
  const Value by_channel =
      Reshape(filter, Joined(window.sizes, {channels, filter.dim(-1) / channels}));
  return Slid("DepthwiseConv2dNative", {x, AsImage(by_channel, window, 0)}, window, 0, attrs);
}

Value Deconvolved(const Value& x, const Value& filter, const Window& window,
                  const Input& channels) {
  Require(window.rank() <= 3, "convolutions over ", window.rank(), " axes are not supported");
  CheckImage(x, window);
  const std::optional<Dims> margins = ExplicitPaddings(window);
  const bool is_direct = margins && std::ranges::min(*margins) >= 0;
  // Otherwise it computes all that the windows reach, and then crops or pads that.
  Sizes sizes;
  Sizes low;
  Sizes high;
  for (int i = 0; i < window.rank(); ++i) {
    low.push_back(0 - AsSize(window.low[i]));
    high.push_back(0 - AsSize(window.high[i]));
    const Value reached = (Dim(x, i + 1) - 1) * window.strides[i] + window.reach(i);
    sizes.push_back(is_direct ? reached + (low[i] + high[i]) : reached);
  }
  AttrMap attrs = {{"strides", OverAllAxes(window.strides)},
                   {"dilations", OverAllAxes(window.dilations)},
                   {"padding", "VALID"}};
  if (is_direct) {
    attrs.Set("padding", "EXPLICIT");
    attrs.Set("explicit_paddings", *margins);
  }
  const Sizes dims =
      Chained(Chained({Dim(x, 0)}, Sizes(window.rank() == 1 ? 1 : 0, 1)), sizes, {channels});
  const Value y = FromImage(
      Call(window.rank() == 3 ? "Conv3DBackpropInputV2" : "Conv2DBackpropInput",
           {Cast(Vector(dims), DType::kInt32), AsImage(filter, window, 0), AsImage(x, window)},
           attrs),
      window);
  return is_direct ? y : PaddedOrCropped(y, 1, low, high);
}

Value MaxPooled(const Value& x, const Window& window) {
  if (!IsPlainPool(window))
    return Max(WindowsOf(x, window, Scalar(-kInfinity, x.dtype())), WithinWindows(window));
  return Slid(window.rank() == 3 ? "MaxPool3D" : "MaxPool", {x}, window, -kInfinity,
              {{"ksize", OverAllAxes(window.sizes)}});
}

Value MeanPooled(const Value& x, const Window& window) {
  if (!IsPlainPool(window)) return Mean(WindowsOf(x, window, 0), WithinWindows(window));
  return AveragePool(Padded(x, 1, window.low, window.high), window, "VALID");
}

Value MeanPooledWithin(const Value& x, const Window& window, const Sizes& low, const Sizes& high) {
  const std::optional<Dims> counted = KnownInts(Vector(Chained(low, high)));
  if (counted && counted == KnownInts(Vector(Chained(window.low, window.high))))
    return MeanPooled(x, window);
  if (window.is_same && IsPlainPool(window) && counted == Dims(2 * window.rank(), 0))
    return AveragePool(x, window, "SAME");
  // The same pool of ones gives the share of each window that counts.
  Window rest = window;
  Sizes dims = {1};
  for (int i = 0; i < window.rank(); ++i) {
    dims.push_back(Dim(x, i + 1) + AsSize(low[i]) + AsSize(high[i]));
    rest.low[i] = AsSize(window.low[i]) - AsSize(low[i]);
    rest.high[i] = AsSize(window.high[i]) - AsSize(high[i]);
  }
  return MeanPooled(x, window) / MeanPooled(Filled(Chained(dims, {1}), Scalar(1, x.dtype())), rest);
}

Value WindowsOf(const Value& x, const Window& window, const Input& fill) {
  CheckImage(x, window);
  Value windows = Padded(x, 1, window.low, window.high, fill);
  for (int i = window.rank() - 1; i >= 0; --i) {
    const Value count = FloorDiv(Dim(windows, i + 1) - window.reach(i), window.strides[i]) + 1;
    const Value taps = ExpandDims(Count(count) * window.strides[i], 1) +
                       Count(window.sizes[i]) * window.dilations[i];
    windows = Gather(windows, taps, i + 1);
  }
  return windows;
}

Dims WithinWindows(const Window& window) {
  Dims axes;
  for (int i = 1; i <= window.rank(); ++i) axes.push_back(2 * i);
  return axes;
}

}  // namespace tracefuse
