// Conv, the convolution with any number of batch axes, in terms of Conv2D and Conv3D.
#include "graph/ops/formulas.h"
#include "graph/ops/windows.h"

namespace tracefuse {
namespace {

bool HasChannelsFirst(Op op) { return op.attrs.String("data_format") == "CHANNELS_FIRST"; }

// The attrs have entries for one batch axis, which stands for all.
Sliding SlideFilter(Op op) {
  const int rank = op[1].rank();
  Require(rank == 4 || rank == 5, "the filter must have 2 or 3 spatial axes, but is ",
          op[1].shape());
  const int64_t batch = op.attrs.Int("batch_dims");
  Require(batch >= 0 && op[0].rank() - batch == rank - 1, "the input ", op[0].shape(),
          " does not fit the filter and batch_dims");
  const Dims input =
      Joined({ProductOfDims(Part(op[0].dims(), 0, batch))}, Part(op[0].dims(), batch));
  const Dims taps = Part(op[1].dims(), 0, -2);
  const Dims& dilations = op.attrs.Ints("dilations");
  Sliding s = Slide(op, input, HasChannelsFirst(op) ? Joined({1, 1}, taps) : Joined({1}, taps, {1}),
                    op.attrs.Ints("strides"), dilations.empty() ? Dims(rank, 1) : dilations);
  const int channel = HasChannelsFirst(op) ? 1 : rank - 1;
  for (const int axis : {0, channel}) {
    Require(s.window.strides[axis] == 1 && s.window.low[axis] + s.window.high[axis] == 0,
            "it cannot stride or pad the batch or the channels");
  }
  MergeDims(DivideDims(input[channel], op.attrs.Int("groups"), "the number of channels"),
            op[1].dim(-2), "the channels of a group and of the filter");
  s.output[channel] = op[1].dim(-1);
  return s;
}

Values Convolve(Op op) {
  const Sliding s = SlideFilter(op);
  Dims paddings;
  for (size_t axis = 0; axis < s.input.size(); ++axis)
    paddings = Joined(paddings, {s.window.low[axis], s.window.high[axis]});
  const bool is_planar = s.input.size() == 4;
  const std::string spatial = is_planar ? "HW" : "DHW";
  const Value y =
      Call(is_planar ? "Conv2D" : "Conv3D",
           {Call("Pad", {Reshape(op[0], s.input), Reshape(paddings, {-1, 2})}), op[1]},
           {{"strides", s.window.strides},
            {"dilations", s.window.dilations},
            {"padding", std::string("VALID")},
            {"data_format", HasChannelsFirst(op) ? "NC" + spatial : "N" + spatial + "C"}});
  return {Reshape(y, op.dims())};
}

}  // namespace

void RegisterGeneralConvolution(OpLibrary& ops) {
  ByFormula(ops.Define("Conv(input: T, filter: T) -> output: T; T: real, strides: ints, padding: "
                       "'SAME'|'VALID'|'EXPLICIT', "
                       "explicit_paddings = [], data_format: 'CHANNELS_FIRST'|'CHANNELS_LAST' = "
                       "'CHANNELS_LAST', "
                       "dilations = [], batch_dims = 1, groups = 1"),
            Convolve)
      .VariableDims()
      .Shape([](Op op) -> Shape {
        if (!op[0].shape().has_rank() || !op[1].shape().has_rank()) return {};
        return Joined(Part(op[0].dims(), 0, op.attrs.Int("batch_dims")),
                      Part(SlideFilter(op).output, 1));
      });
}

}  // namespace tracefuse
