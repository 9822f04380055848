// Factorising by Householder reflections, in LAPACK's packed form and with its signs.
//
// Reflection k is I - tau[k] v vᴴ. Its v starts with a one, and the rest of it is stored in column
// k of the packed matrix, in the place of the zeros that it made.
#pragma once

#include "graph/ops/matrices.h"

namespace tracefuse {

struct Reflections {
  Value packed;
  Value taus;
  Value columns;  // With pivoting: the matrix's column that each of the packed ones was.
};

// The upper triangle is R of a = Q R. Pivoting takes the longest remaining column first.
Reflections Triangularize(const Value& a, bool pivots = false);
// All from the first subdiagonal up is H of a = Q H Qᴴ.
Reflections ToHessenberg(const Value& a);
// The first `columns` of Q, from Triangularize.
Value ReflectionProduct(const Reflections& reflections, const Value& columns);

}  // namespace tracefuse
