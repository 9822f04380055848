"""Special functions of real numbers, under SciPy's names."""

from tracefuse.scipy._special import *  # noqa: F403
