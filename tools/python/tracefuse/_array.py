"""The array type, whose methods are the functions of `tracefuse.numpy`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

import tracefuse
from tracefuse import _core, _tree
from tracefuse._arguments import (
    ArrayLike,
    Axes,
    DTypeLike,
    TracedValueError,
    for_numpy,
    numpy_dtype,
    shape_of,
)

_DLPACK_CPU = (1, 0)


def _unary(name: str) -> Callable[[ArrayMethods], Array]:
    return lambda self: getattr(tracefuse.numpy, name)(self)


def _binary(name: str, reflected: bool = False) -> Callable[[ArrayMethods, ArrayLike], Array]:
    def method(self: ArrayMethods, other: ArrayLike) -> Array:
        if other is None or isinstance(other, str):
            return NotImplemented
        function = getattr(tracefuse.numpy, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _method(name: str) -> Callable[..., Array]:
    def method(self: ArrayMethods, *args: Any, out: None = None, **kwargs: Any) -> Array:
        if out is not None:  # NumPy's own functions pass None.
            raise TypeError(f"{name} has no `out`: use its result")
        return getattr(tracefuse.numpy, name)(self, *args, **kwargs)

    method.__doc__ = f"The same as `tracefuse.numpy.{name}`."
    return method


class ArrayMethods:
    """The operators and methods that arrays and variables share."""

    __slots__ = ()
    __array_priority__ = 100  # NumPy's operators give way to ours.

    __abs__ = _unary("abs")
    __invert__ = _unary("bitwise_invert")
    __neg__ = _unary("negative")
    __pos__ = _unary("positive")
    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", True)
    __lshift__, __rlshift__ = _binary("left_shift"), _binary("left_shift", True)
    __rshift__, __rrshift__ = _binary("right_shift"), _binary("right_shift", True)
    __eq__: Callable[[Any, ArrayLike], Array] = _binary("equal")  # type: ignore[assignment]
    __ne__: Callable[[Any, ArrayLike], Array] = _binary("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    all, any = _method("all"), _method("any")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    astype, clip, round = _method("astype"), _method("clip"), _method("round")
    conj, dot, take = _method("conj"), _method("dot"), _method("take")
    cumprod, cumsum = _method("cumprod"), _method("cumsum")
    diagonal, trace = _method("diagonal"), _method("trace")
    flatten, ravel, repeat = _method("ravel"), _method("ravel"), _method("repeat")
    max, min, mean = _method("max"), _method("min"), _method("mean")
    prod, sum, std, var = _method("prod"), _method("sum"), _method("std"), _method("var")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")

    def copy(self) -> Array:
        return tracefuse.numpy.array(self)

    def reshape(self, *shape: Any) -> Array:
        return tracefuse.numpy.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        order: Axes = axes[0] if len(axes) == 1 else axes or None
        return tracefuse.numpy.transpose(self, order)

    @property
    def size(self) -> int:
        return math.prod(shape_of(_core.to_array(self).shape))

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def mT(self) -> Array:
        return tracefuse.numpy.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return tracefuse.numpy.real(self)

    @property
    def imag(self) -> Array:
        return tracefuse.numpy.imag(self)

    @property
    def at(self) -> tracefuse.numpy._indexing.Updater:
        """`x.at[index].set(y)` is a copy of `x` in which `x[index]` is `y`."""
        return tracefuse.numpy._indexing.Updater(_core.to_array(self))

    def __getitem__(self, index: Any) -> Array:
        return tracefuse.numpy._indexing.get(_core.to_array(self), index)

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        raise TypeError("arrays do not change: write `x = x.at[index].set(y)`")

    def __len__(self) -> int:
        shape = _core.to_array(self).shape
        if not shape:
            raise TypeError("an array without axes has no length")
        return shape_of(shape[:1])[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def _elements(self, advice: str, as_constant: bool = False) -> np.ndarray:
        """With `as_constant`, what is made of them has no gradient, so none can be lost."""
        array = _core.to_array(self)
        if array._is_traced:
            raise TracedValueError(f"{array!r} has no elements yet. {advice}")
        if array._differs:
            raise _core.Error(f"{array!r} differs between replicas: unpack it, or reduce it.")
        if array._carries_gradient:
            if not as_constant:
                array._refuse_gradient()
            array = array._detached()
        if array.dtype.kind == "S":
            return np.array(array._strings(), object).reshape(array.shape)
        if array.dtype.name == "bfloat16":
            return np.asarray(memoryview(array._viewed_as("uint16"))).view(array.dtype)  # type: ignore[arg-type]
        return np.asarray(memoryview(array))  # type: ignore[arg-type]

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray:
        advice = "Use tracefuse.numpy's functions on it instead of NumPy's."
        return np.array(self._elements(advice), dtype, copy=copy)

    def _shown(self) -> np.ndarray:
        return self._elements("Return it from the function first.", as_constant=True)

    def __format__(self, specification: str) -> str:
        return format(self._shown(), specification) if specification else str(self)

    def __bool__(self) -> bool:
        return bool(
            self._elements(
                "Python cannot branch on it: write tracefuse.cond or tracefuse.numpy.where for "
                "`if`, tracefuse.while_loop for `while`, and &, | and ~ for `and`, `or` and `not`, "
                "or name the argument that it comes from in static_argnames.",
                as_constant=True,
            )
        )

    def _number(self, as_constant: bool = False) -> np.ndarray:
        return self._elements(
            "Python needs a number here: name the argument that it comes from in static_argnames, "
            "or loop with tracefuse.scan or tracefuse.while_loop.",
            as_constant,
        )

    def item(self) -> Any:
        return self._number().item()

    def tolist(self) -> Any:
        return self._number().tolist()

    def __int__(self) -> int:
        return int(self._number(as_constant=True))

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())


class Array(_core.Value, ArrayMethods):
    """An immutable array, or inside a traced function its stand-in.

    `numpy.asarray` and DLPack give its elements, read-only and without a copy.
    """

    __slots__ = ()
    device = "cpu"

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. In a trace, one that is not known yet is None."""
        return self._dims

    def block_until_ready(self) -> Array:
        return self

    def to_device(self, device: str, /, *, stream: None = None) -> Array:
        return tracefuse.numpy.asarray(self, device=device)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return tracefuse.numpy

    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self._elements("Return it from the function first.")
        if stream is not None or dl_device not in (None, _DLPACK_CPU):
            raise BufferError("the array is on the CPU, which has no streams")
        can_be_read_only = max_version is not None and max_version[0] >= 1
        if can_be_read_only and not copy:
            return self._exported().__dlpack__(max_version=max_version)
        if copy is False:
            raise BufferError("DLPack before 1.0 cannot mark memory read-only, so it needs a copy")
        return self._copied()._exported_to_write().__dlpack__(max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __copy__(self) -> Array:
        return _core.owned(self)

    def __deepcopy__(self, memo: Any) -> Array:
        return _core.owned(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return tracefuse.numpy.asarray, (np.asarray(self),)

    def __str__(self) -> str:
        return repr(self) if self._is_traced or self._differs else str(self._shown())

    def __repr__(self) -> str:
        if self._is_traced:
            return f"the traced array {self._type}"
        if self._differs:
            return f"the parallel array {self._type}"
        elements = np.array2string(self._shown(), separator=", ", prefix="Array(")
        return f"Array({elements}, dtype={self.dtype})"


def holds_arrays(x: Any) -> bool:
    """Whether `x` is one of our arrays or variables, or a nested list with one."""
    return any(isinstance(leaf, ArrayMethods) for leaf in _tree.leaves(x))


def _convert(x: Any) -> Any:
    """An Array or a dense NumPy array, for what the extension module cannot read as it is."""
    if isinstance(x, _core.Variable):
        return x.get()
    if isinstance(x, list | tuple) and holds_arrays(x):
        return tracefuse.numpy.stack(x)
    array = np.asarray(for_numpy(x))
    if array.dtype.name == "bfloat16":
        return _core.to_array(array.view(np.uint16))._viewed_as("bfloat16")
    if array.dtype.char not in "?bBhHiIlLqQefdFD":
        what = f"dtype {array.dtype}" if isinstance(x, np.ndarray) else repr(x)[:60]
        raise TypeError(f"cannot make an array of numbers from {what}")
    return np.array(array, array.dtype.name, order="C", copy=None if array.flags.aligned else True)


_core.set_hooks(Array, _convert, numpy_dtype, TracedValueError, __file__.removesuffix("_array.py"))
