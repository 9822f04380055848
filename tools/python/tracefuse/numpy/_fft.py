"""The functions of `tracefuse.numpy.fft`, from transforms along the last axis."""

import functools
from collections.abc import Sequence

import numpy as np

from tracefuse._arguments import ArrayLike, Axes, DTypeLike
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axes_of, cast, inexact, ints, op
from tracefuse.numpy._creation import asarray
from tracefuse.numpy._elementwise import conj
from tracefuse.numpy._shapes import moveaxis, pad, roll

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_SHARE_OF_FORWARD = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}


def _transform(name: str, x: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    x = moveaxis(inexact(x), axis, -1)
    if n is None:
        n = 2 * (x.shape[-1] - 1) if name == "IRFFT" else x.shape[-1]
    if n < 1 or norm not in _SHARE_OF_FORWARD:
        raise ValueError(f"there is no transform of {n} points with the norm {norm!r}")
    size = n // 2 + 1 if name == "IRFFT" else n
    x = pad(x[..., :size], [(0, 0)] * (x.ndim - 1) + [(0, max(size - x.shape[-1], 0))])
    whole = np.result_type(x.dtype, np.complex64)
    part = np.finfo(whole).dtype
    if name == "RFFT":
        if x.dtype.kind == "c":
            raise TypeError(f"rfft takes real numbers, not {x.dtype}: use fft")
        y = op(name, cast(x, part), ints([n]), Tcomplex=whole)
    elif name == "IRFFT":
        y = op(name, cast(x, whole), ints([n]), Treal=part)
    else:
        y = op(name, cast(x, whole))
    if share := _SHARE_OF_FORWARD[norm]:
        y = y * n ** (share if name.startswith("I") else -share)
    return moveaxis(y, -1, axis)


def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The transform along one axis, which is cut or padded to `n` points."""
    return _transform("FFT", x, n, axis, norm)


def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `fft`."""
    return _transform("IFFT", x, n, axis, norm)


def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first half of the transform of real numbers."""
    return _transform("RFFT", x, n, axis, norm)


def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `rfft`."""
    return _transform("IRFFT", x, n, axis, norm)


def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The transform, which is real, of the Hermitian signal whose first half is `x`."""
    return irfft(conj(x), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
    return conj(rfft(x, n, axis, _OPPOSITE.get(norm, norm)))


def _along(name: str, x: Array, s: Sequence[int] | None, axes: Axes, norm: str | None) -> Array:
    """A real transform is real along the last of the axes, and complex along the others."""
    places = axes_of(range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    sizes: Sequence[int | None] = (
        [None] * len(places)
        if s is None
        else [x.shape[axis] if n == -1 else n for axis, n in zip(places, s, strict=True)]
    )
    steps = [
        (name if axis == places[-1] else name.replace("R", ""), n, axis)
        for axis, n in zip(places, sizes, strict=True)
    ]
    for step, n, axis in reversed(steps) if name == "RFFT" else steps:
        x = _transform(step, x, n, axis, norm)
    return owned(x)


def fftn(
    x: ArrayLike, /, s: Sequence[int] | None = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """The transform along several axes, by default all."""
    return _along("FFT", to_array(x), s, axes, norm)


def ifftn(
    x: ArrayLike, /, s: Sequence[int] | None = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """The inverse of `fftn`."""
    return _along("IFFT", to_array(x), s, axes, norm)


def rfftn(
    x: ArrayLike, /, s: Sequence[int] | None = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """`fftn` of real numbers, with half of the last axis."""
    return _along("RFFT", to_array(x), s, axes, norm)


def irfftn(
    x: ArrayLike, /, s: Sequence[int] | None = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """The inverse of `rfftn`."""
    return _along("IRFFT", to_array(x), s, axes, norm)


fft2, ifft2, rfft2, irfft2 = (
    functools.partial(transform, axes=(-2, -1)) for transform in (fftn, ifftn, rfftn, irfftn)
)


def fftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: str | None = None
) -> Array:
    """The frequency of each element of `fft`, for samples that are `d` apart."""
    return asarray(asarray(np.fft.fftfreq(n)) / d, dtype, device=device)


def rfftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: str | None = None
) -> Array:
    """The same for `rfft`."""
    return asarray(asarray(np.fft.rfftfreq(n)) / d, dtype, device=device)


def _shift(x: Array, axes: Axes, direction: int) -> Array:
    places = axes_of(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in places], places)


def fftshift(x: ArrayLike, /, axes: Axes = None) -> Array:
    """Moves the zero frequency to the middle."""
    return _shift(to_array(x), axes, 1)


def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shift(to_array(x), axes, -1)
