// The cofactors are det(a) times the transposed inverse. Gauss-Jordan elimination gives both, and
// its last pivot is a factor of the one and a divisor of the other, so it cancels without being
// divided by. With complete pivoting, an earlier pivot is zero only if every cofactor is.
#include "graph/ops/cofactors.h"

#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// Up to this many rows the steps are written out, since an eager loop is compiled for each call.
constexpr int64_t kMaxUnrolledRows = 4;

// The state of the elimination. No rows are swapped: kTaken marks where the pivots were.
enum Slot : uint8_t { kMatrix, kInverse, kTaken, kPivots, kStepsLeft };

Value Transposed(const Value& x) { return Einsum("...ij->...ji", {x}); }
Value Scaled(const Value& x, const Value& each) { return x * ExpandDims(ExpandDims(each, -1), -1); }

// 0, 1, ... for each column, as a row.
Value Columns(const Value& a) {
  const Value count = a.dim(-1) != kUnknownDim ? Input(a.dim(-1)).As() : Index(ShapeOf(a), {-1});
  return Call("Range", {0, count, 1});
}

Values Eliminate(const Values& state) {
  const Value& a = state[kMatrix];
  const Value& taken = state[kTaken];
  const Value columns = Columns(a);
  const Value modulus = Abs(Real(a)) + Abs(Imag(a));
  const Value size = Select(Any(taken, -1, true) | Any(taken, -2, true), -1,
                            Select(IsNan(modulus), kInfinity, modulus));
  const auto is_greatest = [&](const Value& sizes) {
    return Equal(columns, ExpandDims(ArgMax(sizes, -1), -1));
  };
  const Value in_row = ExpandDims(is_greatest(Max(size, -1)), -1);
  const Value in_column = ExpandDims(is_greatest(Max(Select(in_row, size, -1), -2)), -2);
  const Value column = Sum(Select(in_column, a, 0), -1, true);
  const Value pivot = Sum(Select(in_row, column, 0), -2, true);

  const Value is_last = Equal(state[kStepsLeft], 1);
  const auto reduced = [&](const Value& x) {
    const Value row =
        Sum(Select(in_row, x, 0), -2, true) / Select(is_last | Equal(pivot, 0), 1, pivot);
    return Select(in_row, row, Select(is_last, x * pivot, x) - column * row);
  };
  const Value at_pivot = in_row & in_column;
  return {reduced(a), reduced(state[kInverse]), taken | at_pivot,
          Select(at_pivot, Select(is_last, 1, pivot), state[kPivots]), state[kStepsLeft] - 1};
}

Value ByElimination(const Value& a) {
  const Value columns = Columns(a);
  const Value zeros = ZerosLike(a);
  Values state = {a, Select(Equal(columns, ExpandDims(columns, 1)), 1, zeros),
                  Cast(zeros, DType::kBool), zeros, Call("Size", {columns})};
  if (const int64_t rows = a.dim(-1); rows != kUnknownDim && rows <= kMaxUnrolledRows) {
    for (int64_t step = 0; step < rows; ++step) state = Eliminate(state);
  } else {
    const auto goes_on = [](const Values& now) { return Values{now[kStepsLeft] > 0}; };
    state = ApplyMulti(
        "While", state,
        {{"cond", RecordFunction(state, goes_on)}, {"body", RecordFunction(state, Eliminate)}});
  }
  // In their places, the pivots also give the sign of the permutation.
  return Scaled(MatMul(Transposed(state[kInverse]), Cast(state[kTaken], a.dtype())),
                Call("MatrixDeterminant", {state[kPivots]}));
}

// From the gradient of the cofactors, and the matrices.
Values CofactorsGradient(const Values& in) {
  const Value& dc = in[0];
  const Value inverse = Call("MatrixInverse", {in[1]}, {{"adjoint", true}});
  const Value c = Scaled(inverse, Conj(Call("MatrixDeterminant", {in[1]})));
  return {Sum(dc * inverse, {-2, -1}, true) * c - MatMul(MatMul(c, Transposed(dc)), inverse)};
}

}  // namespace

Value Cofactors(const Value& matrices) {
  if (matrices.dim(-1) == 0) return matrices;
  const Value a = Cast(matrices, ComputeDType(matrices.dtype()));
  const Value plain = ByElimination(StopGradient(a));
  const Value c =
      CarryGradient({plain}, {a}, {a}, RecordFunction({plain, a}, CofactorsGradient).body)[0];
  return Cast(c, matrices.dtype());
}

}  // namespace tracefuse
