#!/usr/bin/env python3
"""Time one library for a range of sizes beside the static library for each of some sizes.

    race_sizes.py MODEL --dim length=1..512 --sizes 7,33,128,500 --shape ids=1,length ...

Other flags go to `tracefuse compile`. Float inputs are random, and integer ones are all 1.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from compiled_model import Arrays, CompiledModel

ROUNDS = 7
ROUND_SECONDS = 0.1


def compiled(command: list[str], folder: Path, threads: int) -> tuple[CompiledModel, float, int]:
    """The library, the seconds that it took to compile, and its bytes."""
    start = time.perf_counter()
    subprocess.run([*command, "-o", folder], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    return CompiledModel(folder, threads, True), seconds, (folder / "libmodel.so").stat().st_size


def inputs_for(model: CompiledModel) -> Arrays:
    random = np.random.default_rng(0)
    return {
        port["name"]: random.random(port["shape"]) + ("int" in port["dtype"])
        for port in model.manifest["inputs"]
    }


def median_seconds(model: CompiledModel) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        model.run()
        times.append(time.perf_counter() - start)
    time.sleep(0.01)  # Its workers stop spinning.
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--binary", default="build/bin/tracefuse")
    parser.add_argument("--dim", required=True, action="append", help="each gets the same size")
    parser.add_argument("--sizes", required=True)
    parser.add_argument("--threads", type=int, default=2)
    options, flags = parser.parse_known_args()
    command = [options.binary, "compile", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        dims = [f"--dim={dim}" for dim in options.dim]
        ranged, seconds, size = compiled(command + dims, Path(scratch, "all"), options.threads)
        print(f"one library: {seconds:.2f} s to compile, {size / 1e6:.1f} MB")
        for n in options.sizes.split(","):
            fixed = [f"{dim.rsplit('=', 1)[0]}={n}" for dim in dims]
            static, own_seconds, own_size = compiled(
                command + fixed, Path(scratch, n), options.threads
            )
            for model in (static, ranged):
                model.feed(inputs_for(static))
            rounds = [[median_seconds(each) for each in (static, ranged)] for _ in range(ROUNDS)]
            own, shared = np.min(rounds, axis=0)
            for name, y in static.results().items():
                np.testing.assert_allclose(ranged.results()[name], y, 1e-3, 1e-3 * abs(y).max())
            print(
                f"{n:>5}: {shared * 1e3:8.3f} ms to {own * 1e3:8.3f}, {shared / own:.2f} times;"
                f" compiling {seconds / own_seconds:.2f} times; file {size / own_size:.2f} times"
            )


if __name__ == "__main__":
    main()
