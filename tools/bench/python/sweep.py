#!/usr/bin/env python3
"""Find cliffs: time each family of ops over sizes, axes and dtypes, against its bound.

    sweep.py [--factor 5] [FAMILY...]

A case's bound is the time of a copy of its operands' and results' bytes, or that of its operations
at the speed of a large product, whichever is longer. Everything runs on one thread. The cases that
are more than `--factor` times off are printed, and so is each family's median.
"""

import argparse
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import nn, raw

Shape = tuple[int, ...]
OPS: Any = raw  # It has an attribute for each op.
RANDOM = np.random.default_rng(0)
MATRICES = [(512, 512), (65536, 4), (4, 65536), (87381, 3), (2621, 100), (262144, 1)]
DTYPES = ["float32", "float64", "float16", "int32", "int64", "uint8"]
# In multiplications and additions of float32, of which a core does twice as many as of others.
FUNCTION_COST = 40
COMPARISON_COST = 8


@dataclass
class Case:
    name: str
    function: Callable[..., Any]
    arguments: list[np.ndarray]
    operations: float = 0


def array(shape: Shape, dtype: str = "float32") -> np.ndarray:
    return (RANDOM.random(shape) * (2 if "float" in dtype else 100) + 0.1).astype(dtype)


def along_axes(names: str, cost: Callable[[int], float] = lambda _: 1) -> Iterator[Case]:
    """`cost` gives the operations for each element, from the axis's length."""
    grid = [*itertools.product(MATRICES, ["float32"]), *itertools.product(MATRICES[:2], DTYPES[1:])]
    for name, (shape, dtype), axis in itertools.product(names.split(), grid, (0, 1)):
        function = getattr(tnp, name, None) or getattr(nn, name)
        if "float" in dtype or name not in ("var", "softmax"):
            operations = math.prod(shape) * cost(shape[axis])
            along = functools.partial(function, axis=axis)
            yield Case(f"{name}, axis {axis}", along, [array(shape, dtype)], operations)


def elementwise() -> Iterator[Case]:
    for name in "exp log tanh sin sqrt arctan log1p expm1 cosh arcsin cbrt round".split():
        for dtype in DTYPES[:3]:
            yield Case(name, getattr(tnp, name), [array((1 << 17,), dtype)], FUNCTION_COST << 17)
    for name in "power arctan2 remainder floor_divide maximum".split():
        for dtype in DTYPES:
            operands = [array((1 << 17,), dtype) + 1 for _ in range(2)]
            yield Case(name, getattr(tnp, name), operands, FUNCTION_COST << 18)
    for shape, axis in itertools.product(MATRICES, (0, 1)):
        yield Case("broadcast", tnp.add, [array(shape), array(shape).sum(axis, keepdims=True)])


def moves() -> Iterator[Case]:
    for shape, dtype in itertools.product(MATRICES[:5], ["float32", "float64", "uint8"]):
        x = array(shape, dtype)
        yield Case("transpose", tnp.transpose, [x])
        yield Case("flip", tnp.flip, [x])
        yield Case("pad", lambda x: tnp.pad(x, 1), [x])
        yield Case("stack", lambda x: tnp.stack([x, x + 1], -1), [x])
        yield Case("concatenate", lambda x: tnp.concatenate([x, x + 1], 1), [x])
        yield Case("every other", lambda x: x[:, ::2], [x])
        yield Case("roll", lambda x: tnp.roll(x, 1, 1), [x])
    for order in itertools.permutations(range(3)):
        for volume in [(64, 64, 64), (300, 300, 3), (3, 300, 300)]:
            permute = functools.partial(tnp.transpose, axes=order)
            yield Case(f"transpose {order}", permute, [array(volume)])


def indexing() -> Iterator[Case]:
    for shape, axis in itertools.product(MATRICES[:5], (0, 1)):
        at = RANDOM.integers(shape[axis], size=shape[axis], dtype=np.int32)
        yield Case(f"take, axis {axis}", functools.partial(tnp.take, axis=axis), [array(shape), at])
        each = RANDOM.integers(shape[axis], size=shape, dtype=np.int32)
        take = functools.partial(tnp.take_along_axis, axis=axis)
        yield Case(f"take_along_axis {axis}", take, [array(shape), each])
    for shape in MATRICES:
        at = RANDOM.integers(shape[0], size=shape[0], dtype=np.int32)
        yield Case("add at", lambda x, at: x.at[at].add(x), [array(shape), at])


def products() -> Iterator[Case]:
    sizes = [(1, 1, 1024, 1024), (1, 1024, 1024, 1), (1, 4096, 4, 256), (1, 4, 65536, 4)]
    sizes += [(1, 16384, 64, 3), (1, 257, 259, 261), (4096, 3, 3, 3), (4096, 4, 4, 1)]
    sizes += [(1024, 8, 8, 8), (256, 1, 64, 64), (64, 33, 17, 65)]
    for (batch, m, k, n), dtype in itertools.product(sizes, DTYPES[:4]):
        operands = [array((batch, m, k), dtype), array((batch, k, n), dtype)]
        yield Case("matmul", tnp.matmul, operands, 2 * batch * m * k * n)


def windows() -> Iterator[Case]:
    for side, channels, filters, taps, stride in [
        *[(224, 1, 1, 5, 1), (224, 3, 3, 3, 1), (128, 3, 32, 7, 2), (64, 32, 2, 3, 1)],
        *[(7, 256, 256, 3, 1), (56, 17, 33, 3, 2), (32, 8, 8, 11, 1)],
    ]:
        x, w = array((1, side, side, channels)), array((taps, taps, channels, filters))
        attrs = {"strides": [1, stride, stride, 1], "padding": "SAME"}
        count = 2 * (side // stride) ** 2 * w.size

        def convolve(x: Any, w: Any, attrs: Any = attrs) -> Any:
            return OPS.Conv2D(input=x, filter=w, **attrs)

        def depthwise(x: Any, w: Any, attrs: Any = attrs) -> Any:
            return OPS.DepthwiseConv2dNative(input=x, filter=w[..., :1], **attrs)

        def pool(x: Any, attrs: Any = attrs, taps: int = taps) -> Any:
            return OPS.MaxPool(input=x, ksize=[1, taps, taps, 1], **attrs)

        for case in [
            Case(f"convolution {taps} by {stride}", convolve, [x, w], count),
            Case(f"depthwise {taps} by {stride}", depthwise, [x, w], count / filters),
            Case(f"max pool {taps} by {stride}", pool, [x], 2 * count / filters),
        ]:
            yield case
            every = tuple(range(len(case.arguments)))
            gradient = tracefuse.grad(lambda *x, f=case.function: (f(*x) ** 2).sum(), argnums=every)
            yield Case(f"gradient of {case.name}", gradient, case.arguments, 3 * case.operations)


def fourier() -> Iterator[Case]:
    for shape in [(1, 65536), (64, 1024), (4096, 16), (128, 400), (64, 1009), (1, 44100)]:
        count = 5 * math.prod(shape) * math.log2(shape[1])
        yield Case("fft", tnp.fft.fft, [array(shape).astype(np.complex64)], count)
        yield Case("rfft", tnp.fft.rfft, [array(shape)], count / 2)
    yield Case("fft2", tnp.fft.fft2, [array((256, 256)).astype(np.complex64)], 5 * 16 << 16)


def linear_algebra() -> Iterator[Case]:
    cubes = {"cholesky": 1 / 3, "det": 2 / 3, "inv": 2, "solve": 8 / 3, "qr": 8 / 3, "eigh": 9}
    for (name, count), (batch, n) in itertools.product(
        cubes.items(), [(8192, 3), (1024, 8), (32, 32), (1, 128), (1, 384)]
    ):
        x = array((batch, n, n))
        x = x @ x.mT + n * np.eye(n, dtype=np.float32)
        operands = [x, x + 1] if name == "solve" else [x]
        yield Case(name, getattr(tnp.linalg, name), operands, count * batch * n**3)


FAMILIES: dict[str, Callable[[], Iterator[Case]]] = {
    "elementwise": elementwise,
    "reductions": lambda: along_axes("sum max argmax var any"),
    "softmax": lambda: along_axes("softmax", lambda _: FUNCTION_COST),
    "scans": lambda: along_axes("cumsum cumprod", lambda _: COMPARISON_COST),
    "sorts": lambda: along_axes("sort argsort", lambda n: COMPARISON_COST * math.log2(n) ** 2 / 2),
    "moves": moves,
    "indexing": indexing,
    "products": products,
    "windows": windows,
    "fourier": fourier,
    "linear_algebra": linear_algebra,
}


def measure(function: Callable[..., Any], arguments: list[np.ndarray]) -> tuple[float, int]:
    """The least seconds of a call, and the bytes of its operands and results."""
    compiled = tracefuse.function(function, threads=1)
    results = tracefuse.tree_leaves(compiled(*arguments))
    times: list[float] = []
    while len(times) < 3 or (len(times) < 20 and sum(times) < 0.02):
        start = time.perf_counter()
        compiled(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), sum(np.asarray(x).nbytes for x in [*arguments, *results])


@functools.cache
def seconds_per_byte(log_bytes: int) -> float:
    seconds, size = measure(tnp.negative, [array((1 << log_bytes - 3,))])
    return seconds / size


@functools.cache
def seconds_per_operation() -> float:
    return measure(tnp.matmul, [array((512, 512))] * 2)[0] / (2 * 512**3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--factor", type=float, default=5)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    options = parser.parse_args()
    for family in options.families:
        factors = []
        for case in FAMILIES[family]():
            seconds, size = measure(case.function, case.arguments)
            dtype = case.arguments[0].dtype
            width = 2 if dtype.name in ("float64", "int64") else 1
            copying = size * seconds_per_byte(size.bit_length())
            factors.append(
                seconds / max(copying, width * case.operations * seconds_per_operation())
            )
            if factors[-1] > options.factor:
                shapes = " ".join(str(list(x.shape)) for x in case.arguments)
                print(f"{factors[-1]:7.1f} {seconds * 1e6:8.0f} us  {case.name}, {dtype} {shapes}")
        off = sum(factor > options.factor for factor in factors)
        median = statistics.median(factors)
        print(f"{family}: {off} of {len(factors)} are off; the median is {median:.1f}", flush=True)


if __name__ == "__main__":
    main()
