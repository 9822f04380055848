"""The parts of neural networks. Channels come last: images are [batch, height, width, channels]."""

from tracefuse import initializers as initializers
from tracefuse._nn import *  # noqa: F403
from tracefuse._nn import hard_silu as hard_swish  # noqa: F401
from tracefuse._nn import silu as swish  # noqa: F401
from tracefuse.numpy import tanh as tanh
