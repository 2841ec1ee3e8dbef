"""Turns the numbers that `cil` sends into an environment's actions."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from .errors import Mistake
from .pixels import has_finite_bounds


class DiscreteDecoder:
    size = 1
    whole_numbers = False

    def __init__(self, space: "spaces.Discrete[Any]") -> None:
        self.start = int(space.start)
        self.description: dict[str, object] = {"discrete": int(space.n)}

    def decode(self, indices: "memoryview[float]") -> Iterable[Any]:
        return [self.start + int(index) for index in indices]


class BoxDecoder:
    start = 0

    def __init__(self, space: spaces.Box) -> None:
        if not has_finite_bounds(space):
            raise Mistake(
                f"its action space {space} is unbounded; give it finite bounds, which the policy's range is scaled to"
            )
        self.space = space
        self.size = math.prod(space.shape)
        self.whole_numbers = not np.issubdtype(space.dtype, np.floating)
        bounds = np.stack([space.low.ravel(), space.high.ravel()], axis=1)
        self.description: dict[str, object] = {"box": bounds.astype(float).tolist()}

    def decode(self, values: "memoryview[float]") -> Iterable[Any]:
        """The values are within the bounds already. The arrays are new, so an environment may keep them."""
        batch = np.asarray(values).reshape(-1, *self.space.shape)
        batch = (np.rint(batch) if self.whole_numbers else batch).astype(self.space.dtype)
        return [batch[index, ...] for index in range(len(batch))]


Decoder = DiscreteDecoder | BoxDecoder


def action_decoder(space: spaces.Space[Any]) -> Decoder:
    if isinstance(space, spaces.Discrete):
        return DiscreteDecoder(space)
    if isinstance(space, spaces.Box):
        return BoxDecoder(space)
    raise Mistake(f"its action space is {space}, but cil takes only Discrete and Box; add a gymnasium.ActionWrapper")
