"""Products of vectors, matrices and tensors."""

import math
import string
from collections.abc import Sequence

import numpy as np

from tracefuse._arguments import ArrayLike, DTypeLike, ShapeLike
from tracefuse._array import Array
from tracefuse._core import owned
from tracefuse._ops import axes_of, cast, op, promote
from tracefuse.numpy._elementwise import conj
from tracefuse.numpy._reductions import sum
from tracefuse.numpy._shapes import diagonal, expand_dims, moveaxis, ravel, squeeze

__all__ = [
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "outer",
    "tensordot",
    "trace",
    "vdot",
    "vecdot",
]


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of the matrices in the last two axes. A vector is a row, or a column."""
    x1, x2 = promote(x1, x2)
    if x1.ndim == 0 or x2.ndim == 0:
        raise ValueError("matmul takes no scalars: use `*`")
    if x1.dtype == bool:
        return matmul(cast(x1, np.int32), x2) != 0
    if x1.ndim == 1:
        return squeeze(matmul(expand_dims(x1, 0), x2), -min(x2.ndim, 2))
    if x2.ndim == 1:
        return squeeze(matmul(x1, expand_dims(x2, 1)), -1)
    return op("MatMul" if x1.ndim == x2.ndim == 2 else "BatchMatMulV2", x1, x2)


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[ShapeLike] = 2) -> Array:
    """Sums products over pairs of axes: those given, or the last of `x1` and the first of `x2`."""
    x1, x2 = promote(x1, x2)
    pairs = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    left, right = axes_of(pairs[0], x1.ndim), axes_of(pairs[1], x2.ndim)
    count = len(left)
    x1, x2 = moveaxis(x1, left, range(-count, 0)), moveaxis(x2, right, range(len(right)))
    rows, summed, columns = x1.shape[: x1.ndim - count], x2.shape[:count], x2.shape[count:]
    if count != len(right) or x1.shape[len(rows) :] != summed:
        raise ValueError(f"cannot sum over sizes {x1.shape[len(rows) :]} and {summed}")
    m, k, n = map(math.prod, (rows, summed, columns))
    return matmul(x1.reshape(m, k), x2.reshape(k, n)).reshape(rows + columns)


def dot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Sums products over the last axis of `x1` and the last but one, or only one, of `x2`."""
    x1, x2 = promote(x1, x2)
    return tensordot(x1, x2, (-1, -min(x2.ndim, 2))) if x1.ndim and x2.ndim else x1 * x2


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The inner products along an axis, with `x1` conjugated."""
    x1, x2 = (moveaxis(x, axis, -1) for x in promote(x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"cannot multiply vectors of {x1.shape[-1]} and {x2.shape[-1]} elements")
    return cast(sum(conj(x1) * x2, -1), x1.dtype)


def inner(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Sums products over the last axis of each."""
    x1, x2 = promote(x1, x2)
    return tensordot(x1, x2, (-1, -1)) if x1.ndim and x2.ndim else x1 * x2


def vdot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The inner product of all the elements, with `x1` conjugated."""
    return vecdot(ravel(x1), ravel(x2))


def kron(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The blocks that are each element of `x1` times the whole of `x2`."""
    x1, x2 = promote(x1, x2)
    rank = max(x1.ndim, x2.ndim)
    x1, x2 = (expand_dims(x, range(rank - x.ndim)) for x in (x1, x2))
    products = expand_dims(x1, range(1, 2 * rank, 2)) * expand_dims(x2, range(0, 2 * rank, 2))
    return products.reshape([m * n for m, n in zip(x1.shape, x2.shape, strict=True)])


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of each element of `x1` with each of `x2`, as a matrix."""
    return ravel(x1)[:, None] * ravel(x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of vectors of three elements."""
    x1, x2 = (moveaxis(x, axis, -1) for x in promote(x1, x2))
    if x1.shape[-1] != 3 or x2.shape[-1] != 3:
        raise ValueError("a cross product needs vectors of three elements")
    after, before = (..., [1, 2, 0]), (..., [2, 0, 1])
    return moveaxis(x1[after] * x2[before] - x1[before] * x2[after], -1, axis)


def trace(
    x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
) -> Array:
    """The sum of a diagonal."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def _spell_out(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with letters in place of an ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = inputs.split(",")
    hidden = [rank - len(t.replace("...", "")) for t, rank in zip(terms, ranks, strict=True)]
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)[: max(hidden)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)


def einsum(subscripts: str, /, *operands: ArrayLike, optimize: bool | str = True) -> Array:
    """A sum of products in Einstein's notation, taken pair by pair in a cheap order."""
    arrays = promote(*operands)
    if arrays[0].dtype == bool:
        return einsum(subscripts, *(cast(x, np.int64) for x in arrays)) != 0
    stand_ins = [np.broadcast_to(0, x.shape) for x in arrays]
    path = np.einsum_path(subscripts, *stand_ins, optimize="greedy")[0][1:]
    terms, output = _spell_out(subscripts, [x.ndim for x in arrays])

    # An axis of size 1 that is longer in another operand is broadcast, so it is left out.
    axes = [list(zip(term, x.shape, strict=True)) for term, x in zip(terms, arrays, strict=True)]
    long = {letter for pairs in axes for letter, size in pairs if size != 1}
    factors = []
    for pairs, x in zip(axes, arrays, strict=True):
        kept = [(letter, size) for letter, size in pairs if size != 1 or letter not in long]
        sizes = [size for _, size in kept]
        factors.append(("".join(c for c, _ in kept), x if kept == pairs else x.reshape(sizes)))

    for step in path:
        factors += [factors.pop(place) for place in sorted(step, reverse=True)][::-1]
        for _ in range(len(step) - 1):
            (right, y), (left, x) = factors.pop(), factors.pop()
            needed = output + "".join(term for term, _ in factors)
            term = "".join(dict.fromkeys(c for c in left + right if c in needed))
            term = term if factors else output
            factors.append((term, op("Einsum", x, y, equation=f"{left},{right}->{term}")))
    term, x = factors[0]
    return owned(x) if term == output else op("Einsum", x, equation=f"{term}->{output}")
