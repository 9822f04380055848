"""Arrays that change between calls."""

import os
from typing import Any

from tracefuse import _core, _tree
from tracefuse._array import ArrayMethods
from tracefuse._ops import ArrayLike, DTypeLike, cast, kind_of, operand, resolve
from tracefuse.numpy import asarray


class Variable(_core.Variable, ArrayMethods):
    """A value whose dtype and shape are fixed. It can be used wherever an array can.

    A compiled function reads it on every call. That function's assignments keep their order, and
    take effect if the call succeeds. `name` is for saved files.
    """

    __hash__ = object.__hash__

    def __init__(self, initial: ArrayLike, dtype: DTypeLike = None, name: str = "") -> None:
        super().__init__(asarray(initial, dtype), name)
        self.dtype, self.shape = self.read().dtype, self.read().shape
        self.ndim = len(self.shape)

    def assign(self, value: ArrayLike) -> None:
        """Gives it a copy of `value`, which must have its shape and fit its dtype."""
        value = operand(value)
        fits = resolve(None, (self.dtype, kind_of(value))) == self.dtype
        self._assign(_core.to_array(cast(value, self.dtype) if fits else value)._copied())

    def assign_add(self, value: ArrayLike) -> None:
        self.assign(self + value)

    def assign_sub(self, value: ArrayLike) -> None:
        self.assign(self - value)

    def __iadd__(self, value: ArrayLike) -> "Variable":  # type: ignore[override]
        self.assign_add(value)
        return self

    def __isub__(self, value: ArrayLike) -> "Variable":  # type: ignore[override]
        self.assign_sub(value)
        return self

    def __repr__(self) -> str:
        return f"Variable({self.read()!r})"


def save_variables(variables: Any, path: str | os.PathLike[str]) -> None:
    """Writes nested variables to one .npz file, keyed by their names or else their places."""
    _core.save_variables(_tree.leaves(variables), os.fspath(path))


def restore_variables(variables: Any, path: str | os.PathLike[str]) -> None:
    """Gives all the variables their values from such a file, or changes none."""
    _core.restore_variables(_tree.leaves(variables), os.fspath(path))
