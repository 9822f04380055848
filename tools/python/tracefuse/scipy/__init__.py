"""The most used functions of `jax.scipy`."""

from tracefuse.scipy import linalg, special, stats

__all__ = ["linalg", "special", "stats"]
