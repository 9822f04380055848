"""Sums, statistics and running totals."""

import builtins
import math

import numpy as np

from tracefuse._arguments import ArrayLike, Axes, DTypeLike
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axes_of, axis_of, cast, default, inexact, ints, narrowed, op
from tracefuse.numpy._elementwise import isclose, isnan, sqrt, square, where
from tracefuse.numpy._shapes import broadcast_to, concat, expand_dims, pad, reshape

__all__ = [
    "all",
    "allclose",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


_select = where  # Several functions have a parameter of that name.
_FOR_BOOL = {"Sum": "Any", "Max": "Any", "Prod": "All", "Min": "All"}


def _reduce(name: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    name = _FOR_BOOL.get(name, name) if x.dtype == bool else name
    return op(name, x, ints(axes_of(axis, x.ndim)), keep_dims=keepdims)


def _masked(x: Array, mask: ArrayLike, fill: float) -> Array:
    return x if mask is None else _select(broadcast_to(mask, x.shape), x, cast(fill, x.dtype))


def _for_total(x: ArrayLike, dtype: DTypeLike) -> Array:
    x = to_array(x)._with_weak(False)
    widest = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype)
    return cast(x, default(widest) if dtype is None else dtype)


def sum(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    where: ArrayLike = None,
) -> Array:
    """The sum. Integers are added in 64 bits, unless `dtype` is given."""
    return _reduce("Sum", _masked(_for_total(x, dtype), where, 0), axis, keepdims)


def prod(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    where: ArrayLike = None,
) -> Array:
    """The product. Integers are multiplied in 64 bits, unless `dtype` is given."""
    return _reduce("Prod", _masked(_for_total(x, dtype), where, 1), axis, keepdims)


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return _reduce("All", cast(x, bool), axis, keepdims)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return _reduce("Any", cast(x, bool), axis, keepdims)


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return sum(cast(x, bool), axis, keepdims=keepdims)


def _extreme(name: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    if 0 in (x._dims[one] for one in axes_of(axis, x.ndim)):
        raise ValueError(f"an empty axis has no {name.lower()}")
    return _reduce(name, x, axis, keepdims)


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest element, or NaN if there is one."""
    return _extreme("Max", to_array(x), axis, keepdims)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The least element, or NaN if there is one."""
    return _extreme("Min", to_array(x), axis, keepdims)


def _place_of(name: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    if axis is None:
        place = _place_of(name, x.ravel(), 0, False)
        return reshape(place, [1] * x.ndim) if keepdims else place
    axis = axis_of(axis, x.ndim)
    if x.dtype.kind == "f":  # TensorFlow's op passes over a NaN.
        best = op(name.removeprefix("Arg"), x, ints(axis), keep_dims=True)
        name, x = "ArgMax", (x == best) | isnan(x)
    place = op(name, x, ints(axis))
    return narrowed(expand_dims(place, axis) if keepdims else place)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first NaN, or else of the first greatest element."""
    return _place_of("ArgMax", to_array(x), axis, keepdims)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first NaN, or else of the first least element."""
    return _place_of("ArgMin", to_array(x), axis, keepdims)


def mean(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    where: ArrayLike = None,
) -> Array:
    """The mean. That of integers is a float64."""
    x = inexact(x) if dtype is None else cast(x, dtype)
    if where is None:
        return _reduce("Mean", x, axis, keepdims)
    count = count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims)
    return cast(sum(x, axis, keepdims=keepdims, where=where) / count, x.dtype)


def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
) -> Array:
    """The variance, whose divisor is the count less `ddof`, also called `correction`."""
    if ddof and correction:
        raise ValueError("ddof and correction are one option: give only one of them")
    if dtype is not None and np.dtype(dtype).kind in "biu":
        raise TypeError(f"a variance cannot be computed in {np.dtype(dtype)}")
    x = inexact(x) if dtype is None else cast(x, dtype)
    deviation = x - mean(x, axis, keepdims=True)
    squares = square(abs(deviation) if x.dtype.kind == "c" else deviation)
    if not ddof and not correction:
        return mean(squares, axis, keepdims=keepdims)
    count = math.prod(x.shape[one] for one in axes_of(axis, x.ndim))
    return sum(squares, axis, keepdims=keepdims) / builtins.max(count - (ddof or correction), 0)


def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
) -> Array:
    """The square root of `var`."""
    return sqrt(var(x, axis, dtype, ddof=ddof, correction=correction, keepdims=keepdims))


def _running(name: str, x: Array, axis: int | None, initial: int | None) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError("an array of several axes needs `axis`")
    x = x.ravel() if x.ndim == 0 else x
    axis = axis_of(axis or 0, x.ndim)
    if initial is not None:
        x = pad(x, [(one == axis, 0) for one in range(x.ndim)], constant_values=initial)
    if x.dtype == bool:
        return op(name, cast(x, np.int64), ints(axis)) != 0
    return op(name, x, ints(axis))


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """The running sum along an axis."""
    return _running("Cumsum", _for_total(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """The running product along an axis."""
    return _running("Cumprod", _for_total(x, dtype), axis, 1 if include_initial else None)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running sum, by default of all the elements."""
    return cumulative_sum(reshape(x, -1) if axis is None else x, axis=axis, dtype=dtype)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running product, by default of all the elements."""
    return cumulative_prod(reshape(x, -1) if axis is None else x, axis=axis, dtype=dtype)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Array:
    """The differences between neighbours along an axis, taken `n` times."""
    x = to_array(x)
    axis = axis_of(axis, x.ndim)
    if n < 0:
        raise ValueError(f"cannot take differences {n} times")
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [to_array(part) for part in (prepend, x, append) if part is not None]
    if n > 0:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    before = [slice(None)] * axis
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype == bool else later - earlier
    return owned(x)


def allclose(
    x1: ArrayLike, x2: ArrayLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere."""
    return all(isclose(x1, x2, rtol, atol, equal_nan))
