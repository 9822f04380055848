"""First weights for layers, under the names of `jax.nn.initializers`."""

from tracefuse._initializers import *  # noqa: F403
