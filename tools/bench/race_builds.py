"""Races one model's libraries against each other on one thread, and weighs their code.

    python tools/bench/race_builds.py MODEL [FLAG...]

The flags go to `tracefuse compile`. Each library's self-test checks its results and times it, in
turn with the others, and the best round counts. WebAssembly runs under Node, with its optimising
compiler from the start. Last comes the CPU time of the default library where calls are far apart.
"""

import argparse
import contextlib
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from compiled_model import CompiledModel

sys.path.append(str(Path(__file__).resolve().parents[1] / "check/platforms"))
from toolchains import TOOLCHAINS, shell

# Each build's target, its --cpu, and the build that it is held against.
BUILDS = {
    "native": ("x86_64-linux-gnu", "native", "native"),
    "default": ("x86_64-linux-gnu", "", "native"),
    "sse4": ("x86_64-linux-gnu", "sse4", "sse4"),
    "simd128": ("wasm32-wasip1", "simd128", "sse4"),
    "relaxed-simd": ("wasm32-wasip1", "relaxed-simd", "sse4"),
}
GAP_SECONDS = 0.01  # As between two blocks of audio.


def build(command: list[str], folder: Path, target: str, cpu: str) -> str:
    """Returns the command that runs the self-test."""
    folder.mkdir()
    flags = ["--name", "model", "-o", str(folder), "--self-test", "--external-weights"]
    flags += ["--target", target, *(["--cpu", cpu] if cpu else [])]
    shell(shlex.join([*command, *flags]), Path.cwd())
    toolchain = TOOLCHAINS[target]
    shell(f"{toolchain.compiler} model_self_test.c {toolchain.static} -o test", folder)
    runner = toolchain.runner.replace("node", "node --no-liftoff", 1)
    if cpu == "relaxed-simd" and "relaxed-simd" in shell("node --v8-options", folder):
        runner = runner.replace("node", "node --experimental-wasm-relaxed-simd", 1)
    return f"{runner} ./test 1"


def cpu_microseconds(folder: Path, threads: int) -> float:
    """Of all threads, for a call and the gap after it. The weights are in the working folder."""
    model = CompiledModel(folder, threads, aligned=True)
    ports = model.manifest["inputs"]
    model.feed({port["name"]: np.zeros(port["shape"], port["dtype"]) for port in ports})
    start, end, calls = time.process_time(), time.monotonic() + 2, 0
    while time.monotonic() < end:
        model.run()
        time.sleep(GAP_SECONDS)
        calls += 1
    return (time.process_time() - start) * 1e6 / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--binary", default="build/bin/tracefuse")
    parser.add_argument("--rounds", type=int, default=7)
    options, flags = parser.parse_known_args()
    command = [options.binary, "compile", options.model, *flags]

    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        tests = {name: build(command, top / name, *how[:2]) for name, how in BUILDS.items()}
        best = dict.fromkeys(tests, float("inf"))
        for _ in range(options.rounds):
            for name, test in tests.items():
                [found] = re.findall(r"passed; (\S+) us", shell(test, top / name))
                best[name] = min(best[name], float(found))
        for name, (target, _, rival) in BUILDS.items():
            code = top / name / ("model.wasm" if "wasm" in target else "libmodel.so")
            print(
                f"{name:13}{best[name]:11.1f} us  {best[rival] / best[name]:.3f} of {rival}'s speed"
                f"  {code.stat().st_size / 1000:.0f} KB without weights"
            )
        with contextlib.chdir(top / "default"):
            one, every = (cpu_microseconds(top / "default", threads) for threads in (1, 0))
        print(f"CPU time for a call and a gap: {one:.0f} us on one thread, {every:.0f} by default")


if __name__ == "__main__":
    main()
