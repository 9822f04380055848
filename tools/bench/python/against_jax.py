"""Times five functions beside jax.jit, and the cost of a call and of the import.

Each library runs in a process of its own, so that their threads never compete. "First" is from a
function's first call to its result, after one trivial function has started the library. "Call" is
the median, with arrays that are already the library's own.
"""

import json
import statistics
import subprocess
import sys
import time
import timeit
import types
from collections.abc import Callable
from typing import Any

import numpy as np

Workload = tuple[Callable[..., Any], list[Any]]
ROUNDS = 3
SECONDS = 0.4  # Of calls, for each function in each round.


def library(name: str) -> Any:
    if name == "jax":
        import jax

        return types.SimpleNamespace(
            np=jax.numpy,
            nn=jax.nn,
            jit=jax.jit,
            grad=jax.grad,
            scan=jax.lax.scan,
            erf=jax.lax.erf,
            tree_map=jax.tree.map,
            wait=jax.block_until_ready,
        )
    import tracefuse as tf

    return types.SimpleNamespace(
        np=tf.numpy,
        nn=tf.nn,
        jit=tf.function,
        grad=tf.grad,
        scan=tf.scan,
        erf=tf.nn.erf,
        tree_map=tf.tree_map,
        wait=lambda result: result,
    )


def workloads(lib: Any) -> dict[str, Workload]:
    xp, random = lib.np, np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1) -> np.ndarray:
        return (random.normal(size=shape) * scale).astype(np.float32)

    def loss(layers: Any, x: Any, labels: Any) -> Any:
        for w, b in layers[:-1]:
            x = lib.nn.relu(x @ w + b)
        w, b = layers[-1]
        return -xp.mean(xp.sum(lib.nn.log_softmax(x @ w + b) * labels, axis=-1))

    def train(layers: Any, x: Any, labels: Any) -> Any:
        return lib.tree_map(lambda p, g: p - 0.1 * g, layers, lib.grad(loss)(layers, x, labels))

    def attention(q: Any, k: Any, v: Any) -> Any:
        return lib.nn.softmax(q @ k.mT * 0.125) @ v

    def n_body(positions: Any, masses: Any) -> Any:
        apart = positions[None] - positions[:, None]
        squared = xp.sum(apart * apart, axis=-1) + 0.01
        return xp.sum(apart * (masses / (squared * xp.sqrt(squared)))[..., None], axis=1)

    def black_scholes(spot: Any, strike: Any, years: Any) -> Any:
        spread = 0.3 * xp.sqrt(years)
        d = (xp.log(spot / strike) + (0.02 + 0.045) * years) / spread
        above, below = (0.5 + 0.5 * lib.erf(x * 0.5**0.5) for x in (d, d - spread))
        return spot * above - strike * xp.exp(-0.02 * years) * below

    def recurrence(xs: Any, w: Any, u: Any) -> Any:
        return lib.scan(lambda h, x: (xp.tanh(x @ w + h @ u),) * 2, xp.zeros_like(xs[0]), xs)

    layers = [(normal(m, n, scale=0.05), normal(n)) for m, n in [(784, 256), (256, 256), (256, 10)]]
    labels = np.eye(10, dtype=np.float32)[random.integers(10, size=128)]
    return {
        "MLP training step": (train, [layers, normal(128, 784), labels]),
        "attention": (attention, list(normal(3, 8, 256, 64))),
        "n-body": (n_body, [normal(1024, 3), abs(normal(1024))]),
        "Black-Scholes": (black_scholes, list(abs(normal(3, 1 << 20)) + 1)),
        "scan": (recurrence, [normal(256, 8, 128), *normal(2, 128, 128, scale=0.05)]),
    }


def measure(name: str) -> dict[str, list[float]]:
    """For each function: seconds to the first result, seconds per call, and a checksum."""
    lib, figures = library(name), {}
    lib.wait(lib.jit(lambda x: x + 1)(np.ones(3, np.float32)))
    for title, (body, arguments) in workloads(lib).items():
        f, times = lib.jit(body), list[float]()
        arguments = lib.wait(lib.tree_map(lib.np.asarray, arguments))
        while sum(times[1:]) < SECONDS:
            start = time.perf_counter()
            result = lib.wait(f(*arguments))
            times.append(time.perf_counter() - start)
        sums: list[float] = []
        lib.tree_map(
            lambda y, sums=sums: sums.append(np.abs(np.asarray(y)).sum(dtype=float)), result
        )
        figures[title] = [times[0], statistics.median(times[1:]), sum(sums)]
    return figures


def child(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, *arguments]))


def main() -> None:
    importing = "import time, numpy; t = time.time(); import tracefuse; print(time.time() - t)"
    print(f"import beyond NumPy's: {min(child('-c', importing) for _ in range(5)):.3f} s")
    names = {"f": library("tracefuse").jit(lambda x, y: x * y + 1), "x": np.ones(8, np.float32)}
    call = min(timeit.repeat("f(x, x)", globals=names, number=20_000, repeat=10)) / 20_000
    print(f"a cached call with two small NumPy arrays: {call * 1e6:.2f} us")

    rounds = [[child(__file__, name) for name in ("tracefuse", "jax")] for _ in range(ROUNDS)]
    print("| Function | First, ms | JAX | Call, ms | JAX |\n|---|---|---|---|---|")
    for title in rounds[0][0]:
        ours, theirs = np.min([[side[title] for side in both] for both in rounds], axis=0)
        np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-4)
        cells = [f"{side[column] * 1e3:.3g}" for column in (0, 1) for side in (ours, theirs)]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if len(sys.argv) > 1 else main()
