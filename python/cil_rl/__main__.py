"""The `cil` command."""

import os
import signal
import sys

from . import _native


def main() -> None:
    os.environ["CIL_PYTHON"] = os.environ.get("CIL_PYTHON") or sys.executable
    # Python's handler would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.main([sys.executable, "-m", "cil_rl"], sys.argv)


if __name__ == "__main__":
    main()
