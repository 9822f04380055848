"""Compiles a generated graph once for ranges of sizes, and holds it against static compiles."""

import zlib

import numpy as np
from library import Arrays, Library
from program import is_inexact, largest, numbers
from subjects import CannotRun, Case, Subject

import tracefuse

OTHER_SIZES = 3
MOST_BOUNDED_ELEMENTS = 1 << 20


def _differs(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or not is_inexact(want.dtype):
        return not np.array_equal(got, want)
    share = 0.06 if want.itemsize == 2 else 1e-3
    wanted = numbers(want)
    allowed = share * max(largest(wanted), 1)
    return not np.allclose(numbers(got), wanted, rtol=0, atol=allowed, equal_nan=True)


def _resized(x: np.ndarray, sizes: dict[int, int]) -> np.ndarray:
    for axis, size in enumerate(x.shape):
        if size in sizes:
            x = x.take(np.arange(sizes[size]), axis, mode="wrap")
    return x


def _variable_dims(case: Case) -> Arrays:
    """Equal sizes are one dim. Another size counts only if the graph is valid for it."""
    random = np.random.default_rng(zlib.crc32(case.path.read_bytes()))
    sizes = sorted({n for x in case.inputs.values() for n in x.shape if n > 1})
    ranges = {
        n: (int(random.integers(2, n + 1)), int(random.integers(n + 1, 3 * n)))
        for n in random.permutation(sizes).tolist()[: random.integers(1, 4)]
    }
    shapes = {
        name: [f"n{n}" if n in ranges else n for n in x.shape] for name, x in case.inputs.items()
    }
    bounds = {n: most for n, (_, most) in ranges.items()}
    if not ranges or any(
        _resized(x, bounds).size > MOST_BOUNDED_ELEMENTS for x in case.inputs.values()
    ):
        raise CannotRun
    try:
        path = case.save_open(set(ranges))
        model = tracefuse.load(path, inputs=[*case.inputs], outputs=[*case.outputs], verify=True)
    except (tracefuse.Error, TypeError):  # Its own Python needs the sizes.
        raise CannotRun from None
    try:
        dims = {f"n{n}": each for n, each in ranges.items()}
        model.compile(path.parent, "net", shapes=shapes, dims=dims, cpu=["native"])
    except tracefuse.Error as error:
        is_stated = "host" in str(error) or "fixed sizes" in str(error)
        raise (CannotRun if is_stated else error) from None

    with Library(path.parent, threads=2) as library:
        for _ in range(OTHER_SIZES):
            other = {n: int(random.integers(low, high + 1)) for n, (low, high) in ranges.items()}
            if random.random() < 0.5:
                other = dict([*other.items()][:1])
            inputs = {name: _resized(x, other) for name, x in case.inputs.items()}
            try:
                static = model._trace.with_input_shapes([x.shape for x in inputs.values()])
                wanted = tracefuse.Model(static)(inputs)
            except tracefuse.Error:
                continue
            for name, y in library(inputs).items():
                if _differs(y, np.asarray(wanted[name])):
                    raise tracefuse.Error(f"{name} differs with the sizes {other} of {ranges}")
        return library(case.inputs)


VARIABLE_DIMS = Subject("variable dims", _variable_dims)
