"""The densities of common distributions, under SciPy's names and with its parameters."""

import math
from collections.abc import Callable
from typing import Any

from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import inexact, promote
from tracefuse.scipy import special
from tracefuse.scipy.special import gammaln, xlog1py, xlogy

__all__ = [
    "bernoulli",
    "beta",
    "cauchy",
    "expon",
    "gamma",
    "laplace",
    "multivariate_normal",
    "norm",
    "poisson",
    "t",
    "uniform",
]

_LOG_ROOT_TAU = math.log(math.tau) / 2


class _Continuous:
    """A distribution with a density, whose logarithm `logpdf` gives."""

    def __init__(self, logpdf: Callable[..., Array]) -> None:
        self.logpdf = logpdf

    def pdf(self, *args: Any, **kwargs: Any) -> Array:
        return tnp.exp(self.logpdf(*args, **kwargs))


class _Discrete:
    """A distribution of integers. `logpmf` gives the logarithm of the probability of each."""

    def __init__(self, logpmf: Callable[..., Array]) -> None:
        self.logpmf = logpmf

    def pmf(self, *args: Any, **kwargs: Any) -> Array:
        return tnp.exp(self.logpmf(*args, **kwargs))


def _floats(*xs: ArrayLike) -> list[Array]:
    return [inexact(x) for x in promote(*xs)]


def _standard(x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *others: ArrayLike) -> list[Array]:
    """`x` for the place 0 and the scale 1, the logarithm of the scale, and the others as floats."""
    x, loc, scale, *rest = _floats(x, loc, scale, *others)
    return [(x - loc) / scale, tnp.log(scale), *rest]


def _unless(is_outside: Array, logs: Array) -> Array:
    return tnp.where(is_outside, -math.inf, logs)


class _Normal(_Continuous):
    def cdf(self, x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
        return special.ndtr(_standard(x, loc, scale)[0])

    def logcdf(self, x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
        return special.log_ndtr(_standard(x, loc, scale)[0])

    def sf(self, x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
        return special.ndtr(-_standard(x, loc, scale)[0])

    def ppf(self, q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
        q, loc, scale = _floats(q, loc, scale)
        return special.ndtri(q) * scale + loc


@_Normal
def norm(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale = _standard(x, loc, scale)
    return -z * z / 2 - log_scale - _LOG_ROOT_TAU


@_Continuous
def multivariate_normal(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    x, mean, cov = _floats(x, mean, cov)
    if mean.ndim == 0:
        return norm.logpdf(x, mean, tnp.sqrt(cov))
    if cov.ndim == 0:
        return norm.logpdf(x, mean, tnp.sqrt(cov)).sum(-1)
    factor = tnp.linalg.cholesky(cov)
    z = tnp.linalg.solve_triangular(factor, (x - mean)[..., None], lower=True)[..., 0]
    return (norm.logpdf(z) - tnp.log(tnp.linalg.diagonal(factor))).sum(-1)


@_Continuous
def cauchy(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale = _standard(x, loc, scale)
    return -tnp.log1p(z * z) - log_scale - math.log(math.pi)


@_Continuous
def laplace(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale = _standard(x, loc, scale)
    return -abs(z) - log_scale - math.log(2)


@_Continuous
def t(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale, df = _standard(x, loc, scale, df)
    log_total = special.betaln(df / 2, 0.5) + tnp.log(df) / 2 + log_scale
    return -(df + 1) / 2 * tnp.log1p(z * z / df) - log_total


@_Continuous
def uniform(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale = _standard(x, loc, scale)
    return _unless((z < 0) | (z > 1), tnp.where(tnp.isnan(z), z, -log_scale))


@_Continuous
def expon(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale = _standard(x, loc, scale)
    return _unless(z < 0, -z - log_scale)


@_Continuous
def gamma(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    z, log_scale, a = _standard(x, loc, scale, a)
    return _unless(z < 0, xlogy(a - 1, z) - z - gammaln(a) - log_scale)


@_Continuous
def beta(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    z, log_scale, a, b = _standard(x, loc, scale, a, b)
    logs = xlogy(a - 1, z) + xlog1py(b - 1, -z) - special.betaln(a, b) - log_scale
    return _unless((z < 0) | (z > 1), logs)


@_Discrete
def bernoulli(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, _, p = _standard(k, loc, 1, p)
    return _unless((k < 0) | (k > 1), xlogy(k, p) + xlog1py(1 - k, -p))


@_Discrete
def poisson(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    k, _, mu = _standard(k, loc, 1, mu)
    return _unless((k < 0) | (tnp.floor(k) < k), xlogy(k, mu) - gammaln(k + 1) - mu)
