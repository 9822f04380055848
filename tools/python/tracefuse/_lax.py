"""The array functions of `jax.lax` whose arguments or meaning differ from those of NumPy."""

import builtins
import string
from collections.abc import Callable, Sequence
from typing import Any

from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike, DTypeLike, ShapeLike, numpy_dtype, shape_of
from tracefuse._array import Array
from tracefuse._control_flow import associative_scan
from tracefuse._core import owned, to_array
from tracefuse._ops import axis_of, cast, inexact, is_inexact, op, promote

__all__ = [
    "bitcast_convert_type",
    "broadcast",
    "broadcast_in_dim",
    "broadcasted_iota",
    "clamp",
    "concatenate",
    "cumlogsumexp",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "div",
    "dot_general",
    "index_in_dim",
    "iota",
    "pad",
    "round",
    "select_n",
    "slice",
    "slice_in_dim",
    "sort",
    "sort_key_val",
]

AxisPair = tuple[Sequence[int], Sequence[int]]


def bitcast_convert_type(x: ArrayLike, dtype: DTypeLike) -> Array:
    """The same bits as another dtype. A narrower one adds a last axis, and a wider one takes it."""
    return op("Bitcast", x, type=numpy_dtype(dtype))


def broadcast(x: ArrayLike, sizes: Sequence[int]) -> Array:
    """`x`, repeated along new leading axes."""
    return tnp.broadcast_to(x, (*sizes, *to_array(x).shape))


def broadcast_in_dim(x: ArrayLike, shape: ShapeLike, broadcast_dimensions: Sequence[int]) -> Array:
    """`x` broadcast to `shape`, with its axes at these places."""
    x, shape, places = to_array(x), shape_of(shape), list(broadcast_dimensions)
    if len(places) != x.ndim:
        raise ValueError(f"an array of {x.ndim} axes needs as many places, not {places}")
    wide = tnp.expand_dims(x, range(x.ndim, len(shape)))
    return tnp.broadcast_to(tnp.moveaxis(wide, list(range(x.ndim)), places), shape)


def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers below `size`."""
    return tnp.arange(size, dtype=dtype)


def broadcasted_iota(dtype: DTypeLike, shape: ShapeLike, dimension: int) -> Array:
    """Each element's position along one axis."""
    return broadcast_in_dim(iota(dtype, shape_of(shape)[dimension]), shape, [dimension])


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x`, kept between two bounds."""
    return tnp.clip(x, min, max)


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Joins arrays along an axis."""
    return tnp.concat(operands, dimension)


def div(x: ArrayLike, y: ArrayLike) -> Array:
    """The quotient, which for integers is rounded towards zero."""
    x, y = promote(x, y)
    return x / y if is_inexact(x.dtype) else op("TruncateDiv", x, y)


def round(x: ArrayLike) -> Array:
    """The nearest whole numbers, with halves going away from zero."""
    x = inexact(x)
    whole = tnp.trunc(x)
    return tnp.where(abs(x - whole) >= 0.5, whole + tnp.sign(x), whole)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, that of the case with this number. False is 0."""
    *others, last = cases
    return tnp.select([to_array(which) == i for i in range(len(others))], others, last)


def _running(f: Callable[[Array, int], Array], x: ArrayLike, axis: int, reverse: bool) -> Array:
    x = to_array(x)
    return tnp.flip(f(tnp.flip(x, axis), axis), axis) if reverse else f(x, axis)


def cumsum(x: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum, in the dtype of `x`."""
    return _running(lambda x, axis: tnp.cumsum(x, axis, x.dtype), x, axis, reverse)


def cumprod(x: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running product, in the dtype of `x`."""
    return _running(lambda x, axis: tnp.cumprod(x, axis, x.dtype), x, axis, reverse)


def cummax(x: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum."""
    return to_array(associative_scan(tnp.maximum, x, reverse=reverse, axis=axis))


def cummin(x: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum."""
    return to_array(associative_scan(tnp.minimum, x, reverse=reverse, axis=axis))


def cumlogsumexp(x: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running `logsumexp`."""
    return to_array(associative_scan(tnp.logaddexp, x, reverse=reverse, axis=axis))


def dot_general(
    lhs: ArrayLike, rhs: ArrayLike, dimension_numbers: tuple[AxisPair, AxisPair]
) -> Array:
    """A product, given the axes of each side that are summed over, and then those of its batch.

    The result has the batch, then the other axes of `lhs`, and then those of `rhs`.
    """
    lhs, rhs = to_array(lhs), to_array(rhs)
    summed, batch = dimension_numbers
    left, right = string.ascii_lowercase[: lhs.ndim], list(string.ascii_uppercase[: rhs.ndim])
    for ours, theirs in (*zip(*summed, strict=True), *zip(*batch, strict=True)):
        if lhs.shape[ours] != rhs.shape[theirs]:
            raise ValueError(f"axis {ours} of {lhs.shape} does not fit {theirs} of {rhs.shape}")
        right[theirs] = left[ours]
    result = [left[axis] for axis in batch[0]]
    result += [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return tnp.einsum(f"{left},{''.join(right)}->{''.join(result)}", lhs, rhs)


def _along(x: Array, axis: int, entry: Any) -> Array:
    return x[(builtins.slice(None),) * axis_of(axis, x.ndim) + (entry,)]


def slice(
    x: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """A block of `x`, which must lie inside it."""
    x = to_array(x)
    steps = [1] * x.ndim if strides is None else strides
    spans = list(zip(start_indices, limit_indices, steps, x.shape, strict=True))
    if not all(0 <= start <= limit <= size and step > 0 for start, limit, step, size in spans):
        raise ValueError(f"{start_indices} to {limit_indices} by {steps} is no block of {x.shape}")
    return x[tuple(builtins.slice(*span[:3]) for span in spans)]


def slice_in_dim(
    x: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """A Python slice along one axis."""
    return _along(to_array(x), axis, builtins.slice(start_index, limit_index, stride))


def index_in_dim(x: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """One slice along an axis."""
    row = _along(to_array(x), axis, index)
    return tnp.expand_dims(row, axis) if keepdims else row


def pad(
    x: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """`x` with so many elements before, after and between its own, for each axis.

    A negative count at an end removes elements.
    """
    x = owned(x)
    if len(padding_config) != x.ndim or any(between < 0 for _, _, between in padding_config):
        raise ValueError(f"{padding_config} is no padding for the shape {x.shape}")
    filler = cast(padding_value, x.dtype)
    for axis, (before, after, between) in enumerate(padding_config):
        size = x.shape[axis]
        length = max(size + (size - 1) * between, 0) + before + after
        if length < 0:
            raise ValueError(f"{padding_config[axis]} removes more than there is of axis {axis}")
        if between:
            gaps = tnp.broadcast_to(filler, (*x.shape[: axis + 1], between, *x.shape[axis + 1 :]))
            x = tnp.concat([tnp.expand_dims(x, axis + 1), gaps], axis + 1).reshape(
                *x.shape[:axis], size * (between + 1), *x.shape[axis + 1 :]
            )
        ends = [(*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]) for n in (before, after)]
        first, last = (tnp.broadcast_to(filler, shape) for shape in ends)
        start = max(-before, 0)
        x = _along(tnp.concat([first, x, last], axis), axis, builtins.slice(start, start + length))
    return x


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """An array sorted, or several in the order of the first `num_keys`. It is always stable."""
    if not isinstance(operand, tuple | list):
        return tnp.sort(operand, dimension)
    order = tnp.lexsort(operand[:num_keys][::-1], dimension)
    return tuple(tnp.take_along_axis(x, order, dimension) for x in operand)


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, ...]:
    """Both arrays in the order of the first."""
    return tuple(sort((keys, values), dimension))
