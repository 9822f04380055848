"""Dtypes, which are NumPy's own, and questions about them."""

import builtins
from typing import Any

import numpy as np
from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    complexfloating,
    dtype,
    float16,
    float32,
    float64,
    floating,
    inexact,
    int8,
    int16,
    int32,
    int64,
    integer,
    isdtype,
    issubdtype,
    number,
    promote_types,
    signedinteger,
    uint8,
    uint16,
    uint32,
    uint64,
    unsignedinteger,
)

from tracefuse._arguments import DTypeLike
from tracefuse._ops import kind_of, operand, resolve

__all__ = [
    "__array_namespace_info__",
    "bool",
    "bool_",
    "can_cast",
    "complex128",
    "complex64",
    "complexfloating",
    "dtype",
    "finfo",
    "float16",
    "float32",
    "float64",
    "floating",
    "iinfo",
    "inexact",
    "int16",
    "int32",
    "int64",
    "int8",
    "integer",
    "isdtype",
    "issubdtype",
    "number",
    "promote_types",
    "result_type",
    "signedinteger",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "unsignedinteger",
]


def __array_namespace_info__() -> Any:
    """The standard's queries about devices and dtypes, which NumPy answers from version 2.1."""
    return np.__array_namespace_info__()  # type: ignore[attr-defined]


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    """The dtype that these promote to."""
    kinds = (
        np.dtype(x) if isinstance(x, np.dtype | type | str) else kind_of(operand(x))
        for x in arrays_and_dtypes
    )
    return resolve(None, tuple(kinds))


def can_cast(from_: Any, to: DTypeLike, /) -> builtins.bool:
    """Whether a cast keeps every value."""
    return np.can_cast(result_type(from_), to)


def finfo(dtype: Any, /) -> np.finfo:
    """The limits of a floating dtype, or of an array's."""
    return np.finfo(result_type(dtype))


def iinfo(dtype: Any, /) -> np.iinfo:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(result_type(dtype))
