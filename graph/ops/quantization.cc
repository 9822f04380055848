// Simulated quantisation: rounding to the values that integers with a scale can stand for.
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

int64_t BitsOf(Op op, int64_t most) {
  const int64_t bits = op.attrs.Int("num_bits");
  Require(bits >= 1 && bits <= most, "num_bits must be from 1 to ", most, ", but is ", bits);
  return bits;
}

// A range, moved so that zero is one of its steps.
struct Grid {
  Value low, high, step, inverse_step, steps_to_low;
};

// The limits are the inputs from `position` on, or else attrs.
Grid GridOf(Op op, size_t position) {
  const bool given = op.inputs.size() > position;
  const Value min = given ? op.inputs[position] : Scalar(op.attrs.Float("min"), DType::kFloat32);
  const Value max =
      given ? op.inputs[position + 1] : Scalar(op.attrs.Float("max"), DType::kFloat32);
  const int64_t first = op.attrs.Bool("narrow_range") ? 1 : 0;
  const int64_t last = (int64_t{1} << BitsOf(op, 16)) - 1;
  const Value step = (max - min) / (last - first);
  const Value zero = Floor(Clip(first - DivNoNan(min, step), first, last) + 0.5);
  return {.low = (first - zero) * step,
          .high = (last - zero) * step,
          .step = step,
          .inverse_step = DivNoNan(last - first, max - min),
          .steps_to_low = first - zero};
}

Value LowerFakeQuant(Op op) {
  const Grid grid = GridOf(op, 1);
  const Value steps =
      Floor((Clip(op[0], grid.low, grid.high) - grid.low) * grid.inverse_step + 0.5);
  // Whole numbers cancel exactly. As one fused multiply-add, `steps * step + low` would miss zero.
  return (steps + grid.steps_to_low) * grid.step;
}

Values LowerFakeQuantGradient(Op op) {
  const Grid grid = GridOf(op, 2);
  const Value below = op[1] < grid.low;
  const Value above = op[1] > grid.high;
  const Value unset = Equal(grid.step, 0);
  const Value dx = Select(~unset & (below | above), 0, op[0]);
  if (op.inputs.size() == 2) return {dx};
  return {dx, Unbroadcast(Select(~unset & below, op[0], 0), op[2]),
          Unbroadcast(Select(~unset & above, op[0], 0), op[3])};
}

// The least and greatest values, given or found, ready to broadcast against the input.
std::pair<Value, Value> Limits(Op op) {
  const int rank = NeedRank(op[0]);
  const int axis = op.attrs.Int("axis") == -1 ? rank : Axis(op.attrs.Int("axis"), rank);
  const Dims others = Joined(Sequence(0, axis), Sequence(axis + 1, rank));
  if (!op.attrs.Bool("range_given")) return {Min(op[0], others, true), Max(op[0], others, true)};
  return axis == rank ? std::pair(op[1], op[2])
                      : std::pair(AlongAxis(op[1], axis, rank), AlongAxis(op[2], axis, rank));
}

Value LowerQuantizeAndDequantize(Op op) {
  const auto [min, max] = Limits(op);
  const bool is_signed = op.attrs.Bool("signed_input");
  const int64_t last = (int64_t{1} << (BitsOf(op, 62) - (is_signed ? 1 : 0))) - 1;
  const int64_t first = is_signed ? -last - (op.attrs.Bool("narrow_range") ? 0 : 1) : 0;
  const double most = std::numeric_limits<float>::max();
  const Value from_min = Select(min * first > 0, first / min, most);
  const Value from_max = Select(max * last > 0, last / max, most);
  const Value by_min = from_min < from_max;
  const Value step = Select(by_min, min / first, max / last);
  const Value x = op.attrs.Bool("range_given") ? Clip(op[0], Select(by_min, min, step * first),
                                                      Select(by_min, step * last, max))
                                               : op[0];
  const Value scaled = x * Minimum(from_min, from_max);
  return (op.attrs.String("round_mode") == "HALF_UP" ? Floor(scaled + 0.5) : Round(scaled)) * step;
}

}  // namespace

void RegisterQuantizationOps(OpLibrary& ops) {
  for (const std::string kind : {"Args", "Vars", "VarsPerChannel"}) {
    const std::string name = "FakeQuantWithMinMax" + kind;
    const bool in_attrs = kind == "Args";
    const char* inputs =
        in_attrs ? "inputs: float32) -> " : "inputs: float32, min: float32, max: float32) -> ";
    const char* attrs = in_attrs ? "; num_bits = 8, narrow_range = false, min = -6.0, max = 6.0"
                                 : "; num_bits = 8, narrow_range = false";
    ops.Define(Cat(name, "(", inputs, "outputs: float32", attrs))
        .Shape(SameShape)
        .VariableDims()
        .Lower(LowerFakeQuant)
        .Gradient([](Op op, Value, Value dy) {
          Values inputs = op.inputs;
          inputs.insert(inputs.begin(), dy);
          return ApplyMulti(op.def.name + "Gradient", inputs, op.attrs);
        });
    ops.Define(Cat(name, "Gradient(gradients: float32, ", inputs,
                   in_attrs ? "backprops: float32"
                            : "backprops_wrt_input: float32, backprop_wrt_min: float32, "
                              "backprop_wrt_max: float32",
                   attrs))
        .Shape([](Op op) {
          Types types;
          for (size_t i = 1; i < op.inputs.size(); ++i)
            types.push_back({.shape = op.inputs[i].shape()});
          return types;
        })
        .VariableDims()
        .Lower(LowerFakeQuantGradient)
        .Gradient(ByDecomposition);
  }
  const char* signature =
      "(input: T, input_min: T, input_max: T) -> output: T; T: floating, signed_input = true, "
      "num_bits = 8, "
      "range_given = false, round_mode: 'HALF_TO_EVEN'|'HALF_UP' = 'HALF_TO_EVEN', narrow_range = "
      "false, axis = -1";
  const OpDefiner second = ops.Define("QuantizeAndDequantizeV2", signature)
                               .Shape(SameShape)
                               .InFloat32()
                               .VariableDims()
                               .Lower(LowerQuantizeAndDequantize)
                               .Gradient([](Op, Value, Value dy) { return dy; });
  ops.Define("QuantizeAndDequantizeV4", signature)
      .Like(second)
      .Gradient([](Op op, Value, Value dy) {
        const auto [min, max] = Limits(op);
        return Select((op[0] >= min) & (op[0] <= max), dy, 0);
      });
}

}  // namespace tracefuse
