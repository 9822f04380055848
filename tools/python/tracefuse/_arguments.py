"""Reading what callers pass for arrays, dtypes and shapes. It needs nothing of `Array`."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracefuse import _tree

# An Array, a Variable, a number, a nested list, or anything that NumPy or DLPack can read.
ArrayLike = Any
DTypeLike = Any
Axes = int | Sequence[int] | None
ShapeLike = int | Sequence[int]


class TracedValueError(TypeError):
    """Python asked for the elements of an array that is being traced or differentiated."""


def _hides_elements(x: Any) -> bool:
    # The first two tests spare most programs the import of numpy.ma.
    return isinstance(x, np.ndarray) and type(x) is not np.ndarray and np.ma.is_masked(x)


def for_numpy(x: ArrayLike) -> ArrayLike:
    """`x` in a form that `numpy.asarray` reads, which does not try DLPack itself."""
    if any(map(_hides_elements, _tree.leaves(x))):
        raise TypeError("a masked array would lose its mask: call its `filled` or `compressed`")
    return np.from_dlpack(x) if hasattr(x, "__dlpack__") and not hasattr(x, "__array__") else x


def numpy_dtype(name: DTypeLike) -> np.dtype:
    if isinstance(name, str) and name == "bfloat16":
        import ml_dtypes  # noqa: F401  (It gives NumPy that dtype.)
    return np.dtype(name)


def shape_of(shape: ShapeLike) -> tuple[int, ...]:
    is_one = not isinstance(shape, Iterable) or getattr(shape, "ndim", 1) == 0
    sizes: Any = [shape] if is_one else shape
    if any(size is None for size in sizes):
        raise TracedValueError(
            f"this needs the whole shape, but {sizes} has a size that is not known until it runs. "
            "Trace with that size, write -1 for it, or use tracefuse.numpy.where instead of a mask."
        )
    return tuple(map(operator.index, sizes))
