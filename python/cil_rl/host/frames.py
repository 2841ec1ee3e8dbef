"""Calls the library that makes frames of images. `cil` sends it; the source is `envs/src/bridge/frames`."""

import ctypes
from collections.abc import Callable
from ctypes import byref

from .images import Layout
from .pixels import Image

# Wants a contiguous and writable array, but is far quicker than `image.ctypes`.
first_byte: Callable[..., ctypes.c_char] = ctypes.c_char.from_buffer


def load_library(descriptor: int) -> ctypes.PyDLL:
    # The calls are too short to be worth giving up the GIL.
    library = ctypes.PyDLL(f"/proc/self/fd/{descriptor}")
    library.new_converter.argtypes, library.new_converter.restype = [ctypes.c_size_t] * 6, ctypes.c_void_p
    library.convert.restype = None
    return library


class Frame:
    """A frame in the shared memory."""

    def __init__(self, library: ctypes.PyDLL, layout: Layout, pixels: Image) -> None:
        sizes = (layout.height, layout.width, layout.channels, layout.channels_first, *pixels.shape[:2])
        self.converter = ctypes.c_void_p(library.new_converter(*sizes))
        self.convert = library.convert
        self.pixels = byref(first_byte(pixels))

    def show(self, image: Image) -> None:
        """The image must have the layout."""
        if not image.flags.carray:
            image = image.copy()
        self.convert(self.converter, byref(first_byte(image)), self.pixels)
