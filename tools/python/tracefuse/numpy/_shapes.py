"""Moving elements: reshaping, permuting, joining, splitting and padding."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import broadcast_shapes

from tracefuse import _core
from tracefuse._arguments import ArrayLike, Axes, ShapeLike, shape_of
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axes_of, axis_of, cast, ints, op, promote
from tracefuse.numpy._creation import asarray

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "diag",
    "diagonal",
    "expand_dims",
    "flip",
    "hstack",
    "matrix_transpose",
    "moveaxis",
    "ndim",
    "pad",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "shape",
    "size",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "tile",
    "transpose",
    "unstack",
    "vstack",
]


def shape(x: ArrayLike, /) -> tuple[int, ...]:
    """The size of each axis."""
    return to_array(x).shape


def ndim(x: ArrayLike, /) -> int:
    """The number of axes."""
    return to_array(x).ndim


def size(x: ArrayLike, /) -> int:
    """The number of elements."""
    return to_array(x).size


def reshape(x: ArrayLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """The same elements in row-major order. One size may be -1."""
    if copy is not False:
        result = op("Reshape", x, ints(shape_of(shape)))
        return result._copied() if copy else result
    x = asarray(x, copy=False)
    if x._is_traced or x._differs or x._carries_gradient:  # No caller can see its memory.
        return reshape(x, shape)
    return to_array(np.asarray(x).reshape(shape_of(shape)))


def ravel(x: ArrayLike, /) -> Array:
    """The elements as a vector."""
    return reshape(x, -1)


def transpose(x: ArrayLike, /, axes: Axes = None) -> Array:
    """`x` with its axes in this order, by default reversed."""
    x = to_array(x)
    order = axes_of(axes, x.ndim)[:: -1 if axes is None else 1]
    return owned(x) if order == tuple(range(x.ndim)) else op("Transpose", x, ints(order))


def swapaxes(x: ArrayLike, axis1: int, axis2: int, /) -> Array:
    """`x` with two axes exchanged."""
    order = list(range(ndim(x)))
    axis1, axis2 = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[axis1], order[axis2] = axis2, axis1
    return transpose(x, order)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """`x` with its last two axes exchanged."""
    return swapaxes(x, -1, -2)


def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Array:
    """`x` with some axes in new places, and the others in their order."""
    rank = ndim(x)
    moved = dict(zip(axes_of(destination, rank), axes_of(source, rank), strict=True))
    others = (axis for axis in range(rank) if axis not in moved.values())
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(rank)])


def expand_dims(x: ArrayLike, /, axis: ShapeLike = 0) -> Array:
    """`x` with new axes of size 1."""
    x = to_array(x)
    for place in sorted(axes_of(axis, x.ndim + len(shape_of(axis)))):
        x = op("ExpandDims", x, ints(place))
    return owned(x)


def squeeze(x: ArrayLike, /, axis: Axes = None) -> Array:
    """`x` without some axes of size 1, by default all of them."""
    x = to_array(x)
    if axis is None:
        return op("Squeeze", x)
    return op("Squeeze", x, squeeze_dims=axes) if (axes := axes_of(axis, x.ndim)) else owned(x)


def broadcast_to(x: ArrayLike, /, shape: ShapeLike) -> Array:
    """`x`, repeated to fill this shape."""
    x, sizes = to_array(x), shape_of(shape)
    return owned(x) if x._dims == sizes else op("BroadcastTo", x, ints(sizes))


def broadcast_arrays(*arrays: ArrayLike) -> Sequence[Array]:
    """The arrays, each in their common shape."""
    common = broadcast_shapes(*map(shape, arrays))
    return tuple(broadcast_to(x, common) for x in arrays)


def _parts(arrays: Sequence[ArrayLike]) -> list[Array]:
    if len(arrays) == 0:
        raise ValueError("there are no arrays to join")
    return promote(*arrays)


def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Array:
    """Joins arrays along an axis, or with `None` flattened."""
    parts = _parts(arrays)
    if axis is None:
        return concat([ravel(x) for x in parts])
    axis = axis_of(axis, parts[0].ndim)
    return op("ConcatV2", *parts, ints(axis)) if len(parts) > 1 else owned(parts[0])


def stack(arrays: Sequence[ArrayLike], /, axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""
    parts = _parts(arrays)
    return op("Pack", *parts, axis=axis_of(axis, parts[0].ndim + 1))


def _at_least(rank: int, x: ArrayLike) -> Array:
    return expand_dims(x, range(rank - ndim(x)))


def hstack(arrays: Sequence[ArrayLike], /) -> Array:
    """Joins vectors end to end, and other arrays along their second axis."""
    parts = [_at_least(1, x) for x in _parts(arrays)]
    return concat(parts, min(parts[0].ndim - 1, 1))


def vstack(arrays: Sequence[ArrayLike], /) -> Array:
    """Joins rows."""
    return concat([_at_least(2, x) for x in arrays])


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along an axis, without that axis."""
    x = to_array(x)
    axis = axis_of(axis, x.ndim)
    count = x.shape[axis]
    return tuple(_core.apply("Unpack", [x], {"axis": axis, "num": count})) if count else ()


def split(x: ArrayLike, indices_or_sections: ShapeLike, /, axis: int = 0) -> list[Array]:
    """Cuts `x` into this many equal parts, or before each of these positions."""
    x = to_array(x)
    axis = axis_of(axis, x.ndim)
    if np.ndim(indices_or_sections) == 0:
        return _core.apply("Split", [ints(axis), x], {"num_split": indices_or_sections})
    bounds = itertools.pairwise([0, *shape_of(indices_or_sections), None])
    return [x[(*[slice(None)] * axis, slice(*span))] for span in bounds]


def flip(x: ArrayLike, /, axis: Axes = None) -> Array:
    """`x`, reversed along some axes, by default all."""
    return op("ReverseV2", x, ints(axes_of(axis, ndim(x))))


def roll(x: ArrayLike, /, shift: ArrayLike, axis: Axes = None) -> Array:
    """Shifts the elements along axes, and brings those that fall off round to the start."""
    x = to_array(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    axes = np.array([axis_of(one, x.ndim) for one in shape_of(axis)])
    return op("Roll", x, *broadcast_arrays(cast(shift, np.int64), ints(axes)))


def tile(x: ArrayLike, repetitions: ShapeLike, /) -> Array:
    """Repeats the whole of `x` along each axis."""
    counts = shape_of(repetitions)
    x = _at_least(len(counts), x)
    return op("Tile", x, ints((1,) * (x.ndim - len(counts)) + counts))


def repeat(x: ArrayLike, repeats: ArrayLike, /, axis: int | None = None) -> Array:
    """Repeats each element. The counts cannot be traced."""
    x = ravel(x) if axis is None else to_array(x)
    axis = axis_of(axis or 0, x.ndim)
    counts = np.asarray(repeats)
    if counts.size != 1 or counts.item() < 0:
        return op("GatherV2", x, ints(np.arange(x.shape[axis]).repeat(counts)), ints(axis))
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, counts.item(), *after))
    return reshape(copies, (*before[:-1], math.prod(copies.shape[axis : axis + 2]), *after))


def pad(
    x: ArrayLike, pad_width: Any, /, mode: str = "constant", *, constant_values: ArrayLike = 0
) -> Array:
    """Extends each axis, in the mode "constant", "edge", "reflect", "symmetric" or "wrap"."""
    x = to_array(x)
    widths = np.broadcast_to(ints(pad_width), (x.ndim, 2))
    if mode == "constant":
        return op("PadV2", x, widths, cast(constant_values, x.dtype))
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"there is no padding mode {mode!r}")
    for axis in np.flatnonzero(widths.any(axis=1)):
        sources = np.pad(np.arange(x.shape[axis]), widths[axis], mode)  # type: ignore[call-overload]
        x = op("GatherV2", x, ints(sources), ints(axis))
    return owned(x)


def diagonal(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal of two axes, as the last axis."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    return op("MatrixDiagPart", x[..., max(-offset, 0) :, max(offset, 0) :])


def diag(x: ArrayLike, /, k: int = 0) -> Array:
    """A matrix with the vector `x` on diagonal `k`, or that diagonal of the matrix `x`."""
    if ndim(x) not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not {to_array(x)._type}")
    if ndim(x) == 2:
        return diagonal(x, k)
    above, below = max(k, 0), max(-k, 0)
    return pad(op("MatrixDiag", x), [(below, above), (above, below)])
