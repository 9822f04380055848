"""Random numbers as functions of a key, so that they repeat, map and compile."""

from tracefuse._random import *  # noqa: F403
