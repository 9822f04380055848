#!/usr/bin/env python3
"""Time a recurrence of 100 steps, and its value and gradient, for a few batches and widths."""

import timeit

import numpy as np

import tracefuse
import tracefuse.numpy as tnp


def loss(weights: tracefuse.Array, xs: tracefuse.Array) -> tracefuse.Array:
    def cell(h: tracefuse.Array, x: tracefuse.Array) -> tuple[tracefuse.Array, tracefuse.Array]:
        h = tnp.tanh(h @ weights + x)
        return h, h

    return tnp.sum(tracefuse.scan(cell, tnp.zeros_like(xs[0]), xs)[1] ** 2)


def microseconds(batch: int, width: int) -> np.ndarray:
    random = np.random.default_rng(0)
    weights = random.standard_normal((width, width), np.float32) / width
    xs = random.standard_normal((100, batch, width), np.float32)
    gradient = tracefuse.value_and_grad(loss, argnums=(0, 1))
    both = [tracefuse.function(f, threads=1) for f in (loss, gradient)]
    timers = [timeit.Timer("f(w, x)", globals={"f": f, "w": weights, "x": xs}) for f in both]
    return 5e5 * np.min([[timer.timeit(2) for timer in timers] for _ in range(50)], axis=0)


if __name__ == "__main__":
    for size in [(1, 16), (8, 32), (32, 128), (1, 256), (4, 256), (8, 256), (1, 1024)]:
        forward, gradient = microseconds(*size)
        print(f"{size}: {forward:.0f} us, and {gradient:.0f} us: {gradient / forward:.2f} times")
