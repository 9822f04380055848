"""Special functions of real numbers, under SciPy's names."""

from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import inexact, op, promote
from tracefuse.nn import erf, log_softmax, logsumexp, softmax
from tracefuse.nn import sigmoid as expit

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "log_softmax",
    "logit",
    "logsumexp",
    "softmax",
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
