"""The densities of common distributions, under SciPy's names."""

from tracefuse.scipy._stats import *  # noqa: F403
