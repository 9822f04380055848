"""Solving with triangular factors, under SciPy's names and with its defaults."""

from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse.numpy import linalg as _linalg
from tracefuse.numpy.linalg import solve, solve_triangular

__all__ = ["cho_factor", "cho_solve", "cholesky", "solve", "solve_triangular"]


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
