"""NumPy's indexing, for reading and for making updated copies."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracefuse._arguments import ArrayLike, TracedValueError, shape_of
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import axis_of, cast, ints, narrowed, op
from tracefuse.numpy._elementwise import clip, where
from tracefuse.numpy._shapes import broadcast_arrays, broadcast_to, expand_dims, moveaxis, stack

__all__ = ["nonzero", "take", "take_along_axis"]


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """For each axis, the positions of the elements that are not zero."""
    x = to_array(x)
    if x.ndim == 0:
        raise ValueError("nonzero needs an array with an axis")
    if not x._is_traced:
        return tuple(narrowed(to_array(found)) for found in np.nonzero(np.asarray(cast(x, bool))))
    found = narrowed(op("Where", cast(x, bool)))
    return tuple(op("GatherV2", found, ints(axis), ints(1)) for axis in range(x.ndim))


def _positions(indices: ArrayLike, size: int) -> Array:
    """Indices from 0. One that is out of range fails now or, if it is traced, when it is used."""
    indices = to_array(indices)
    if indices.dtype.kind not in "iu" and indices._dims != (0,):
        raise IndexError(f"indices must be integers or booleans, not {indices.dtype}")
    if indices._is_traced:
        is_narrow = indices.dtype == np.int32 and size < 2**31
        indices = cast(indices, np.int32 if is_narrow else np.int64)
        return where((indices < 0) & (indices >= -size), indices + size, indices)
    known = np.asarray(indices).astype(np.int64)
    if (outside := known[(known < -size) | (known >= size)]).size:
        raise IndexError(f"the index {outside[0]} is out of range for an axis of size {size}")
    return to_array(ints(np.where(known < 0, known + size, known)))


def _item(item: Any) -> Any:
    if isinstance(item, slice) and any(
        isinstance(end, Array) and end._is_traced for end in (item.start, item.stop, item.step)
    ):
        raise TracedValueError(
            "a slice needs its bounds to know its size, but one is traced. For `x[i : i + n]` "
            "write tracefuse.dynamic_slice(x, [i], [n]), or dynamic_update_slice to replace it. "
            "If the size itself varies, mask with `where(arange(len(x)) < i, x, 0)`."
        )
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    if isinstance(item, str):
        raise IndexError(f"cannot index with {item!r}")
    return to_array(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype == bool


class _Index:
    """An index as two steps: a strided slice, and then a gather from some axes of its result."""

    def __init__(self, shape: tuple[int, ...], index: Any) -> None:
        items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
        gathers = any(isinstance(item, Array) for item in items)
        used = sum(i.ndim if _is_mask(i) else i is not None and i is not Ellipsis for i in items)
        ellipses = sum(item is Ellipsis for item in items)
        if used > len(shape) or ellipses > 1:
            raise IndexError(f"too many indices for the shape {shape}")

        self.shape = shape_of(shape)
        self.spans: list[range] = []  # One for each axis of the array.
        self.sliced: list[int] = []  # The shape after the first step.
        self.arrays: dict[int, Array] = {}  # By axis of that shape.
        for item in items if ellipses else [*items, Ellipsis]:
            if item is Ellipsis:
                for _ in range(len(shape) - used):
                    self._slice(slice(None))
            elif item is None:
                self.sliced.append(1)
            elif isinstance(item, slice):
                self._slice(item)
            elif _is_mask(item):
                self._mask(item)
            elif gathers:
                self._gather(_positions(item, shape[len(self.spans)]))
            else:
                start = _positions(item, shape[len(self.spans)]).item()
                self.spans.append(range(start, start + 1))

        # The gathered axes stay in place if their indices are side by side, and else come first.
        places = [at for at, item in enumerate(items) if isinstance(item, int | Array)]
        together = gathers and places[-1] - places[0] == len(places) - 1
        self.place = min(self.arrays) if together else 0

    def _slice(self, item: slice) -> None:
        self.spans.append(range(self.shape[len(self.spans)])[item])
        self.sliced.append(len(self.spans[-1]))

    def _gather(self, positions: Array) -> None:
        self.arrays[len(self.sliced)] = positions
        self._slice(slice(None))

    def _mask(self, mask: Array) -> None:
        covered = self.shape[len(self.spans) :][: mask.ndim]
        if mask.shape != covered:
            raise IndexError(f"a mask of shape {mask.shape} cannot index axes of sizes {covered}")
        if mask.ndim == 0:
            self.arrays[len(self.sliced)] = nonzero(mask[None])[0]
            self.sliced.append(1)
            return
        for positions in nonzero(mask):
            self._gather(positions)

    @property
    def slices_nothing(self) -> bool:
        return self.spans == [range(size) for size in self.shape]

    def bounds(self) -> list[np.ndarray]:
        """The inputs of a StridedSlice, in which -1 would mean the last element."""
        rows = [
            (s.start, s.stop if s.stop >= 0 else -size - 1, s.step) if s else (0, 0, 1)
            for s, size in zip(self.spans, self.shape, strict=True)
        ]
        return list(ints(rows).reshape(-1, 3).T)

    def coordinates(self) -> Array:
        arrays = list(self.arrays.values())
        if len({array._dims for array in arrays}) > 1:
            arrays = list(broadcast_arrays(*arrays))
        return stack(arrays, -1)

    def slice_of(self, x: Array) -> Array:
        x = x if self.slices_nothing else op("StridedSlice", x, *self.bounds())
        return x if x.shape == tuple(self.sliced) else x.reshape(self.sliced)

    def gather_from(self, x: Array) -> Array:
        axes = list(self.arrays)
        if axes == [self.place]:
            return op("GatherV2", x, self.arrays[self.place], ints(self.place))
        coordinates = self.coordinates()
        rank = coordinates.ndim - 1
        gathered = op("GatherNd", moveaxis(x, axes, range(len(axes))), coordinates)
        return moveaxis(gathered, range(rank), range(self.place, self.place + rank))

    def scatter_into(self, x: Array, name: str, values: Array) -> Array:
        axes, coordinates = list(self.arrays), self.coordinates()
        x = moveaxis(x, axes, range(len(axes)))
        batch, rest = coordinates.shape[:-1], x.shape[len(axes) :]
        values = broadcast_to(values, (*rest[: self.place], *batch, *rest[self.place :]))
        values = moveaxis(values, range(self.place, self.place + len(batch)), range(len(batch)))
        count = math.prod(batch)
        x = op(name, x, coordinates.reshape(count, len(axes)), values.reshape(count, *rest))
        return moveaxis(x, range(len(axes)), axes)


def _slice_any_shape(x: Array, items: tuple[Any, ...]) -> Array:
    """Basic indexing in TensorFlow's own terms, which need no sizes."""
    spans = [i if isinstance(i, slice) else slice(i if type(i) is int else 0, 0) for i in items]
    rows = [(s.start or 0, s.stop or 0, 1 if s.step is None else s.step) for s in spans]

    def mask(flags: Iterable[bool]) -> int:
        return sum(flag << place for place, flag in enumerate(flags))

    return op(
        "StridedSlice",
        x,
        *ints(rows).reshape(-1, 3).T,
        begin_mask=mask(span.start is None for span in spans),
        end_mask=mask(span.stop is None for span in spans),
        ellipsis_mask=mask(item is Ellipsis for item in items),
        new_axis_mask=mask(item is None for item in items),
        shrink_axis_mask=mask(type(item) is int for item in items),
    )


def get(x: Array, index: Any) -> Array:
    if None in x.shape:
        items = tuple(map(_item, index if isinstance(index, tuple) else (index,)))
        if not any(isinstance(item, Array) for item in items):
            return _slice_any_shape(x, items)
    parsed = _Index(x.shape, index)
    x = parsed.slice_of(x)
    return parsed.gather_from(x) if parsed.arrays else owned(x)


class Updater:
    """`x.at[index]`. Each method gives an updated copy of `x`."""

    def __init__(self, x: Array, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> "Updater":
        return Updater(self._x, index)

    def set(self, values: ArrayLike) -> Array:
        """`x[index] = values`."""
        return self._update("TensorScatterUpdate", None, values)

    def add(self, values: ArrayLike) -> Array:
        """Adds `values`, once for each time that the index names an element."""
        return self._update("TensorScatterAdd", "AddV2", values)

    def subtract(self, values: ArrayLike) -> Array:
        """Subtracts `values`, as often as `add` would add them."""
        return self._update("TensorScatterSub", "Sub", values)

    def multiply(self, values: ArrayLike) -> Array:
        """Multiplies by `values`, once for each time that the index names an element."""
        x = self._x
        places = get(op("Range", *ints([0, x.size, 1])).reshape(x.shape), self._index)
        factors = broadcast_to(cast(values, x.dtype), places.shape)
        return x * op("UnsortedSegmentProd", factors, places, ints(x.size)).reshape(x.shape)

    def get(self) -> Array:
        """`x[index]`."""
        return get(self._x, self._index)

    def max(self, values: ArrayLike) -> Array:
        """Raises the elements to at least `values`."""
        return self._update("TensorScatterMax", "Maximum", values)

    def min(self, values: ArrayLike) -> Array:
        """Lowers the elements to at most `values`."""
        return self._update("TensorScatterMin", "Minimum", values)

    def _update(self, scatter: str, combine: str | None, values: ArrayLike) -> Array:
        x, index, values = self._x, self._index, cast(values, self._x.dtype)
        if _is_mask(index) and index.shape == x.shape[: index.ndim] and values.ndim == 0:
            mask = expand_dims(index, range(index.ndim, x.ndim))  # This way the shapes are fixed.
            return where(mask, op(combine, x, values) if combine else values, x)
        parsed = _Index(x.shape, index)
        if parsed.arrays:
            part = parsed.scatter_into(parsed.slice_of(x), scatter, values)
        else:
            part = broadcast_to(values, parsed.sliced)
            part = op(combine, parsed.slice_of(x), part) if combine else part
        part = part.reshape([len(span) for span in parsed.spans])
        if parsed.slices_nothing:
            return part
        return op("TensorStridedSliceUpdate", x, *parsed.bounds(), part)


def take(
    x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, mode: str = "raise"
) -> Array:
    """Elements along an axis. An index out of range is an error, unless mode is clip or wrap."""
    x = to_array(x).ravel() if axis is None else to_array(x)
    axis = axis_of(axis or 0, x.ndim)
    size = x.shape[axis]
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f"mode must be 'raise', 'clip' or 'wrap', not {mode!r}")
    if mode != "raise":
        indices = cast(indices, np.int64)
        indices = clip(indices, 0, size - 1) if mode == "clip" else indices % size
    return op("GatherV2", x, _positions(indices, size), ints(axis))


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Array:
    """In each row along an axis, the elements that the same row of `indices` names."""
    x, indices = to_array(x).ravel() if axis is None else to_array(x), to_array(indices)
    axis = axis_of(axis or 0, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} need the rank of the array, {x.ndim}")
    x, indices = moveaxis(x, axis, -1), moveaxis(_positions(indices, x.shape[axis]), axis, -1)
    batch = np.broadcast_shapes(x.shape[:-1], indices.shape[:-1])
    x, indices = (broadcast_to(y, (*batch, y.shape[-1])) for y in (x, indices))
    return moveaxis(op("GatherV2", x, indices, ints(len(batch)), batch_dims=len(batch)), -1, axis)
