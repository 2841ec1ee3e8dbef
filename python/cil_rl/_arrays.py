"""Checks what callers hand in."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bytes = NDArray[np.uint8]
# A name stands for any length.
Shape = Sequence[int | str]


def checked_frames(frames: ArrayLike, *shapes: Shape) -> Bytes:
    """The frames as a contiguous array, if they are uint8 and have one of the shapes."""
    array = np.asarray(frames)
    check_frames("uint8" if array.dtype == np.uint8 else str(array.dtype), array.shape, *shapes)
    return np.ascontiguousarray(array)


def check_frames(dtype: str, found: Sequence[int], *shapes: Shape) -> None:
    if dtype != "uint8" or not any(fits(found, shape) for shape in shapes):
        expected = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
        error = ValueError if dtype == "uint8" else TypeError
        raise error(f"expected uint8 frames of shape {expected}, and got {dtype} of shape {list(found)}")


def fits(found: Sequence[int], shape: Shape) -> bool:
    return len(found) == len(shape) and all(isinstance(b, str) or a == b for a, b in zip(found, shape, strict=True))


def check_range(name: str, value: int, most: int) -> None:
    if not 1 <= value <= most:
        raise ValueError(f"{name} must be 1 to {most}, not {value}")
