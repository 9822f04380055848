// Elementwise ops of one operand, activations, and the ops that compute their gradients.
#include <numbers>

#include "graph/ops/complex.h"
#include "graph/ops/rules.h"
#include "graph/primitives/narrow_forms.h"

namespace tracefuse {
namespace {

using enum Primitive;
using complex::OverI;
using complex::TimesI;

constexpr double kSeluScale = 1.0507009873554804934193349852946;
constexpr double kSeluScaleAlpha = 1.7580993408473768599402175208123;
// From here on, sqrt(x * x + 1) rounds to x even in float64.
constexpr double kHuge = 1e8;

OpDefiner Unary(OpLibrary& ops, const char* name, const char* dtypes,
                const char* arguments = "(x: T) -> y: T") {
  return ops.Define(name, std::string(arguments) + "; T: " + dtypes).Shape(SameShape).Elementwise();
}

OpDefiner Activation(OpLibrary& ops, const char* name, const char* dtypes) {
  return Unary(ops, name, dtypes, "(features: T) -> activations: T");
}

OpDefiner Derivative(OpLibrary& ops, const char* name, const char* signature) {
  return ops.Define(name, signature)
      .Shape(BroadcastShape)
      .Elementwise()
      .InFloat32()
      .Gradient(ByDecomposition);
}

// One primitive for real numbers, and a formula for complex ones.
Decomposition AsOr(Primitive primitive, Value (*formula)(const Value& z)) {
  return [=](Op op) {
    return Values{IsComplex(op[0].dtype()) ? formula(op[0])
                                           : prim::Elementwise(primitive, {op[0]})};
  };
}

Value WithSignOf(const Value& x, const Value& magnitude) {
  return Select(x < 0, -magnitude, Select(Equal(x, 0), x, magnitude));
}

// exp(|x|) / 2, which is finite for a little longer than exp(|x|).
Value HalfExp(const Value& x) {
  const Value root = Exp(Abs(x) * 0.5);
  return root * 0.5 * root;
}

template <Primitive kPrimitive>
Value Rounding(Op op) {
  if (!op.attrs.Bool(prim::kQuantizesAttr)) return prim::Elementwise(kPrimitive, {op[0]});
  return Call(Cat("prim.", prim::Name(kPrimitive)), {op[0]}, {{prim::kQuantizesAttr, true}});
}

void DefineArithmetic(OpLibrary& ops) {
  Unary(ops, "Neg", "number")
      .Lower(AsOr(kNeg, [](const Value& z) { return Complex(-Real(z), -Imag(z)); }))
      .Gradient([](Op, Value, Value dy) { return -dy; });
  Unary(ops, "Abs", "real").Lower(As(kAbs)).Gradient([](Op op, Value, Value dy) {
    return dy * Sign(op[0]);
  });
  Unary(ops, "Sign", "number").NoGradient().Lower([](Op op) {
    const Value& x = op[0];
    if (IsComplex(x.dtype())) return complex::Direction(x);
    return Select(x > 0, 1, Select(x < 0, -1, x));
  });
  Unary(ops, "Floor", "floating").NoGradient().Lower(Rounding<kFloor>);
  Unary(ops, "Ceil", "floating").NoGradient().Lower(As(kCeil));
  Unary(ops, "Rint", "floating").NoGradient().Lower(Rounding<kRound>);
  Unary(ops, "Round", "real").NoGradient().Lower([](Op op) {
    return IsFloat(op.dtype()) ? Call("Rint", {op[0]}) : op[0];
  });
  Unary(ops, "Square", "number")
      .Lower([](Op op) { return op[0] * op[0]; })
      .Gradient([](Op op, Value, Value dy) { return dy * (op[0] * 2); });
  for (const char* name : {"Reciprocal", "Inv"}) {
    Unary(ops, name, "number")
        .Lower([](Op op) { return 1 / op[0]; })
        .Gradient([](Op, Value y, Value dy) { return -dy * Square(y); });
  }
  Unary(ops, "Sqrt", "inexact")
      .Lower(AsOr(kSqrt, complex::SquareRoot))
      .Gradient([](Op, Value y, Value dy) { return dy * 0.5 / y; });
  Unary(ops, "Rsqrt", "inexact")
      .Lower(AsOr(kRsqrt, [](const Value& z) { return 1 / Sqrt(z); }))
      .Gradient([](Op, Value y, Value dy) { return dy * -0.5 * y * Square(y); });

  const char* predicate = "(x: T) -> y: bool";
  Unary(ops, "IsNan", "floating", predicate).NoGradient().Lower([](Op op) {
    return NotEqual(op[0], op[0]);
  });
  Unary(ops, "IsInf", "floating", predicate).NoGradient().Lower([](Op op) {
    return Equal(Abs(op[0]), kInfinity);
  });
  Unary(ops, "IsFinite", "floating", predicate).NoGradient().Lower([](Op op) {
    return Abs(op[0]) < kInfinity;
  });
  ops.Define("LogicalNot(x: bool) -> y: bool")
      .Shape(SameShape)
      .Elementwise()
      .NoGradient()
      .Lower(As(kNot));
  Unary(ops, "Invert", "integer").NoGradient().Lower(As(kNot));
}

void DefineExponentials(OpLibrary& ops) {
  Unary(ops, "Exp", "inexact")
      .Lower(AsOr(kExp, complex::Exponential))
      .Gradient([](Op, Value y, Value dy) { return dy * y; });
  Unary(ops, "Expm1", "inexact")
      .Lower(AsOr(kExpm1, complex::ExponentialMinusOne))
      .Gradient([](Op op, Value, Value dy) { return dy * Exp(op[0]); });
  Unary(ops, "Log", "inexact")
      .Lower(AsOr(kLog, complex::Logarithm))
      .Gradient([](Op op, Value, Value dy) { return dy / op[0]; });
  Unary(ops, "Log1p", "inexact")
      .Lower(AsOr(kLog1p, complex::LogarithmOfOnePlus))
      .Gradient([](Op op, Value, Value dy) { return dy / (op[0] + 1); });
  Unary(ops, "Tanh", "inexact")
      .Lower(AsOr(kTanh, complex::HyperbolicTangent))
      .Gradient([](Op, Value y, Value dy) { return dy * (1 - Square(y)); });
  Unary(ops, "Sigmoid", "inexact")
      .Lower(AsOr(kLogistic, [](const Value& z) { return 1 / (1 + Exp(-z)); }))
      .Gradient([](Op, Value y, Value dy) { return dy * y * (1 - y); });
  Unary(ops, "Sinh", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        const Value& x = op[0];
        if (IsComplex(x.dtype())) return complex::HyperbolicSine(x);
        const Value t = Expm1(Abs(x));
        return WithSignOf(x, Select(Abs(x) < 20, (t + t / (t + 1)) * 0.5, HalfExp(x)));
      })
      .Gradient([](Op op, Value, Value dy) { return dy * Cosh(op[0]); });
  Unary(ops, "Cosh", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        const Value& x = op[0];
        if (IsComplex(x.dtype())) return complex::HyperbolicCosine(x);
        const Value half = HalfExp(x);
        return half + 0.25 / half;
      })
      .Gradient([](Op op, Value, Value dy) { return dy * Sinh(op[0]); });
  Unary(ops, "Asinh", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        if (IsComplex(op.dtype())) return OverI(complex::ArcSine(TimesI(op[0])));
        const Value a = Abs(op[0]);
        return WithSignOf(op[0], Select(a > kHuge, Log(a) + std::numbers::ln2,
                                        Log1p(a + a * a / (Sqrt(a * a + 1) + 1))));
      })
      .Gradient([](Op, Value y, Value dy) { return dy / Cosh(y); });
  Unary(ops, "Acosh", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        const Value& x = op[0];
        if (IsComplex(x.dtype())) return complex::HyperbolicArcCosine(x);
        const Value t = x - 1;
        return Select(x > kHuge, Log(x) + std::numbers::ln2, Log1p(t + Sqrt(t) * Sqrt(t + 2)));
      })
      .Gradient([](Op, Value y, Value dy) { return dy / Sinh(y); });
  Unary(ops, "Atanh", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        return IsComplex(op.dtype()) ? complex::HyperbolicArcTangent(op[0])
                                     : (Log1p(op[0]) - Log1p(-op[0])) * 0.5;
      })
      .Gradient([](Op op, Value, Value dy) { return dy / (1 - Square(op[0])); });
}

void DefineTrigonometry(OpLibrary& ops) {
  Unary(ops, "Sin", "inexact")
      .Lower(AsOr(kSin, [](const Value& z) { return OverI(Sinh(TimesI(z))); }))
      .Gradient([](Op op, Value, Value dy) { return dy * Cos(op[0]); });
  Unary(ops, "Cos", "inexact")
      .Lower(AsOr(kCos, [](const Value& z) { return Cosh(TimesI(z)); }))
      .Gradient([](Op op, Value, Value dy) { return -dy * Sin(op[0]); });
  Unary(ops, "Tan", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        return IsComplex(op.dtype()) ? OverI(Tanh(TimesI(op[0]))) : Sin(op[0]) / Cos(op[0]);
      })
      .Gradient([](Op, Value y, Value dy) { return dy * (Square(y) + 1); });
  Unary(ops, "Asin", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        const Value& x = op[0];
        return IsComplex(x.dtype()) ? complex::ArcSine(x) : Atan2(x, Sqrt((1 - x) * (1 + x)));
      })
      .Gradient([](Op op, Value, Value dy) { return dy * Rsqrt(1 - Square(op[0])); });
  Unary(ops, "Acos", "inexact")
      .InFloat32()
      .Lower([](Op op) {
        const Value& x = op[0];
        return IsComplex(x.dtype()) ? complex::ArcCosine(x) : Atan2(Sqrt((1 - x) * (1 + x)), x);
      })
      .Gradient([](Op op, Value, Value dy) { return -dy * Rsqrt(1 - Square(op[0])); });
  Unary(ops, "Atan", "inexact")
      .Lower([](Op op) {
        return IsComplex(op.dtype()) ? OverI(Atanh(TimesI(op[0]))) : Atan2(op[0], 1);
      })
      .Gradient([](Op op, Value, Value dy) { return dy / (Square(op[0]) + 1); });
}

void DefineActivations(OpLibrary& ops) {
  Activation(ops, "Relu", "real")
      .Lower([](Op op) { return Maximum(op[0], 0); })
      .Gradient([](Op, Value y, Value dy) { return Select(y > 0, dy, 0); });
  Activation(ops, "Relu6", "real")
      .Lower([](Op op) { return Minimum(Maximum(op[0], 0), 6); })
      .Gradient([](Op, Value y, Value dy) { return Select((y > 0) & (y < 6), dy, 0); });
  Activation(ops, "LeakyRelu", "floating, alpha = 0.2")
      .Lower([](Op op) { return Select(op[0] > 0, op[0], op[0] * op.attrs.Float("alpha")); })
      .Gradient([](Op op, Value, Value dy) {
        return Select(op[0] > 0, dy, dy * op.attrs.Float("alpha"));
      });
  Activation(ops, "Elu", "floating")
      .Lower([](Op op) { return Select(op[0] < 0, Expm1(op[0]), op[0]); })
      .Gradient([](Op, Value y, Value dy) { return Select(y < 0, dy * (y + 1), dy); });
  Activation(ops, "Selu", "floating")
      .InFloat32()
      .Lower([](Op op) {
        return Select(op[0] < 0, Expm1(op[0]) * kSeluScaleAlpha, op[0] * kSeluScale);
      })
      .Gradient([](Op, Value y, Value dy) {
        return dy * Select(y < 0, y + kSeluScaleAlpha, kSeluScale);
      });
  Activation(ops, "Softplus", "floating")
      .InFloat32()
      .Lower([](Op op) { return Maximum(op[0], 0) + Log1p(Exp(-Abs(op[0]))); })
      .Gradient([](Op op, Value, Value dy) { return dy * Sigmoid(op[0]); });
  Activation(ops, "Softsign", "floating")
      .InFloat32()
      .Lower([](Op op) { return op[0] / (Abs(op[0]) + 1); })
      .Gradient([](Op op, Value, Value dy) { return dy / Square(Abs(op[0]) + 1); });
}

void DefineDerivatives(OpLibrary& ops) {
  const char* of_result = "(y: T, dy: T) -> z: T; T: inexact";
  for (const char* name : {"ReciprocalGrad", "InvGrad"}) {
    Derivative(ops, name, of_result).Lower([](Op op) { return -op[1] * Square(Conj(op[0])); });
  }
  Derivative(ops, "SqrtGrad", of_result).Lower([](Op op) { return op[1] * 0.5 / Conj(op[0]); });
  Derivative(ops, "RsqrtGrad", of_result).Lower([](Op op) {
    return op[1] * -0.5 * Conj(op[0] * Square(op[0]));
  });
  Derivative(ops, "TanhGrad", of_result).Lower([](Op op) {
    return op[1] * (1 - Square(Conj(op[0])));
  });
  Derivative(ops, "SigmoidGrad", of_result).Lower([](Op op) {
    return op[1] * Conj(op[0]) * (1 - Conj(op[0]));
  });

  const char* of_features = "(gradients: T, features: T) -> backprops: T; T: real";
  Derivative(ops, "ReluGrad", of_features).Lower([](Op op) { return Select(op[1] > 0, op[0], 0); });
  Derivative(ops, "Relu6Grad", of_features).Lower([](Op op) {
    return Select((op[1] > 0) & (op[1] < 6), op[0], 0);
  });
  Derivative(ops, "SoftplusGrad", of_features).Lower([](Op op) { return op[0] * Sigmoid(op[1]); });
  Derivative(ops, "SoftsignGrad", of_features).Lower([](Op op) {
    return op[0] / Square(Abs(op[1]) + 1);
  });
  Derivative(ops, "LeakyReluGrad",
             "(gradients: T, features: T) -> backprops: T; T: floating, alpha = 0.2")
      .Lower([](Op op) { return Select(op[1] > 0, op[0], op[0] * op.attrs.Float("alpha")); });

  const char* of_outputs = "(gradients: T, outputs: T) -> backprops: T; T: floating";
  Derivative(ops, "EluGrad", of_outputs).Lower([](Op op) {
    return Select(op[1] < 0, op[0] * (op[1] + 1), op[0]);
  });
  Derivative(ops, "SeluGrad", of_outputs).Lower([](Op op) {
    return op[0] * Select(op[1] < 0, op[1] + kSeluScaleAlpha, kSeluScale);
  });
}

}  // namespace

void RegisterUnaryOps(OpLibrary& ops) {
  DefineArithmetic(ops);
  DefineExponentials(ops);
  DefineTrigonometry(ops);
  DefineActivations(ops);
  DefineDerivatives(ops);
}

}  // namespace tracefuse
