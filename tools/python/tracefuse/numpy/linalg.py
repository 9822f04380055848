"""Linear algebra on the matrices in the last two axes."""

from tracefuse.numpy._factorizations import *  # noqa: F403
from tracefuse.numpy._linalg import *  # noqa: F403
