"""Discrete Fourier transforms. `norm` is "backward", "ortho" or "forward"."""

from tracefuse.numpy._fft import *  # noqa: F403
