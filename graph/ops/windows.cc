#include "graph/ops/windows.h"

#include <algorithm>

#include "graph/base/size.h"

namespace tracefuse {

bool ChannelsFirst(Op op) { return op.attrs.String("data_format").starts_with("NC"); }

Sliding Slide(Op op, const Dims& input, const Dims& sizes, const Dims& strides,
              const Dims& dilations) {
  const size_t rank = input.size();
  const auto check = [](const Dims& list, size_t count, int64_t least, const char* what) {
    const auto fits = [&](int64_t n) { return n >= least && n <= INT32_MAX; };
    Require(list.size() == count && std::ranges::all_of(list, fits), what, " must be ", count,
            " numbers from ", least, " up, but are ", list);
  };
  Dims known_sizes = sizes;
  std::ranges::replace(known_sizes, kUnknownDim, 1);
  check(known_sizes, rank, 1, "the window's sizes");
  check(strides, rank, 1, "the strides");
  check(dilations, rank, 1, "the dilations");
  const std::string& padding = op.attrs.String("padding");
  const Dims given = padding == "EXPLICIT" ? op.attrs.Ints("explicit_paddings") : Dims(2 * rank, 0);
  check(given, 2 * rank, 0, "the explicit paddings");

  Sliding s{
      input, sizes, {strides, dilations, Dims(rank, 0), Dims(rank, 0)}, Dims(rank, kUnknownDim)};
  for (size_t i = 0; i < rank; ++i) {
    if (input[i] == kUnknownDim) continue;
    const int64_t reach = (known_sizes[i] - 1) * dilations[i] + 1;
    if (padding == "SAME") {
      s.output[i] = (Dim(input[i]) + strides[i] - 1) / strides[i];
      const Dim lacking = (Dim(s.output[i]) - 1) * strides[i] + reach - input[i];
      const Dim total = input[i] == 0 ? Dim(0) : Clamped(lacking, 0, reach - 1);
      s.window.low[i] = total / 2;
      // With a variable amount, which may then be negative, the windows' count stays in its form.
      s.window.high[i] = (Varies(total) ? lacking : total) - s.window.low[i];
    } else if (sizes[i] != kUnknownDim) {
      s.window.low[i] = given[2 * i];
      s.window.high[i] = given[2 * i + 1];
      const Dim room = Dim(input[i]) + given[2 * i] + given[2 * i + 1] - reach + strides[i];
      s.output[i] = Larger(room / strides[i], 0);
      Require(Most(room) > -strides[i], "a window of ", sizes, " does not fit in ", input);
    }
  }
  return s;
}

Value Patches(const Value& x, const Sliding& s, double fill) {
  Value patches = PadOrCrop(x, s.window.low, s.window.high, fill);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Dims split = {s.output[axis], s.sizes[axis]};
    if (s.window.strides[axis] == split[1] && s.window.dilations[axis] == 1) {
      patches = prim::Reshape(
          SliceAxis(patches, axis, 0, Dim(split[0]) * split[1]),
          Joined(Part(patches.dims(), 0, axis), split, Part(patches.dims(), axis + 1)));
    } else {
      const Value taps = Positions(split, 0) * s.window.strides[axis] +
                         Positions(split, 1) * s.window.dilations[axis];
      patches = prim::Gather(patches, taps, axis);
    }
  }
  return patches;
}

}  // namespace tracefuse
