"""Arrays that stay on a GPU. A function or model that is given one leaves its results there."""

from tracefuse._gpu import GpuArray, asarray, from_dlpack

__all__ = ["GpuArray", "asarray", "from_dlpack"]
GpuArray.__module__ = __name__
