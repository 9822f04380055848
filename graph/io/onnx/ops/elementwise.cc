// ONNX's arithmetic, logic, activations and casts.
#include "absl/strings/ascii.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

Value Leaky(const Value& x, const Input& slope) { return Select(x < 0, x * slope, x); }
Value ScaledElu(const Value& x, float alpha) { return Select(x < 0, Expm1(x) * alpha, x); }
Value HardSigmoid(const Value& x, float alpha, float beta) { return Clip(x * alpha + beta, 0, 1); }
Value Swish(const Value& x, float alpha) { return x * Sigmoid(alpha == 1 ? x : x * alpha); }
Value GeluOf(const Operator& op) {
  return Gelu(op[0], op.Choice("approximate", {"none", "tanh"}) == "tanh");
}

// The operands may differ in type, and the result has the base's.
Value Power(Operator& op) {
  const DType base = op[0].dtype();
  if (base == op[1].dtype() || (IsInteger(base) && IsInteger(op[1].dtype())))
    return Pow(op[0], Cast(op[1], base));
  const DType common = base == kFloat32 && op[1].dtype() != kFloat64 ? kFloat32 : kFloat64;
  return Cast(Pow(Cast(op[0], common), Cast(op[1], common)), base);
}

// A count that is out of range shifts every bit out.
Value Shift(Operator& op) {
  const Value x = op[0];
  const Value fits = (op[1] >= 0) & (op[1] < 8 * SizeOf(x.dtype()));
  Require(op.Has("direction"), "it lacks the attribute 'direction'");
  if (op.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT") return Select(fits, x << op[1], 0);
  return Select(fits, x >> op[1],
                Select(x < 0, Scalar(IsSigned(x.dtype()) ? -1 : 0, x.dtype()), 0));
}

Value Clipped(Operator& op) {
  Value x = op[0];
  if (op.Has("min")) x = Maximum(x, op.Float("min"));
  if (op[1]) x = Maximum(x, AsScalar(op[1]));
  if (op.Has("max")) x = Minimum(x, op.Float("max"));
  return op[2] ? Minimum(x, AsScalar(op[2])) : x;
}

Value Combined(const char* name, const Values& operands) {
  Value result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) result = Call(name, {result, operands[i]});
  return result;
}

Values Dropout(Operator& op) {
  const auto is_zero = [](const Value& x) { return x.constant() && UniformValue(x) == 0; };
  if (op[2] && !is_zero(op[2]) && !is_zero(op[1]))
    AssertThat(~op[2], "dropout in training mode is not supported");
  const Value kept = OnesLike(op[0]);
  return {op[0], op.opset < 10 ? kept : Cast(kept, kBool)};
}

void AddArithmetic(OpTable& ops) {
  const auto same = [&](const std::string& name, const char* inputs,
                        std::string own) -> Translation& {
    return ops.AddClosure(name + inputs,
                          [own](Operator& op) { return ApplyMulti(own, op.inputs); });
  };
  for (const char* name :
       {"Abs", "Acos", "Acosh",    "Asin",     "Asinh", "Atan", "Atanh",      "Cos",  "Cosh",
        "Erf", "Exp",  "Expm1",    "Log",      "Log1p", "Neg",  "Reciprocal", "Relu", "Sigmoid",
        "Sin", "Sinh", "Softplus", "Softsign", "Sqrt",  "Tan",  "Tanh"}) {
    same(name, "(X)", name).InFloat32();
  }
  for (const char* name : {"Ceil", "Floor", "Round", "Sign"}) same(name, "(X)", name);
  for (const char* name : {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Greater", "Less"})
    same(name, "(A B)", name);
  same("Add", "(A B)", "AddV2").InFloat32();
  same("Mul", "(A B)", "Mul").InFloat32();
  same("Sub", "(A B)", "Sub").InFloat32();
  same("And", "(A B)", "LogicalAnd");
  same("BitwiseNot", "(X)", "Invert");
  same("GreaterOrEqual", "(A B)", "GreaterEqual");
  same("IsNaN", "(X)", "IsNan");
  same("LessOrEqual", "(A B)", "LessEqual");
  same("Not", "(X)", "LogicalNot");
  same("Or", "(A B)", "LogicalOr");
  same("Where", "(condition X Y)", "SelectV2");
  same("Xor", "(A B)", "NotEqual");
  ops.Add("Div(A B)", [](Operator& op) { return op[0] / op[1]; }).InFloat32();
  ops.Add("Mod(A B) fmod",
          [](Operator& op) { return op.Flag("fmod") ? op[0] % op[1] : FloorMod(op[0], op[1]); });
  ops.Add("Pow(X Y)", Power).InFloat32();
  ops.Add("BitShift(X Y) direction", Shift);
  ops.Add("IsInf(X) detect_negative detect_positive", [](Operator& op) {
    return IsInf(op[0]) &
           Select(op[0] < 0, op.Flag("detect_negative", true), op.Flag("detect_positive", true));
  });
  ops.Add("Clip(input min? max?) min max", Clipped);
  ops.Add("Max(data*)", [](Operator& op) { return Combined("Maximum", op.inputs); });
  ops.Add("Min(data*)", [](Operator& op) { return Combined("Minimum", op.inputs); });
  ops.Add("Sum(data*)", [](Operator& op) { return Combined("AddV2", op.inputs); }).InFloat32();
  ops.Add("Mean(data*)",
          [](Operator& op) { return Combined("AddV2", op.inputs) / op.inputs.size(); })
      .InFloat32();
  ops.Add("com.microsoft.BiasAdd(X bias skip)", [](Operator& op) { return op[0] + op[1] + op[2]; });
}

void AddActivations(OpTable& ops) {
  const auto add = [&](const char* signature, Value (*rule)(Operator&)) {
    ops.Add(signature, rule).InFloat32();
  };
  add("Celu(X) alpha", [](Operator& op) {
    const float alpha = op.Float("alpha", 1);
    return Select(op[0] < 0, Expm1(op[0] / alpha) * alpha, op[0]);
  });
  add("Elu(X) alpha", [](Operator& op) { return ScaledElu(op[0], op.Float("alpha", 1)); });
  add("Selu(X) alpha gamma", [](Operator& op) {
    return ScaledElu(op[0], op.Float("alpha", 1.67326319F)) * op.Float("gamma", 1.05070102F);
  });
  add("Gelu(X) approximate", [](Operator& op) { return GeluOf(op); });
  add("GeGLU(A B) approximate", [](Operator& op) { return GeluOf(op) * op[1]; });
  add("HardSigmoid(X) alpha beta", [](Operator& op) {
    return HardSigmoid(op[0], op.Float("alpha", 0.2F), op.Float("beta", 0.5F));
  });
  add("HardSwish(X)", [](Operator& op) { return HardSwish(op[0]); });
  add("LeakyRelu(X) alpha", [](Operator& op) { return Leaky(op[0], op.Float("alpha", 0.01F)); });
  add("PRelu(X slope)", [](Operator& op) { return Leaky(op[0], op[1]); });
  add("Mish(X)", [](Operator& op) { return op[0] * Tanh(Softplus(op[0])); });
  add("Shrink(input) bias lambd", [](Operator& op) {
    const Value x = IsFloat(op[0].dtype()) ? op[0] : Cast(op[0], kFloat64);
    const float bias = op.Float("bias", 0);
    const float limit = op.Float("lambd", 0.5F);
    return Cast(Select(x < -limit, x + bias, Select(x > limit, x - bias, 0)), op[0].dtype());
  });
  add("Swish(X) alpha", [](Operator& op) { return Swish(op[0], op.Float("alpha", 1)); });
  add("SwiGLU(A B) alpha", [](Operator& op) { return Swish(op[0], op.Float("alpha", 1)) * op[1]; });
  add("ThresholdedRelu(X) alpha",
      [](Operator& op) { return Select(op[0] > op.Float("alpha", 1), op[0], 0); });

  add("com.microsoft.Gelu(X)", [](Operator& op) { return Gelu(op[0]); });
  add("com.microsoft.BiasGelu(A B)", [](Operator& op) { return Gelu(op[0] + op[1]); });
  add("com.microsoft.FastGelu(X bias?)",
      [](Operator& op) { return Gelu(PlusAny(op[0], op[1]), /*by_tanh=*/true); });
  add("com.microsoft.QuickGelu(X) alpha",
      [](Operator& op) { return Swish(op[0], op.Float("alpha", 1.702F)); });
  add("com.microsoft.BiasSplitGelu(X bias)", [](Operator& op) {
    const Values halves = Parts(op[0] + op[1], -1, 2);
    return halves[0] * Gelu(halves[1]);
  });
}

// `saturate` and `round_mode` only concern the 8-bit floats, which are refused.
void AddCasts(OpTable& ops) {
  ops.Add("Cast(input) to saturate round_mode", [](Operator& op) {
    op.narrow_result.emplace();
    // A cast to a 16-bit float rounds, even if its input has that type in name only.
    return Cast(Widened(op[0]), op.Type("to"));
  });
  ops.Add("CastLike(input target_type) saturate round_mode", [](Operator& op) {
    Require(op.operands[1].bits == 0, "it cannot make integers of ", op.operands[1].bits, " bits");
    op.narrow_result.emplace();
    return Cast(op[0], op[1].dtype());
  });
  ops.Add("BitCast(input) to", [](Operator& op) {
    const DType to = op.Type("to");
    Require(SizeOf(to) == SizeOf(op[0].dtype()) && op.operands[0].bits == 0, "the input and ", to,
            " differ in size");
    const auto numeric = [](DType dtype) { return dtype == kBool ? kUInt8 : dtype; };
    return Cast(Call("Bitcast", {Cast(op[0], numeric(op[0].dtype()))}, {{"type", numeric(to)}}),
                to);
  });
  ops.Add("Identity(input?)", [](Operator& op) { return op[0]; });
  ops.Add("Dropout(data ratio? training_mode?) ratio seed", Dropout);
}

}  // namespace

std::function<Value(const Value&)> Activation(const std::string& name, std::vector<float>& alphas,
                                              std::vector<float>& betas) {
  const auto take = [](std::vector<float>& list, float fallback) {
    if (list.empty()) return fallback;
    const float first = list.front();
    list.erase(list.begin());
    return first;
  };
  const auto with = [&](float alpha, std::optional<float> beta,
                        Value (*function)(const Value&, float, float)) {
    return [function, a = take(alphas, alpha), b = beta ? take(betas, *beta) : 0](const Value& x) {
      return function(x, a, b);
    };
  };
  const std::string kind = absl::AsciiStrToLower(name);
  for (const char* plain : {"Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"}) {
    if (kind == absl::AsciiStrToLower(plain))
      return [plain](const Value& x) { return Call(plain, {x}); };
  }
  using X = const Value&;
  if (kind == "hardswish") return HardSwish;
  if (kind == "affine") return with(1, 0, [](X x, float a, float b) { return x * a + b; });
  if (kind == "clip") return with(0, 0, [](X x, float a, float b) { return Clip(x, a, b); });
  if (kind == "elu") return with(1, {}, [](X x, float a, float) { return ScaledElu(x, a); });
  if (kind == "hardsigmoid") return with(0.2F, 0.5F, HardSigmoid);
  if (kind == "leakyrelu") return with(0.01F, {}, [](X x, float a, float) { return Leaky(x, a); });
  if (kind == "scaledtanh")
    return with(1, 1, [](X x, float a, float b) { return Tanh(x * b) * a; });
  Require(kind == "thresholdedrelu", "the activation '", name, "' is not supported");
  return with(1, {}, [](X x, float a, float) { return Select(x > a, x, 0); });
}

void AddElementwiseOps(OpTable& ops) {
  AddArithmetic(ops);
  AddActivations(ops);
  AddCasts(ops);
}

}  // namespace tracefuse::onnx
