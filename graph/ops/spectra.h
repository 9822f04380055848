// Eigenvalues and singular values, by iterations on a whole batch of matrices at once.
//
// They compute in float64, and need static shapes. A matrix that has converged stays as it is, so
// no result depends on the rest of its batch. One that is not finite gives NaN.
#pragma once

#include "graph/ops/matrices.h"

namespace tracefuse {

// The ascending eigenvalues, which are real, and the eigenvectors as columns. Only the lower
// triangle is read.
Values HermitianEigen(const Value& a);
// The descending singular values, which are real, and U and V.
Values SingularValues(const Value& a, bool full_matrices);
// The complex eigenvalues by ascending modulus, and eigenvectors of length one.
Values GeneralEigen(const Value& a);

}  // namespace tracefuse
