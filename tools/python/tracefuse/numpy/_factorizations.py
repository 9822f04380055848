"""The functions of `tracefuse.numpy.linalg` that factorise matrices, and what builds on them."""

from typing import NamedTuple

import numpy as np

from tracefuse import _core
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import cast, inexact, op, promote
from tracefuse.numpy._elementwise import conj, where
from tracefuse.numpy._shapes import diagonal

__all__ = [
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "lstsq",
    "matrix_rank",
    "pinv",
    "qr",
    "slogdet",
    "solve_triangular",
    "svd",
    "svdvals",
]


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _hermitian(x: ArrayLike, triangle: str, compute_v: bool) -> list[Array]:
    if triangle not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    x = inexact(x)
    return _core.apply(
        "SelfAdjointEigV2", [x if triangle == "L" else conj(x.mT)], {"compute_v": compute_v}
    )


def eigh(x: ArrayLike, /, UPLO: str = "L") -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    Only the lower triangle is read, or with "U" the upper.
    """
    values, vectors = _hermitian(x, UPLO, True)
    return EigResult(values.real, vectors)


def eigvalsh(x: ArrayLike, /, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh`."""
    return _hermitian(x, UPLO, False)[0].real


def _general(x: Array, compute_v: bool) -> list[Array]:
    return _core.apply(
        "Eig", [x], {"compute_v": compute_v, "Tout": np.result_type(x.dtype, np.complex64)}
    )


def eig(x: ArrayLike, /) -> EigResult:
    """The complex eigenvalues by ascending modulus, and eigenvectors of length 1 as columns."""
    return EigResult(*_general(inexact(x), True))


def eigvals(x: ArrayLike, /) -> Array:
    """The eigenvalues of `eig`."""
    return _general(inexact(x), False)[0]


def qr(x: ArrayLike, /, mode: str = "reduced") -> QRResult | Array:
    """Orthonormal columns and an upper triangle. With "complete" Q is square, and "r" gives R."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    result = QRResult(*_core.apply("Qr", [inexact(x)], {"full_matrices": mode == "complete"}))
    return result.R if mode == "r" else result


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size."""
    sign, logarithm = _core.apply("LogMatrixDeterminant", [inexact(x)], {})
    return SlogdetResult(sign, logarithm.real)


def _svd(x: Array, full_matrices: bool) -> SVDResult:
    s, u, v = _core.apply("Svd", [x], {"full_matrices": full_matrices})
    return SVDResult(u, s.real, conj(v.mT))


def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Array:
    """`U`, descending `S` and `Vh`, whose product is `x`. Only the reduced ones have a gradient."""
    return _svd(inexact(x), full_matrices) if compute_uv else svdvals(x)


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, descending."""
    return op("Svd", inexact(x), compute_uv=False).real


def _counts(x: Array, values: Array, rtol: ArrayLike) -> Array:
    """Whether each singular value is more than rounding, or more than `rtol` of the greatest."""
    if rtol is None:
        rtol = max(x.shape[-2:]) * float(np.finfo(values.dtype).eps)
    return values > cast(rtol, values.dtype)[..., None] * values[..., :1]


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike = None) -> Array:
    """How many singular values exceed `rtol` times the greatest."""
    x = inexact(x)
    return _counts(x, svdvals(x), rtol).sum(-1) if x.ndim > 1 else (x != 0).any().sum()


def pinv(x: ArrayLike, /, *, rtol: ArrayLike = None) -> Array:
    """The pseudo-inverse, without the singular values up to `rtol` times the greatest."""

    def compute(xs: list[Array]) -> list[Array]:
        u, s, vh = _svd(xs[0], False)
        return [conj((u * where(_counts(xs[0], s, rtol), 1 / s, 0)[..., None, :] @ vh).mT)]

    # Golub and Pereyra's formula holds where singular values repeat, and the vectors have no slope.
    def tangent(both: list[Array]) -> list[Array]:
        a, da = both
        p = pinv(a, rtol=rtol)
        ph, dah = conj(p.mT), conj(da.mT)
        return [p @ ph @ (dah - dah @ a @ p) + (dah - p @ a @ dah) @ ph @ p - p @ da @ p]

    return _core.custom_derivative(compute, tangent, [inexact(x)], True)[0]


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `a @ x - b`, the squared residuals, the rank, and `svdvals`.

    As in JAX, there are residuals whatever the rank.
    """
    a, b = map(inexact, promote(a, b))
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise ValueError(
            f"lstsq takes a matrix, and a vector or a matrix, not {a._type} and {b._type}"
        )
    x, values = pinv(a, rtol=rcond) @ b, svdvals(a)
    rest = b - a @ x
    return x, (rest * conj(rest)).real.sum(0).ravel(), _counts(a, values, rcond).sum(), values


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` for which one triangle of `a`, times `x`, is `b`. It takes SciPy's options."""
    a, b = map(inexact, promote(a, b))
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 'N', 'T' or 'C', not {trans!r}")
    if b.ndim == 1:
        return solve_triangular(a, b[:, None], trans, lower, unit_diagonal)[..., 0]
    if unit_diagonal:
        a = op("MatrixSetDiag", a, op("OnesLike", diagonal(a, 0, -2, -1)))
    a = conj(a) if trans in (1, "T") else a
    return op("MatrixTriangularSolve", a, b, lower=lower, adjoint=trans not in (0, "N"))
