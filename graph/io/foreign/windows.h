// Convolutions and pools over any padding, in TensorFlow's ops. Images have their channels last.
#pragma once

#include "graph/io/foreign/formulas.h"

namespace tracefuse {

// How a window moves. Every list has one entry for each spatial axis.
struct Window {
  Window(Dims sizes, Dims strides = {}, Dims dilations = {});  // An empty list is all ones.

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t reach(int axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }
  // Pads so that each stride of `x` has one window. An odd margin goes to the end, or the start.
  void PadToSame(const Value& x, bool odd_at_end = true);

  Dims sizes;
  Dims strides;
  Dims dilations;
  Sizes low;
  Sizes high;
  bool is_same = false;  // Whether the margins are those that TensorFlow calls SAME.
};

// The filter is [window..., channels / groups, outputs].
Value Convolved(const Value& x, const Value& filter, const Window& window);
// The transpose of that convolution, whose input has `channels`. The window's margins are cut off
// the result, and negative ones add zeros to it.
Value Deconvolved(const Value& x, const Value& filter, const Window& window, const Input& channels);

Value MaxPooled(const Value& x, const Window& window);
// The padding counts as zeros.
Value MeanPooled(const Value& x, const Window& window);
// Only the elements of `x` count, and zeros within these margins round it.
Value MeanPooledWithin(const Value& x, const Window& window, const Sizes& low, const Sizes& high);

// Each spatial axis becomes two: the window's position, then the place within it.
Value WindowsOf(const Value& x, const Window& window, const Input& fill);
// The axes of that which are places within a window.
Dims WithinWindows(const Window& window);

}  // namespace tracefuse
