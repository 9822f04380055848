"""The state of a program that is being generated, and the random choices that every move needs."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from program import Refused, Step, Value, evaluate, is_inexact, source

from tracefuse import _core

T = TypeVar("T")

FLOATS = [*["float32"] * 8, "float64", "float64", "float16", ml_dtypes.bfloat16]
INTEGERS = "int32 int32 int64 int8 int16 uint8 uint16 uint32 uint64".split()
DTYPES = [*FLOATS, *FLOATS, *INTEGERS, "bool", "complex64", "complex128"]
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 33, 64, 67]
SPECIAL = [math.nan, math.inf, -math.inf, -0.0, 0.0]
DYNAMIC = re.compile("Where|Unique|DynamicPartition|NonMax")
MOST_ELEMENTS = 3000  # Of an ordinary value. Some patterns need more.


def _as_value(x: Any) -> Value:
    """An input that is no Value is a constant, and int32 unless it has a dtype."""
    return x if isinstance(x, Value) else source(np.asarray(x, getattr(x, "dtype", "i4")), True)


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.steps: list[Step] = []
        self.has_special_values = self.chance(0.25)
        self.has_few_digits = self.chance(0.5)
        self.values = [self.fresh(self.shape(), self.pick(DTYPES), constant=False)]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, low: int, high: int) -> int:
        if high < low:
            raise Refused
        return int(self.random.integers(low, high + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def size(self) -> int:
        return 0 if self.chance(0.01) else self.pick(SIZES)

    def shape(self, rank: int | None = None) -> tuple[int, ...]:
        rank = self.pick([0, 1, 1, 2, 2, 2, 3, 3, 4, 5]) if rank is None else rank
        while math.prod(shape := tuple(self.size() for _ in range(rank))) > MOST_ELEMENTS:
            pass
        return shape

    def axis(self, x: Value) -> int:
        return self.between(-x.rank, x.rank - 1)

    def elements(self, shape: Sequence[int], dtype: Any, special: bool) -> np.ndarray:
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            part = np.finfo(dtype).dtype
            return self.elements((*shape, 2), part, False).view(dtype).reshape(shape)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            array = self.random.integers(max(limits.min, -9), 10, shape, dtype)
            rare = np.array([limits.min, limits.max], dtype)
        else:
            array = self.random.uniform(-2, 2, shape)
            array, rare = (
                np.round(array * 2) / 2 if self.has_few_digits else array,
                np.array(SPECIAL),
            )
        if special:
            share = min(0.2, 3 / max(np.size(array), 1))
            is_rare = self.random.random(shape) < share
            array = np.where(is_rare, self.random.choice(rare, shape), array)
        return np.asarray(array).astype(dtype)

    def fresh(self, shape: Sequence[int], dtype: Any, constant: bool | None = None) -> Value:
        array = self.elements(shape, dtype, self.has_special_values and self.chance(0.6))
        return source(array, self.chance(0.5) if constant is None else constant)

    def weights(self, shape: Sequence[int], dtype: Any, terms: int = 1) -> Value:
        """Finite, usually constant, and so small that a sum of `terms` products stays near 1."""
        array = self.elements(shape, dtype, False)
        if is_inexact(array.dtype):
            array = (array / 2 ** (max(terms, 1).bit_length() // 2)).astype(dtype)
        return source(array, self.chance(0.8))

    def broadcasting(self, x: Value) -> list[int]:
        """A shape that broadcasts with that of `x`."""
        shape = [1 if self.chance(0.3) else size for size in x.shape]
        shape = [
            self.pick([2, 3]) if n == 1 and self.chance(0.1) else m
            for n, m in zip(x.shape, shape, strict=True)
        ]
        return [2, *shape] if self.chance(0.05) else shape[self.pick([0, 0, 0, 1, 2, 9]) :]

    def partner(self, x: Value) -> Value:
        """An earlier value like `x`, or a new one that broadcasts with it."""
        alike = [y for y in self.values if (y.shape, y.dtype) == (x.shape, x.dtype)]
        if alike and self.chance(0.4):
            return self.pick(alike)
        return self.fresh(self.broadcasting(x), x.dtype)

    def indices(self, shape: Sequence[int], low: int, high: int) -> Value:
        if high < low:
            raise Refused
        array = self.random.integers(low, high + 1, shape).astype(self.pick(["int32", "int64"]))
        return source(array, self.chance(0.4))

    def step(
        self, name: str, function: Callable[..., Sequence[Any]], *inputs: Any, **attrs: Any
    ) -> list[Value]:
        values = [_as_value(x) for x in inputs]
        step = Step(name, attrs, function, values, [])
        step.outputs = evaluate(step, self.random)
        self.steps.append(step)
        self.values += step.outputs
        return step.outputs

    def bounded(self, allowed: np.ndarray, name: str, *inputs: Any, **attrs: Any) -> None:
        """Adds a last op, whose elements may each be off by their own `allowed` error."""
        values = [_as_value(x) for x in inputs]
        step = Step(name, attrs, lambda *xs: _core.apply(name, xs, attrs), values, [])
        # In float64, a large op's own compiled code is accurate enough to judge by.
        wide = [x.array.astype(float) if is_inexact(x.dtype) else x.array for x in values]
        y = np.asarray(step.function(*wide)[0]).astype(values[0].dtype)
        step.outputs = [Value(y, (y, y), allowed=np.broadcast_to(allowed, y.shape))]
        self.steps.append(step)

    def ops(self, name: str, *inputs: Any, **attrs: Any) -> list[Value]:
        return self.step(name, lambda *xs: _core.apply(name, xs, attrs), *inputs, **attrs)

    def op(self, name: str, *inputs: Any, **attrs: Any) -> Value:
        return self.ops(name, *inputs, **attrs)[0]

    def has_dynamic_shapes(self) -> bool:
        return any(DYNAMIC.match(step.op) for step in self.steps)

    def cast(self, x: Value, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if dtype.kind in "iu" and is_inexact(x.dtype):  # Out of range, TensorFlow's is undefined.
            real = x.array.real.astype(float)
            if not ((real >= np.iinfo(dtype).min) & (real <= np.iinfo(dtype).max)).all():
                raise Refused
        return x if x.dtype == dtype else self.op("Cast", x, DstT=dtype)

    def floating(self, x: Value) -> Value:
        return x if x.dtype.kind in "fV" else self.cast(x, self.pick(FLOATS))

    def shaped(self, x: Value, shape: Sequence[int]) -> Value:
        """A value of this shape, from the elements of `x` if it has enough."""
        count = math.prod(shape)
        if x.array.size < count:
            return self.fresh(shape, x.dtype, constant=False)
        if x.array.size > count:
            x = self.op("Slice", self.op("Reshape", x, [-1]), [0], [count])
        return x if x.shape == tuple(shape) else self.op("Reshape", x, shape)

    def of_rank(self, x: Value, rank: int) -> Value:
        return x if x.rank == rank else self.shaped(x, self.shape(rank))
