// Adjustments of an image's colours.
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// Turns the hue, and keeps each pixel's least and greatest channel, whatever their signs.
Value TurnHue(Op op) {
  const Value low = Min(op[0], -1, true);
  const Value hsv = Call("RGBToHSV", {op[0] - low});
  const Value hue = SliceAxis(hsv, -1, 0, 1) + Cast(op[1], hsv.dtype());
  return Call("HSVToRGB", {Concat({hue - Floor(hue), SliceAxis(hsv, -1, 1, 2)}, -1)}) + low;
}

Value Saturate(Op op) {
  const Value hsv = Call("RGBToHSV", {op[0]});
  const Value saturation = Clip(SliceAxis(hsv, -1, 1, 1) * Cast(op[1], hsv.dtype()), 0, 1);
  return Call("HSVToRGB",
              {Concat({SliceAxis(hsv, -1, 0, 1), saturation, SliceAxis(hsv, -1, 2, 1)}, -1)});
}

OpDefiner Adjustment(OpLibrary& ops, const char* head, int64_t channels) {
  return ops.Define(head, ": float32) -> output: T; T: floating")
      .VariableDims()
      .InFloat32()
      .Gradient(ByDecomposition)
      .Batch(batching::Leading(3, {0}))
      .Shape([channels](Op op) {
        WithRank(op[1], 0);
        if (HasRankAtLeast(op[0], 3)) MergeDims(op[0].dim(-1), channels, "the channels and 3");
        return op[0].shape();
      });
}

}  // namespace

void RegisterColourOps(OpLibrary& ops) {
  Adjustment(ops, "AdjustContrastv2(images: T, contrast_factor", kUnknownDim).Lower([](Op op) {
    const Value mean = Mean(op[0], {-3, -2}, true);
    return (op[0] - mean) * Cast(op[1], mean.dtype()) + mean;
  });
  Adjustment(ops, "AdjustHue(images: T, delta", 3).Lower(TurnHue);
  Adjustment(ops, "AdjustSaturation(images: T, scale", 3).Lower(Saturate);
}

}  // namespace tracefuse
