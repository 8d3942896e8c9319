"""The `plimsoll` command, as the wheel installs it."""

import os
import signal
import sys

from . import _native


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # With `-m`, Python would import from the current folder, which the code may be able to write.
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    start = f"import sys; sys.path.append({folder!r}); from plimsoll._command import main; main()"
    # A thread may still be reading standard input, so Python does not get to clean up.
    os._exit(_native.main([sys.executable, "-I", "-S", "-c", start], sys.argv[1:]))
