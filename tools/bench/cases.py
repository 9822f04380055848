"""A case is a folder: case.json names a model and its outputs, with inputs.npz and expected.npz."""

from pathlib import Path
from typing import Any

import numpy as np

Case = dict[str, Any]


def model_arguments(folder: Path, case: Case, call: Path | None = None) -> list[str]:
    """The arguments that name a case's model, inputs and outputs to any subcommand."""
    arguments = [f"{folder}/{case['model']}", "--inputs", str((call or folder) / "inputs.npz")]
    if "signature" in case:
        arguments += ["--signature", case["signature"]]
    for output in case["outputs"]:
        arguments += ["--output", output]
    return arguments


def compile_arguments(folder: Path, case: Case, library: Path) -> list[str]:
    flags = case.get("compile_flags", [])
    return [
        "compile",
        *model_arguments(folder, case),
        *flags,
        "--name",
        "model",
        "-o",
        str(library),
    ]


def array_mismatch(got: np.ndarray, want: np.ndarray, case: Case) -> str | None:
    if got.dtype != want.dtype or got.shape != want.shape:
        return f"got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "fc":
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        got, want = got.astype(wide), want.astype(wide)
        if limit := case.get("relative_rms"):
            error, size = np.linalg.norm(got - want), np.linalg.norm(want)
            return (
                None
                if error <= limit * size
                else f"relative RMS error {error / size:.3g} > {limit}"
            )
        close = np.isclose(got, want, case["rtol"], case["atol"], equal_nan=True)
    elif "steps" in case and want.dtype.kind in "iu":
        close = abs(got.astype(np.int64) - want.astype(np.int64)) <= case["steps"]
    else:
        close = np.asarray(got == want)
    if close.all():
        return None
    first = tuple(int(i) for i in np.argwhere(~close)[0])
    wrong = int((~close).sum())
    return f"{wrong} of {want.size} differ; at {list(first)} got {got[first]}, want {want[first]}"


def result_mismatch(call: Path, case: Case, results: dict[str, np.ndarray]) -> str | None:
    with np.load(call / "expected.npz") as expected:
        for name in case["outputs"]:
            if name not in results:
                return f"no result named {name!r}, only {sorted(results)}"
            if problem := array_mismatch(results[name], expected[name], case):
                return f"{name}: {problem}"
    return None
