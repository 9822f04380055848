"""The command line. A wheel has it inside the extension module, so as to hold LLVM only once."""

import os
import sys

FOLDER = os.path.dirname(__file__)
PROGRAM = os.path.join(FOLDER, "bin", "tracefuse")  # Only a build tree has it.
# This file as a script, which loads neither NumPy nor its threads.
COMMAND = [PROGRAM] if os.path.exists(PROGRAM) else [sys.executable, "-I", "-S", __file__]


def main() -> None:
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    os.execv(COMMAND[0], [*COMMAND, *sys.argv[1:]])


def _run_module() -> int:
    import ctypes
    import signal
    from importlib.machinery import EXTENSION_SUFFIXES

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    paths = (os.path.join(FOLDER, "_core" + suffix) for suffix in EXTENSION_SUFFIXES)
    module = ctypes.CDLL(next(filter(os.path.exists, paths)))
    arguments = [b"tracefuse", *map(os.fsencode, sys.argv[1:])]
    array = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
    return int(module.tracefuse_command_line(len(arguments), array))


if __name__ == "__main__":
    sys.exit(_run_module())
