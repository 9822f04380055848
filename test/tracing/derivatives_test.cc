// Forward mode, Jacobians and custom derivatives in C++. test/python has each op's, and more.
#include "test/tracing/values.h"

namespace tracefuse::testing {
namespace {

Value Pair(float a, float b) { return ToValue(Tensor::Of<float>({2}, {a, b})); }

// (a, b) gives (a * a * b, b).
Value Curve(const Value& x) {
  return Stack({Square(Index(x, {0})) * Index(x, {1}), Index(x, {1})});
}

TEST(Derivatives, ALinearizationServesBothModes) {
  const Linearization linear(Curve, {Pair(3, 2)});
  Expect(linear.results()[0], {18, 2});
  Expect(linear.Jvp({Pair(1, 0)})[0], {12, 0});
  Expect(linear.Vjp({Pair(1, 0)})[0], {12, 9});
  Expect(Jvp(Curve, {Pair(3, 2)}, {Pair(0, 1)})[1], {9, 1});
  Expect(Vjp(Curve, {Pair(3, 2)}, {Pair(0, 1)})[1], {0, 1});
}

TEST(Derivatives, ATangentOfAnotherTypeIsRefused) {
  const Value tangent = Jvp(Curve, {Pair(3, 2)}, {Scalar(1, DType::kFloat32)})[1];
  EXPECT_EQ(ErrorOf(tangent), "tangent 0 must be float32[2], but is float32[]");
}

TEST(Derivatives, JacobiansHaveTheResultsAxesFirst) {
  for (const Function& jacobian : {JacFwd(Curve), JacRev(Curve), Jit(JacFwd(Rematerialize(Curve)))})
    Expect(jacobian(Pair(3, 2)), {12, 9, 0, 1});
  Expect(Jit(Hessian(Curve))(Pair(3, 2)), {4, 6, 6, 0, 0, 0, 0, 0});
}

TEST(Derivatives, ACustomRuleOfEitherModeServesBoth) {
  const auto scale = [](const Value& x, const Value& slope) { return x * slope; };
  for (const Function& rounded : {CustomVjp([](Value x) { return Round(x); }, scale),
                                  CustomJvp([](Value x) { return Round(x); }, scale)}) {
    Expect(rounded(Pair(1.25, 3)), {1, 3});
    for (const Function& jacobian : {JacFwd(rounded), JacRev(rounded), Jit(JacFwd(rounded))})
      Expect(jacobian(Pair(1.25, 3)), {1.25, 0, 0, 3});
  }
}

TEST(Derivatives, ACompiledFunctionUnderATapeIsTracedOnce) {
  int traces = 0;
  const Function compiled = Jit([&](const Value& x) {
    ++traces;
    return Curve(x);
  });
  Expect(Grad(compiled)(Pair(3, 2)), {12, 10});
  Expect(Grad(Grad(compiled))(Pair(1, 2)), {6, 2});
  EXPECT_EQ(traces, 1);
}

}  // namespace
}  // namespace tracefuse::testing
