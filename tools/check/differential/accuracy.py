"""Patterns that tempt a compiler to trade accuracy for speed."""

from typing import Any

import numpy as np
from generator import FLOATS, Generator
from program import Refused, Value, source

# How often a pattern that is slow to evaluate takes its turn.
SLOW_CHANCE = 0.08


def cancelling(g: Generator, x: Value) -> None:
    """Formulas that give exactly zero, or their epsilon, only if each op rounds by itself."""
    dtype = g.pick(FLOATS)
    rows, width = g.pick([1, 5, 33]), g.pick([3, 8, 17])
    if g.chance(0.5):
        elements = g.random.uniform(-9, 9, (rows, width)).astype(dtype)
        a, b, c = (source(elements, False) for _ in range(3))
        product = g.op("Mul", a, b)
        if g.chance(0.5):
            g.op("Sub", product, g.op("Mul", b, c))
        else:
            g.op("AddV2", g.op("Neg", g.op("Square", c)), product)
        return
    ones = source(np.ones((rows, width), dtype), False)
    y = g.op("MatMul", ones, np.eye(width).astype(dtype))
    one, epsilon = np.array(1, dtype), np.array(2.0**-30, dtype)
    y = g.op("Sub", one, y) if g.chance(0.3) else g.op("Sub", y, one)
    y = g.op("AddV2", y, epsilon)
    if g.chance(0.7):
        g.op("Mul", y, np.array(2, dtype))


def uneven_convolution(g: Generator, x: Value) -> None:
    """A layer large enough for Winograd, on an image with silences and outliers."""
    if not g.chance(SLOW_CHANCE):
        raise Refused
    shape = (1, g.between(12, 18), g.between(12, 18), g.pick([32, 40]))
    image = g.random.normal(size=shape)
    if g.chance(0.6):
        image *= g.random.random((*shape[:3], g.pick([1, shape[3]]))) < g.pick([0.003, 0.05, 0.5])
    for _ in range(g.between(0, 3)):
        image.flat[g.between(0, image.size - 1)] = g.pick([300, -1e5, 1e20, np.inf, np.nan])
    kernel = g.random.normal(size=(3, 3, shape[3], g.pick([32, 35])))
    if g.chance(0.2):
        kernel = np.abs(kernel)
    elif g.chance(0.2):
        kernel[g.between(0, 2), g.between(0, 2)] = 0
    # An output's error may follow its own window and weights, and nothing else.
    margin = g.pick([0, 1])
    sizes = np.pad(np.abs(image).sum(3), [(0, 0), (margin, margin), (margin, margin)])
    windows = np.lib.stride_tricks.sliding_window_view(sizes[0], (3, 3))
    allowed = 1e-4 * np.einsum("yxij,ijf->yxf", windows, np.abs(kernel).mean(2))
    inputs = source(image.astype("f4"), False), kernel.astype("f4")
    padding = "SAME" if margin else "VALID"
    g.bounded(np.nan_to_num(allowed), "Conv2D", *inputs, strides=[1] * 4, padding=padding)


def long_sum(g: Generator, x: Value) -> None:
    """So many like terms that one running total would drift."""
    if not g.chance(SLOW_CHANCE):
        raise Refused
    terms, term = g.pick([20011, 50021]), g.random.uniform(0.1, 2)

    def like(*shape: int) -> Value:
        return source(np.full(shape, term, "f4"), False)

    allowed = np.array(2e-5 * terms * term)
    match g.between(0, 4):
        case 0:
            g.bounded(allowed / 4, "Sum", like(terms // 4, 67), [0])
        case 1:
            g.bounded(allowed * term, "MatMul", like(terms, 3), like(terms, 8), transpose_a=True)
        case 2:
            inputs = like(1, terms // 100, 100, 2), [1, 1, 2, 8], like(1, terms // 100, 100, 8)
            g.bounded(
                allowed * term, "Conv2DBackpropFilter", *inputs, strides=[1] * 4, padding="VALID"
            )
        case 3:
            g.bounded(allowed, "Cumsum", like(terms), 0)
        case _:
            g.bounded(allowed, "UnsortedSegmentSum", like(terms), np.ones(terms, "i4"), 2)


PATTERNS: list[Any] = [cancelling, uneven_convolution, long_sum]
