"""Parts of an array whose size is fixed, and whose place may be traced."""

import math
from collections.abc import Sequence

import numpy as np

from tracefuse import _core
from tracefuse._arguments import ArrayLike, shape_of
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axis_of, cast, ints, op
from tracefuse.numpy import broadcast_arrays, clip, expand_dims, squeeze, stack, where

__all__ = [
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "top_k",
]


def _starts(x: Array, starts: Sequence[ArrayLike], sizes: Sequence[int]) -> list[Array]:
    shape = shape_of(x.shape)
    if not len(starts) == len(sizes) == x.ndim or not all(
        0 <= size <= n for size, n in zip(sizes, shape, strict=True)
    ):
        raise ValueError(f"{x._type} has no block of shape {tuple(sizes)} at {len(starts)} indices")
    moved = []
    for start, size, n in zip(map(to_array, starts), sizes, shape, strict=True):
        if start.ndim != 0 or start.dtype.kind not in "iu":
            raise TypeError(f"each start must be one integer, not {start._type}")
        i = cast(start, np.int64)
        moved.append(cast(0 if size == n else clip(where(i < 0, i + n, i), 0, n - size), np.int32))
    return moved


def dynamic_slice(
    x: ArrayLike, start_indices: Sequence[ArrayLike], slice_sizes: Sequence[int]
) -> Array:
    """The block of these sizes that begins at these indices.

    A negative start counts from the end. Then it moves as far as it must for the block to fit.
    """
    x, sizes = to_array(x), shape_of(slice_sizes)
    starts = _starts(x, start_indices, sizes)
    return op("Slice", x, stack(starts), ints(sizes)) if x.ndim else owned(x)


def dynamic_update_slice(
    x: ArrayLike, update: ArrayLike, start_indices: Sequence[ArrayLike]
) -> Array:
    """`x`, with `update` in the place of the block that `dynamic_slice` would give."""
    x = to_array(x)
    update = cast(update, x.dtype)
    starts = _starts(x, start_indices, shape_of(update.shape))
    # The trailing axes that it covers whole are written as rows.
    cut = max(
        (axis + 1 for axis in range(x.ndim) if update.shape[axis] != x.shape[axis]), default=0
    )
    if cut == 0:
        return owned(update)
    offsets = np.ix_(*(np.arange(size, dtype=np.int32) for size in update.shape[:cut]))
    places = broadcast_arrays(*(start + offset for start, offset in zip(starts, offsets)))
    count = math.prod(update.shape[:cut])
    rows = update.reshape(count, *update.shape[cut:])
    return op("TensorScatterUpdate", x, stack(places, -1).reshape(count, cut), rows)


def _along(x: Array, axis: int, entry: ArrayLike, others: Sequence[int]) -> list[ArrayLike]:
    return [entry if i == axis_of(axis, x.ndim) else other for i, other in enumerate(others)]


def dynamic_slice_in_dim(
    x: ArrayLike, start_index: ArrayLike, slice_size: int, axis: int = 0
) -> Array:
    """`dynamic_slice` along one axis."""
    x = to_array(x)
    starts = _along(x, axis, start_index, [0] * x.ndim)
    return dynamic_slice(x, starts, _along(x, axis, slice_size, x.shape))


def dynamic_update_index_in_dim(
    x: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int
) -> Array:
    """`x` with one slice along an axis replaced. `update` has that axis or not."""
    x, update = to_array(x), to_array(update)
    row = update if update.ndim == x.ndim else expand_dims(update, axis)
    return dynamic_update_slice_in_dim(x, row, index, axis)


def dynamic_index_in_dim(
    x: ArrayLike, index: ArrayLike, axis: int = 0, keepdims: bool = True
) -> Array:
    """One slice along an axis."""
    row = dynamic_slice_in_dim(x, index, 1, axis)
    return row if keepdims else squeeze(row, axis)


def dynamic_update_slice_in_dim(
    x: ArrayLike, update: ArrayLike, start_index: ArrayLike, axis: int
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = to_array(x)
    return dynamic_update_slice(x, update, _along(x, axis, start_index, [0] * x.ndim))


def top_k(x: ArrayLike, k: int) -> tuple[Array, Array]:
    """The `k` greatest elements along the last axis, descending, and their positions."""
    values, places = _core.apply("TopKV2", [x, ints(k)], {})
    return values, places
