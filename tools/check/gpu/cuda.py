"""Device memory, and what kernels are timed against. The numbers are from NVIDIA's headers."""

import ctypes
import functools
import itertools
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

Call = Callable[[], None]
ONE, ZERO = c_float(1), c_float(0)
WORKSPACE_BYTES = 4 << 30
MOST_ALGORITHMS = 16


class Library:
    """Raises OSError if there is no such library, and RuntimeError if a call fails."""

    def __init__(self, name: str) -> None:
        self.library = ctypes.CDLL(name)

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.library, function)(*arguments):
            raise RuntimeError(f"{function} gave {status}")

    def make(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle


class Device:
    def __init__(self) -> None:
        self.driver = Library("libcuda.so.1")
        self.driver.call("cuInit", 0)
        self.driver.call("cuCtxPushCurrent_v2", self.driver.make("cuDevicePrimaryCtxRetain", 0))
        self._workspace: c_void_p | None = None

    def workspace(self) -> c_void_p:
        """Enough that no peer has to pass over an algorithm for want of memory."""
        if self._workspace is None:
            self._workspace = self.driver.make("cuMemAlloc_v2", c_size_t(WORKSPACE_BYTES))
        return self._workspace

    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.driver.call("cuDeviceGetName", text, len(text), 0)
        return text.value.decode()

    def wait(self) -> None:
        self.driver.call("cuCtxSynchronize")

    def put(self, array: np.ndarray) -> c_void_p:
        size = c_size_t(array.nbytes)
        memory = self.driver.make("cuMemAlloc_v2", size)
        self.driver.call("cuMemcpyHtoD_v2", memory, c_void_p(array.ctypes.data), size)
        self.wait()
        return memory

    def get(self, memory: c_void_p, into: np.ndarray) -> None:
        self.driver.call(
            "cuMemcpyDtoH_v2", c_void_p(into.ctypes.data), memory, c_size_t(into.nbytes)
        )

    def free(self, memory: c_void_p) -> None:
        self.driver.call("cuMemFree_v2", memory)

    def copy(self, traffic: int) -> Call:
        """A copy that reads and writes this many bytes in all."""
        source, target = (self.put(np.zeros(traffic // 2, np.uint8)) for _ in range(2))
        return lambda: self.driver.call("cuMemcpyDtoD_v2", target, source, c_size_t(traffic // 2))


class Heuristic(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t."""

    _fields_ = [
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    ]


class Trial(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t."""

    _fields_ = [
        ("algorithm", c_int),
        ("status", c_int),
        ("milliseconds", c_float),
        ("workspace_bytes", c_size_t),
        ("determinism", c_int),
        ("math", c_int),
        ("reserved", c_int * 3),
    ]


def cublas(
    device: Device, buffers: list[c_void_p], side: int, dtype: str, tf32: bool
) -> list[Call]:
    """The product of two square matrices, in every layout, by each algorithm that cuBLASLt offers.

    The operands are taken to lie as each layout wants them, so no transpose is paid for.
    """
    library = Library("libcublasLt.so")
    kind = {"float32": 0, "float16": 2}[dtype]
    compute, float32, most_workspace, transposes = 77 if tf32 else 68, 0, 1, (3, 4)
    handle = library.make("cublasLtCreate")
    extent = c_uint64(side)
    matrix = library.make("cublasLtMatrixLayoutCreate", kind, extent, extent, extent)
    workspace = (device.workspace(), c_size_t(WORKSPACE_BYTES))
    wishes = library.make("cublasLtMatmulPreferenceCreate")
    limit = (most_workspace, byref(c_uint64(WORKSPACE_BYTES)), c_size_t(8))
    library.call("cublasLtMatmulPreferenceSetAttribute", wishes, *limit)
    a, b, c = ((buffer, matrix) for buffer in buffers)
    calls: list[Call] = []
    for layout in itertools.product((0, 1), repeat=2):
        how = library.make("cublasLtMatmulDescCreate", compute, float32)
        for attribute, turn in zip(transposes, layout, strict=True):
            value = (byref(c_int(turn)), c_size_t(4))
            library.call("cublasLtMatmulDescSetAttribute", how, attribute, *value)
        found, count = (Heuristic * MOST_ALGORITHMS)(), c_int()
        request = (handle, how, *[matrix] * 4, wishes, len(found), found, byref(count))
        library.call("cublasLtMatmulAlgoGetHeuristic", *request)
        # cuBLAS is column-major, so the operands change places.
        arguments = ("cublasLtMatmul", handle, how, byref(ONE), *b, *a, byref(ZERO), *c, *c)
        calls += [
            functools.partial(library.call, *arguments, each.algorithm, *workspace, None)
            for each in found[: count.value]
            if each.state == 0
        ]
    return calls


def cudnn(
    device: Device, buffers: list[c_void_p], image: tuple[int, ...], window: int, tf32: bool
) -> list[Call]:
    """A float32 convolution that keeps the image's shape, with channels first and last, by each
    algorithm that cuDNN's own search finds to work. It may use TF32 only where we do."""
    library = Library("libcudnn.so")
    float32, correlation, default_math, fma_math = 0, 1, 0, 3
    n, height, width, channels = image
    x, w, y = buffers
    handle = library.make("cudnnCreate")
    workspace = (device.workspace(), c_size_t(WORKSPACE_BYTES))
    calls: list[Call] = []
    for layout in (0, 1):
        start = (layout, float32, n, channels, height, width)
        tensor = library.make("cudnnCreateTensorDescriptor")
        library.call("cudnnSetTensor4dDescriptor", tensor, *start)
        taps = library.make("cudnnCreateFilterDescriptor")
        sizes = (channels, channels, window, window)
        library.call("cudnnSetFilter4dDescriptor", taps, float32, layout, *sizes)
        how = library.make("cudnnCreateConvolutionDescriptor")
        geometry = (window // 2, window // 2, 1, 1, 1, 1, correlation, float32)
        library.call("cudnnSetConvolution2dDescriptor", how, *geometry)
        library.call("cudnnSetConvolutionMathType", how, default_math if tf32 else fma_math)
        found, count = (Trial * MOST_ALGORITHMS)(), c_int()
        search = (handle, tensor, x, taps, w, how, tensor, y, len(found), byref(count), found)
        library.call("cudnnFindConvolutionForwardAlgorithmEx", *search, *workspace)
        before = ("cudnnConvolutionForward", handle, byref(ONE), tensor, x, taps, w, how)
        calls += [
            functools.partial(library.call, *before, algorithm, *workspace, byref(ZERO), tensor, y)
            for algorithm in {each.algorithm for each in found[: count.value] if each.status == 0}
        ]
    return calls
