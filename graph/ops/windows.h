// How windows slide over images: what convolutions and pooling share.
#pragma once

#include "graph/ops/rules.h"

namespace tracefuse {

// Every list has one entry per axis of the input, in the input's own layout.
struct Sliding {
  Dims input;
  Dims sizes;
  prim::Window window;
  Dims output;
};

// Reads the attrs `padding` and `explicit_paddings`. Dims and sizes may be unknown.
Sliding Slide(Op op, const Dims& input, const Dims& sizes, const Dims& strides,
              const Dims& dilations);

bool ChannelsFirst(Op op);

// The windows, with each axis split in two: the window's position, then the place within it.
Value Patches(const Value& x, const Sliding& sliding, double fill);

}  // namespace tracefuse
