"""Arrays in a GPU's memory, and calls on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracefuse import _core
from tracefuse._arguments import ArrayLike

# DLPack's numbers. The simulator calls itself an extension, so that no other library takes it.
_CUDA, _EXTENSION, _MANAGED = 2, 12, 13
_LEGACY_STREAM, _NO_STREAM = 1, -1


class GpuArray:
    """A dense array on a GPU. It has no arithmetic: pass it to a `function` or a `Model`.

    Its elements may not be computed yet. `numpy` waits for them, and so does a DLPack consumer.
    """

    def __init__(self, tensor: _core.GpuTensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.dims)

    @property
    def dtype(self) -> np.dtype:
        return self._tensor.dtype

    @property
    def device(self) -> str:
        """Such as "cuda:0"."""
        return self._tensor.device

    def numpy(self) -> np.ndarray:
        """A copy in the host's memory."""
        return np.array(self._tensor.download())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError(f"the array is on {self.device}: call its `numpy` for a copy on the host")

    def __dlpack_device__(self) -> tuple[int, int]:
        name, _, index = self.device.partition(":")
        return (_CUDA, int(index)) if name == "cuda" else (_EXTENSION, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`stream` is the consumer's, and waits for the elements. -1 asks for no wait."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an array on a GPU is only shared where it is; `numpy` copies it")
        if stream is not None and stream < 1 and stream != _NO_STREAM:
            raise ValueError(f"{stream} is no CUDA stream: the legacy default stream is 1")
        return self._tensor.to_capsule(max(stream or _LEGACY_STREAM, 0))

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}[{','.join(map(str, self.shape))}] on {self.device})"


def is_on_gpu(x: Any) -> bool:
    locate = None if isinstance(x, np.ndarray | type) else getattr(x, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (_CUDA, _EXTENSION, _MANAGED)


def from_dlpack(x: Any, /) -> GpuArray:
    """Shares the memory of another library's dense array on a GPU, once that is written."""
    if isinstance(x, GpuArray):
        return x
    if not is_on_gpu(x):
        raise TypeError(f"this {type(x).__name__} is not on a GPU: `asarray` would copy it there")
    return GpuArray(_core.GpuTensor.from_capsule(x.__dlpack__(stream=_LEGACY_STREAM)))


def asarray(x: ArrayLike, /, *, device: str | None = None) -> GpuArray:
    """`x` on a GPU: "cuda", "cuda:1" and so on, or "cuda-sim". What is on one already is shared."""
    if not is_on_gpu(x):
        return GpuArray(_core.GpuTensor.upload(x, device or "cuda"))
    array = from_dlpack(x)
    if device is not None and array.device not in (device, f"{device}:0"):
        raise _core.Error(f"the array is on {array.device}, and not on {device}")
    return array


def call(trace: _core.Trace, arguments: Sequence[Any]) -> list[GpuArray]:
    """Any of the arguments that are in the host's memory are first copied to the others' GPU."""
    shared = [from_dlpack(x) if is_on_gpu(x) else x for x in arguments]
    device = next(x.device for x in shared if isinstance(x, GpuArray))
    tensors: list[_core.GpuTensor] = []
    for x in shared:
        if not isinstance(x, GpuArray):
            x = asarray(_core.converted(trace, len(tensors), x), device=device)
        tensors.append(x._tensor)
    return [GpuArray(result) for result in _core.call_on_gpu(trace, tensors)]
