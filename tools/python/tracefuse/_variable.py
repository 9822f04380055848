"""Arrays that change between calls."""

import operator
import os
import urllib.parse
from collections.abc import Callable
from typing import Any

import numpy as np

from tracefuse import _core, _tree
from tracefuse._arguments import ArrayLike, DTypeLike
from tracefuse._array import Array, ArrayMethods
from tracefuse._ops import cast, kind_of, operand, resolve
from tracefuse.numpy import asarray


def _in_place(combine: Callable[[Any, Any], Any]) -> Callable[[Any, ArrayLike], Any]:
    """Without it, Python would bind the variable's name to an array, and leave the variable be."""

    def method(self: "Variable", other: ArrayLike) -> "Variable":
        self._combine(combine, other)
        return self

    return method


class Variable(_core.Variable, ArrayMethods):
    """A value whose dtype and shape are fixed. It can be used wherever an array can.

    A compiled function reads it on every call. That function's assignments keep their order, and
    take effect if the call succeeds. Threads that update it take turns. `name` is for saved files.
    """

    __hash__ = object.__hash__

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ixor__, __ilshift__ = _in_place(operator.xor), _in_place(operator.lshift)
    __irshift__ = _in_place(operator.rshift)

    def __init__(self, initial: ArrayLike, dtype: DTypeLike = None, name: str = "") -> None:
        super().__init__(asarray(initial, dtype), name)
        self._dtype, self._shape = self.get().dtype, self.get().shape

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def _fitted(self, value: ArrayLike) -> Array:
        value = operand(value)
        fits = resolve(None, (self.dtype, kind_of(value))) == self.dtype
        return _core.to_array(cast(value, self.dtype) if fits else value)

    def _combine(self, combine: Callable[[Any, Any], Any], other: ArrayLike) -> None:
        """Reads and writes it in one step, between which no other thread writes."""
        other = other if other is self else operand(other)
        self._update(lambda old: [self._fitted(combine(old[0], other))])

    def assign(self, value: ArrayLike) -> None:
        """Gives it a copy of `value`, which must have its shape and fit its dtype."""
        self._assign(self._fitted(value))

    def assign_add(self, value: ArrayLike) -> None:
        self._combine(operator.add, value)

    def assign_sub(self, value: ArrayLike) -> None:
        self._combine(operator.sub, value)

    def __repr__(self) -> str:
        return f"Variable({self.get()!r})"


def _keys(variables: Any) -> list[str]:
    """Each variable's path, such as "layers/0/w". There are none if all are in lists and tuples."""
    if not _tree.has_names(variables):
        return []
    return [
        "/".join(urllib.parse.quote(str(key), safe="") for key in path)
        for path in _tree.paths(variables)
    ]


def save_variables(variables: Any, path: str | os.PathLike[str]) -> None:
    """Writes nested variables to one .npz file.

    Each is stored under its name. One without a name is stored under its path if there is a dict,
    as in "layers/0/w", and otherwise under its place.
    """
    _core.save_variables(_tree.leaves(variables), _keys(variables), os.fspath(path))


def restore_variables(variables: Any, path: str | os.PathLike[str]) -> None:
    """Gives all the variables their values from such a file, or changes none."""
    _core.restore_variables(_tree.leaves(variables), _keys(variables), os.fspath(path))
