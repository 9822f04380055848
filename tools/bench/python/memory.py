"""Prints the resident memory over a million calls, and a thousand cycles of load and compile."""

import pathlib
import resource
import tempfile
from collections.abc import Callable

import numpy as np

import tracefuse

REPORTS = 5


def watch(title: str, count: int, action: Callable[[], object]) -> None:
    sizes = []
    for _ in range(REPORTS):
        for _ in range(count // REPORTS):
            action()
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
        sizes.append(f"{pages * resource.getpagesize() / 1e6:.1f}")
    print(f"{title}, MB after each {count // REPORTS}: {' '.join(sizes)}")


def main() -> None:
    x = np.ones((4, 16), np.float32)
    f = tracefuse.function(lambda x: {"y": tracefuse.nn.softmax(x @ np.eye(16, dtype="f4"))})
    watch("calls", 1_000_000, lambda: np.asarray(f(x)["y"]))
    with tempfile.TemporaryDirectory() as folder:
        f.trace(x).save_model(folder)
        watch("load, compile and free", 1000, lambda: tracefuse.load(folder)(x=x))


if __name__ == "__main__":
    main()
