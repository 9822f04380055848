// ONNX's quantised ops and ONNX Runtime's, spelt as graph/io/foreign/quantized.h says.
#include "graph/io/foreign/quantized.h"
#include "graph/io/onnx/element_type.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

bool IsSingle(const Value& x) { return x.shape().is_static() && ElementCount(x.dims()) == 1; }

// A scale or a zero point for all of `x`, or one for each slice along `axis`.
Value PerSlice(const Value& numbers, const Value& x, int64_t axis) {
  if (!numbers || IsSingle(numbers)) return numbers ? AsScalar(numbers) : numbers;
  return numbers.rank() == 1 ? Along(numbers, AxisIn(x, axis), x.rank()) : numbers;
}

Quantization LinearOf(const Operator& op) {
  const int64_t axis = op.Int("axis", 1);
  const int64_t block = op.Int("block_size", 0);
  const auto spread = [&](const Value& numbers) {
    return block != 0 && !IsSingle(numbers) ? PerBlock(numbers, axis, block, Dim(op[0], axis))
                                            : PerSlice(numbers, op[0], axis);
  };
  return {spread(op[1]), spread(op[2])};
}

// `saturate` only concerns the 8-bit floats, which are refused.
Value QuantizeLinear(Operator& op) {
  ElementType type{.dtype = op[2] ? op[2].dtype() : kUInt8,
                   .bits = op[2] ? op.operands[2].bits : 0};
  if (op.Int("output_dtype", 0) != 0) type = ElementType::Of(op.Int("output_dtype"));
  Require(type.dtype != kInvalid, "the type ", type.name, " is not supported");
  op.narrow_result = {.bits = type.bits};
  Quantization by = LinearOf(op);
  by.scale =
      Cast(by.scale, op.Type("precision", IsFloat(by.scale.dtype()) ? by.scale.dtype() : kFloat32));
  return Quantized(op[0], by, {type.dtype, type.bits});
}

// The uint8 levels that span the values and zero.
Quantization Fitted(const Value& x) {
  const Value least = Minimum(Min(x), 0);
  const Value range = Maximum(Max(x), 0) - least;
  const Value scale = Select(Equal(range, 0), 1, range / 255);
  return {scale, Cast(Round(Clip(0 - least / scale, 0, 255)), kUInt8)};
}

// The real numbers of the input at `first`, which its scale and zero point follow.
Value RealInput(const Operator& op, int first, int64_t axis = -1) {
  const Value q = op[first];
  return Dequantized(q, {PerSlice(op[first + 1], q, axis), PerSlice(op[first + 2], q, axis)});
}

// A result in the levels of the scale at `first` and the zero point after it.
Value Requantized(const Operator& op, const Value& y, int first, DType usual) {
  const Value zero = PerSlice(op[first + 1], y, -1);
  return Quantized(y, {Cast(PerSlice(op[first], y, -1), kFloat32), zero},
                   zero ? zero.dtype() : usual);
}

Value IntegerProduct(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero) {
  return MatrixProduct(Centered(a, PerSlice(a_zero, a, -2), kInt32),
                       Centered(b, PerSlice(b_zero, b, -1), kInt32));
}

// Applies a function of images whose channels are first, where the node may have them last.
Value OnImage(const Operator& op, const Value& x, absl::FunctionRef<Value(const Value&)> function) {
  return op.Flag("channels_last") ? ToChannelsLast(function(ToChannelsFirst(x))) : function(x);
}

Value QLinearConv(Operator& op) {
  const Value bias = op[8] ? Dequantized(op[8], {AsScalar(op[1]) * op[4]}) : Value();
  const auto convolve = [&](const Value& x) {
    return Convolution(op, x, RealInput(op, 3, 0), bias);
  };
  return Requantized(op, OnImage(op, RealInput(op, 0), convolve), 6, op[0].dtype());
}

Value QGemm(Operator& op) {
  Value y = GemmProduct(op, RealInput(op, 0), RealInput(op, 3, op.Flag("transB") ? 0 : 1));
  if (op[6]) y = y + Dequantized(op[6], {AsScalar(op[1]) * op[4]});
  if (op.Float("alpha", 1) != 1) y = y * op.Float("alpha");
  return op[7] ? Requantized(op, y, 7, op[0].dtype()) : y;
}

// The weights are [N, blocks, bytes], and an `accuracy_level` of 4 allows the input to be int8.
Value MatMulNBits(Operator& op) {
  Require(!op[4] && !op.Flag("weight_prepacked"), "g_idx and prepacked weights are not supported");
  const int64_t bits = op.Int("bits", 4);
  const int64_t size = op.Int("block_size");
  const int64_t columns = op.Int("N");
  Require(size > 0, "a block's size must be positive, but is ", size);
  const Value blocks = CeilDiv(op.Int("K"), size);
  const Value q = Reshaped(Unpacked(op[1], bits), {columns, blocks, size});
  Value zero = Scalar(1 << (bits - 1), kInt32);
  if (op[3]) {
    zero = op[3].dtype() == kUInt8 ? Unpacked(op[3], bits) : op[3];
    zero = ExpandDims(Sliced(Reshaped(zero, {columns, -1}), 1, 0, blocks), 2);
  }
  const Value weights =
      Reshaped(Dequantized(q, {Reshaped(op[2], {columns, blocks, 1}), zero}), {columns, -1});
  const bool rounds = op.Int("accuracy_level", 0) == 4 && op[0].shape().has_rank() &&
                      op[0].rank() > 0 && op[0].dim(-1) == op.Int("K") && op.Int("K") % size == 0;
  return PlusAny(MatrixProduct(rounds ? RoundedInBlocks(op[0], size) : op[0],
                               Moved(Sliced(weights, 1, 0, op.Int("K")), 0, 1)),
                 op[5]);
}

// Only the rows that are asked for are unpacked. An index out of range gives zeros.
Value GatherBlockQuantized(Operator& op) {
  const int axis = AxisIn(op[0], op.Int("gather_axis", 0));
  const int blocked = AxisIn(op[0], op.Int("quantize_axis", 1));
  const int64_t size = op.Int("block_size", 128);
  const bool is_packed = op.operands[0].bits == 0;
  const int64_t bits = is_packed ? op.Int("bits", 4) : op.operands[0].bits;
  Require(size > 0 && (!is_packed || bits == 8 || axis < op[0].rank() - 1),
          "its layout is not supported");
  const Value count = Cast(Dim(op[0], axis), op[1].dtype());
  const Value wrapped = Wrapped(op[1], count);
  const Value at = Clip(wrapped, 0, count - 1);
  const auto picked = [&](const Operand& table, const Value& places) {
    const int64_t width = table.value.dim(-1);
    if (is_packed) return Unpacked(Gather(table.value, places, axis), bits);
    if (!table.packed || width * bits % 8 != 0 || axis == table.value.rank() - 1)
      return Gather(table.value, places, axis);
    const Value bytes = Reshape(table.packed, With(table.value.dims(), -1, width * bits / 8));
    return Unpacked(Gather(bytes, places, axis), bits, IsSigned(table.value.dtype()));
  };
  const Value q = picked(op.operands[0], at);
  const Value block = axis == blocked ? FloorDiv(at, size) : at;
  Quantization by{Gather(op[2], block, axis), Scalar(is_packed ? 1 << (bits - 1) : 0, kInt32)};
  if (op[3]) by.zero = Sliced(picked(op.operands[3], block), -1, 0, Dim(by.scale, -1));
  if (axis != blocked) {
    const int moved = blocked < axis ? blocked : blocked - op[0].rank();
    by.scale = PerBlock(by.scale, moved, size, Dim(q, moved));
    if (op[3]) by.zero = PerBlock(by.zero, moved, size, Dim(q, moved));
  }
  Value is_in_range = Equal(at, wrapped);
  for (int after = axis + 1; after < op[0].rank(); ++after)
    is_in_range = ExpandDims(is_in_range, -1);
  return Cast(Select(is_in_range, Dequantized(q, by), 0), op[2].dtype());
}

// The weights are [directions, inputs, gates * width]. Their inputs stay floats, which is only
// more accurate than rounding them in each step.
Values DynamicQuantizeLstm(Operator& op) {
  for (const int i : {1, 2}) {
    const auto per_column = [&](int k) { return Reshaped(op[k], {Dim(op[i], 0), 1, -1}); };
    op.inputs[i] = Moved(Dequantized(op[i], {per_column(6 + 2 * i), per_column(7 + 2 * i)}), 1, 2);
  }
  return Lstm(op);
}

void AddLinearOps(OpTable& ops) {
  for (const std::string domain : {"", "com.microsoft."}) {
    ops.Add(domain +
                "QuantizeLinear(x y_scale y_zero_point?) axis block_size output_dtype precision "
                "saturate",
            QuantizeLinear);
    ops.Add(domain + "DequantizeLinear(x x_scale x_zero_point?) axis block_size output_dtype",
            [](Operator& op) {
              return Cast(Dequantized(op[0], LinearOf(op)), op.Type("output_dtype", op[1].dtype()));
            });
    ops.Add(
        Cat(domain,
            "QLinearConv(x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?)",
            domain.empty() ? "" : " channels_last", kConvolutionAttrs),
        QLinearConv);
  }
  ops.Add("DynamicQuantizeLinear(x)", [](Operator& op) {
    const Quantization by = Fitted(op[0]);
    return Values{Quantized(op[0], by, kUInt8), by.scale, by.zero};
  });
  ops.Add("QLinearMatMul(a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point)",
          [](Operator& op) {
            return Requantized(op, MatrixProduct(RealInput(op, 0, -2), RealInput(op, 3)), 6,
                               op[0].dtype());
          });
  ops.Add("MatMulInteger(A B a_zero_point? b_zero_point?)",
          [](Operator& op) { return IntegerProduct(op[0], op[2], op[1], op[3]); });
  ops.Add(Cat("ConvInteger(x w x_zero_point? w_zero_point?)", kConvolutionAttrs), [](Operator& op) {
    return Convolution(op, Centered(op[0], PerSlice(op[2], op[0], 1), kInt32),
                       Centered(op[1], PerSlice(op[3], op[1], 0), kInt32), {});
  });
}

void AddRuntimeOps(OpTable& ops) {
  // The output's scale and zero point are the last two inputs.
  const auto add = [&](const std::string& signature, int output, Value (*real)(Operator&)) {
    ops.AddClosure("com.microsoft.QLinear" + signature, [=](Operator& op) {
      return Values{Requantized(op, real(op), output, op[0].dtype())};
    });
  };
  const std::string binary =
      "(A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?)";
  const std::string unary = "(X X_scale X_zero_point? Y_scale Y_zero_point?)";
  add("Add" + binary, 6, [](Operator& op) { return RealInput(op, 0) + RealInput(op, 3); });
  add("Mul" + binary, 6, [](Operator& op) { return RealInput(op, 0) * RealInput(op, 3); });
  add("Sigmoid" + unary, 3, [](Operator& op) { return Sigmoid(RealInput(op, 0)); });
  add("LeakyRelu" + unary + " alpha", 3, [](Operator& op) {
    return Call("LeakyRelu", {RealInput(op, 0)}, {{"alpha", op.Float("alpha", 0.01F)}});
  });
  add("Softmax" + unary + " axis opset", 3, [](Operator& op) {
    return SoftmaxOf(RealInput(op, 0), op.Int("axis", -1), op.Int("opset"));
  });
  add("ReduceMean" + unary + " axes keepdims", 3, [](Operator& op) {
    return Mean(RealInput(op, 0), op.Ints("axes"), op.Flag("keepdims", true));
  });
  add("GlobalAveragePool" + unary + " channels_last", 3, [](Operator& op) {
    return OnImage(op, RealInput(op, 0),
                   [](const Value& x) { return Mean(x, SpatialAxes(x), true); });
  });
  add("AveragePool" + unary + " channels_last count_include_pad" + kPoolAttrs, 3, [](Operator& op) {
    return OnImage(op, RealInput(op, 0), [&](const Value& x) { return AveragePool(op, x); });
  });
  add("Where(condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point)", 7,
      [](Operator& op) { return Select(op[0], RealInput(op, 1), RealInput(op, 4)); });
  add("Concat(Y_scale Y_zero_point inputs*) axis", 0, [](Operator& op) {
    Values parts;
    for (int i = 2; i < op.inputs.size(); i += 3) parts.push_back(RealInput(op, i));
    return Concat(parts, op.Int("axis"));
  });

  ops.Add(
      "com.microsoft.QGemm(A a_scale a_zero_point B b_scale b_zero_point C? y_scale? "
      "y_zero_point?) alpha transA transB",
      QGemm);
  ops.Add(
      "com.microsoft.MatMulIntegerToFloat(A B a_scale b_scale a_zero_point? b_zero_point? bias?)",
      [](Operator& op) {
        const Value sums = Cast(IntegerProduct(op[0], op[4], op[1], op[5]), kFloat32);
        const Value scale = Widened(PerSlice(op[2], op[0], -2)) * Widened(op[3]);
        return Cast(PlusAny(sums * scale, Widened(op[6])), op[2].dtype());
      });
  ops.Add("com.microsoft.DynamicQuantizeMatMul(A B b_scale b_zero_point? bias?)", [](Operator& op) {
    const Quantization by = Fitted(op[0]);
    const Value sums = IntegerProduct(Quantized(op[0], by, kUInt8), by.zero, op[1], op[3]);
    return PlusAny(Cast(sums, kFloat32) * (by.scale * op[2]), op[4]);
  });
  ops.Add(Cat("com.microsoft.DynamicQuantizeLSTM(X W R B? sequence_lens? initial_h? initial_c? P? "
              "W_scale W_zero_point R_scale R_zero_point) input_forget",
              kRecurrentAttrs),
          DynamicQuantizeLstm);
  ops.Add(
         "com.microsoft.MatMulNBits(A B scales zero_points? g_idx? bias?) K N accuracy_level bits "
         "block_size weight_prepacked",
         MatMulNBits)
      .InFloat32();
  ops.Add(
      "com.microsoft.GatherBlockQuantized(data indices scales zero_points?) bits block_size "
      "gather_axis quantize_axis",
      GatherBlockQuantized);
}

}  // namespace

void AddQuantizationOps(OpTable& ops) {
  AddLinearOps(ops);
  AddRuntimeOps(ops);
}

}  // namespace tracefuse::onnx
