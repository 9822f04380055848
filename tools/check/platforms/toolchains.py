"""Builds programs against a library for any platform, and runs them, with Debian's packages."""

import json
import math
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
HERE = Path(__file__).resolve().parent
PROGRAM = "program.exe"


class Failure(Exception):
    """A command failed. The message has what it said."""


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    runner: str = ""
    static: str = "libmodel.a -lm -pthread"
    shared: str = "libmodel.so -Wl,-rpath,. -lm"  # Empty if a C program can link none.


X86_64 = "gcc"
AARCH64 = "aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu"
ARMV7 = "arm-linux-gnueabihf-gcc", "qemu-arm -cpu cortex-a9 -L /usr/arm-linux-gnueabihf"
MINGW = "x86_64-w64-mingw32-gcc"
NODE = "node --no-warnings"
TOOLCHAINS = {
    "x86_64-linux-gnu": Toolchain(X86_64),
    "aarch64-linux-gnu": Toolchain(*AARCH64),
    "armv7-linux-gnueabihf": Toolchain(*ARMV7),
    "x86_64-linux-musl": Toolchain("musl-gcc", static="libmodel.a -static"),
    # These are in the package musl-dev:arm64, which needs `dpkg --add-architecture arm64`.
    "aarch64-linux-musl": Toolchain("aarch64-linux-musl-gcc", "qemu-aarch64", "libmodel.a -static"),
    "x86_64-windows-gnu": Toolchain(MINGW, "wine", "libmodel.a", "libmodel.dll.a"),
    # MSVC's runtime has __chkstk, which MinGW finds in ntdll.
    "x86_64-windows-msvc": Toolchain(MINGW, "wine", "model.lib -lntdll", "model.dll.lib"),
    "wasm32-wasip1": Toolchain(
        "clang-22 --target=wasm32-wasi -Wno-deprecated",  # wasi-libc lies under the older name.
        f"{NODE} --experimental-wasi-unstable-preview1 {shlex.quote(str(HERE))}/wasi.mjs",
        "libmodel.a",
        "",
    ),
    # Their objects link into a Linux program too.
    "x86_64-none-elf": Toolchain(X86_64, "", "libmodel.a", ""),
    "aarch64-none-elf": Toolchain(*AARCH64, "libmodel.a", ""),
    "armv7-none-eabihf": Toolchain(*ARMV7, "libmodel.a", ""),
}
WINE = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}


def shell(command: str, folder: Path) -> str:
    """Returns all that the command prints."""
    # Wine's server would keep a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        status = subprocess.call(
            command,
            shell=True,
            cwd=folder,
            env=WINE | os.environ,
            stdout=log,
            stderr=log,
            timeout=600,
        )
        log.seek(0)
        text = log.read().replace("\r\n", "\n")
    if status != 0:
        raise Failure(f"{command.split()[0]} ended with status {status}: {text[-2000:]}")
    return text


def imports(folder: Path) -> set[str]:
    """What libmodel.a takes from elsewhere."""
    wanted, defined = (
        set(shell(f"llvm-nm-22 -gj {which} libmodel.a | grep -v :$", folder).split())
        for which in ("-u", "-U")
    )
    return wanted - defined - {"_GLOBAL_OFFSET_TABLE_"}


def words(*numbers: int) -> bytes:
    return np.array(numbers, "<i8").tobytes()


def room_of(port: dict[str, Any]) -> int:
    return int(math.prod(port.get("max_shape", port["shape"])) * np.dtype(port["dtype"]).itemsize)


def request(manifest: dict[str, Any], given: Arrays) -> bytes:
    """One call, in 64-bit words: the counts of dims, inputs and outputs; the dims; each input's
    rank, shape, alignment, length and bytes; each output's alignment and room; and each output's
    rank, or 0 if its shape is fixed. The answer has each output's shape, where that varies, and
    its buffer.
    """
    inputs, outputs = manifest["inputs"], manifest["outputs"]
    values = [np.asarray(given[port["name"]], port["dtype"]) for port in inputs]
    sizes = {
        dim: size for port, x in zip(inputs, values) for dim, size in zip(port["shape"], x.shape)
    }
    dims = [sizes[dim["name"]] for dim in manifest.get("dims", [])]
    parts = [words(len(dims), len(inputs), len(outputs), *dims)]
    parts += [words(x.ndim, *x.shape, x.dtype.alignment, x.nbytes) + x.tobytes() for x in values]
    parts += [words(np.dtype(port["dtype"]).alignment, room_of(port)) for port in outputs]
    return b"".join([*parts, words(*(len(port.get("max_shape", [])) for port in outputs))])


def call(folder: Path, calls: list[Arrays], toolchain: Toolchain, shared: bool) -> list[Arrays]:
    """Makes the calls in one context of the library `model`. For WebAssembly, the shared library
    is the module that stands alone.
    """
    manifest = json.loads((folder / "model.json").read_text())
    requests = [words(len(calls)), *(request(manifest, given) for given in calls)]
    (folder / "requests").write_bytes(b"".join(requests))
    here = shlex.quote(str(HERE))
    if shared and (folder / "model.mjs").exists():
        shell(f"{NODE} {here}/call.mjs requests results", folder)
    else:
        varies = any("max_shape" in port for port in manifest["outputs"])
        library = toolchain.shared if shared else toolchain.static
        flags = f"-std=c99 -Wall -Wextra -Werror -I. {'-DREPORTS_SHAPES' if varies else ''}"
        shell(f"{toolchain.compiler} {flags} {here}/call.c {library} -o {PROGRAM}", folder)
        shell(f"{toolchain.runner} ./{PROGRAM} requests results", folder)

    with (folder / "results").open("rb") as answers:

        def result(port: dict[str, Any]) -> np.ndarray:
            shape = port["shape"]
            if "max_shape" in port:
                shape = np.frombuffer(answers.read(8 * len(shape)), "<i8").tolist()
            room = answers.read(room_of(port))
            return np.frombuffer(room, port["dtype"], math.prod(shape)).reshape(shape)

        return [{port["name"]: result(port) for port in manifest["outputs"]} for _ in calls]
