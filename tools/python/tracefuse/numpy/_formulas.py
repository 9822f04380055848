"""NumPy's further functions of corresponding elements, each a short formula in the others."""

import math

from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._core import to_array
from tracefuse._ops import cast, inexact, promote
from tracefuse.numpy._elementwise import (
    copysign,
    floor_divide,
    imag,
    isfinite,
    isnan,
    logaddexp,
    maximum,
    minimum,
    remainder,
    sin,
    where,
)

__all__ = [
    "cbrt",
    "deg2rad",
    "divmod",
    "fabs",
    "fmax",
    "fmin",
    "heaviside",
    "iscomplex",
    "iscomplexobj",
    "isneginf",
    "isposinf",
    "isreal",
    "logaddexp2",
    "rad2deg",
    "sinc",
]


def cbrt(x: ArrayLike, /) -> Array:
    """The real cube root."""
    x = inexact(x)
    root = copysign(abs(x) ** (1 / 3), x)
    # The exponent is not exactly a third, which one step of Newton's method makes up for.
    is_plain = isfinite(x) & (x != 0)
    safe = where(is_plain, root, 1)
    return where(is_plain, safe - (safe - x / (safe * safe)) / 3, root)


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return inexact(x) * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return inexact(x) * (180 / math.pi)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`floor_divide` and `remainder`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def fabs(x: ArrayLike, /) -> Array:
    """The absolute value, as a float."""
    return abs(inexact(x))


def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`maximum`, which is NaN only if both are."""
    x1, x2 = promote(x1, x2)
    return maximum(where(isnan(x1), x2, x1), where(isnan(x2), x1, x2))


def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`minimum`, which is NaN only if both are."""
    x1, x2 = promote(x1, x2)
    return minimum(where(isnan(x1), x2, x1), where(isnan(x2), x1, x2))


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    x1, x2 = map(inexact, promote(x1, x2))
    return where(isnan(x1), math.nan, where(x1 == 0, x2, cast(x1 > 0, x1.dtype)))


def iscomplex(x: ArrayLike, /) -> Array:
    """Whether an element has an imaginary part."""
    return imag(x) != 0


def isreal(x: ArrayLike, /) -> Array:
    """Whether an element has no imaginary part."""
    return imag(x) == 0


def iscomplexobj(x: ArrayLike, /) -> bool:
    """Whether the dtype is complex."""
    return to_array(x).dtype.kind == "c"


def isneginf(x: ArrayLike, /) -> Array:
    """Whether an element is minus infinity."""
    return inexact(x) == -math.inf


def isposinf(x: ArrayLike, /) -> Array:
    """Whether an element is plus infinity."""
    return inexact(x) == math.inf


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    x1, x2 = map(inexact, promote(x1, x2))
    return logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2)


def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    angle = math.pi * inexact(x)
    # Near zero, the series has the derivatives that the quotient would lose.
    is_small = abs(angle) < 0.1
    square = where(is_small, angle, 0) ** 2
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    safe = where(is_small, 1, angle)
    return where(is_small, series, sin(safe) / safe)
