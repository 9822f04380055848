"""Making arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracefuse._arguments import (
    ArrayLike,
    DTypeLike,
    ShapeLike,
    TracedValueError,
    for_numpy,
    shape_of,
)
from tracefuse._array import Array, ArrayMethods, holds_arrays
from tracefuse._core import to_array
from tracefuse._ops import cast, default, inexact, ints, narrowed, op, promote

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "identity",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

Device = str | None


def _check(device: Device) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f"arrays live on the device 'cpu', not {device!r}")


def asarray(
    x: ArrayLike, /, dtype: DTypeLike = None, *, device: Device = None, copy: bool | None = None
) -> Array:
    """`x` as an Array. It shares a dense array's memory, unless `copy` is true."""
    _check(device)
    if not holds_arrays(x):
        dense = np.array(for_numpy(x), dtype, order="C", copy=copy)
        if copy is False and not (dense.dtype.isnative and dense.flags.aligned):
            raise ValueError("an array that is unaligned, or of another byte order, needs a copy")
        return to_array(dense) if dtype is not None or copy is False else narrowed(to_array(dense))
    if dtype is not None and isinstance(x, list | tuple):  # Before the parts meet, and are rounded.
        x = [asarray(part, dtype) for part in x]
    result = to_array(x)
    if dtype is None:
        dtype = default(result.dtype) if result._weak or not isinstance(x, Array) else result.dtype
    if copy is False and (result.dtype != dtype or not isinstance(x, ArrayMethods)):
        raise ValueError("a list of arrays, or an array of another dtype, needs a copy")
    return cast(result._copied() if copy and result.dtype == dtype else result, dtype)


def array(x: ArrayLike, /, dtype: DTypeLike = None, *, copy: bool | None = True) -> Array:
    """A copy of `x`."""
    return asarray(x, dtype, copy=copy)


def from_dlpack(x: Any, /, *, device: Device = None, copy: bool | None = None) -> Array:
    """An Array on the memory of another library's."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device = None) -> Array:
    """`x` in another dtype. Without `copy`, an array of that dtype may share its memory."""
    return asarray(to_array(x)._with_weak(False), dtype, device=device, copy=copy or None)


def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: Device = None
) -> Array:
    """An array with `fill_value` in every element."""
    value = asarray(fill_value, dtype, device=device)
    sizes = shape_of(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    return op("BroadcastTo", value, ints(sizes)) if value.ndim else op("Fill", ints(sizes), value)


def zeros(shape: ShapeLike, dtype: DTypeLike = None, *, device: Device = None) -> Array:
    """Zeros, by default of float64."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: ShapeLike, dtype: DTypeLike = None, *, device: Device = None) -> Array:
    """Ones, by default of float64."""
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: ArrayLike, /, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: Device = None
) -> Array:
    """`fill_value`, with the shape and by default the dtype of `x`."""
    x = to_array(x)
    return full(x.shape, fill_value, default(x.dtype) if dtype is None else dtype, device=device)


def zeros_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: Device = None) -> Array:
    """Zeros with the shape of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: Device = None) -> Array:
    """Ones with the shape of `x`."""
    return full_like(x, 1, dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike = None,
    *,
    device: Device = None,
) -> Array:
    """Evenly spaced numbers below `stop`. The bounds cannot be traced."""
    if any(isinstance(x, Array) and x._is_traced for x in (start, stop, step)):
        raise TracedValueError(
            "arange needs its bounds to know its size, but one is traced. Write "
            "`start + arange(size)` with a fixed size, mask with `arange(most) < stop`, or name "
            "the argument that it comes from in static_argnames."
        )
    bounds: list[Any] = [np.asarray(x)[()] for x in ((0, start) if stop is None else (start, stop))]
    bounds.append(np.asarray(step)[()])
    if all(x.dtype.kind == "i" for x in bounds) and len(range(*bounds)) > 0:
        # As an op it fuses into its readers, where a constant would be stored.
        numbers = op("Range", *map(np.int64, bounds))
        return asarray(numbers, default(np.int64) if dtype is None else dtype, device=device)
    return asarray(np.arange(bounds[0], bounds[1], bounds[2], dtype=dtype), device=device)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike = None,
    device: Device = None,
) -> Array:
    """`num` evenly spaced numbers, along a new first axis."""
    if num < 0:
        raise ValueError(f"cannot make {num} numbers")
    start, stop = map(inexact, promote(start, stop))
    steps = cast(arange(num), start.dtype).reshape(num, *[1] * max(start.ndim, stop.ndim))
    result = start + steps * ((stop - start) / max(num - endpoint, 1))
    if endpoint and num > 1:
        result = op("SelectV2", steps == num - 1, stop, result)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        result = op("Floor", result)
    return asarray(result, dtype, device=device)


def _diagonal_numbers(rows: int, columns: int) -> Array:
    return arange(columns, dtype=np.int32) - arange(rows, dtype=np.int32)[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike = None,
    *,
    device: Device = None,
) -> Array:
    """A matrix with ones on diagonal `k`."""
    is_one = _diagonal_numbers(n_rows, n_rows if n_cols is None else n_cols) == k
    return asarray(is_one, default(float) if dtype is None else dtype, device=device)


def identity(n: int, dtype: DTypeLike = None) -> Array:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tril(x: ArrayLike, /, k: int = 0) -> Array:
    """`x` with zeros above diagonal `k`."""
    x = to_array(x)
    return op("SelectV2", _diagonal_numbers(*x.shape[-2:]) <= k, x, cast(0, x.dtype))


def triu(x: ArrayLike, /, k: int = 0) -> Array:
    """`x` with zeros below diagonal `k`."""
    x = to_array(x)
    return op("SelectV2", _diagonal_numbers(*x.shape[-2:]) >= k, x, cast(0, x.dtype))


def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> Sequence[Array]:
    """Coordinate grids from coordinate vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [to_array(x).ravel() for x in arrays]
    places = list(range(len(vectors)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    shape = [vectors[place].size for place in places]
    return tuple(
        full(shape, x.reshape(x.size, *[1] * (len(shape) - 1 - place)))
        for x, place in zip(vectors, places, strict=True)
    )
