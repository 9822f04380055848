"""A case is a folder: case.json names a model and its outputs, with inputs.npz and expected.npz."""

from pathlib import Path
from typing import Any

import numpy as np

Case = dict[str, Any]


def model_arguments(folder: Path, case: Case) -> list[str]:
    """The arguments that name a case's model, inputs and outputs to any subcommand."""
    arguments = [f"{folder}/{case['model']}", "--inputs", str(folder / "inputs.npz")]
    if "signature" in case:
        arguments += ["--signature", case["signature"]]
    for output in case["outputs"]:
        arguments += ["--output", output]
    return arguments


def array_mismatch(got: np.ndarray, want: np.ndarray, rtol: float, atol: float) -> str | None:
    if got.dtype != want.dtype or got.shape != want.shape:
        return f"got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "fc":
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        close = np.isclose(got.astype(wide), want.astype(wide), rtol, atol, equal_nan=True)
    else:
        close = np.asarray(got == want)
    if close.all():
        return None
    first = tuple(int(i) for i in np.argwhere(~close)[0])
    wrong = int((~close).sum())
    return f"{wrong} of {want.size} differ; at {list(first)} got {got[first]}, want {want[first]}"


def result_mismatch(folder: Path, case: Case, results: dict[str, np.ndarray]) -> str | None:
    with np.load(folder / "expected.npz") as expected:
        for name in case["outputs"]:
            if name not in results:
                return f"no result named {name!r}, only {sorted(results)}"
            problem = array_mismatch(results[name], expected[name], case["rtol"], case["atol"])
            if problem:
                return f"{name}: {problem}"
    return None
