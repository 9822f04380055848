"""Compiles cases, kernels and workloads for the GPU, into a folder that check.py runs."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import model_arguments
from kernels import KERNELS, Kernel, sample, seeded

MOST_BYTES = 58_000_000
WEIGHTS_HEADER_BYTES = 64
HERE = Path(__file__).resolve().parent


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def compile_into(folder: Path, binary: str, arguments: list[str]) -> str | None:
    """Returns the compiler's refusal, if any."""
    command = [binary, "compile", *arguments, "--device", "cuda", "--name", "model"]
    done = subprocess.run([*command, "-o", folder], capture_output=True, text=True, check=False)
    for unused in ("libmodel.a", "model.h", "model.pc", "modelConfig.cmake"):
        (folder / unused).unlink(missing_ok=True)
    return done.stderr.strip().splitlines()[0] if done.returncode else None


def add_kernel(folder: Path, binary: str, kernel: Kernel) -> None:
    """Records a sample of what the CPU computes."""
    with tempfile.TemporaryDirectory() as scratch:
        graph, inputs, results = (f"{scratch}/{name}" for name in ("g.pbtxt", "in.npz", "out.npz"))
        Path(graph).write_text(kernel.graph())
        shapes = enumerate(kernel.inputs.items())
        np.savez(inputs, **{k: seeded(list(shape), kernel.dtype, i) for i, (k, shape) in shapes})
        arguments = [graph, "--inputs", inputs, "--output", "out"]
        if refusal := compile_into(folder, binary, arguments + ["--tf32"] * kernel.tf32):
            sys.exit(refusal)
        subprocess.run(
            [binary, "run", *arguments, "--save", results], capture_output=True, check=True
        )
        np.save(folder / "sample.npy", sample(np.load(results)["out"]))


def add_workload(folder: Path, binary: str, source: Path) -> None:
    """Keeps only the header of the weights, which check.py fills up from a seed."""
    arguments = model_arguments(source, json.loads((source / "case.json").read_text()))
    if refusal := compile_into(folder, binary, [*arguments, "--external-weights"]):
        sys.exit(refusal)
    with (folder / "model.weights").open("r+b") as weights:
        weights.truncate(WEIGHTS_HEADER_BYTES)


def add_cases(bundle: Path, binary: str, sources: list[Path]) -> None:
    """Smallest first, for as long as they fit."""
    used = size(bundle)
    for source in sorted(sources, key=size):
        case = json.loads((source / "case.json").read_text())
        if "error" in case:
            continue
        folder = bundle / "cases" / f"{source.parent.name}.{source.name}"
        reason = compile_into(folder, binary, model_arguments(source, case))
        if not reason:
            for name in ("case.json", "inputs.npz", "expected.npz"):
                shutil.copyfile(source / name, folder / name)
            reason = "the bundle is full" if used + size(folder) > MOST_BYTES else None
        if reason:
            print(f"Leaving out {source}: {reason}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
        used += size(folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/gpu_check", description=__doc__)
    parser.add_argument("bundle", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--binary", required=True)
    parser.add_argument("--cases", type=Path, nargs="+", default=[], help="folders of cases")
    parser.add_argument("--workloads", type=Path, help="what tools/bench/make_workloads.py wrote")
    options = parser.parse_args()
    if options.bundle.exists():
        parser.error(f"{options.bundle} exists already")
    options.bundle.mkdir(parents=True)
    for script in ("check.py", "cuda.py", "kernels.py", "../bench/cases.py"):
        shutil.copy(HERE / script, options.bundle)
    for name, kernel in KERNELS.items():
        add_kernel(options.bundle / "kernels" / name, options.binary, kernel)
    for case in sorted(options.workloads.glob("*/case.json")) if options.workloads else []:
        add_workload(options.bundle / "workloads" / case.parent.name, options.binary, case.parent)
    sources = [case.parent for folder in options.cases for case in folder.rglob("case.json")]
    add_cases(options.bundle, options.binary, sorted(sources))
    print(f"{size(options.bundle) / 1e6:.1f} MB. On the GPU: python3 {options.bundle}/check.py")


if __name__ == "__main__":
    main()
