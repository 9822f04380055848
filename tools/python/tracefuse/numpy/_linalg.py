"""The functions of `tracefuse.numpy.linalg`."""

import functools
import math
import string
from collections.abc import Sequence

import numpy as np

from tracefuse._arguments import ArrayLike, Axes, DTypeLike
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axes_of, cast, inexact, op, promote
from tracefuse.numpy._creation import eye, full
from tracefuse.numpy._elementwise import sqrt, square
from tracefuse.numpy._factorizations import svdvals
from tracefuse.numpy._products import cross, einsum, matmul, outer, tensordot, vecdot
from tracefuse.numpy._shapes import broadcast_to, expand_dims, matrix_transpose, moveaxis

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "solve",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix, from the same triangle of it."""
    x = inexact(x)
    return op("Cholesky", x.mT).mT if upper else op("Cholesky", x)


def det(x: ArrayLike, /) -> Array:
    """The determinant."""
    return op("MatrixDeterminant", inexact(x))


def inv(x: ArrayLike, /) -> Array:
    """The inverse."""
    return op("MatrixInverse", inexact(x))


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The `y` for which `x1 @ y` is `x2`."""
    x1, x2 = map(inexact, promote(x1, x2))
    if x2.ndim == 1:
        return solve(x1, x2[:, None])[..., 0]
    batch = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    return op("MatrixSolve", *(broadcast_to(x, batch + x.shape[-2:]) for x in (x1, x2)))


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix."""
    return to_array(x).diagonal(offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum of a diagonal of each matrix."""
    return to_array(x).trace(offset, -2, -1, dtype)


def matrix_power(x: ArrayLike, n: int, /) -> Array:
    """The product of `n` copies of `x`, or of its inverse."""
    x = inv(x) if n < 0 else owned(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"only square matrices have powers, not {x._type}")
    squares = [x]
    while 1 << len(squares) <= abs(n):
        squares.append(squares[-1] @ squares[-1])
    factors = [power for bit, power in enumerate(squares) if abs(n) >> bit & 1]
    return (
        functools.reduce(matmul, factors) if n else full(x.shape, eye(x.shape[-1], dtype=x.dtype))
    )


def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """The norm of the elements along some axes, by default all."""
    x = inexact(x)
    if ord == 2:
        return sqrt(square(abs(x) if x.dtype.kind == "c" else x).sum(axis, keepdims=keepdims))
    x = abs(x)
    if math.isinf(ord):
        return (x.max if ord > 0 else x.min)(axis, keepdims=keepdims)
    if ord == 0:
        return cast(x != 0, x.dtype).sum(axis, keepdims=keepdims)
    return (x**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """The Frobenius norm, the greatest or least sum over a column (±1) or a row (±inf), the
    greatest or least singular value (±2), or their sum ("nuc")."""
    return norm(x, ord, (-2, -1), keepdims)


def norm(
    x: ArrayLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    """`vector_norm` along one axis, or `matrix_norm` along two."""
    x = inexact(x)
    axes = axes_of(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 2 and ord in ("nuc", 2, -2):
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        chosen = values if ord == "nuc" else values[..., :1] if ord == 2 else values[..., -1:]
        return expand_dims(chosen.sum(-1), axes if keepdims else ())
    if isinstance(ord, str) or (
        len(axes) != 1 and (len(axes) != 2 or abs(ord) not in (1, math.inf))
    ):
        raise ValueError(f"the norm {ord!r} over {len(axes)} axes is not supported")
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    sums = abs(x).sum(axes[0 if abs(ord) == 1 else 1], keepdims=True)
    return (sums.max if ord > 0 else sums.min)(axes, keepdims=keepdims)


def cond(x: ArrayLike, /, p: float | str | None = None) -> Array:
    """The condition number in a norm of `matrix_norm`, by default 2."""
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p or 2) * matrix_norm(inv(x), ord=p or 2)
    values = svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


def multi_dot(arrays: Sequence[ArrayLike], /) -> Array:
    """The product of matrices, in a cheap order. The first and the last may be vectors."""
    factors, letters = promote(*arrays), string.ascii_letters
    terms = [letters[i : i + 2] for i in range(len(factors))]
    terms[0], terms[-1] = terms[0][2 - factors[0].ndim :], terms[-1][: factors[-1].ndim]
    return einsum(f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}", *factors)
