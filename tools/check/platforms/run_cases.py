"""Runs case folders through libraries for another platform, under its emulator.

    python tools/check/platforms/run_cases.py --target armv7-linux-gnueabihf [--every 10] FOLDER...

A case is as tools/bench/cases.py describes, with any further calls in calls/N. The cases take the
static and the shared library in turn. It prints a line for each failure, and then the counts.
"""

import argparse
import dataclasses
import json
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import cases
import toolchains


def check(folder: Path, shared: bool, options: argparse.Namespace) -> str | None:
    case = json.loads((folder / "case.json").read_text())
    calls = [folder, *sorted(folder.glob("calls/*"), key=lambda call: int(call.name))]
    toolchain = toolchains.TOOLCHAINS[options.target]
    toolchain = dataclasses.replace(
        toolchain,
        compiler=options.compiler or toolchain.compiler,
        runner=options.runner or toolchain.runner,
    )
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch)
        arguments = [*cases.compile_arguments(folder, case, library), "--target", options.target]
        try:
            toolchains.shell(shlex.join([str(options.binary), *arguments, *options.flag]), library)
            if "-none-" in options.target:
                shared = False
                if others := toolchains.imports(library) - {"memcpy", "memset"}:
                    return f"it imports {sorted(others)}"
            inputs = [dict(np.load(call / "inputs.npz")) for call in calls]
            results = toolchains.call(library, inputs, toolchain, shared)
        except toolchains.Failure as failure:
            return str(failure).strip()
    problems = (cases.result_mismatch(call, case, got) for call, got in zip(calls, results))
    return next(filter(None, problems), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--target", required=True, choices=toolchains.TOOLCHAINS)
    parser.add_argument("--binary", default="build/bin/tracefuse", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only one case in so many")
    parser.add_argument("--first", type=int, default=0, help="the index of the first case to take")
    parser.add_argument(
        "--flag", action="append", default=[], help="passed on to tracefuse compile"
    )
    parser.add_argument("--compiler", help="the C compiler, in place of Debian's")
    parser.add_argument("--runner", help="what runs a program, in place of Debian's emulator")
    options = parser.parse_args()
    options.binary = options.binary.resolve()

    found = sorted(
        path.parent.resolve() for top in options.folders for path in top.rglob("case.json")
    )
    chosen = found[options.first :: options.every]
    failed = 0
    for index, folder in enumerate(chosen):
        if problem := check(folder, index % 2 == 1, options):
            failed += 1
            print(f"FAIL {folder.parent.name}/{folder.name}: {problem}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
