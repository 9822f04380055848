// Elementwise ops of several operands.
#include <algorithm>
#include <cmath>

#include "graph/ops/batching.h"
#include "graph/ops/complex.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

using enum Primitive;

// Float powers up to this one become products, which round about as well as pow().
constexpr int kMaxUnrolledPower = 4;

OpDefiner Binary(OpLibrary& ops, const char* name, const char* dtypes,
                 const char* arguments = "(x: T, y: T) -> z: T") {
  return ops.Define(name, std::string(arguments) + "; T: " + dtypes)
      .Shape(BroadcastShape)
      .Elementwise();
}

OpDefiner Comparison(OpLibrary& ops, const char* name, const char* dtypes) {
  return Binary(ops, name, dtypes, "(x: T, y: T) -> z: bool").NoGradient();
}

// The shape rule of an op that shapes are computed with: it also follows small known integers.
auto Following(std::optional<int64_t> (*function)(int64_t, int64_t)) {
  return [function](Op op) {
    Type type{.shape = BroadcastShape(op)};
    const Elements& a = op[0].type().elements;
    const Elements& b = op[1].type().elements;
    if (a.empty() || b.empty() || type.shape.rank() > 1 || !type.shape.is_static()) return type;
    type.elements.resize(ElementCount(type.shape.dims()));
    const auto small = [](std::optional<int64_t> n) { return n && *n == static_cast<int32_t>(*n); };
    for (size_t i = 0; i < type.elements.size(); ++i) {
      const std::optional<int64_t> x = a[i % a.size()];
      const std::optional<int64_t> y = b[i % b.size()];
      if (small(x) && small(y) && small(function(*x, *y))) type.elements[i] = function(*x, *y);
    }
    return type;
  };
}

Decomposition PartByPart(Primitive primitive) {
  return [primitive](Op op) -> Values {
    if (!IsComplex(op.dtype())) return {prim::Elementwise(primitive, op.inputs)};
    const Value real = prim::Elementwise(primitive, {Real(op[0]), Real(op[1])});
    return {Complex(real, prim::Elementwise(primitive, {Imag(op[0]), Imag(op[1])}))};
  };
}

Value Multiply(Op op) {
  return IsComplex(op.dtype()) ? complex::Product(op[0], op[1])
                               : prim::Elementwise(kMul, op.inputs);
}

void CheckDivisor(const Value& y) {
  if (!IsInteger(y.dtype()) || UniformValue(y).value_or(0) != 0) return;
  if (y.constant() != nullptr && std::ranges::count(y.constant()->ToInts(), 0) == 0) return;
  prim::Check(ReduceAll(NotEqual(y, 0), Combiner::kMin), Scalar(0, DType::kInt64),
              "integer division by zero");
}

Value Divide(Op op) {
  CheckDivisor(op[1]);
  return IsComplex(op.dtype()) ? complex::Quotient(op[0], op[1])
                               : prim::Elementwise(kDiv, op.inputs);
}

Value Remainder(Op op) {
  CheckDivisor(op[1]);
  return prim::Elementwise(kRem, op.inputs);
}

// Whether rounding towards zero, which left `remainder`, differs from rounding down.
Value RoundedUp(const Value& remainder, const Value& y) {
  return NotEqual(remainder, 0) & NotEqual(remainder < 0, y < 0);
}

Value Truncate(const Value& x) { return Select(x < 0, Ceil(x), Floor(x)); }

Value PowerBySquaring(const Value& x, int64_t n) {
  if (n <= 1) return n == 0 ? OnesLike(x) : x;
  const Value square = Square(PowerBySquaring(x, n / 2));
  return n % 2 == 0 ? square : square * x;
}

Value Power(Op op) {
  const Value x = prim::Broadcast(op[0], op.dims());
  const Value& y = op[1];
  const double n = UniformValue(y).value_or(kNaN);
  if (IsComplex(x.dtype())) return complex::Power(x, y);
  if (IsFloat(x.dtype())) {
    if (std::abs(n) == 0.5)
      return Abs(n > 0 ? Sqrt(Select(IsInf(x), kInfinity, x))
                       : Rsqrt(Select(IsInf(x), kInfinity, x)));
    if (n != std::trunc(n) || std::abs(n) > kMaxUnrolledPower)
      return prim::Elementwise(kPow, {x, y});
    return PowerBySquaring(n < 0 ? 1 / x : x, std::lround(std::abs(n)));
  }
  if (n >= 0 && n <= INT32_MAX) return PowerBySquaring(x, std::lround(n));
  const Value least = ReduceAll(y, Combiner::kMin);
  prim::Check(least >= 0, least, "an integer cannot be raised to the negative power {}");
  Value result = OnesLike(x);
  Value square = x;
  for (int bit = 0; bit < 8 * SizeOf(y.dtype()); ++bit, square = Square(square)) {
    result = Select(NotEqual(y >> bit & 1, 0), result * square, result);
  }
  return result;
}

Values PowerGradient(Op op, Value z, Value dz) {
  const Value& x = op[0];
  const Value& y = op[1];
  const Value has_log = IsComplex(x.dtype()) ? NotEqual(x, 0) : x > 0;
  return {dz * y * Pow(x, Select(Equal(y, 0), 1, y - 1)), dz * z * Log(Select(has_log, x, 1))};
}

bool Broadcasts(Op op) {
  for (int i = 1; i <= std::min(op[0].rank(), op[1].rank()); ++i) {
    if (std::min(op[0].dim(-i), op[1].dim(-i)) >= 0 && op[0].dim(-i) != op[1].dim(-i) &&
        op[0].dim(-i) != 1 && op[1].dim(-i) != 1) {
      return false;
    }
  }
  return true;
}

Shape EqualityShape(Op op) {
  if (op.attrs.Bool("incompatible_shape_error")) return BroadcastShape(op);
  if (!op[0].shape().is_static() || !op[1].shape().is_static()) return {};
  return Broadcasts(op) ? BroadcastShape(op) : Shape::Scalar();
}

Value Equality(Op op, bool equal) {
  if (!Broadcasts(op)) return Scalar(equal ? 0 : 1, DType::kBool);
  if (!IsComplex(op[0].dtype())) return prim::Elementwise(equal ? kEqual : kNotEqual, op.inputs);
  const Value same = Equal(Real(op[0]), Real(op[1])) & Equal(Imag(op[0]), Imag(op[1]));
  return equal ? same : ~same;
}

Values Routed(const Value& first, const Value& dz) {
  return {Select(first, dz, 0), Select(first, 0, dz)};
}

void DefineArithmetic(OpLibrary& ops) {
  using Known = std::optional<int64_t>;
  for (const char* name : {"AddV2", "Add"}) {
    Binary(ops, name, "number")
        .Shape(Following([](int64_t a, int64_t b) -> Known { return a + b; }))
        .Lower(PartByPart(kAdd))
        .Gradient([](Op, Value, Value dz) { return Values{dz, dz}; });
  }
  Binary(ops, "Sub", "number")
      .Shape(Following([](int64_t a, int64_t b) -> Known { return a - b; }))
      .Lower(PartByPart(kSub))
      .Gradient([](Op, Value, Value dz) { return Values{dz, -dz}; });
  Binary(ops, "Mul", "number")
      .Shape(Following([](int64_t a, int64_t b) -> Known { return a * b; }))
      .Lower(Multiply)
      .Gradient([](Op op, Value, Value dz) { return Values{dz * op[1], dz * op[0]}; });
  for (const char* name : {"RealDiv", "Div"}) {
    Binary(ops, name, "number").Lower(Divide).Gradient([](Op op, Value z, Value dz) {
      const Value dx = dz / op[1];
      return Values{dx, -dx * z};
    });
  }
  Binary(ops, "TruncateDiv", "real").NoGradient().Lower([](Op op) {
    return IsFloat(op.dtype()) ? Truncate(Divide(op)) : Divide(op);
  });
  Binary(ops, "FloorDiv", "real")
      .Shape(
          Following([](int64_t a, int64_t b) { return a >= 0 && b > 0 ? Known(a / b) : Known(); }))
      .NoGradient()
      .Lower([](Op op) {
        const Value quotient = Divide(op);
        if (IsFloat(op.dtype())) return Floor(quotient);
        return quotient - Cast(RoundedUp(op[0] - quotient * op[1], op[1]), op.dtype());
      });
  for (const char* name : {"Mod", "TruncateMod"}) {
    Binary(ops, name, "real").Lower(Remainder).Gradient([](Op op, Value, Value dz) {
      return Values{dz, -dz * Truncate(op[0] / op[1])};
    });
  }
  Binary(ops, "FloorMod", "real")
      .Lower([](Op op) {
        const Value remainder = Remainder(op);
        return Select(RoundedUp(remainder, op[1]), remainder + op[1], remainder);
      })
      .Gradient([](Op op, Value, Value dz) { return Values{dz, -dz * FloorDiv(op[0], op[1])}; });
  Binary(ops, "Maximum", "real").Lower(As(kMax)).Gradient([](Op op, Value, Value dz) {
    return Routed(op[0] >= op[1], dz);
  });
  Binary(ops, "Minimum", "real").Lower(As(kMin)).Gradient([](Op op, Value, Value dz) {
    return Routed(op[0] <= op[1], dz);
  });
  Binary(ops, "Pow", "number").InFloat32().Lower(Power).Gradient(PowerGradient);
  Binary(ops, "Atan2", "floating", "(y: T, x: T) -> z: T")
      .Lower(As(kAtan2))
      .Gradient([](Op op, Value, Value dz) {
        const Value scale = dz / (Square(op[0]) + Square(op[1]));
        return Values{scale * op[1], -scale * op[0]};
      });
  // Not marked elementwise: for complex numbers it is not holomorphic, as autodiff would assume.
  ops.Define("SquaredDifference(x: T, y: T) -> z: T; T: number")
      .VariableDims()
      .Shape(BroadcastShape)
      .Lower([](Op op) {
        const Value difference = op[0] - op[1];
        return difference * Conj(difference);
      })
      .Gradient([](Op op, Value, Value dz) {
        const Value dx = Cast(Real(dz), dz.dtype()) * 2 * (op[0] - op[1]);
        return Values{Unbroadcast(dx, op[0]), -Unbroadcast(dx, op[1])};
      });
  const OpDefiner add_n =
      ops.Define("AddN(inputs: N*T) -> sum: T; T: number")
          .Shape(CommonShape)
          .InFloat32()
          .Lower([](Op op) {
            Value sum;
            for (const Value& term : op.inputs) sum = sum ? sum + term : term;
            return sum;
          })
          .Gradient([](Op op, Value, Value dz) { return Values(op.inputs.size(), dz); })
          .Batch(batching::Leading(0))
          .VariableDims();
  ops.Define("AccumulateNV2(inputs: N*T) -> sum: T; T: number, shape: shape").Like(add_n);
}

Value TimesUnlessZero(const Value& x, const Value& y) {
  return Select(Equal(x, 0), 0, IsComplex(x.dtype()) ? complex::CarefulProduct(x, y) : x * y);
}

// The slope along x of x * f(y), which a zero x does not change. Only at f's pole is there none.
Value SlopeOffPole(Op op, double pole, const Value& slope) {
  return Select(Equal(op[0], 0) & Equal(op[1], pole), 0, slope);
}

// Products and quotients in which a zero wins over a NaN or an infinity.
void DefineGuardedArithmetic(OpLibrary& ops) {
  Binary(ops, "MulNoNan", "inexact")
      .Lower([](Op op) { return Select(Equal(op[1], 0), 0, op[0] * op[1]); })
      .Gradient([](Op op, Value, Value dz) {
        return Values{Call("MulNoNan", {dz, op[1]}), Call("MulNoNan", {op[0], dz})};
      });
  Binary(ops, "DivNoNan", "inexact")
      .Lower([](Op op) { return Select(Equal(op[1], 0), 0, op[0] / op[1]); })
      .Gradient([](Op op, Value z, Value dz) {
        return Values{DivNoNan(dz, op[1]), -dz * DivNoNan(z, op[1])};
      });
  Binary(ops, "Xdivy", "inexact")
      .Lower([](Op op) { return Select(Equal(op[0], 0), 0, op[0] / op[1]); })
      .Gradient([](Op op, Value z, Value dz) {
        return Values{SlopeOffPole(op, 0, dz / op[1]), -dz * Call("Xdivy", {z, op[1]})};
      });
  Binary(ops, "Xlogy", "inexact")
      .InFloat32()
      .Lower([](Op op) { return TimesUnlessZero(op[0], Log(op[1])); })
      .Gradient([](Op op, Value, Value dz) {
        return Values{SlopeOffPole(op, 0, dz * Log(op[1])), dz * Call("Xdivy", {op[0], op[1]})};
      });
  Binary(ops, "Xlog1py", "inexact")
      .InFloat32()
      .Lower([](Op op) { return TimesUnlessZero(op[0], Log1p(op[1])); })
      .Gradient([](Op op, Value, Value dz) {
        return Values{SlopeOffPole(op, -1, dz * Log1p(op[1])),
                      dz * Call("Xdivy", {op[0], op[1] + 1})};
      });
}

void DefineLogic(OpLibrary& ops) {
  const char* any = "numeric, incompatible_shape_error = true";
  Comparison(ops, "Equal", any).Shape(EqualityShape).Lower([](Op op) {
    return Equality(op, true);
  });
  Comparison(ops, "NotEqual", any).Shape(EqualityShape).Lower([](Op op) {
    return Equality(op, false);
  });
  Comparison(ops, "Less", "real").Lower(As(kLess));
  Comparison(ops, "LessEqual", "real").Lower(As(kLessEqual));
  Comparison(ops, "Greater", "real").Lower([](Op op) { return op[1] < op[0]; });
  Comparison(ops, "GreaterEqual", "real").Lower([](Op op) { return op[1] <= op[0]; });
  Comparison(ops, "ApproximateEqual", "floating, tolerance = 1e-5").Lower([](Op op) {
    return Abs(op[0] - op[1]) < op.attrs.Float("tolerance");
  });
  for (const auto& [name, primitive] : {std::pair("LogicalAnd", kAnd), {"LogicalOr", kOr}}) {
    ops.Define(name, "(x: bool, y: bool) -> z: bool")
        .Shape(BroadcastShape)
        .Elementwise()
        .NoGradient()
        .Lower(As(primitive));
  }
  for (const auto& [name, primitive] : {std::pair("BitwiseAnd", kAnd),
                                        {"BitwiseOr", kOr},
                                        {"BitwiseXor", kXor},
                                        {"LeftShift", kShiftLeft},
                                        {"RightShift", kShiftRight}}) {
    Binary(ops, name, "integer").NoGradient().Lower(As(primitive));
  }
}

// The first version's condition is a scalar, has the operands' shape, or picks whole rows.
Value RowCondition(Op op) {
  if (op[0].rank() != 1 || NeedRank(op[1]) <= 1) return op[0];
  return Reshape(op[0], With(Dims(op[1].rank(), 1), 0, op[0].dim(0)));
}

void DefineSelection(OpLibrary& ops) {
  const char* signature = "(condition: bool, t: T, e: T) -> output: T; T: numeric";
  ops.Define("SelectV2", signature)
      .Shape(BroadcastShape)
      .Elementwise()
      .Lower(As(kSelect))
      .Gradient([](Op op, Value, Value dz) {
        return Values{{}, Select(op[0], dz, 0), Select(op[0], 0, dz)};
      });
  ops.Define("Select", signature)
      .Shape([](Op op) {
        const Shape shape = MergeShapes(op[1].shape(), op[2].shape());
        if (op[0].rank() == 1 && HasRankAtLeast(op[1], 1))
          MergeDims(op[0].dim(0), shape.dim(0), "the numbers of rows");
        return op[0].rank() > 1 ? MergeShapes(shape, op[0].shape()) : shape;
      })
      .Lower([](Op op) { return Select(RowCondition(op), op[1], op[2]); })
      .Gradient([](Op op, Value, Value dz) {
        return Values{{}, Select(RowCondition(op), dz, 0), Select(RowCondition(op), 0, dz)};
      })
      .Batch(batching::Decomposed([](const Node& node) {
        return batching::RowsAre(node, {0, 1, 2}) ||
               (batching::RowsAre(node, {1, 2}) && node.input(0).rank() == 0);
      }))
      .VariableDims();
  ops.Define("ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T; T: real")
      .Shape(BroadcastShape)
      .Elementwise()
      .Lower([](Op op) { return Clip(op[0], op[1], op[2]); })
      .Gradient([](Op op, Value, Value dz) {
        const Value below = op[0] < op[1];
        const Value above = op[0] > op[2];
        return Values{Select(below | above, 0, dz), Select(below, dz, 0), Select(above, dz, 0)};
      });
}

}  // namespace

void RegisterBinaryOps(OpLibrary& ops) {
  DefineArithmetic(ops);
  DefineGuardedArithmetic(ops);
  DefineLogic(ops);
  DefineSelection(ops);
}

}  // namespace tracefuse
