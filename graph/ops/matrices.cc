#include "graph/ops/matrices.h"

#include <algorithm>

#include "graph/base/size.h"

namespace tracefuse {

Value MatrixTranspose(const Value& x) {
  const int rank = NeedRank(x);
  return Transpose(x, Joined(Sequence(0, rank - 2), {rank - 1, rank - 2}));
}

Value Adjoint(const Value& x) { return Conj(MatrixTranspose(x)); }

Value Triangle(const Value& x, bool lower) {
  return Call("MatrixBandPart", {x, lower ? -1 : 0, lower ? 0 : -1});
}

Value Diagonal(const Value& x) { return Call("MatrixDiagPart", {x}); }

Value SquaredModulus(const Value& z) {
  return IsComplex(z.dtype()) ? Square(Real(z)) + Square(Imag(z)) : Square(z);
}

Value TaxicabSize(const Value& z) {
  return IsComplex(z.dtype()) ? Abs(Real(z)) + Abs(Imag(z)) : Abs(z);
}

Value TimesReal(const Value& z, const Value& factor) {
  return OnParts(z, [&](const Value& part) { return part * factor; });
}

Value RowNumbers(const Value& x) { return ExpandDims(Call("Range", {0, Extent(x, -2), 1}), 1); }
Value ColumnNumbers(const Value& x) { return Call("Range", {0, Extent(x, -1), 1}); }
Value RowAt(const Value& x, const Value& k) { return Gather(x, Reshape(k, {1}), -2); }
Value ColumnAt(const Value& x, const Value& k) { return Gather(x, Reshape(k, {1}), -1); }

Value ShorterSide(const Value& x) {
  const int64_t known = std::min(x.dim(-2), x.dim(-1));
  return known >= 0 ? Input(known).As(DType::kInt32) : Minimum(Extent(x, -2), Extent(x, -1));
}

Value IdentityLike(const Value& x, const Value& columns) {
  const Value ones = Cast(Equal(RowNumbers(x), Call("Range", {0, columns, 1})), x.dtype());
  return BroadcastTo(ones, Concat({Index(ShapeOf(x), {Span(0, -1)}), Reshape(columns, {1})}, 0));
}

Value PerMatrix(const Value& x) { return ExpandDims(ExpandDims(x, -1), -1); }

Shape SquareShape(Op op) {
  if (!HasRankAtLeast(op[0], 2)) return {};
  Require(!Varies(Part(op[0].dims(), -2)), "its matrices must have fixed sizes");
  return Joined(Part(op[0].dims(), 0, -2), Dims(2, MergeDims(op[0].dim(-2), op[0].dim(-1),
                                                             "the numbers of rows and columns")));
}

}  // namespace tracefuse
