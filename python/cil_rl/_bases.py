from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import check_range, checked_frames

Neighborhood = int | Literal["global"]


def bases(
    frames: ArrayLike, patch: int = 8, neighborhood: Neighborhood = 5, stack: int = 1, signed: bool = False
) -> NDArray[np.float32]:
    """The bases `[B, rows, cols, d, d]` of each observation, exactly as `cil bases` and an actor compute them.

    `frames` is uint8: `[T, H, W, 3]`, in which each run of `stack` frames is an observation, or `[B, stack, H, W, 3]`.
    It computes on the calling thread, without the GIL.
    """
    check_range("stack", stack, _native.MAX_STACK)
    check_range("patch", patch, _native.MAX_PATCH)
    array = checked_frames(frames, ("T", "H", "W", 3), ("B", stack, "H", "W", 3))
    count, stride = (len(array), stack) if array.ndim == 5 else (len(array) - stack + 1, 1)
    if count < 1 and len(array) > 0:
        raise ValueError(f"stack={stack} needs that many frames, and there are {len(array)}")
    kernel = _native.Kernel(array.shape[-3:-1], stack, patch, str(neighborhood), signed)
    found = np.empty((max(count, 0), *kernel.shape()), np.float32)
    kernel.fill(array.reshape(-1), stride, found.reshape(-1))
    return found
