"""Special functions of real numbers, under SciPy's names."""

import math

import numpy as np

from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import cast, inexact, op, promote
from tracefuse.nn import erf, log_softmax, logsumexp, softmax
from tracefuse.nn import sigmoid as expit

__all__ = [
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gamma",
    "gammaln",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]


def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""
    return op("Digamma", inexact(x))


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, with all its digits where that is small."""
    return op("Erfc", inexact(x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return op("Erfinv", inexact(x))


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the size of the gamma function."""
    return op("Lgamma", inexact(x))


def logit(p: ArrayLike) -> Array:
    """The inverse of `expit`."""
    p = inexact(p)
    return op("Log", p / (1 - p))


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, which is 0 wherever `x` is."""
    return op("Xlogy", *map(inexact, promote(x, y)))


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, which is 0 wherever `x` is."""
    return op("Xlog1py", *map(inexact, promote(x, y)))


def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`, the terms of an entropy."""
    x = inexact(x)
    return tnp.where(x < 0, -math.inf, -xlogy(x, x))


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`, the terms of the Kullback-Leibler divergence."""
    p, q = map(inexact, promote(p, q))
    return tnp.where((p < 0) | (q < 0), math.inf, xlogy(p, p) - xlogy(p, q))


def gamma(x: ArrayLike) -> Array:
    """The gamma function, which is NaN at the negative integers."""
    x = inexact(x)
    size = cast(op("Exp", _wide_gammaln(x)), x.dtype)
    signed = tnp.where(tnp.signbit(x) & (tnp.ceil(x) % 2 == 0), -size, size)
    return tnp.where((x < 0) & (x == tnp.floor(x)), math.nan, signed)


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the size of the beta function."""
    a, b = map(inexact, promote(a, b))
    both = _wide_gammaln(op("AddV2", cast(a, np.float64), cast(b, np.float64)))
    return cast(op("Sub", op("AddV2", _wide_gammaln(a), _wide_gammaln(b)), both), a.dtype)


def _wide_gammaln(x: Array) -> Array:
    """It is far larger than what is computed from it, whose digits float32 would lose."""
    return op("Lgamma", cast(x, np.float64))


def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""
    return erfc(inexact(x) * -math.sqrt(0.5)) / 2


def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""
    return op("Ndtri", inexact(p))


def log_ndtr(x: ArrayLike) -> Array:
    """The logarithm of `ndtr`, also where that is too small for a float."""
    given = inexact(x)
    x = cast(given, np.promote_types(given.dtype, np.float32))
    # Each formula sees only its own range, so that the others' gradients stay finite.
    is_far, is_high = x < -10, x > 0
    far = tnp.where(is_far, x, -10)
    # Twenty terms of the asymptotic series reach the precision of float64 from there on.
    series: ArrayLike = 1
    for k in range(39, 0, -2):
        series = 1 - series * k / (far * far)
    tail = -far * far / 2 + tnp.log(series / -far) - math.log(math.tau) / 2
    smaller = ndtr(tnp.where(is_high, -x, tnp.where(is_far, 0, x)))
    near = tnp.where(is_high, tnp.log1p(-smaller), tnp.log(tnp.where(is_high, 1, smaller)))
    return cast(tnp.where(is_far, tail, near), given.dtype)
