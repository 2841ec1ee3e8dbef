"""Reward scaling and advantages, on the host, where the rewards are. Arrays are [steps, envs]."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]

GAMMA = 0.999
LAMBDA = 0.95
SCALING_GAMMA = 0.99
REWARD_CLIP = 10


def advantages(rewards: Floats, ended: Flags, values: Floats) -> Floats:
    """GAE. `values` has one more row, for the frames that follow the rollout."""
    discounts = GAMMA * ~ended
    result: Floats = rewards + discounts * values[1:] - values[:-1]
    carried = LAMBDA * discounts
    for step in reversed(range(len(result) - 1)):
        result[step] += carried[step] * result[step + 1]
    return result


class Returns:
    """Follows the episodes from one rollout to the next."""

    def __init__(self, envs: int) -> None:
        self._discounts = np.array([[SCALING_GAMMA], [1.0]])
        self._running = np.zeros((2, envs))
        # The count, sum and sum of squares of all discounted returns, from a faint prior of variance one.
        self._moments = np.array([1e-4, 0.0, 1e-4])
        self._recent: deque[float] = deque(maxlen=100)

    def scale(self, rewards: Floats, ended: Flags) -> Floats:
        """Divides each step's rewards by the deviation of the discounted returns up to that step."""
        history = np.empty((len(rewards), *self._running.shape))
        for step, continues in enumerate(~ended):
            history[step] = self._running * self._discounts + rewards[step]
            self._running = history[step] * continues
        discounted, undiscounted = history[:, 0], history[:, 1]
        self._recent.extend(undiscounted[ended].tolist())
        moments = self._moments + np.stack([(discounted**power).sum(1) for power in range(3)], 1).cumsum(0)
        self._moments = moments[-1]
        count, total, squares = moments.T
        deviation = np.sqrt(squares / count - (total / count) ** 2 + 1e-8)
        scaled: Floats = np.clip(rewards / deviation[:, None], -REWARD_CLIP, REWARD_CLIP)
        return scaled

    def recent_mean(self) -> float | None:
        """The raw return of the last hundred episodes."""
        return sum(self._recent) / len(self._recent) if self._recent else None
