"""What every array function is made of: conversion, type promotion, axes, and applying an op."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracefuse import _core
from tracefuse._arguments import ArrayLike, Axes, DTypeLike
from tracefuse._array import Array

_PYTHON_TYPE = {"i": int, "f": float, "c": complex}
_NARROW = {np.dtype(wide): np.dtype(narrow) for wide, narrow in zip("dDlL", "fFiI", strict=True)}
_uses_32_bits = False


def use_32_bits(enabled: bool = True) -> None:
    """Switches the whole process from NumPy's rules for dtypes to JAX's, or back.

    Arithmetic then gives no 64-bit numbers, arrays are made in 32 bits unless a dtype is named, and
    an integer takes the dtype of the float that it meets. Call it before anything is traced.
    """
    global _uses_32_bits
    _uses_32_bits = enabled
    resolve.cache_clear()


def default(dtype: DTypeLike) -> np.dtype:
    """The dtype that stands for this one under the present rules."""
    return _NARROW.get(np.dtype(dtype), np.dtype(dtype)) if _uses_32_bits else np.dtype(dtype)


def narrowed(x: Array) -> Array:
    """`x` in that dtype."""
    if not _uses_32_bits or x.dtype not in _NARROW:
        return x
    return cast(x, default(x.dtype))._with_weak(x._weak)


def op(name: str, *inputs: ArrayLike, **attrs: Any) -> Array:
    """The first result of one of TensorFlow's ops."""
    return _core.apply(name, inputs, attrs)[0]


def ints(values: Any) -> np.ndarray:
    """Sizes, axes or positions as an op's input."""
    wide = np.asarray(values, np.int64)
    if (wide != values).any():
        raise TypeError(f"expected integers, but got {values}")
    narrow = wide.astype(np.int32)
    return narrow if (narrow == wide).all() else wide


def _check_fits(x: Array, dtype: np.dtype) -> None:
    """Refuses what stands for a Python int and would wrap round, as NumPy refuses the int."""
    if np.can_cast(x.dtype, dtype):
        return
    own, other = np.iinfo(x.dtype), np.iinfo(dtype)
    low, high = x.dtype.type(max(own.min, other.min)), x.dtype.type(min(own.max, other.max))
    message = f"a Python integer is out of range for {dtype}"
    if x._is_traced or x._differs:
        fits = op("Equal", op("ClipByValue", x, low, high), x)
        _core.check(fits, message, x)
    elif ((known := np.asarray(x)) < low).any() or (known > high).any():
        raise OverflowError(f"{message}: {x}")


def cast(x: ArrayLike, dtype: DTypeLike) -> Array:
    if is_number(x):
        return _core.to_array(np.asarray(x, dtype))
    array = _core.to_array(x)
    if array.dtype.kind == "c" and np.dtype(dtype).kind == "b":  # Cast reads only the real part.
        return op("NotEqual", array, np.zeros((), array.dtype))
    if array.dtype != dtype:
        if array._weak and array.dtype.kind == "i" and np.dtype(dtype).kind in "iu":
            _check_fits(array, np.dtype(dtype))
        return op("Cast", array, DstT=np.dtype(dtype))
    return array._with_weak(False) if array._weak else array


def is_number(x: ArrayLike) -> bool:
    return type(x) in (bool, int, float, complex)


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_inexact(dtype: np.dtype) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def operand(x: ArrayLike) -> Any:
    """An Array, but a Python number stays one until its dtype is known."""
    return x if is_number(x) else _core.to_array(x)


def kind_of(x: Any) -> Any:
    """An operand's dtype or, if it yields to others', `int`, `float` or `complex`."""
    if is_number(x):
        return np.dtype(bool) if type(x) is bool else type(x)
    return _PYTHON_TYPE[x.dtype.kind] if x._weak else x.dtype


@functools.cache
def resolve(ufunc: np.ufunc | None, kinds: tuple[Any, ...]) -> np.dtype:
    """The dtype in which NumPy's `ufunc` computes, or without one the operands' common dtype."""
    if not _uses_32_bits:
        return _as_in_numpy(ufunc, kinds)
    kinds = tuple(default(kind) if isinstance(kind, np.dtype) else kind for kind in kinds)
    if any(isinstance(kind, np.dtype) and is_inexact(kind) for kind in kinds):
        floats = (kind if is_inexact(np.dtype(kind)) else int for kind in kinds)
        return default(_as_in_numpy(ufunc, tuple(floats)))
    dtype = default(_as_in_numpy(ufunc, kinds))
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _as_in_numpy(ufunc: np.ufunc | None, kinds: tuple[Any, ...]) -> np.dtype:
    names = [getattr(kind, "name", "") for kind in kinds]
    if "bfloat16" in names:  # NumPy lacks it. It promotes as float16 does, except with float16.
        stand_in = np.dtype("float32" if "float16" in names else "float16")
        others = (stand_in if n == "bfloat16" else k for n, k in zip(names, kinds, strict=True))
        dtype = _as_in_numpy(ufunc, tuple(others))
        return kinds[names.index("bfloat16")] if dtype == np.float16 else dtype
    if not any(names):
        kinds = tuple(np.dtype(kind) for kind in kinds)
    if ufunc is None:
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    return np.result_type(*ufunc.resolve_dtypes((*kinds, None))[:-1])  # type: ignore[attr-defined]


def promote(*xs: ArrayLike, ufunc: np.ufunc | None = None) -> list[Array]:
    """The operands in one dtype."""
    operands = [operand(x) for x in xs]
    dtype = resolve(ufunc, tuple(map(kind_of, operands)))
    return [cast(x, dtype) for x in operands]


def inexact(x: ArrayLike) -> Array:
    """`x`, with integers and booleans as floats."""
    array = _core.to_array(x)
    return cast(array, default(np.float64 if array.dtype.kind in "biu" else array.dtype))


def axes_of(axis: Axes, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)  # type: ignore[arg-type]


def axis_of(axis: int, rank: int) -> int:
    return axes_of(operator.index(axis), rank)[0]
