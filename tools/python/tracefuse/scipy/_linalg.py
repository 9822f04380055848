"""Linear algebra, under SciPy's names and with its defaults."""

import functools
import itertools
import math

import numpy as np

from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._control_flow import fori_loop
from tracefuse._ops import inexact, op, promote
from tracefuse.numpy import linalg as _linalg
from tracefuse.numpy.linalg import det, inv, solve, solve_triangular

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "expm",
    "inv",
    "solve",
    "solve_triangular",
    "toeplitz",
]


def cholesky(a: ArrayLike, lower: bool = False) -> Array:
    """The triangular factor of a positive definite matrix, by default the upper one."""
    return _linalg.cholesky(a, upper=not lower)


def cho_factor(a: ArrayLike, lower: bool = False) -> tuple[Array, bool]:
    """That factor, in the form that `cho_solve` takes."""
    return cholesky(a, lower), lower


def cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Array:
    """The `x` for which `a @ x` is `b`, from the factor of `a` and whether it is the lower one."""
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, "N" if lower else "C", lower)
    return solve_triangular(factor, halfway, "C" if lower else "N", lower)


def block_diag(*blocks: ArrayLike) -> Array:
    """A matrix with these along its diagonal, and zeros elsewhere."""
    matrices = promote(*map(tnp.atleast_2d, blocks))
    ends = list(itertools.accumulate((x.shape[1] for x in matrices), initial=0))
    spaces = [[(0, 0), (start, ends[-1] - stop)] for start, stop in itertools.pairwise(ends)]
    return tnp.concat([tnp.pad(x, space) for x, space in zip(matrices, spaces)])


def toeplitz(c: ArrayLike, r: ArrayLike = None) -> Array:
    """The matrix with constant diagonals that has the first column `c` and the first row `r`."""
    c = tnp.atleast_1d(c)
    r = tnp.conj(c) if r is None else tnp.atleast_1d(r)
    places = np.subtract.outer(np.arange(c.shape[-1]), np.arange(r.shape[-1]))
    return tnp.take(tnp.concat([c, r[..., :0:-1]], -1), places, -1)


def expm(a: ArrayLike, *, max_squarings: int = 16) -> Array:
    """The exponential of square matrices. It is NaN for a norm above `5.37 * 2**max_squarings`."""
    a = inexact(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expm needs square matrices, not the shape {a.shape}")
    # Up to this norm, the Padé approximant of this degree has the precision of float64.
    limit, degree = 5.37, 13
    norm = op("StopGradient", _linalg.matrix_norm(a, keepdims=True, ord=1))
    squarings = tnp.ceil(tnp.log2(tnp.maximum(norm / limit, 1)))
    scaled = a * tnp.exp2(-squarings)
    square, one = scaled @ scaled, tnp.eye(a.shape[-1], dtype=a.dtype)

    def every_other_term(first: int) -> Array:
        powers = range(first, degree + 1, 2)
        *lower, last = (math.comb(degree, k) / math.perm(2 * degree, k) * one for k in powers)
        return functools.reduce(lambda total, term: total @ square + term, reversed(lower), last)

    def squared(trip: Array, y: Array) -> Array:
        live = tnp.where(trip < squarings, y, one)  # Or an unused square could overflow.
        return tnp.where(trip < squarings, live @ live, y)

    even, odd = every_other_term(0), scaled @ every_other_term(1)
    result = fori_loop(0, max_squarings, squared, solve(even - odd, even + odd))
    return tnp.where(squarings > max_squarings, math.nan, result)
