// Gaussian elimination with row pivoting.
#pragma once

#include "graph/ops/matrices.h"

namespace tracefuse {

struct LuFactors {
  Value packed;     // U, with L below its diagonal. L's own diagonal is ones.
  Value exchanges;  // The row that step k exchanged with row k.
  Value rows;       // The matrix's row that each row of L U is.
};

// The matrices may have any shape, and may be singular.
LuFactors FactorLu(const Value& a);
// From this side on it works in blocks, and most of its work is in products.
inline constexpr int64_t kLeastHalvedLuSide = 128;

// These are for square matrices. The second gives numbers whose product is the determinant.
Value SolveByLu(const LuFactors& lu, const Value& b);
Value SignedPivots(const LuFactors& lu);

}  // namespace tracefuse
