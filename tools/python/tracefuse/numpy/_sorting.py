"""Sorting, searching and sets. A NaN is greater than every number."""

import math
from typing import NamedTuple

import numpy as np

from tracefuse import _core
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._core import to_array
from tracefuse._ops import cast, default, ints, op, promote
from tracefuse.numpy._creation import arange
from tracefuse.numpy._elementwise import isnan, where
from tracefuse.numpy._indexing import take
from tracefuse.numpy._shapes import concat, flip, moveaxis

__all__ = [
    "argsort",
    "searchsorted",
    "sort",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


def _ordered(x: ArrayLike, axis: int | None, descending: bool) -> tuple[Array, Array]:
    x, axis = (to_array(x).ravel(), 0) if axis is None else (to_array(x), axis)
    rows = moveaxis(cast(x, np.uint8) if x.dtype == bool else x, axis, -1)
    size = rows.shape[-1]
    # TopKV2 descends, and keeps ties in order. Between two reversals it ascends, and still does.
    values, order = _core.apply("TopKV2", [rows if descending else flip(rows, -1), ints(size)], {})
    if not descending:
        values, order = flip(values, -1), size - 1 - flip(order, -1)
    return moveaxis(cast(values, x.dtype), -1, axis), moveaxis(
        cast(order, default(np.int64)), -1, axis
    )


def sort(
    x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """`x`, sorted along an axis. The sort is always stable."""
    return _ordered(x, axis, descending)[0]


def argsort(
    x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The positions that sort `x` along an axis. The sort is always stable."""
    return _ordered(x, axis, descending)[1]


def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None
) -> Array:
    """Where each of `x2` belongs in the sorted vector `x1`."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    x1, x2 = promote(x1 if sorter is None else take(x1, sorter), x2)
    if x1.dtype == bool:
        x1, x2 = cast(x1, np.uint8), cast(x2, np.uint8)
    numbers = (~isnan(x1)).sum()
    keys = x1 if x1.dtype.kind in "iu" else where(isnan(x1), math.inf, x1)
    name = "LowerBound" if side == "left" else "UpperBound"
    places = op(name, keys[None], x2.reshape(1, x2.size), out_type=default(np.int64)).reshape(
        x2.shape
    )
    return where(isnan(x2), numbers if side == "left" else x1.size, op("Minimum", places, numbers))


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct elements in order, their first places, `x` as indices into them, and counts."""
    x = to_array(x)
    if x.dtype.kind == "c":  # By the real parts, and then the imaginary ones.
        order = argsort(x.imag, None)
        order = order[argsort(x.real.ravel()[order])]
        values = x.ravel()[order]
    else:
        values, order = _ordered(x, None, False)
    changes = values[1:] != values[:-1]
    edge = np.ones(min(x.size, 1), bool)
    begins, ends = concat([edge, changes]), concat([changes, edge])
    places = arange(x.size)
    inverse = places.at[order].set(begins.cumsum() - 1).reshape(x.shape)
    return UniqueAllResult(
        values[begins], order[begins], inverse, places[ends] - places[begins] + 1
    )


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The distinct elements in order, and how often each occurs."""
    values, _, _, counts = unique_all(x)
    return UniqueCountsResult(values, counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The distinct elements in order, and `x` as indices into them."""
    values, _, inverse, _ = unique_all(x)
    return UniqueInverseResult(values, inverse)


def unique_values(x: ArrayLike, /) -> Array:
    """The distinct elements in order. Each NaN is distinct."""
    return unique_all(x).values


def unique(x: ArrayLike, /) -> Array:
    """The distinct elements in order, with at most one NaN."""
    values, _ = _ordered(x, None, False)
    changes = (values[1:] != values[:-1]) & ~isnan(values[:-1])
    return values[concat([np.ones(min(values.size, 1), bool), changes])]
