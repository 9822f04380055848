"""NumPy's further ways to put arrays together, take them apart and number their elements."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import diag_indices, indices, s_, tril_indices, triu_indices

import tracefuse
from tracefuse._arguments import ArrayLike, DTypeLike, ShapeLike, shape_of
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axis_of, cast, narrowed, op, promote
from tracefuse.numpy._creation import ones, tril, zeros_like
from tracefuse.numpy._elementwise import isnan, where
from tracefuse.numpy._indexing import nonzero, take, take_along_axis
from tracefuse.numpy._shapes import (
    broadcast_to,
    concat,
    diag,
    expand_dims,
    flip,
    moveaxis,
    ndim,
    ravel,
    split,
    stack,
    swapaxes,
)
from tracefuse.numpy._sorting import argsort

__all__ = [
    "append",
    "apply_along_axis",
    "argwhere",
    "array_equal",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "c_",
    "column_stack",
    "delete",
    "diag_indices",
    "diagflat",
    "dstack",
    "flatnonzero",
    "fliplr",
    "flipud",
    "hsplit",
    "indices",
    "insert",
    "isin",
    "ix_",
    "lexsort",
    "mgrid",
    "ogrid",
    "piecewise",
    "put_along_axis",
    "r_",
    "ravel_multi_index",
    "rot90",
    "s_",
    "select",
    "tri",
    "tril_indices",
    "triu_indices",
    "unravel_index",
    "vectorize",
    "vsplit",
]


def _with_axes(new_axes: Sequence[tuple[int, ...]], arrays: Sequence[ArrayLike]) -> Any:
    """`new_axes` has an entry for each rank that is too low."""
    results = [expand_dims(x, new_axes[ndim(x)] if ndim(x) < len(new_axes) else ()) for x in arrays]
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arrays: ArrayLike) -> Any:
    """Each array, with a scalar as a vector."""
    return _with_axes([(0,)], arrays)


def atleast_2d(*arrays: ArrayLike) -> Any:
    """Each array, with a scalar or a vector as a row."""
    return _with_axes([(0, 1), (0,)], arrays)


def atleast_3d(*arrays: ArrayLike) -> Any:
    """Each array, with `atleast_2d` of it given a third axis if it has none."""
    return _with_axes([(0, 1, 2), (0, 2), (2,)], arrays)


def append(x: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`x` and then `values`, flattened unless there is an axis."""
    return concat([x, values], axis)


def column_stack(arrays: Sequence[ArrayLike], /) -> Array:
    """Joins matrices side by side. A vector is a column."""
    return concat([_with_axes([(0, 1), (1,)], [x]) for x in arrays], 1)


def dstack(arrays: Sequence[ArrayLike], /) -> Array:
    """Joins arrays along their third axis."""
    return concat([atleast_3d(x) for x in arrays], 2)


def block(arrays: Any, /) -> Array:
    """Joins nested lists of blocks: the innermost along the last axis, and so on outwards."""

    def depth(x: Any) -> int:
        return 1 + depth(x[0]) if isinstance(x, list) else 0

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else ndim(x)

    def joined(x: Any, level: int) -> Array:
        if depth(x) != level:
            raise ValueError("the lists must all nest equally deep")
        if level == 0:
            return expand_dims(x, range(common - ndim(x)))
        return concat([joined(part, level - 1) for part in x], -level)

    common = max(rank(arrays), depth(arrays))
    return joined(arrays, depth(arrays))


def array_split(x: ArrayLike, indices_or_sections: Any, /, axis: int = 0) -> list[Array]:
    """`split`, whose first parts are longer by one if the axis does not divide evenly."""
    if np.ndim(indices_or_sections) == 0:
        parts = np.array_split(np.empty((to_array(x).shape[axis], 0)), indices_or_sections)
        indices_or_sections = np.cumsum([len(part) for part in parts[:-1]], dtype=int)
    return split(x, indices_or_sections, axis)


def hsplit(x: ArrayLike, indices_or_sections: ShapeLike, /) -> list[Array]:
    """`split` into columns."""
    return split(x, indices_or_sections, min(ndim(x) - 1, 1))


def vsplit(x: ArrayLike, indices_or_sections: ShapeLike, /) -> list[Array]:
    """`split` into rows."""
    return split(x, indices_or_sections, 0)


def delete(x: ArrayLike, places: Any, /, axis: int | None = None) -> Array:
    """`x` without some slices along an axis. Their places cannot be traced."""
    x = ravel(x) if axis is None else to_array(x)
    known = np.asarray(places) if isinstance(places, Array) else places
    return take(x, np.delete(np.arange(x.shape[axis or 0]), known), axis or 0)


def fliplr(x: ArrayLike, /) -> Array:
    """`x` with its columns reversed."""
    return flip(x, 1)


def flipud(x: ArrayLike, /) -> Array:
    """`x` with its rows reversed."""
    return flip(x, 0)


def rot90(x: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """`x`, turned `k` quarters from the first of two axes towards the second."""
    x = owned(x)
    if axis_of(axes[0], x.ndim) == axis_of(axes[1], x.ndim):
        raise ValueError("the two axes must differ")
    for _ in range(k % 4):
        x = swapaxes(flip(x, axes[1]), *axes)
    return x


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Array:
    """A matrix with ones on diagonal `k` and below it."""
    return tril(ones((N, N if M is None else M), dtype), k)


def select(
    conditions: Sequence[ArrayLike], choices: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """For each element, the choice of the first condition that holds."""
    result, *options = promote(default, *choices)
    for condition, option in reversed(list(zip(conditions, options, strict=True))):
        result = where(condition, option, result)
    return result


def apply_along_axis(
    f: Callable[..., Any], axis: int, x: ArrayLike, /, *args: Any, **kwargs: Any
) -> Array:
    """`f` of each line along an axis, by `vmap`. Its result's axes take that one's place."""
    rows = moveaxis(x, axis, -1)
    batch, place = rows.shape[:-1], axis_of(axis, rows.ndim)
    y = tracefuse.vmap(lambda row: f(row, *args, **kwargs))(
        rows.reshape(math.prod(batch), rows.shape[-1])
    )
    own = range(y.ndim - 1)
    return moveaxis(
        y.reshape(*batch, *y.shape[1:]), [len(batch) + i for i in own], [place + i for i in own]
    )


def vectorize(f: Callable[..., Any], /) -> Callable[..., Any]:
    """A function of scalars as one of arrays that broadcast, by `vmap`."""

    @functools.wraps(f, updated=())
    def function(*xs: ArrayLike) -> Any:
        arrays = [to_array(x) for x in xs]
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        if not shape:
            return f(*arrays)
        rows = [broadcast_to(x, shape).ravel() if x.ndim else x for x in arrays]
        results = tracefuse.vmap(f, [0 if x.ndim else None for x in arrays])(*rows)
        return tracefuse.tree_map(lambda y: y.reshape(*shape, *y.shape[1:]), results)

    return function


def array_equal(x1: ArrayLike, x2: ArrayLike, /, equal_nan: bool = False) -> Array:
    """Whether the shapes and all elements are equal."""
    x1, x2 = to_array(x1), to_array(x2)
    if x1.shape != x2.shape:
        return cast(False, bool)
    return ((x1 == x2) | (isnan(x1) & isnan(x2)) if equal_nan else x1 == x2).all()


def isin(x: ArrayLike, candidates: ArrayLike, /, *, invert: bool = False) -> Array:
    """Whether each element is among the candidates."""
    found = (expand_dims(x, -1) == ravel(candidates)).any(-1)
    return ~found if invert else found


def argwhere(x: ArrayLike, /) -> Array:
    """A row of indices for each element that is not zero."""
    return stack(nonzero(x), 1)


def flatnonzero(x: ArrayLike, /) -> Array:
    """The positions of the elements that are not zero, in row-major order."""
    return nonzero(ravel(x))[0]


def ix_(*vectors: ArrayLike) -> tuple[Array, ...]:
    """The index that picks every combination of these, each along its own axis."""
    arrays = [flatnonzero(x) if x.dtype == bool else x for x in map(to_array, vectors)]
    return tuple(
        moveaxis(expand_dims(x, range(1, len(arrays))), 0, i) for i, x in enumerate(arrays)
    )


def lexsort(keys: Sequence[ArrayLike], /, axis: int = -1) -> Array:
    """The positions that sort by the last key, and break ties by those before it."""
    first, *others = keys

    def refined(order: Array, key: ArrayLike) -> Array:
        return take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)

    return functools.reduce(refined, others, argsort(first, axis))


def unravel_index(places: ArrayLike, shape: ShapeLike, /) -> tuple[Array, ...]:
    """The indices of these row-major positions. As in JAX, one out of range takes the nearest."""
    sizes, flat = shape_of(shape), to_array(places)
    count = math.prod(sizes)
    flat = where(flat < 0, flat + count, flat).clip(0, count - 1)
    return tuple(flat // math.prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes))


def ravel_multi_index(index: Sequence[ArrayLike], dims: ShapeLike, /, mode: str = "raise") -> Array:
    """The row-major positions of these indices, with the modes of `take`."""
    flat: Any = 0
    for places, size in zip(index, shape_of(dims), strict=True):
        i = to_array(places)
        flat = flat * size + take(
            np.arange(size), where(i < 0, size, i) if mode == "raise" else i, mode=mode
        )
    return to_array(flat)


def diagflat(x: ArrayLike, /, k: int = 0) -> Array:
    """A matrix with all the elements of `x` on diagonal `k`."""
    return diag(ravel(x), k)


def insert(x: ArrayLike, places: Any, values: ArrayLike, /, axis: int | None = None) -> Array:
    """`x` with new slices before these places along an axis, which cannot be traced."""
    rows = moveaxis(ravel(x) if axis is None else x, axis or 0, 0)
    known = np.arange(len(rows) + 1)[places] if isinstance(places, slice) else np.asarray(places)
    new = cast(values, rows.dtype)
    new = expand_dims(new, range(rows.ndim - new.ndim))
    # As in NumPy, the values for a lone place come as rows, and others as they will lie.
    new = new if known.ndim == 0 else moveaxis(new, axis or 0, 0)
    count = len(new) if known.size == 1 else known.size
    order = np.insert(np.arange(len(rows)), known, np.arange(count) + len(rows))
    joined = concat([rows, broadcast_to(new, (count, *rows.shape[1:]))])
    return moveaxis(take(joined, order, 0), 0, axis or 0)


def put_along_axis(
    x: ArrayLike, places: ArrayLike, values: ArrayLike, axis: int, /, *, inplace: bool = True
) -> Array:
    """A copy of `x` with `values` where `take_along_axis` would read. It needs `inplace=False`."""
    if inplace:
        raise ValueError("an array never changes: pass inplace=False, and use the result")
    x = to_array(x)
    index: list[Any] = list(np.indices(x.shape, sparse=True))
    index[axis] = places
    return x.at[tuple(index)].set(values)


def piecewise(x: ArrayLike, conditions: Sequence[ArrayLike], pieces: Sequence[Any], /) -> Array:
    """For each element, the function or number of the last condition that holds.

    Where none does, it is a further piece, or else 0.
    """
    x, count = to_array(x), len(conditions)
    if len(pieces) not in (count, count + 1):
        raise ValueError(f"{count} conditions need as many pieces, or one more")
    which = select(conditions[::-1], range(count)[::-1], count)
    result = zeros_like(x)
    for i, piece in enumerate(pieces):
        # What a function gives outside its own range must not reach the gradient.
        own = where(which == i, x, op("StopGradient", x))
        result = where(which == i, cast(piece(own) if callable(piece) else piece, x.dtype), result)
    return result


class _Joiner:
    """Indexing it joins arrays, numbers and ranges."""

    def __init__(self, join: Callable[[list[Array]], Array]) -> None:
        self._join = join

    def __getitem__(self, parts: Any) -> Array:
        listed = parts if isinstance(parts, tuple) else (parts,)
        return self._join(promote(*(np.r_[x] if isinstance(x, slice) else x for x in listed)))


r_ = _Joiner(lambda parts: concat([atleast_1d(x) for x in parts]))
c_ = _Joiner(lambda parts: concat([_with_axes([(0, 1), (1,)], [x]) for x in parts], -1))


class _Grid:
    """Indexing it with ranges gives their coordinates, as one of NumPy's grids does."""

    def __init__(self, grid: Any) -> None:
        self._grid = grid

    def __getitem__(self, ranges: Any) -> Any:
        return tracefuse.tree_map(lambda x: narrowed(to_array(x)), self._grid[ranges])


mgrid, ogrid = _Grid(np.mgrid), _Grid(np.ogrid)
