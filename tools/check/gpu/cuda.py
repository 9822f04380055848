"""Device memory, and what kernels are timed against. The numbers are from NVIDIA's headers."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_float, c_size_t, c_void_p

import numpy as np

Call = Callable[[], None]
ONE, ZERO = c_float(1), c_float(0)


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


def cublas(buffers: list[c_void_p], side: int, dtype: str, tf32: bool) -> Call:
    """The product of two square matrices."""
    library = Library("libcublas.so")
    kind = {"float32": 0, "float16": 2}[dtype]
    compute, any_algorithm = 77 if tf32 else 68, -1
    a, b, c = ((buffer, kind, side) for buffer in buffers)
    # cuBLAS is column-major, so the operands change places.
    arguments = (library.make("cublasCreate_v2"), 0, 0, side, side, side, byref(ONE), *b, *a)
    return lambda: library.call("cublasGemmEx", *arguments, byref(ZERO), *c, compute, any_algorithm)


def cudnn(device: Device, buffers: list[c_void_p], image: tuple[int, ...], window: int) -> Call:
    """A float32 convolution that keeps the image's shape, as an implicit product without TF32."""
    library = Library("libcudnn.so")
    nhwc, float32, correlation, fma_math, implicit_product = 1, 0, 1, 3, 1
    n, height, width, channels = image
    handle = library.make("cudnnCreate")
    tensor = library.make("cudnnCreateTensorDescriptor")
    library.call("cudnnSetTensor4dDescriptor", tensor, nhwc, float32, n, channels, height, width)
    taps = library.make("cudnnCreateFilterDescriptor")
    library.call(
        "cudnnSetFilter4dDescriptor", taps, float32, nhwc, channels, channels, window, window
    )
    how = library.make("cudnnCreateConvolutionDescriptor")
    pad = window // 2
    library.call("cudnnSetConvolution2dDescriptor", how, pad, pad, 1, 1, 1, 1, correlation, float32)
    library.call("cudnnSetConvolutionMathType", how, fma_math)
    size = c_size_t()
    plan = (handle, tensor, taps, how, tensor, implicit_product)
    library.call("cudnnGetConvolutionForwardWorkspaceSize", *plan, byref(size))
    workspace = device.put(np.zeros(size.value + 1, np.uint8))
    x, w, y = buffers
    arguments = (handle, byref(ONE), tensor, x, taps, w, how, implicit_product, workspace, size)
    return lambda: library.call("cudnnConvolutionForward", *arguments, byref(ZERO), tensor, y)
