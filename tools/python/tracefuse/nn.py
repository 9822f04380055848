"""The parts of neural networks. Channels come last: images are [batch, height, width, channels]."""

from tracefuse._nn import *  # noqa: F403
