"""Functions of sampled series: interpolation, convolution, calculus and polynomials."""

import operator

import numpy as np

from tracefuse._arguments import ArrayLike, Axes
from tracefuse._array import Array
from tracefuse._core import to_array
from tracefuse._ops import axes_of, cast, inexact, narrowed, op, promote
from tracefuse.numpy._creation import linspace, ones_like, zeros_like
from tracefuse.numpy._elementwise import clip, conj, exp, isnan, log, sign, where
from tracefuse.numpy._factorizations import lstsq
from tracefuse.numpy._linalg import vector_norm
from tracefuse.numpy._reductions import diff
from tracefuse.numpy._shapes import concat, flip, moveaxis, pad, stack
from tracefuse.numpy._sorting import searchsorted

__all__ = [
    "blackman",
    "convolve",
    "correlate",
    "geomspace",
    "gradient",
    "hamming",
    "hanning",
    "interp",
    "logspace",
    "polyfit",
    "polyval",
    "trapezoid",
    "vander",
]


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: ArrayLike = None, right: ArrayLike = None
) -> Array:
    """The values at `x` of the straight lines between the points `(xp, fp)`. `xp` ascends."""
    x, xp = map(inexact, promote(x, xp))
    fp = promote(fp, x)[0]
    if xp.ndim != 1 or xp.shape != fp.shape or len(xp) == 0:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp._type} and {fp._type}")
    i = clip(searchsorted(xp, x, "right"), 1, len(xp) - 1)
    width = xp[i] - xp[i - 1]
    inside = fp[i - 1] + (x - xp[i - 1]) / where(width == 0, 1, width) * (fp[i] - fp[i - 1])
    inside = where((width == 0) & ~isnan(x), fp[i], inside)
    above = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, above)


def _slide(x: Array, taps: Array) -> Array:
    """The sums of products of `taps` with each window of `x`."""
    if x.dtype.kind == "c":
        real = _slide(x.real, taps.real) - _slide(x.imag, taps.imag)
        return op(
            "Complex", real, _slide(x.real, taps.imag) + _slide(x.imag, taps.real), Tout=x.dtype
        )
    if x.dtype == bool:
        return _slide(cast(x, np.int32), cast(taps, np.int32)) != 0
    image, kernel = x.reshape(1, 1, -1, 1), taps.reshape(1, -1, 1, 1)
    return op("Conv2D", image, kernel, strides=[1, 1, 1, 1], padding="VALID").ravel()


def _convolved(x: ArrayLike, y: ArrayLike, mode: str, leans_right: bool) -> Array:
    long, short = sorted(
        (each.ravel() if each.ndim == 0 else each for each in promote(x, y)), key=len, reverse=True
    )
    if long.ndim != 1 or short.ndim != 1 or len(short) == 0:
        raise ValueError(f"it takes vectors with elements, not {long._type} and {short._type}")
    reach = len(short) - 1
    before = (reach + (not leans_right)) // 2
    margins = {"full": (reach, reach), "same": (before, reach - before), "valid": (0, 0)}
    if mode not in margins:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return _slide(pad(long, margins[mode]), flip(short))


def convolve(x: ArrayLike, y: ArrayLike, /, mode: str = "full") -> Array:
    """The convolution of two vectors: all of it, as much as the longer has, or the "valid" part."""
    return _convolved(x, y, mode, leans_right=False)


def correlate(x: ArrayLike, y: ArrayLike, /, mode: str = "valid") -> Array:
    """The cross-correlation of two vectors, with the modes of `convolve`."""
    x, y = promote(x, y)
    return _convolved(x, flip(conj(y) if y.dtype.kind == "c" else y), mode, x.size < y.size)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral along an axis by the trapezoid rule, at the points `x` or at steps of `dx`."""
    y = moveaxis(y, axis, -1)
    if x is not None:
        dx = diff(x if to_array(x).ndim == 1 else moveaxis(x, axis, -1))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


def _slopes(y: Array, spacing: ArrayLike) -> Array:
    """Along the last axis: of the parabola through each three points, and of a line at the ends."""
    if y.shape[-1] < 2:
        raise ValueError("a gradient needs at least two elements along each axis")
    if to_array(spacing).ndim == 0:
        lines = diff(y) / spacing
        inner = (y[..., 2:] - y[..., :-2]) / (2 * spacing)
    else:
        steps = diff(spacing)
        lines = diff(y) / steps
        inner = (lines[..., :-1] * steps[1:] + lines[..., 1:] * steps[:-1]) / (
            steps[1:] + steps[:-1]
        )
    return cast(concat([lines[..., :1], inner, lines[..., -1:]], -1), y.dtype)


def gradient(y: ArrayLike, /, *spacings: ArrayLike, axis: Axes = None) -> Array | tuple[Array, ...]:
    """The slopes of sampled values along each axis. A spacing is a step, or the coordinates."""
    y = inexact(y)
    axes = axes_of(axis, y.ndim)
    steps = spacings * len(axes) if len(spacings) == 1 else spacings or (1.0,) * len(axes)
    slopes = [
        moveaxis(_slopes(moveaxis(y, one, -1), step), -1, one)
        for one, step in zip(axes, steps, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def polyval(p: ArrayLike, x: ArrayLike, /) -> Array:
    """The polynomial with these coefficients, the highest power's first."""
    p, x = promote(p, x)
    y = zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


def polyfit(x: ArrayLike, y: ArrayLike, deg: int) -> Array:
    """The coefficients for `polyval` that fit the points with the least squared error."""
    powers = vander(inexact(x), deg + 1)
    scales = vector_norm(powers, axis=0)  # Columns of one length are far better conditioned.
    return (lstsq(powers / scales, y)[0].T / scales).T


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are powers of the vector `x`."""
    x = to_array(x)
    count = len(x) if N is None else operator.index(N)
    powers = [ones_like(x)]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1)[:, :count]


def logspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, base: ArrayLike = 10.0
) -> Array:
    """`base` to the powers that `linspace` gives."""
    return base ** linspace(start, stop, num, endpoint)


def geomspace(start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True) -> Array:
    """Numbers with a constant ratio, between two of one sign."""
    start, stop = map(inexact, promote(start, stop))
    unit = sign(start)
    return unit * exp(linspace(log(start / unit), log(stop / unit), num, endpoint))


def hanning(M: int) -> Array:
    """The Hann window of this length."""
    return narrowed(to_array(np.hanning(M)))


def hamming(M: int) -> Array:
    """The Hamming window of this length."""
    return narrowed(to_array(np.hamming(M)))


def blackman(M: int) -> Array:
    """The Blackman window of this length."""
    return narrowed(to_array(np.blackman(M)))
