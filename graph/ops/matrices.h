// What factorisations share. All of it is in public ops, and takes any batch of matrices whose rank
// is known, so that decompositions, gradients and importers can use it alike.
#pragma once

#include "graph/ops/rules.h"
#include "graph/ops/structured.h"

namespace tracefuse {

Value MatrixTranspose(const Value& x);
Value Adjoint(const Value& x);
Value Triangle(const Value& x, bool lower);
Value Diagonal(const Value& x);
// |z|², which is real.
Value SquaredModulus(const Value& z);
// |real| + |imaginary|, by which pivots are chosen.
Value TaxicabSize(const Value& z);
// `z` times a real number.
Value TimesReal(const Value& z, const Value& factor);

// Each row's number as a column, and each column's number as a row.
Value RowNumbers(const Value& x);
Value ColumnNumbers(const Value& x);
// Row or column `k` of each matrix, which keeps its rank.
Value RowAt(const Value& x, const Value& k);
Value ColumnAt(const Value& x, const Value& k);
// The lesser of the numbers of rows and of columns.
Value ShorterSide(const Value& x);
// Identity matrices with the batch and the rows of `x`.
Value IdentityLike(const Value& x, const Value& columns);
// One scalar for each matrix, ready to broadcast against them.
Value PerMatrix(const Value& x);

// The shape rule of an op that takes square matrices and gives the like.
Shape SquareShape(Op op);

}  // namespace tracefuse
