// TensorFlow Lite's arithmetic, activations, reductions and conversions.
#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

using Pairs = std::initializer_list<std::pair<const char*, const char*>>;

void AddElementwise(OpTable& ops) {
  for (const auto& [name, own] : Pairs{{"ABS", "Abs"},          {"CEIL", "Ceil"},
                                       {"COS", "Cos"},          {"ELU", "Elu"},
                                       {"EXP", "Exp"},          {"FLOOR", "Floor"},
                                       {"LOG", "Log"},          {"LOGICAL_NOT", "LogicalNot"},
                                       {"LOGISTIC", "Sigmoid"}, {"NEG", "Neg"},
                                       {"RELU", "Relu"},        {"RELU6", "Relu6"},
                                       {"ROUND", "Round"},      {"RSQRT", "Rsqrt"},
                                       {"SIGN", "Sign"},        {"SIN", "Sin"},
                                       {"SQRT", "Sqrt"},        {"SQUARE", "Square"},
                                       {"TANH", "Tanh"},        {"LOG_SOFTMAX", "LogSoftmax"},
                                       {"ADD_N", "AddN"},       {"ZEROS_LIKE", "ZerosLike"}}) {
    ops.AddSame(name, 1, own);
  }
  for (const auto& [name, own] : Pairs{{"ATAN2", "Atan2"},
                                       {"BITWISE_XOR", "BitwiseXor"},
                                       {"EQUAL", "Equal"},
                                       {"FLOOR_DIV", "FloorDiv"},
                                       {"FLOOR_MOD", "FloorMod"},
                                       {"GREATER", "Greater"},
                                       {"GREATER_EQUAL", "GreaterEqual"},
                                       {"LESS", "Less"},
                                       {"LESS_EQUAL", "LessEqual"},
                                       {"LOGICAL_AND", "LogicalAnd"},
                                       {"LOGICAL_OR", "LogicalOr"},
                                       {"MAXIMUM", "Maximum"},
                                       {"MINIMUM", "Minimum"},
                                       {"NOT_EQUAL", "NotEqual"},
                                       {"POW", "Pow"},
                                       {"RIGHT_SHIFT", "RightShift"},
                                       {"SQUARED_DIFFERENCE", "SquaredDifference"},
                                       {"STABLEHLO_ADD", "AddV2"},
                                       {"STABLEHLO_MAXIMUM", "Maximum"},
                                       {"STABLEHLO_MINIMUM", "Minimum"},
                                       {"STABLEHLO_MULTIPLY", "Mul"}}) {
    ops.AddSame(name, 2, own);
  }
  ops.Add("ADD", 2, [](Operator& op) { return op.Activated(op[0] + op[1]); });
  ops.Add("SUB", 2, [](Operator& op) { return op.Activated(op[0] - op[1]); });
  ops.Add("MUL", 2, [](Operator& op) { return op.Activated(op[0] * op[1]); });
  ops.Add("DIV", 2, [](Operator& op) { return op.Activated(op[0] / op[1]); });
  ops.Add("RELU_N1_TO_1", 1, [](Operator& op) { return Clip(op[0], -1, 1); });
  ops.Add("RELU_0_TO_1", 1, [](Operator& op) { return Clip(op[0], 0, 1); });
  ops.Add("HARD_SWISH", 1, [](Operator& op) { return HardSwish(op[0]); });
  ops.Add("GELU", 1, [](Operator& op) { return Gelu(op[0], op.Flag("approximate")); });
  ops.AddSame("LEAKY_RELU", 1, "LeakyRelu",
              [](Operator& op) { return AttrMap{{"alpha", op.Float("alpha")}}; });
  ops.Add("PRELU", 2, [](Operator& op) {
    const Value x = op[0];
    return Select(x < 0, x * op[1], x);
  });
  ops.Add("SOFTMAX", 1, [](Operator& op) { return Softmax(op[0] * op.Float("beta")); });
  ops.AddSame("BUCKETIZE", 1, "Bucketize", [](Operator& op) { return op.node->attrs; });
}

void AddReductions(OpTable& ops) {
  for (const auto& [name, own] : Pairs{{"SUM", "Sum"},
                                       {"MEAN", "Mean"},
                                       {"REDUCE_PROD", "Prod"},
                                       {"REDUCE_MAX", "Max"},
                                       {"REDUCE_MIN", "Min"},
                                       {"REDUCE_ALL", "All"},
                                       {"REDUCE_ANY", "Any"}}) {
    ops.AddSame(name, 2, own,
                [](Operator& op) { return AttrMap{{"keep_dims", op.Flag("keep_dims")}}; });
  }
  for (const auto& [name, own] : Pairs{{"ARG_MAX", "ArgMax"}, {"ARG_MIN", "ArgMin"}}) {
    ops.AddSame(name, 2, own,
                [](Operator& op) { return AttrMap{{"output_type", op.Result().dtype}}; })
        .Moves();
  }
  ops.AddSame("CUMSUM", 2, "Cumsum", [](Operator& op) {
    return AttrMap{{"exclusive", op.Flag("exclusive")}, {"reverse", op.Flag("reverse")}};
  });
  ops.AddSame("SEGMENT_SUM", 2, "SegmentSum");
  for (const auto& [name, own] : Pairs{{"UNSORTED_SEGMENT_SUM", "UnsortedSegmentSum"},
                                       {"UNSORTED_SEGMENT_PROD", "UnsortedSegmentProd"},
                                       {"UNSORTED_SEGMENT_MAX", "UnsortedSegmentMax"},
                                       {"UNSORTED_SEGMENT_MIN", "UnsortedSegmentMin"}}) {
    ops.AddSame(name, 3, own);
  }
}

void AddConversions(OpTable& ops) {
  ops.Add("QUANTIZE", 1, [](Operator& op) { return op.Real(0); });
  ops.Add("DEQUANTIZE", 1, [](Operator& op) { return Cast(op.Real(0), op.Result().dtype); });
  // Sparse weights are written out when the file is read.
  ops.Add("DENSIFY", 1, [](Operator& op) { return op[0]; }).Moves();
  ops.Add("CAST", 1, [](Operator& op) { return Cast(op[0], op.Result().dtype); }).Moves();
  ops.AddSame("BITCAST", 1, "Bitcast",
              [](Operator& op) { return AttrMap{{"type", op.Result().dtype}}; })
      .Moves();
  ops.AddSame("FAKE_QUANT", 1, "FakeQuantWithMinMaxArgs", [](Operator& op) {
    return AttrMap{{"min", op.Float("min")},
                   {"max", op.Float("max")},
                   {"num_bits", op.Int("num_bits")},
                   {"narrow_range", op.Flag("narrow_range")}};
  });
  for (const auto& [name, own] :
       Pairs{{"REAL", "Real"}, {"IMAG", "Imag"}, {"COMPLEX_ABS", "ComplexAbs"}})
    ops.AddSame(name, 1, own, [](Operator& op) { return AttrMap{{"Tout", op.Result().dtype}}; });
  ops.AddSame("RFFT2D", 2, "RFFT2D");
}

void AddRandom(OpTable& ops) {
  for (const auto& [name, own] : Pairs{{"RANDOM_UNIFORM", "RandomUniform"},
                                       {"RANDOM_STANDARD_NORMAL", "RandomStandardNormal"}}) {
    ops.AddSame(name, 1, own, [](Operator& op) {
      return AttrMap{
          {"dtype", op.Result().dtype}, {"seed", op.Int("seed")}, {"seed2", op.Int("seed2")}};
    });
  }
  ops.AddSame("MULTINOMIAL", 2, "Multinomial", [](Operator& op) {
    return AttrMap{
        {"output_dtype", op.Result().dtype}, {"seed", op.Int("seed")}, {"seed2", op.Int("seed2")}};
  });
}

}  // namespace

void AddArithmeticOps(OpTable& ops) {
  AddElementwise(ops);
  AddReductions(ops);
  AddConversions(ops);
  AddRandom(ops);
}

}  // namespace tracefuse::tflite
