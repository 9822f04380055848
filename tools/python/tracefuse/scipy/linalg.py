"""Linear algebra, under SciPy's names and with its defaults."""

from tracefuse.scipy._linalg import *  # noqa: F403
