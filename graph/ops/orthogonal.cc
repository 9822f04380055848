// The ops that factorise into orthogonal matrices: QR, eigenvectors and singular vectors.
#include <algorithm>

#include "graph/ops/batching.h"
#include "graph/ops/reflections.h"
#include "graph/ops/spectra.h"

namespace tracefuse {
namespace {

// What an op gives in the place of vectors that it was not asked for.
const Type kNoVectors{.shape = Dims{0}};

int64_t Shorter(const Value& x) { return std::min(x.dim(-2), x.dim(-1)); }

Type Batch(const Value& x, const Dims& last) {
  return {.shape = Joined(Part(x.dims(), 0, -2), last)};
}

// The results in their dtypes, with empty tensors for those that are not wanted.
Values AsResults(Op op, Values results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& type = op.types[i];
    results[i] = ElementCount(type.shape.dims()) == 0 ? Full(type.dtype, type.shape.dims(), 0)
                                                      : Cast(results[i], type.dtype);
  }
  return results;
}

Value DiagonalMatrix(const Value& x) { return Call("MatrixDiag", {x}); }

// 1 / (x[j] - x[i]) at row i and column j. Equal entries give zero: a result that does not depend
// on the choice among their vectors has no slope there.
Value InverseGaps(const Value& x) { return DivNoNan(1, ExpandDims(x, -2) - ExpandDims(x, -1)); }

// x r⁻ᴴ.
Value OverAdjoint(const Value& x, const Value& r) {
  return Adjoint(Call("MatrixTriangularSolve", {r, Adjoint(x)}, {{"lower", false}}));
}

Value TallQrGradient(const Value& q, const Value& r, const Value& dq, const Value& dr) {
  const Value m = MatMul(r, Triangle(dr, false), false, true) - MatMul(dq, q, true);
  const Value i = RowNumbers(m);
  const Value j = ColumnNumbers(m);
  const Value hermitian = Select(i > j, m, Select(i < j, Adjoint(m), Cast(Real(m), m.dtype())));
  return OverAdjoint(dq + MatMul(q, hermitian), r);
}

Values QrGradient(Op op, const Values& ys, const Values& dys) {
  const int64_t rows = op[0].dim(-2);
  Require(Shorter(op[0]) != kUnknownDim, "its gradient needs the matrices' shape");
  if (rows >= op[0].dim(-1)) {
    Require(!op.attrs.Bool("full_matrices") || rows == op[0].dim(-1),
            "the full matrices of a tall one have no gradient");
    return {TallQrGradient(ys[0], ys[1], dys[0], dys[1])};
  }
  // The leading square decides Q, and the rest of R is Qᴴ times the rest of the matrix.
  const auto square = [&](const Value& x) { return Index(x, {kEllipsis, Span(0, rows)}); };
  const auto rest = [&](const Value& x) { return Index(x, {kEllipsis, Span(rows, {})}); };
  const Value dq = dys[0] + MatMul(rest(op[0]), rest(dys[1]), false, true);
  return {Concat(
      {TallQrGradient(ys[0], square(ys[1]), dq, square(dys[1])), MatMul(ys[0], rest(dys[1]))}, -1)};
}

// The op's results, computed again with the vectors if it left those out.
Values WithVectors(Op op, const Values& ys, const char* option) {
  if (op.attrs.Bool(option)) return ys;
  AttrMap attrs = op.attrs;
  attrs.Set(option, true);
  if (attrs.Find("full_matrices") != nullptr) attrs.Set("full_matrices", false);
  return ApplyMulti(op.def.name, op.inputs, attrs);
}

// Only the lower triangle is read, so that gets the slope of both.
Values HermitianGradient(Op op, const Values& ys, const Values& dys) {
  const Values all = WithVectors(op, ys, "compute_v");
  const Value& v = all[1];
  Value middle = DiagonalMatrix(dys[0]);
  if (op.attrs.Bool("compute_v")) middle = middle + InverseGaps(all[0]) * MatMul(v, dys[1], true);
  const Value da = MatMul(v, MatMul(middle, v, false, true));
  const Value both = Triangle(da + Adjoint(da), true);
  return {Select(Equal(RowNumbers(da), ColumnNumbers(da)), both * 0.5, both)};
}

Values EigGradient(Op op, const Values& ys, const Values& dys) {
  const Values all = WithVectors(op, ys, "compute_v");
  const Value& v = all[1];
  Value middle = DiagonalMatrix(dys[0]);
  if (op.attrs.Bool("compute_v")) {
    const Value along = MatMul(v, dys[1], true);
    const Value stretch = TimesReal(MatMul(v, v, true), ExpandDims(Real(Diagonal(along)), -2));
    middle = middle + Conj(InverseGaps(all[0])) * (along - stretch);
  }
  const Value da = Call("MatrixSolve", {v, MatMul(middle, v, false, true)}, {{"adjoint", true}});
  return {IsComplex(op[0].dtype()) ? da : Real(da)};
}

Values SvdGradient(Op op, const Values& ys, const Values& dys) {
  const Values all = WithVectors(op, ys, "compute_uv");
  const Value& u = all[1];
  const Value& v = all[2];
  const Value by_values = DiagonalMatrix(Cast(Real(dys[0]), u.dtype()));
  if (!op.attrs.Bool("compute_uv")) return {MatMul(u, MatMul(by_values, v, false, true))};
  Require(!op.attrs.Bool("full_matrices") || (op[0].dim(-1) >= 0 && op[0].dim(-2) == op[0].dim(-1)),
          "the full matrices of one that is not square have no gradient");
  const Value s = ExpandDims(all[0], -2);
  const Value left = MatMul(u, dys[1], true);
  const Value right = MatMul(v, dys[2], true);
  const Value turns = (left - Adjoint(left)) * s + MatrixTranspose(s) * (right - Adjoint(right));
  // The diagonal is the slope of the phase between each pair of complex vectors.
  const Value phases = DiagonalMatrix(DivNoNan(Diagonal(left - Adjoint(left)) * 0.5, all[0]));
  const Value middle = by_values + InverseGaps(Square(all[0])) * turns + phases;
  return {MatMul(MatMul(u, middle) + DivNoNan(dys[1] - MatMul(u, left), s), v, false, true) +
          MatMul(u, DivNoNan(dys[2] - MatMul(v, right), s), false, true)};
}

Types EigenTypes(Op op) {
  const Shape shape = SquareShape(op);
  Types types(2);
  if (shape.has_rank()) types = {{.shape = Part(shape.dims(), 0, -1)}, {.shape = shape}};
  if (!op.attrs.Bool("compute_v")) types[1] = kNoVectors;
  return types;
}

Types SvdTypes(Op op) {
  Types types(3);
  if (HasRankAtLeast(op[0], 2)) {
    const auto vectors = [&](int64_t n) {
      return Batch(op[0], {n, op.attrs.Bool("full_matrices") ? n : Shorter(op[0])});
    };
    types = {Batch(op[0], {Shorter(op[0])}), vectors(op[0].dim(-2)), vectors(op[0].dim(-1))};
  }
  if (!op.attrs.Bool("compute_uv")) types[1] = types[2] = kNoVectors;
  return types;
}

}  // namespace

void RegisterOrthogonalOps(OpLibrary& ops) {
  ops.Define("Qr(input: T) -> q: T, r: T; T: inexact, full_matrices = false")
      .Shape([](Op op) {
        if (!HasRankAtLeast(op[0], 2)) return Types(2);
        const int64_t inner = op.attrs.Bool("full_matrices") ? op[0].dim(-2) : Shorter(op[0]);
        return Types{Batch(op[0], {op[0].dim(-2), inner}), Batch(op[0], {inner, op[0].dim(-1)})};
      })
      .InFloat32()
      .Lower([](Op op) {
        const Reflections qr = Triangularize(op[0]);
        const int64_t inner = op.dims().back();
        return Values{ReflectionProduct(qr, Input(inner).As()),
                      Triangle(SliceAxis(qr.packed, -2, 0, inner), false)};
      })
      .Gradient(QrGradient)
      .Batch(batching::Leading(2));
  ops.Define("SelfAdjointEigV2(input: T) -> e: T, v: T; T: inexact, compute_v = true")
      .Shape(EigenTypes)
      .Lower([](Op op) { return AsResults(op, HermitianEigen(op[0])); })
      .Gradient(HermitianGradient)
      .Batch(batching::Leading(2));
  ops.Define("Eig(input: T) -> e: Tout, v: Tout; T: inexact, Tout: complex, compute_v = true")
      .Shape(EigenTypes)
      .Lower([](Op op) { return AsResults(op, GeneralEigen(op[0])); })
      .Gradient(EigGradient)
      .Batch(batching::Leading(2));
  ops.Define(
         "Svd(input: T) -> s: T, u: T, v: T; T: inexact, compute_uv = true, full_matrices = false")
      .Shape(SvdTypes)
      .Lower([](Op op) {
        if (Shorter(op[0]) > 0)
          return AsResults(op, SingularValues(op[0], op.attrs.Bool("full_matrices")));
        return AsResults(op, {{},
                              IdentityLike(op[0], Extent(op[0], -2)),
                              IdentityLike(Adjoint(op[0]), Extent(op[0], -1))});
      })
      .Gradient(SvdGradient)
      .Batch(batching::Leading(2));
}

}  // namespace tracefuse
