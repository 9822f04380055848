"""Reductions of the rows that share a number."""

import math

import numpy as np

from tracefuse._arguments import ArrayLike, TracedValueError
from tracefuse._array import Array
from tracefuse._core import to_array
from tracefuse._ops import cast, ints, is_float, narrowed, op
from tracefuse.numpy import where

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _reduce(
    name: str, data: ArrayLike, ids: ArrayLike, count: int | None, empty: float | None = None
) -> Array:
    data, ids = narrowed(to_array(data)), to_array(ids)
    if count is None:
        if ids._is_traced:
            raise TracedValueError("traced ids need num_segments, which gives the result its size")
        count = int(np.asarray(ids).max(initial=-1)) + 1
    ids = cast(ids, np.int64) if ids.dtype.kind == "u" else ids
    ids = where(ids < count, ids, -1)
    result = op("UnsortedSegment" + name, data, ids, ints(count))
    if empty is None or not is_float(data.dtype):
        return result
    # TensorFlow's op starts from the furthest finite number, and so never gives an infinity.
    has_other = op("UnsortedSegmentMax", cast(data != empty, np.int32), ids, ints(count)) > 0
    return where(has_other, result, empty)


def segment_sum(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """For each number below `num_segments`, the sum of the rows that have it as their id.

    Rows with any other id are left out.
    """
    return _reduce("Sum", data, segment_ids, num_segments)


def segment_prod(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The same with products."""
    return _reduce("Prod", data, segment_ids, num_segments)


def segment_max(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The same with maxima. A segment without rows gets the least value of the dtype."""
    return _reduce("Max", data, segment_ids, num_segments, -math.inf)


def segment_min(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The same with minima. A segment without rows gets the greatest value of the dtype."""
    return _reduce("Min", data, segment_ids, num_segments, math.inf)
