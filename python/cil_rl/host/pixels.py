"""Converts an image's values to 8-bit levels, and rejects an image whose values contradict its range."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .errors import Misbehavior, Mistake

Image = NDArray[np.uint8]
BYTE = np.dtype(np.uint8)
# Environments declare the extremes of a wide type where they mean "unbounded".
MAX_FINITE_BOUND = 2.0**31 - 2
# Noise may push values past their bounds by this fraction of the range. They are then clipped.
OVERSHOOT_TOLERANCE = 0.3
# An image that varies, but by fewer 8-bit levels than this, would be nearly flat.
MIN_LEVEL_SPAN = 6
# A uint8 space with a lower maximum, such as a mask's, is stretched to 255.
MIN_BYTE_MAXIMUM = 128
ADVICE = "set env.image_range = [low, high] to the values of black and white, or correct the space's bounds"


def has_finite_bounds(space: spaces.Box) -> bool:
    return bool(max(-float(space.low.min()), float(space.high.max())) <= MAX_FINITE_BOUND)


class Quantizer:
    def __init__(self, space: spaces.Box | None, image_range: list[float] | None, source_name: str) -> None:
        """`space` is None for `render()`. `image_range` overrides the bounds, and disables the checks of them."""
        self.source_name = source_name
        self.is_explicit = image_range is not None
        self.bounds = image_range
        if image_range is None and space is not None:
            if not has_finite_bounds(space) or space.low.min() >= space.high.max():
                self.bounds = [-np.inf, np.inf]
            else:
                self.bounds = [float(space.low.min()), float(space.high.max())]
        self.keeps_bytes = self.bounds is None or (not self.is_explicit and self.bounds[1] >= MIN_BYTE_MAXIMUM)
        self.has_seen_contrast = False

    def convert(self, image: NDArray[Any]) -> Image:
        if self.keeps_bytes and image.dtype == BYTE:
            return image
        low, high = self.bounds or (0.0, 255.0 if image.dtype.kind in "iu" else 1.0)
        if high - low == np.inf:
            raise Mistake(f"the space of {self.source_name} needs finite bounds: {ADVICE}")
        levels = (image.astype(np.float32) - low) * (255 / (high - low))
        darkest, brightest = float(levels.min()), float(levels.max())
        if not np.isfinite(darkest + brightest):
            raise Misbehavior(f"its frame, from {self.source_name}, has a pixel that is NaN or infinite")
        # Values from 0 to 1 under bounds of 0 to 255 would all be black. A dim frame later in a run is legitimate.
        self.has_seen_contrast |= brightest - darkest >= MIN_LEVEL_SPAN
        is_lossy = image.dtype.kind == "f" or high - low > 255
        is_flattened = is_lossy and brightest > darkest and not self.has_seen_contrast
        is_outside = max(-darkest, brightest - 255) > 255 * OVERSHOOT_TOLERANCE
        if (is_flattened or is_outside) and not self.is_explicit:
            raise Mistake(
                f"the values of {self.source_name} range from {image.min():g} to {image.max():g}, "
                f"but its bounds are {low:g} to {high:g}: {ADVICE}"
            )
        quantized: Image = np.rint(levels.clip(0, 255)).astype(BYTE)
        return quantized
