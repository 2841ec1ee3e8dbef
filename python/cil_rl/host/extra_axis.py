"""Reduces an observation with more planes than one image has, and verifies that nothing else is discarded.

The surplus is either a constant alpha channel or the older frames of a stack, which `env.stack` rebuilds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Mistake

MAX_STACK_DEPTH = 16
ADVICE = "return a single gray or RGB image from a gymnasium.ObservationWrapper, and stack frames with env.stack"


def find_stack_axis(shape: tuple[int, ...]) -> int | None:
    """The axis along which an array of this shape would hold several frames, or None if it is a single image."""
    match shape:
        case (depth, first, _, last) if depth <= MAX_STACK_DEPTH and (first in (1, 3) or last in (1, 3)):
            return 0
        case (first, _, last) if first in (1, 3) or last in (1, 3):
            return None
        # A small table of numbers can have any shape, so these depths need an image of a plausible size.
        case (height, width, depth) if depth == 4 or depth <= min(MAX_STACK_DEPTH, min(height, width) // 4):
            return 2
        case (depth, height, width) if depth == 4 or depth <= min(MAX_STACK_DEPTH, min(height, width) // 4):
            return 0
    return None


class AlphaChannel:
    description = ""

    def __init__(self, axis: int, value: Any) -> None:
        self.axis = axis
        self.value = value

    def reduce(self, array: NDArray[Any]) -> NDArray[Any]:
        if (array.take(3, self.axis) != self.value).any():
            raise Mistake(f"its image's fourth channel is not constant, so it is not an unused alpha: {ADVICE}")
        return array[:3] if self.axis == 0 else array[..., :3]

    def check_successor(self, array: NDArray[Any], is_first: bool) -> None:
        pass


class FrameStack:
    def __init__(self, axis: int, depth: int, indices: int | list[int] = -1) -> None:
        """`indices` selects the newest frame along `axis`: one index, or three if RGB frames are concatenated."""
        self.axis = axis
        self.depth = depth
        self.indices = indices
        self.previous_indices = np.subtract(indices, np.size(indices))
        self.description = f", the newest of its {depth} stacked frames; env.stack sets how many the policy sees"
        self.newest: NDArray[Any] | None = None

    def reduce(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.take(self.indices, self.axis)

    def check_successor(self, array: NDArray[Any], is_first: bool) -> None:
        """Each step must move the newest frame one position back."""
        if self.depth == 1:
            return
        previous = array.take(self.previous_indices, self.axis)
        if not is_first and self.newest is not None and not np.array_equal(previous, self.newest):
            raise Mistake(
                f"its image of shape {array.shape} is neither RGB with a constant alpha channel nor a stack of "
                f"consecutive frames, so part of it (such as depth or a second camera) would be lost: {ADVICE}"
            )
        self.newest = array.take(self.indices, self.axis)


class GrayStack(FrameStack):
    def reduce(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.take([-1, -1, -1], self.axis)


class Rgb:
    def reduce(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def check_successor(self, array: NDArray[Any], is_first: bool) -> None:
        pass


class Undecided:
    """Uses the first of several interpretations that no observation has contradicted yet. All give three channels."""

    description = ", or the newest of its planes while they shift as a stack of gray frames does"

    def __init__(self, *candidates: AlphaChannel | FrameStack | Rgb) -> None:
        self.candidates = list(candidates)

    def reduce(self, array: NDArray[Any]) -> NDArray[Any]:
        self.eliminate(lambda candidate: candidate.reduce(array))
        return self.candidates[0].reduce(array)

    def check_successor(self, array: NDArray[Any], is_first: bool) -> None:
        self.eliminate(lambda candidate: candidate.check_successor(array, is_first))

    def eliminate(self, check: Callable[[AlphaChannel | FrameStack | Rgb], object]) -> None:
        for candidate in self.candidates.copy():
            try:
                check(candidate)
            except Mistake:
                if len(self.candidates) == 1:
                    raise
                self.candidates.remove(candidate)


Reducer = AlphaChannel | FrameStack | Undecided


def is_padded_stack(first: NDArray[Any], axis: int) -> bool:
    """Whether the older planes are copies of the newest or zeros, as in a stack of gray frames after reset()."""
    older = first.take(range(first.shape[axis] - 1), axis)
    return not older.any() or bool((older == first.take([-1], axis)).all())


def select_reducer(first: NDArray[Any]) -> Reducer | None:
    """`first` is the first observation. The interpretation is verified on every later one."""
    axis = find_stack_axis(first.shape)
    if axis is None:
        if first.ndim != 3 or (first.shape[0] == 3) == (first.shape[2] == 3):
            return None
        axis = 0 if first.shape[0] == 3 else 2
        return Undecided(GrayStack(axis, 3), Rgb()) if is_padded_stack(first, axis) else None
    depth = first.shape[axis]
    if first.ndim == 3 and depth == 4 and np.ptp(fourth := first.take(3, axis)) == 0:
        alpha = AlphaChannel(axis, fourth.flat[0])
        return Undecided(alpha, GrayStack(axis, 4)) if is_padded_stack(first, axis) else alpha
    if first.ndim == 3 and depth % 3 == 0 and not is_padded_stack(first, axis):
        return FrameStack(axis, depth // 3, [-3, -2, -1])
    return FrameStack(axis, depth)
