"""Calls an ahead-of-time library named "net" with arrays."""

import ctypes
import json
import pathlib
from collections.abc import Iterable
from typing import Any

import numpy as np

import tracefuse

Arrays = dict[str, np.ndarray]
UNWRITTEN = 77


def _pointers(arrays: Iterable[np.ndarray]) -> Any:
    addresses = [x.ctypes.data for x in arrays]
    return (ctypes.c_void_p * len(addresses))(*addresses)


class Library:
    """One context, for use in a `with` block."""

    def __init__(self, folder: pathlib.Path, threads: int = 1) -> None:
        self.manifest = json.loads((folder / "net.json").read_text())
        self.code = ctypes.CDLL(str(folder / "libnet.so"))
        self.code.net_error.restype = ctypes.c_char_p
        self.context = ctypes.c_void_p()
        self._check(self.code.net_create(threads, ctypes.byref(self.context)))

    def __enter__(self) -> "Library":
        return self

    def __exit__(self, *_: object) -> None:
        self.code.net_destroy(self.context)
        # The next library may have the same path.
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(self.code._handle))

    def _check(self, status: int) -> None:
        if status != 0:
            raise tracefuse.Error(self.code.net_error(self.context).decode())

    def __call__(self, given: Arrays, entry: int | None = None) -> Arrays:
        ports = self.manifest if entry is None else self.manifest["entries"][entry]
        inputs = []
        sizes: dict[int | str, int] = {}
        for port in ports["inputs"]:
            inputs.append(np.array(given[port["name"]], port["dtype"], order="C"))
            sizes.update(zip(port["shape"], inputs[-1].shape, strict=True))
        dims = np.array([sizes[dim["name"]] for dim in ports.get("dims", [])], np.int64)
        outputs = {
            port["name"]: np.full(port.get("max_shape", port["shape"]), UNWRITTEN, port["dtype"])
            for port in ports["outputs"]
        }
        buffers = [_pointers(inputs), _pointers(outputs.values())]
        if entry is not None:
            self._check(self.code.net_run_entry(self.context, entry, dims.ctypes, *buffers))
        elif dims.size:
            self._check(self.code.net_run_sized(self.context, dims.ctypes, *buffers))
        else:
            self._check(self.code.net_run(self.context, *buffers))
        for index, port in enumerate(ports["outputs"]):
            if "max_shape" in port:
                self.code.net_output_shape.restype = ctypes.POINTER(ctypes.c_int64)
                shape = self.code.net_output_shape(self.context, index)[: len(port["shape"])]
                flat = outputs[port["name"]].ravel()
                outputs[port["name"]] = flat[: np.prod(shape, dtype=int)].reshape(shape)
        return outputs
