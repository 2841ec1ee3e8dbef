"""Loads libtorch from wherever torch is installed, without the cost of importing torch."""

import ctypes
from importlib.util import find_spec
from pathlib import Path

# The dynamic loader reuses a loaded library, and its dependencies, when the native module requests them by name.
LIBRARY = "libtorch_cpu.so"


def load_libtorch() -> None:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise ImportError("cil_rl needs torch, which is not installed for this interpreter")
    ctypes.CDLL(str(Path(spec.origin).parent / "lib" / LIBRARY))


load_libtorch()
