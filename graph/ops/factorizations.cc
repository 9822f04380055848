// Factorising and solving: loops over the columns of a batch of matrices, [batch, n, columns].
#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/cofactors.h"
#include "graph/ops/eliminations.h"
#include "graph/ops/matrices.h"

namespace tracefuse {
namespace {

Value Batched(const Value& x) {
  return prim::Reshape(x, Joined({ElementCount(Part(x.dims(), 0, -2))}, Part(x.dims(), -2)));
}
Value Line(const Value& x, const Value& k, int axis) {
  return prim::Gather(x, Reshape(k, {1}), axis);
}

Value MaybeAdjoint(Op op) { return op.attrs.Bool("adjoint") ? Adjoint(op[0]) : op[0]; }

// The loops take matrices as [batch, n, columns, 1]. Many small ones are [1, n, columns, batch]
// instead, so that each lane of a vector has its own matrix.
constexpr int64_t kLeastLanedMatrices = 16;
constexpr int64_t kMostLanedSide = 16;

Value ForLoops(const Value& x) {
  const Value plain = prim::Reshape(x, Joined(x.dims(), {1}));
  const bool in_lanes =
      !Varies(x.dim(0)) && x.dim(0) >= kLeastLanedMatrices && x.dim(1) <= kMostLanedSide;
  return in_lanes ? prim::Transpose(plain, {3, 1, 2, 0}) : plain;
}

Value FromLoops(const Value& x) {
  const Value plain = x.dim(3) == 1 ? x : prim::Transpose(x, {3, 1, 2, 0});
  return prim::Reshape(plain, Part(plain.dims(), 0, 3));
}

Values ForEachColumn(int64_t count, Values state,
                     const std::function<Values(const Value& k, const Values&)>& step) {
  if (count == 0) return state;
  state.push_back(Scalar(0, DType::kInt32));
  return prim::While(
      state, [&](const Values& s) { return s.back() < count; },
      [&](const Values& s) {
        Values next = step(s.back(), s);
        next.push_back(s.back() + 1);
        return next;
      });
}

// Gauss-Jordan elimination with row pivoting on [a | b], or LU for a large `a`. Gives the solution,
// and the pivots as a column, with the sign of any that took an exchange of rows turned.
Values Eliminate(const Value& a, const Value& b) {
  const int64_t n = a.dim(1);
  if (n >= kLeastHalvedLuSide && !Varies(a.dim(0))) {
    const LuFactors lu = FactorLu(a);
    return {SolveByLu(lu, b), ExpandDims(SignedPivots(lu), 2)};
  }
  const Values start = {prim::Concat({ForLoops(a), ForLoops(b)}, 2),
                        ForLoops(Full(a.dtype(), {a.dim(0), n, 1}, 1))};
  const Values last = ForEachColumn(n, start, [&](const Value& k, const Values& s) {
    const Value i = Positions(s[0].dims(), 1);
    const Value column = Line(s[0], k, 2);
    const Value best =
        ExpandDims(ArgMax(Select(i >= k, Abs(Real(column)) + Abs(Imag(column)), -1), 1), 1);
    const Value chosen = Sum(Select(Equal(i, best), s[0], 0), 1, true);
    const Value swapped = Select(Equal(i, best), Line(s[0], k, 1), s[0]);
    const Value pivot = Line(chosen, k, 2);
    const Value divisor = Select(Equal(pivot, 0), 1, pivot);
    // Dividing the column, and not the row, makes a copy of the pivot's row cancel exactly.
    const Value entries = Line(swapped, k, 2);
    const Value factors = Select(Equal(entries, divisor), 1, entries / divisor);
    return Values{Select(Equal(i, k), chosen / divisor, swapped - factors * chosen),
                  Select(Equal(i, k), Select(Equal(best, k), pivot, -pivot), s[1])};
  });
  return {FromLoops(SliceAxis(last[0], 2, n, b.dim(2))), FromLoops(last[1])};
}

// Powers of two of a float32 or float64, which scale a number without rounding it.
class Binades {
 public:
  explicit Binades(DType dtype)
      : dtype_(dtype),
        bits_(dtype == DType::kFloat32 ? DType::kInt32 : DType::kInt64),
        digits_(dtype == DType::kFloat32 ? 23 : 52),
        bias_(dtype == DType::kFloat32 ? 127 : 1023) {}

  // The exponent of `z`, or of its larger part.
  Value Of(const Value& z) const {
    const Value size = Maximum(Abs(Real(z)), Abs(Imag(z)));
    return Bounded((prim::Bitcast(size, bits_) >> digits_) - bias_);
  }
  // Exponents past what a float holds give the nearest one that it does.
  Value Scale(const Value& z, const Value& exponent) const {
    const Value factor = prim::Bitcast((Bounded(exponent) + bias_) << digits_, dtype_);
    return OnParts(z, [&](const Value& part) { return part * factor; });
  }

 private:
  Value Bounded(const Value& exponent) const { return Clip(exponent, 1 - bias_, bias_ - 1); }

  DType dtype_;
  DType bits_;
  int digits_;
  int bias_;
};

// The exponent is kept apart, so that the product overflows only if the determinant does.
Value LowerDeterminant(Op op) {
  const Value a = Batched(op[0]);
  const Value pivots = Eliminate(a, SliceAxis(a, 2, 0, 0))[1];
  const Binades binades(RealDType(a.dtype()));
  const Value one = Full(a.dtype(), {a.dim(0), 1, 1}, 1);
  const Values last =
      ForEachColumn(a.dim(1), {one, binades.Of(one)}, [&](const Value& k, const Values& s) {
        const Value pivot = Line(pivots, k, 1);
        const Value product = s[0] * binades.Scale(pivot, -binades.Of(pivot));
        return Values{binades.Scale(product, -binades.Of(product)),
                      s[1] + binades.Of(pivot) + binades.Of(product)};
      });
  const Value half = last[1] >> 1;
  return prim::Reshape(binades.Scale(binades.Scale(last[0], half), last[1] - half), op.dims());
}

Value Solve(Op op, const Value& b) {
  const Values solved = Eliminate(Batched(MaybeAdjoint(op)), Batched(b));
  prim::Check(All(NotEqual(solved[1], 0)), Scalar(0, DType::kInt64),
              "the matrix is not invertible");
  return prim::Reshape(solved[0], op.dims());
}

// A matrix is halved until its side is at most this, so that most of the work is in products. The
// side grows with the matrix, to keep the count of kernels in bounds.
int64_t BlockSide(int64_t n) { return std::max<int64_t>(32, (n + 15) / 16); }

// Where a matrix of side `n` is cut, into whole blocks before and the rest after.
int64_t Half(int64_t n, int64_t block) { return (n + block - 1) / block / 2 * block; }

Value Block(const Value& x, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  return SliceAxis(SliceAxis(x, 1, row, rows), 2, column, columns);
}

Value SolveTriangle(const Value& a, const Value& b, bool lower, int64_t block) {
  const int64_t n = a.dim(1);
  if (n <= block) {
    const Value matrix = ForLoops(a);
    return FromLoops(ForEachColumn(n, {ForLoops(b)}, [&](const Value& step, const Values& s) {
      const Value k = lower ? step : n - 1 - step;
      const Value i = Positions(s[0].dims(), 1);
      const Value column = Line(matrix, k, 2);
      const Value row = Line(s[0], k, 1) / Line(column, k, 1);
      return Values{
          Select(Equal(i, k), row, Select(lower ? i > k : i < k, s[0] - column * row, s[0]))};
    })[0]);
  }
  // The rows that are solved first start at `early`, and the others at `late`.
  const int64_t count = Half(n, block);
  const int64_t rest = n - count;
  const int64_t early = lower ? 0 : rest;
  const int64_t late = lower ? count : 0;
  const Value first = SolveTriangle(Block(a, early, count, early, count),
                                    SliceAxis(b, 1, early, count), lower, block);
  const Value second =
      SolveTriangle(Block(a, late, rest, late, rest),
                    SliceAxis(b, 1, late, rest) - MatMul(Block(a, late, rest, early, count), first),
                    lower, block);
  return prim::Concat(lower ? Values{first, second} : Values{second, first}, 1);
}

// Only the lower triangles of `a` and of the result count.
Value CholeskyFactor(const Value& a, int64_t block) {
  const int64_t n = a.dim(1);
  if (n <= block) {
    return FromLoops(ForEachColumn(n, {ForLoops(a)}, [](const Value& k, const Values& s) {
      const Value j = Positions(s[0].dims(), 2);
      const Value column = Line(s[0], k, 2);
      const Value scaled = column / Cast(Sqrt(Real(Line(column, k, 1))), column.dtype());
      const Value row = Conj(prim::Transpose(scaled, {0, 2, 1, 3}));
      return Values{Select(Equal(j, k), scaled, Select(j > k, s[0] - scaled * row, s[0]))};
    })[0]);
  }
  const int64_t count = Half(n, block);
  const int64_t rest = n - count;
  const Value top = CholeskyFactor(Block(a, 0, count, 0, count), block);
  const Value side = SolveTriangle(top, Adjoint(Block(a, count, rest, 0, count)), true, block);
  const Value bottom =
      CholeskyFactor(Block(a, count, rest, count, rest) - MatMul(side, side, true), block);
  return prim::Concat({PadAxis(top, 2, 0, rest), prim::Concat({Adjoint(side), bottom}, 2)}, 1);
}

Value LowerCholesky(Op op) {
  // As in TensorFlow, a matrix that is not positive definite gives NaN throughout.
  const Value lower = Triangle(CholeskyFactor(Batched(op[0]), BlockSide(op[0].dim(-1))), true);
  return prim::Reshape(Triangle(Select(Any(IsNan(Real(lower)), {1, 2}, true), kNaN, lower), true),
                       op.dims());
}

Value LowerTriangularSolve(Op op) {
  const int64_t n = op[0].dim(-1);
  const Value a = Batched(prim::Broadcast(MaybeAdjoint(op), With(op.dims(), -1, n)));
  const bool lower = op.attrs.Bool("lower") != op.attrs.Bool("adjoint");
  return prim::Reshape(
      SolveTriangle(a, Batched(prim::Broadcast(op[1], op.dims())), lower, BlockSide(n)), op.dims());
}

Shape SolutionShape(Op op) {
  const Shape a = SquareShape(op);
  if (!a.has_rank() || !HasRankAtLeast(op[1], 2)) return {};
  const Shape left = Part(a.dims(), 0, -2);
  const Shape right = Part(op[1].dims(), 0, -2);
  const Shape batch =
      op.def.name == "MatrixSolve" ? MergeShapes(left, right) : Broadcast(left, right);
  return Joined(batch.dims(),
                {MergeDims(a.dim(-1), op[1].dim(-2), "the numbers of rows"), op[1].dim(-1)});
}

Values SolveGradient(Op op, Value x, Value dx) {
  const bool adjoint = op.attrs.Bool("adjoint");
  const Value db = CallWithAttrs(op.def.name, {op[0], dx}, op, {{"adjoint", !adjoint}});
  const Value da = -(adjoint ? MatMul(x, db, false, true) : MatMul(db, x, false, true));
  return {
      Unbroadcast(op.def.name == "MatrixSolve" ? da : Triangle(da, op.attrs.Bool("lower")), op[0]),
      Unbroadcast(db, op[1])};
}

Value CholeskyGradient(Op, Value l, Value dl) {
  const Value product = MatMul(l, dl, true);
  const Value middle = Triangle(product, true) - Call("MatrixBandPart", {product, 0, 0}) * 0.5;
  const auto solve = [&](const Value& b) {
    return Call("MatrixTriangularSolve", {l, b}, {{"adjoint", true}});
  };
  const Value da = solve(Adjoint(solve(middle)));
  return (da + Adjoint(da)) * 0.5;
}

}  // namespace

void RegisterFactorizationOps(OpLibrary& ops) {
  ops.Define("Cholesky(input: T) -> output: T; T: inexact")
      .Shape(SquareShape)
      .InFloat32()
      .VariableDims()
      .Lower(LowerCholesky)
      .Gradient(CholeskyGradient)
      .Batch(batching::Leading(2));
  ops.Define(
         "MatrixTriangularSolve(matrix: T, rhs: T) -> output: T; T: inexact, lower = true, adjoint "
         "= false")
      .Shape(SolutionShape)
      .InFloat32()
      .VariableDims()
      .Lower(LowerTriangularSolve)
      .Gradient(SolveGradient)
      .Batch(batching::Leading(2));
  ops.Define("MatrixSolve(matrix: T, rhs: T) -> output: T; T: inexact, adjoint = false")
      .Shape(SolutionShape)
      .InFloat32()
      .VariableDims()
      .Lower([](Op op) { return Solve(op, op[1]); })
      .Gradient(SolveGradient)
      .Batch(batching::Leading(2));
  ops.Define("MatrixInverse(input: T) -> output: T; T: inexact, adjoint = false")
      .Shape(SquareShape)
      .InFloat32()
      .VariableDims()
      .Lower([](Op op) {
        return Solve(
            op, prim::Broadcast(
                    Cast(Equal(Positions(op.dims(), -1), Positions(op.dims(), -2)), op[0].dtype()),
                    op.dims()));
      })
      .Gradient([](Op op, Value y, Value dy) {
        const Value da = -MatMul(y, MatMul(dy, y, false, true), true);
        return op.attrs.Bool("adjoint") ? Adjoint(da) : da;
      })
      .Batch(batching::Leading(2));
  ops.Define("MatrixDeterminant(input: T) -> output: T; T: inexact")
      .Shape([](Op op) { return SquareShape(op).has_rank() ? Part(op[0].dims(), 0, -2) : Shape(); })
      .InFloat32()
      .VariableDims()
      .Lower(LowerDeterminant)
      .Gradient([](Op op, Value, Value dy) {
        return ExpandDims(ExpandDims(dy, -1), -1) * Conj(Cofactors(op[0]));
      })
      .Batch(batching::Leading(2));
}

}  // namespace tracefuse
