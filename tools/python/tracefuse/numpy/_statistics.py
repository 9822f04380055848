"""Order statistics, weighted and NaN-skipping reductions, and histograms."""

import math
from typing import Any

import numpy as np

from tracefuse._arguments import ArrayLike, Axes, DTypeLike, TracedValueError, shape_of
from tracefuse._array import Array
from tracefuse._core import to_array
from tracefuse._ops import axes_of, cast, default, inexact, ints, op, promote
from tracefuse.numpy import _reductions
from tracefuse.numpy._creation import linspace
from tracefuse.numpy._elementwise import ceil, clip, conj, floor, isnan, maximum, rint, sqrt, where
from tracefuse.numpy._indexing import take
from tracefuse.numpy._shapes import broadcast_to, diagonal, expand_dims, moveaxis, vstack
from tracefuse.numpy._sorting import searchsorted, sort

__all__ = [
    "average",
    "bincount",
    "corrcoef",
    "cov",
    "digitize",
    "histogram",
    "median",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "percentile",
    "ptp",
    "quantile",
]


def quantile(
    x: ArrayLike,
    q: ArrayLike,
    /,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """The values below which the fractions `q` of the elements lie, with the axes of `q` first.

    Between two elements, `method` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    q = to_array(q)
    if not q._is_traced and not ((q._shown() >= 0) & (q._shown() <= 1)).all():
        raise ValueError(f"quantiles are between 0 and 1, not {q}")
    x, q = inexact(x), inexact(q)
    axes = axes_of(axis, x.ndim)
    count = math.prod(x.shape[one] for one in axes)
    rows = moveaxis(x, axes, range(len(axes)))
    rows = sort(rows.reshape(count, *rows.shape[len(axes) :]), 0)
    place = q * (count - 1)
    whole = {"lower": floor, "higher": ceil, "nearest": rint}
    if method not in (*whole, "linear", "midpoint"):
        raise ValueError(f"there is no method {method!r}")
    place = whole[method](place) if method in whole else place
    low, high = (take(rows, cast(end(place), np.int64), 0) for end in (floor, ceil))
    share = cast(0.5 if method == "midpoint" else place - floor(place), x.dtype)
    share = share.reshape(*share.shape, *[1] * (rows.ndim - 1))
    result = where(isnan(rows[-1]), math.nan, low + where(low == high, 0, (high - low) * share))
    return expand_dims(result, [q.ndim + one for one in axes]) if keepdims else result


def percentile(x: ArrayLike, q: ArrayLike, /, axis: Axes = None, **options: Any) -> Array:
    """`quantile`, with `q` in hundredths."""
    return quantile(x, inexact(q) / 100, axis, **options)


def median(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle element, or the mean of the middle two."""
    return quantile(x, 0.5, axis, keepdims=keepdims)


def ptp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest element less the least."""
    x = to_array(x)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def average(
    x: ArrayLike, /, axis: Axes = None, weights: ArrayLike = None, *, keepdims: bool = False
) -> Array:
    """The mean, with weights of the shape of `x`, or a vector of them along `axis`."""
    if weights is None:
        return _reductions.mean(x, axis, keepdims=keepdims)
    x, weights = map(inexact, promote(x, weights))
    if weights.shape != x.shape:
        axes = axes_of(axis, x.ndim)
        if axis is None or weights.shape != tuple(x.shape[one] for one in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit {x.shape} along {axis}")
        weights = moveaxis(expand_dims(weights, range(len(axes), x.ndim)), range(len(axes)), axes)
    totals = broadcast_to(weights, x.shape).sum(axis, keepdims=keepdims)
    return (x * weights).sum(axis, keepdims=keepdims) / totals


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Array:
    """The covariances between the rows of `m` and `y`, or between their columns."""
    parts = [inexact(part) for part in (m, y) if part is not None]
    x = vstack([part if rowvar else part.T for part in parts])
    x = x - x.mean(1, keepdims=True)
    return (
        x @ conj(x.T) / max(x.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    ).squeeze()


def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True) -> Array:
    """Pearson's correlations between real variables, which are arranged as for `cov`."""
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    deviations = sqrt(diagonal(c))
    return clip(c / deviations[:, None] / deviations, -1, 1)


def _filled(x: ArrayLike, value: float) -> Array:
    x = to_array(x)
    return x if x.dtype.kind in "biu" else where(isnan(x), value, x)


def nansum(
    x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """`sum`, without the NaNs."""
    return _filled(x, 0).sum(axis, dtype, keepdims=keepdims)


def nanprod(
    x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """`prod`, without the NaNs."""
    return _filled(x, 1).prod(axis, dtype, keepdims=keepdims)


def _unless_all_nan(x: ArrayLike, axis: Axes, keepdims: bool, result: Array, other: float) -> Array:
    if to_array(x).dtype.kind in "biu":
        return result
    return where(isnan(x).all(axis, keepdims=keepdims), other, result)


def nanmax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`max`, without the NaNs unless there is nothing else."""
    greatest = _filled(x, -math.inf).max(axis, keepdims=keepdims)
    return _unless_all_nan(x, axis, keepdims, greatest, math.nan)


def nanmin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`min`, without the NaNs unless there is nothing else."""
    least = _filled(x, math.inf).min(axis, keepdims=keepdims)
    return _unless_all_nan(x, axis, keepdims, least, math.nan)


def nanargmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of `nanmax`, or -1 where there are only NaNs."""
    place = (nanmax(x, axis, keepdims=True) == x).argmax(axis, keepdims=keepdims)
    return _unless_all_nan(x, axis, keepdims, place, -1)


def nanargmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of `nanmin`, or -1 where there are only NaNs."""
    place = (nanmin(x, axis, keepdims=True) == x).argmax(axis, keepdims=keepdims)
    return _unless_all_nan(x, axis, keepdims, place, -1)


def nanmean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`mean`, without the NaNs."""
    x = inexact(x)
    count = (~isnan(x)).sum(axis, keepdims=keepdims)
    return nansum(x, axis, keepdims=keepdims) / cast(count, x.dtype)


def nanvar(x: ArrayLike, /, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    """`var`, without the NaNs."""
    x = inexact(x)
    deviation = where(isnan(x), 0, _filled(x, 0) - nanmean(x, axis, keepdims=True))
    squares = (deviation * conj(deviation)).real.sum(axis, keepdims=keepdims)
    count = (~isnan(x)).sum(axis, keepdims=keepdims) - ddof
    return where(count > 0, squares / cast(count, squares.dtype), math.nan)


def nanstd(x: ArrayLike, /, axis: Axes = None, **options: Any) -> Array:
    """The square root of `nanvar`, whose options it takes."""
    return sqrt(nanvar(x, axis, **options))


def bincount(
    x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each number from 0 occurs, or the sum of its weights.

    A traced `x` needs `length`, and then numbers outside that range are left out.
    """
    x = to_array(x)
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise TypeError(f"bincount takes a vector of integers, not {x._type}")
    if length is None:
        if x._is_traced:
            raise TracedValueError("bincount needs `length` to know its size in a trace")
        length = len(np.bincount(np.asarray(x), minlength=minlength))
    terms = broadcast_to(cast(1, default(int)), x.shape) if weights is None else inexact(weights)
    bins = cast(x, np.int64)
    return op("UnsortedSegmentSum", terms, where(bins < length, bins, -1), ints(length))


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The bin of each element, between edges that ascend or descend."""
    bins, side = to_array(bins), "left" if right else "right"
    ascending = searchsorted(bins, x, side)
    if len(bins) < 2:
        return ascending
    return where(bins[-1] < bins[0], len(bins) - searchsorted(bins[::-1], x, side), ascending)


def histogram(
    x: ArrayLike,
    /,
    bins: ArrayLike = 10,
    range: Any = None,
    density: bool = False,
    weights: ArrayLike = None,
) -> tuple[Array, Array]:
    """The counts and the edges of this many equal bins, or of those between these edges."""
    x = inexact(x).ravel()
    edges = to_array(bins)
    if edges.ndim == 0:
        low, high = (x.min(), x.max()) if range is None else (cast(end, x.dtype) for end in range)
        margin = cast(low == high, x.dtype) / 2
        edges = linspace(low - margin, high + margin, shape_of(bins)[0] + 1)
    count = len(edges) - 1
    place = where(x == edges[-1], maximum(count - 1, 0), searchsorted(edges, x, "right") - 1)
    counts = bincount(place, None if weights is None else to_array(weights).ravel(), length=count)
    return (counts / counts.sum() / (edges[1:] - edges[:-1]) if density else counts), edges
