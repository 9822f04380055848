"""Applying an op by its signature, for `tracefuse.raw`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracefuse import _core, _tree
from tracefuse._ops import ints, is_number


def _is_literal(x: Any) -> bool:
    return all(map(is_number, _tree.leaves(x)))


def _literal(x: Any, dtype: Any) -> np.ndarray:
    array = np.asarray(x)
    if dtype is not None:
        if array.dtype.kind in "fc" and np.dtype(dtype).kind in "biu" and array.size:
            raise TypeError(f"{x} is no {np.dtype(dtype)}")
        return np.asarray(x, dtype)
    if array.dtype.kind == "i" or array.size == 0:
        return ints(array)
    return array.astype({"f": np.float32, "c": np.complex64}.get(array.dtype.kind, array.dtype))


def _call(name: str, positional: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    parameters, results = _core.op_signature(name)
    names = [parameter[0] for parameter in parameters]
    given = [*positional, *(attrs.pop(key) for key in names[len(positional) :] if key in attrs)]
    if len(given) != len(names):
        raise TypeError(f"{name} takes the inputs {names}, but gets {len(given)}")
    inputs = [
        (x if _is_literal(x) else _core.to_array(x), type_attr, dtype)
        for one, (_, type_attr, dtype, is_list) in zip(given, parameters, strict=True)
        for x in (one if is_list else [one])
    ]
    implied = attrs | {key: x.dtype for x, key, _ in inputs if key and not _is_literal(x)}
    arrays = [
        _literal(x, implied.get(key, dtype)) if _is_literal(x) else x for x, key, dtype in inputs
    ]
    outputs = _core.apply(name, arrays, attrs)
    return outputs[0] if len(results) == 1 and not results[0][3] else tuple(outputs)


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _core.op_names():
        raise AttributeError(
            f"the op {name!r} is not supported; `tracefuse ops` lists those that are"
        )

    def apply(*inputs: Any, **attrs: Any) -> Any:
        return _call(name, inputs, attrs)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"TensorFlow's op {name}, of {[x[0] for x in _core.op_signature(name)[0]]}."
    return apply


def __dir__() -> list[str]:
    return _core.op_names()
