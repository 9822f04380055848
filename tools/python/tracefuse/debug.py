"""Printing from compiled code."""

from tracefuse._debug import *  # noqa: F403
