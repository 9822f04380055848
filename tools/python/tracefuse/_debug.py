"""Printing from compiled code."""

import builtins
import string
from typing import Any

from tracefuse import _core, _tree
from tracefuse._array import Array, ArrayMethods

__all__ = ["print"]

_PLACEHOLDER = "\x1f"


def print(template: str, /, *args: Any, **kwargs: Any) -> None:
    """Prints `template.format(*args, **kwargs)` whenever the code runs, also from a library.

    A traced array is printed whole, and takes no format such as `:.2f`. Under `vmap` it is printed
    once, with all its rows.
    """
    traced: list[Array] = []

    class Field:
        def __init__(self, x: Array) -> None:
            self.x = x

        def __format__(self, specification: str) -> str:
            if not self.x._is_traced:
                return format(self.x, specification)
            if specification:
                raise ValueError(f"compiled code cannot print with the format {specification!r}")
            traced.append(self.x)
            return _PLACEHOLDER

        def __repr__(self) -> str:
            return format(self)

    args, kwargs = _tree.tree_map(
        lambda x: Field(_core.to_array(x)) if isinstance(x, ArrayMethods) else x, (args, kwargs)
    )
    text = string.Formatter().vformat(template, args, kwargs)
    if _core.is_eager():
        builtins.print(text, flush=True)
        return
    attrs = {"template": text, "placeholder": _PLACEHOLDER, "summarize": -1}
    _core.apply("PrintV2", _core.apply("StringFormat", traced, attrs), {"output_stream": "stdout"})
