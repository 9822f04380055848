"""The command line, which is a program of its own inside the package."""

import os
import sys

PROGRAM = os.path.join(os.path.dirname(__file__), "bin", "tracefuse")


def main() -> None:
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    os.execv(PROGRAM, ["tracefuse", *sys.argv[1:]])
