"""Reductions of the rows that share a number, under the names of `jax.ops`."""

from tracefuse._segments import *  # noqa: F403
