"""Matrices that are large enough to be factorised in blocks."""

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import function, raw


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_cholesky_and_its_solves_read_only_their_triangle(dtype, random, same):
    n = 75
    root = random.normal(size=(2, n, n, 2)).view(complex)[..., 0] / n**0.5
    root = (root if dtype == np.complex128 else root.real).astype(dtype)
    a, b = root @ root.conj().mT + np.eye(n, dtype=dtype), root[..., :3]
    above = np.triu(np.full((n, n), np.nan, dtype), 1)

    @function
    def solve(a, b):
        factor = raw.Cholesky(input=a + above)
        y = raw.MatrixTriangularSolve(matrix=factor + above, rhs=b)
        return factor, raw.MatrixTriangularSolve(matrix=factor + above, rhs=y, adjoint=True)

    same(solve(a, b), (np.linalg.cholesky(a), np.linalg.solve(a, b)))
    a[0, -1, -1] = -1
    factor = np.asarray(solve(a, b)[0])
    assert np.isnan(factor[0][np.tril_indices(n)]).all() and np.isfinite(factor[1]).all()


@pytest.mark.parametrize(
    "batch, n, dtype", [(2, 131, float), (1, 128, complex), (21, 3, float), (16, 5, complex)]
)
def test_large_matrices_and_many_small_ones_agree_with_lapack(random, batch, n, dtype):
    a, b = random.normal(size=(2, batch, n, n, 2)).view(complex)[..., 0]
    a, b = (a, b) if dtype is complex else (a.real, b.real)
    positive = a @ a.conj().mT + np.eye(n)

    def results(np, a, b, positive):
        return [np.linalg.solve(a, b), np.linalg.det(a), np.linalg.cholesky(positive)]

    found = function(lambda *x: results(tnp, *x))(a, b, positive)
    for ours, lapacks in zip(found, results(np, a, b, positive), strict=True):
        np.testing.assert_allclose(ours, lapacks, rtol=1e-8, atol=1e-9)
    a[-1, :, 2] = 0
    with pytest.raises(tracefuse.Error, match="not invertible"):
        function(tnp.linalg.solve)(a, b)
