"""The most used functions of `jax.scipy`."""

from tracefuse.scipy import linalg, special

__all__ = ["linalg", "special"]
