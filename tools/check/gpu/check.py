"""Checks a bundle's results on this machine's GPU, and times its kernels and workloads."""

import contextlib
import ctypes
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from ctypes import c_void_p
from pathlib import Path

import cuda
import numpy as np
from cases import array_mismatch, result_mismatch
from kernels import KERNELS, sample, seeded

HERE = Path(__file__).resolve().parent
TIMED_ROUNDS, CALLS_PER_ROUND = 5, 6


class Model:
    """A library, with a host buffer for each input and output."""

    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / "model.json").read_text())
        ports = enumerate(manifest["inputs"])
        self.inputs = {p["name"]: seeded(p["shape"], p["dtype"], seed) for seed, p in ports}
        self.outputs = {p["name"]: np.zeros(p["shape"], p["dtype"]) for p in manifest["outputs"]}
        self.arrays = [*self.inputs.values(), *self.outputs.values()]
        self.library, self.context = ctypes.CDLL(str(folder / "libmodel.so")), c_void_p()
        self.library.model_error.restype = ctypes.c_char_p
        self.check(self.library.model_create(1, ctypes.byref(self.context)))
        self.library.model_set_stream(self.context, None)

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.library.model_error(self.context).decode())

    def caller(self, buffers: list[c_void_p] | None = None) -> cuda.Call:
        given = buffers or [c_void_p(array.ctypes.data) for array in self.arrays]
        inputs = (c_void_p * len(self.inputs))(*given[: len(self.inputs)])
        outputs = (c_void_p * len(self.outputs))(*given[len(self.inputs) :])
        return lambda: self.check(self.library.model_run(self.context, inputs, outputs))

    def close(self) -> None:
        self.library.model_destroy(self.context)


def milliseconds(device: cuda.Device, call: cuda.Call) -> float:
    """Calls follow each other with no wait, so that neither side pays for the host's latency."""
    times = []
    for _ in range(1 + TIMED_ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS_PER_ROUND):
            call()
        device.wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:]) / CALLS_PER_ROUND


def fastest(device: cuda.Device, calls: list[cuda.Call]) -> float:
    """Of those that work."""
    times = []
    for call in calls:
        with contextlib.suppress(RuntimeError):
            times.append(milliseconds(device, call))
    if not times:
        raise RuntimeError("none of its algorithms runs")
    return min(times)


def check_case(device: cuda.Device, folder: Path) -> str | None:
    with contextlib.closing(Model(folder)) as model, np.load(folder / "inputs.npz") as given:
        for name, array in model.inputs.items():
            array[...] = given[name]
        # The first call launches each kernel, and the second replays them as a graph.
        for _ in range(2):
            model.caller()()
            case = json.loads((folder / "case.json").read_text())
            if problem := result_mismatch(folder, case, model.outputs):
                return problem
    return None


def check_kernel(device: cuda.Device, folder: Path) -> str | None:
    kernel = KERNELS[folder.name]
    with contextlib.closing(Model(folder)) as model:
        buffers = [device.put(array) for array in model.arrays]
        ours = milliseconds(device, model.caller(buffers))
        device.get(buffers[-1], model.outputs["out"])
    shapes = list(kernel.inputs.values())
    try:
        if kernel.peer == "cublas":
            peers = cuda.cublas(device, buffers, shapes[0][0], kernel.dtype, kernel.tf32)
        elif kernel.peer == "cudnn":
            peers = cuda.cudnn(device, buffers, shapes[0], shapes[1][0], kernel.tf32)
        else:
            peers = [device.copy(sum(array.nbytes for array in model.arrays))]
        share = f"{fastest(device, peers) / ours:.0%} of the speed of {kernel.peer}"
    except (OSError, RuntimeError) as error:
        share = f"no {kernel.peer}: {error}"
    print(f"{folder.name:16} {ours:8.3f} ms, {share}")
    for buffer in buffers:
        device.free(buffer)
    tolerance = 1e-4 if kernel.dtype == "float32" and not kernel.tf32 else 2e-3
    want = np.load(folder / "sample.npy")
    return array_mismatch(
        sample(model.outputs["out"]),
        want,
        {"rtol": tolerance, "atol": tolerance * abs(want).mean()},
    )


@contextlib.contextmanager
def seeded_weights(folder: Path) -> Iterator[None]:
    """Works in a folder whose weights file has the right header and size."""
    header = (folder / "model.weights").read_bytes()
    count = int.from_bytes(header[16:24], "little") // 4
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        weights = (seeded([count], "float32", 0) - np.float32(0.5)) / np.float32(32)
        Path("model.weights").write_bytes(header + weights.tobytes())
        yield


def time_workload(device: cuda.Device, folder: Path) -> str | None:
    with seeded_weights(folder), contextlib.closing(Model(folder)) as model:
        resident = model.caller([device.put(array) for array in model.arrays])
        there, here = milliseconds(device, resident), milliseconds(device, model.caller())
    print(f"{folder.name:16} {there:8.3f} ms on the device, {here:8.3f} ms from host memory")
    return None


def main() -> int:
    try:
        device = cuda.Device()
    except (OSError, RuntimeError) as error:
        sys.exit(f"this machine has no usable GPU: {error}")
    print(device.name())
    passed = failed = 0
    for part, check in (
        ("cases", check_case),
        ("kernels", check_kernel),
        ("workloads", time_workload),
    ):
        for folder in sorted(HERE.glob(f"{part}/*")):
            try:
                problem = check(device, folder)
            except RuntimeError as error:
                problem = str(error)
            if problem:
                print(f"FAIL {part}/{folder.name}: {problem}", flush=True)
            passed, failed = passed + (not problem), failed + bool(problem)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
