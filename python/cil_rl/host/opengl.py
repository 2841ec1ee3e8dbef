"""Chooses how MuJoCo draws. This must happen before it is imported."""

import contextlib
import ctypes
import ctypes.util
import os
from importlib.util import find_spec

from .errors import Mistake, NotInstalled

# The library of each backend, and its packages on Debian and Fedora.
LIBRARIES = {"osmesa": ("OSMesa", "libosmesa6", "mesa-compat-libOSMesa"), "egl": ("EGL", "libegl1", "libglvnd-egl")}


def choose_backend() -> None:
    # Containers often have the card without its graphics driver.
    has_gpu = os.path.exists("/dev/nvidiactl") and ctypes.util.find_library("EGL_nvidia")
    backend = os.environ.get("MUJOCO_GL") or ("egl" if has_gpu else "osmesa")
    if backend not in LIBRARIES:
        raise Mistake(f"MUJOCO_GL is `{backend}`, but cil draws without a window: use {' or '.join(LIBRARIES)}")
    library, debian, fedora = LIBRARIES[backend]
    if not ctypes.util.find_library(library):
        raise NotInstalled(
            f"MuJoCo draws with {library}; install the package `{debian}` (Debian, Ubuntu) or `{fedora}` (Fedora)"
        )
    # Draws on the calling thread, without Mesa's pool or dm_control's own render thread.
    os.environ.update(MUJOCO_GL=backend, LP_NUM_THREADS="0", DISABLE_RENDER_THREAD_OFFLOADING="1")


def needs_backend() -> bool:
    """Whether MuJoCo would try to open a window on a machine without a display."""
    return not any(os.environ.get(name) for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))


def configure_headless_backend() -> None:
    """For a Gymnasium environment, which may or may not use MuJoCo. A missing library is reported once it does."""
    if needs_backend() and find_spec("mujoco"):
        with contextlib.suppress(NotInstalled):
            choose_backend()
