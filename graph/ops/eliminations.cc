// The LU factorisation, and the ops that solve by it or by its tridiagonal form.
#include "graph/ops/eliminations.h"

#include "graph/base/size.h"
#include "graph/ops/batching.h"

namespace tracefuse {
namespace {

Value SolveTriangle(const Value& a, const Value& b, bool lower, bool adjoint) {
  return Call("MatrixTriangularSolve", {a, b}, {{"lower", lower}, {"adjoint", adjoint}});
}

Value SolveUnitLower(const Value& a, const Value& b) {
  return SolveTriangle(Select(Equal(RowNumbers(a), ColumnNumbers(a)), 1, a), b, true, false);
}

// The rows of each matrix, or the elements of each vector, that `rows` names.
Value InOrder(const Value& x, const Value& rows) {
  return Gather(x, rows, rows.rank() - 1, rows.rank() - 1);
}

Values GradientOfLu(Op, const Values& ys, const Values& dys) {
  const Value is_below = RowNumbers(ys[0]) > ColumnNumbers(ys[0]);
  const Value l = Select(is_below, ys[0], IdentityLike(ys[0], Extent(ys[0], -1)));
  const Value u = Triangle(ys[0], false);
  const Value middle = Select(is_below, MatMul(l, Select(is_below, dys[0], 0), true),
                              MatMul(Triangle(dys[0], false), u, false, true));
  const Value moved =
      Adjoint(SolveTriangle(u, Adjoint(SolveTriangle(l, middle, true, true)), false, false));
  const Value permutation = Equal(ExpandDims(Cast(ys[1], DType::kInt32), -2), RowNumbers(moved));
  return {MatMul(Cast(permutation, moved.dtype()), moved)};
}

Value Modulus(const Value& z) {
  return IsComplex(z.dtype()) ? Call("ComplexAbs", {z}, {{"Tout", RealDType(z.dtype())}}) : Abs(z);
}

Values LowerLogDeterminant(Op op) {
  const Value pivots = SignedPivots(FactorLu(op[0]));
  return {Prod(Sign(pivots), -1), Cast(Sum(Log(Modulus(pivots)), -1), pivots.dtype())};
}

Values LogDeterminantGradient(Op op, const Values& ys, const Values& dys) {
  // The sign is exp(i Im(log det)), so only a complex one has a slope.
  const Value slope =
      IsComplex(op.dtype()) ? Complex(Real(dys[1]), Imag(dys[0] * Conj(ys[0]))) : dys[1];
  return {PerMatrix(slope) * Call("MatrixInverse", {op[0]}, {{"adjoint", true}})};
}

// Moves the rows of each matrix by one, and fills the gap with zeros.
Value ShiftedRows(const Value& x, bool up) {
  const Value gap = ZerosLike(Index(x, {kEllipsis, Span(0, 1), kAll}));
  if (up) return Concat({Index(x, {kEllipsis, Span(1, {}), kAll}), gap}, -2);
  return Concat({gap, Index(x, {kEllipsis, Span(0, -1), kAll})}, -2);
}

// Each row holds its three entries from the diagonal on, and then its right-hand sides. An exchange
// of rows fills the third.
Value LowerTridiagonalSolve(Op op) {
  const int64_t n = op[1].dim(-2);
  const Value i = Positions({n}, 0);
  const auto band = [&](int which, const Value& exists) {
    return ExpandDims(Select(exists, Index(op[0], {kEllipsis, which, kAll}), 0), -1);
  };
  const Value rows = PadAxis(
      MoveAxis(Concat({band(2, i > 0), band(1, i >= 0), band(0, i < n - 1), op[1]}, -1), -2, 0), 0,
      0, 1);
  const auto entry = [](const Value& row, int k) { return SliceAxis(row, -1, k, 1); };
  const auto sides = [](const Value& row) { return SliceAxis(row, -1, 3, row.dim(-1) - 3); };
  const auto advanced = [&](const Value& row) {
    return Concat({entry(row, 1), entry(row, 2), ZerosLike(entry(row, 0)), sides(row)}, -1);
  };
  const auto stored = [](const Value& all, const Value& k, const Value& row) {
    return Call("TensorScatterUpdate", {all, Reshape(k, {1, 1}), ExpandDims(row, 0)});
  };
  const Value upper = CountedLoop(
      n, {ZerosLike(rows), advanced(Index(rows, {0}))}, [&](const Value& k, const Values& now) {
        const Value next = Gather(rows, k + 1);
        const Value swaps = op.attrs.Bool("partial_pivoting") &
                            (TaxicabSize(entry(next, 0)) > TaxicabSize(entry(now[1], 0)));
        const Value top = Select(swaps, next, now[1]);
        const Value bottom = Select(swaps, now[1], next);
        return Values{stored(now[0], k, top),
                      advanced(bottom - entry(bottom, 0) / entry(top, 0) * top)};
      })[0];
  const Value zeros = ZerosLike(sides(SliceAxis(rows, 0, 0, n)));
  const Value none = Index(zeros, {0});
  const Value x = CountedLoop(n, {zeros, none, none}, [&](const Value& step, const Values& now) {
    const Value row = Gather(upper, n - 1 - step);
    const Value solved =
        (sides(row) - entry(row, 1) * now[1] - entry(row, 2) * now[2]) / entry(row, 0);
    return Values{stored(now[0], n - 1 - step, solved), solved, now[1]};
  })[0];
  // As in TensorFlow, a singular matrix gives NaN throughout.
  const Value is_singular = Any(Equal(entry(SliceAxis(upper, 0, 0, n), 0), 0), 0, true);
  return MoveAxis(Select(is_singular, kNaN, x), 0, -2);
}

Values TridiagonalSolveGradient(Op op, Value x, Value dx) {
  const Value bands = Adjoint(op[0]);
  const auto band = [&](int which) { return Index(bands, {kEllipsis, Span(which, which + 1)}); };
  const Value adjoint =
      Concat({ShiftedRows(band(2), true), band(1), ShiftedRows(band(0), false)}, -1);
  const Value db = CallWithAttrs(op.def.name, {MatrixTranspose(adjoint), dx}, op);
  const auto slope = [&](const Value& rows) { return -Sum(db * Conj(rows), -1); };
  return {Stack({slope(ShiftedRows(x, true)), slope(x), slope(ShiftedRows(x, false))}, -2), db};
}

// The solution of least norm among those of least error. A singular value that is no more than
// rounding counts as zero, unless the op is the fast one, which assumes that there is none.
Value LowerLeastSquares(Op op) {
  if (ElementCount(op[0].dims()) == 0) return Full(op.dtype(), op.dims(), 0);
  const Values svd = CallMulti("Svd", {op[0]});
  const Value s = ExpandDims(Real(svd[0]), -1);
  const double epsilon = s.dtype() == DType::kFloat64 ? 0x1p-52 : 0x1p-23;
  const Value floor = Max(s, -2, true) * (epsilon * static_cast<double>(s.dim(-2)));
  const Value gains =
      op.attrs.Bool("fast") ? 1 / (s + Cast(op[2], s.dtype()) / s) : Select(s > floor, 1 / s, 0);
  return MatMul(svd[2], TimesReal(MatMul(svd[1], op[1], true), gains));
}

// x = aᴴ (a aᴴ + λ)⁻¹ b = (aᴴ a + λ)⁻¹ aᴴ b, of which this takes the smaller system.
Values LeastSquaresGradient(Op op, Value x, Value dx) {
  Require(op.attrs.Bool("fast") && op[0].dim(-2) >= 0 && op[0].dim(-1) >= 0,
          "only the fast form has a gradient, and that needs the matrices' shape");
  const Value& a = op[0];
  const bool is_tall = a.dim(-2) >= a.dim(-1);
  const Value gram = MatMul(a, a, is_tall, !is_tall);
  const Value damped = gram + IdentityLike(gram, Extent(gram, -1)) * Cast(op[2], a.dtype());
  const auto solve = [&](const Value& b) { return Call("MatrixSolve", {damped, b}); };
  const auto by_damping = [](const Value& y) { return Cast(-Sum(Real(y)), DType::kFloat64); };
  if (is_tall) {
    const Value z = solve(dx);
    const Value db = MatMul(a, z);
    return {MatMul(op[1] - MatMul(a, x), z, false, true) - MatMul(db, x, false, true), db,
            by_damping(z * Conj(x))};
  }
  const Value w = solve(op[1]);
  const Value db = solve(MatMul(a, dx));
  return {MatMul(w, dx - MatMul(a, db, true), false, true) - MatMul(db, x, false, true), db,
          by_damping(db * Conj(w))};
}

Shape BatchOf(const Shape& matrices) {
  return matrices.has_rank() ? Part(matrices.dims(), 0, -2) : Shape();
}

void DefineBanded(OpLibrary& ops) {
  ops.Define(
         "TridiagonalSolve(diagonals: T, rhs: T) -> output: T; T: inexact, partial_pivoting = "
         "true, "
         "perturb_singular = false")
      .Shape([](Op op) {
        if (!HasRankAtLeast(op[1], 2)) return Shape();
        MergeShapes(op[0].shape(), Joined(Part(op[1].dims(), 0, -2), {3, op[1].dim(-2)}));
        return op[1].shape();
      })
      .InFloat32()
      .Lower([](Op op) {
        Require(!op.attrs.Bool("perturb_singular"), "perturb_singular is not supported");
        return LowerTridiagonalSolve(op);
      })
      .Gradient(TridiagonalSolveGradient);
  ops.Define(
         "TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> output: T; T: "
         "inexact")
      .Shape([](Op op) {
        for (int i = 0; i < 3 && HasRankAtLeast(op[3], 2); ++i)
          MergeShapes(op[i].shape(), Joined(Part(op[3].dims(), 0, -2), {1, op[3].dim(-2)}));
        return op[3].shape();
      })
      .InFloat32()
      .Lower([](Op op) {
        const Value i = RowNumbers(op[3]);
        return Select(i < op[3].dim(-2) - 1, MatrixTranspose(op[0]) * ShiftedRows(op[3], true), 0) +
               MatrixTranspose(op[1]) * op[3] +
               Select(i > 0, MatrixTranspose(op[2]) * ShiftedRows(op[3], false), 0);
      })
      .Gradient(ByDecomposition);
}

LuFactors FactorByColumns(const Value& a) {
  const Value numbers = BroadcastTo(RowNumbers(a), ShapeOf(Sum(a, -1, true)));
  const Value count = ShorterSide(a);
  const Values last =
      CountedLoop(count, {a, numbers, numbers}, [](const Value& k, const Values& now) {
        const Value i = RowNumbers(now[0]);
        const Value j = ColumnNumbers(now[0]);
        const Value best =
            ExpandDims(ArgMax(Select(i >= k, TaxicabSize(ColumnAt(now[0], k)), -1), -2), -1);
        const auto exchanged = [&](const Value& x) {
          return Select(Equal(i, k), Sum(Select(Equal(i, best), x, 0), -2, true),
                        Select(Equal(i, best), RowAt(x, k), x));
        };
        const Value x = exchanged(now[0]);
        const Value row = RowAt(x, k);
        const Value pivot = ColumnAt(row, k);
        const Value factors = ColumnAt(x, k) / Select(Equal(pivot, 0), 1, pivot);
        return Values{Select((i > k) & (j >= k), Select(j > k, x - factors * row, factors), x),
                      Select(Equal(i, k), best, now[1]), exchanged(now[2])};
      });
  return {last[0], Gather(Index(last[1], {kEllipsis, 0}), Call("Range", {0, count, 1}), -1),
          Index(last[2], {kEllipsis, 0})};
}

// Factors the left half of the columns, takes that out of the right half by a product, and goes on
// with what is left below it.
LuFactors FactorByHalves(const Value& a, int64_t block) {
  const int64_t n = a.dim(-1);
  if (n <= block) return FactorByColumns(a);
  const int64_t half = (n + block - 1) / block / 2 * block;
  const auto before = [&](const Value& x, int axis) { return SliceAxis(x, axis, 0, half); };
  const auto after = [&](const Value& x, int axis) {
    return SliceAxis(x, axis, half, x.dim(axis) - half);
  };
  const LuFactors left = FactorByHalves(before(a, -1), block);
  const Value right = InOrder(after(a, -1), left.rows);
  const Value top = SolveUnitLower(before(left.packed, -2), before(right, -2));
  const Value side = after(left.packed, -2);
  const LuFactors rest = FactorByHalves(after(right, -2) - MatMul(side, top), block);
  return {Concat({Concat({before(left.packed, -2), top}, -1),
                  Concat({InOrder(side, rest.rows), rest.packed}, -1)},
                 -2),
          Concat({left.exchanges, rest.exchanges + half}, -1),
          Concat({before(left.rows, -1), InOrder(after(left.rows, -1), rest.rows)}, -1)};
}

}  // namespace

LuFactors FactorLu(const Value& a) {
  const bool is_fixed = a.shape().is_static() && !Varies(Part(a.dims(), -2));
  return is_fixed && a.dim(-1) >= kLeastHalvedLuSide && a.dim(-2) >= a.dim(-1)
             ? FactorByHalves(a, std::max<int64_t>(16, (a.dim(-1) + 15) / 16))
             : FactorByColumns(a);
}

Value SolveByLu(const LuFactors& lu, const Value& b) {
  return SolveTriangle(lu.packed, SolveUnitLower(lu.packed, InOrder(b, lu.rows)), false, false);
}

Value SignedPivots(const LuFactors& lu) {
  const Value pivots = Diagonal(lu.packed);
  return Select(Equal(lu.exchanges, ColumnNumbers(lu.packed)), pivots, -pivots);
}

void RegisterEliminationOps(OpLibrary& ops) {
  ops.Define(
         "Lu(input: T) -> lu: T, p: output_idx_type; T: inexact, output_idx_type: index = int32")
      .Shape([](Op op) {
        const Shape shape = SquareShape(op);
        return Types{{.shape = shape},
                     {.shape = shape.has_rank() ? Part(shape.dims(), 0, -1) : Shape()}};
      })
      .InFloat32()
      .Lower([](Op op) {
        const LuFactors lu = FactorLu(op[0]);
        AssertThat(All(NotEqual(Diagonal(lu.packed), 0)), "the matrix is not invertible");
        return Values{lu.packed, Cast(lu.rows, op.types[1].dtype)};
      })
      .Gradient(GradientOfLu)
      .Batch(batching::Leading(2));
  ops.Define("LogMatrixDeterminant(input: T) -> sign: T, log_abs_determinant: T; T: inexact")
      .Shape([](Op op) { return Types(2, {.shape = BatchOf(SquareShape(op))}); })
      .InFloat32()
      .Lower(LowerLogDeterminant)
      .Gradient(LogDeterminantGradient)
      .Batch(batching::Leading(2));
  ops.Define(
         "MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> output: T; T: inexact, fast "
         "= true")
      .Shape([](Op op) -> Shape {
        WithRank(op[2], 0);
        if (!HasRankAtLeast(op[0], 2) || !HasRankAtLeast(op[1], 2)) return {};
        const Shape rows = MergeShapes(Part(op[0].dims(), 0, -1), Part(op[1].dims(), 0, -1));
        return Joined(Part(rows.dims(), 0, -1), {op[0].dim(-1), op[1].dim(-1)});
      })
      .InFloat32()
      .Lower(LowerLeastSquares)
      .Gradient(LeastSquaresGradient)
      .Batch(batching::Leading(2, {0, 1}));
  DefineBanded(ops);
}

}  // namespace tracefuse
