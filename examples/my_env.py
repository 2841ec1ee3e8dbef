"""A Gymnasium environment to start from. In this folder: cil train gym-ppo --set env.name=gym:my_env:MyEnv"""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
CELL_PIXELS = 4
GOAL_PIXELS = 2
STEP_LIMIT = 50
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class MyEnv(gymnasium.Env[Image, Any]):
    """Move the large red square to the small green one, with four moves or, if `continuous`, with a velocity.

    The squares differ in size, because no policy could tell equal ones apart once red and green are swapped.
    """

    def __init__(self, size: int = 4, continuous: bool = False) -> None:
        self.size = size
        self.continuous = continuous
        self.observation_space = gymnasium.spaces.Box(0, 255, (size * CELL_PIXELS, size * CELL_PIXELS, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,)) if continuous else gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.agent, self.goal = (np.array(divmod(cell, self.size), float) for cell in cells)
        self.steps = 0
        return self.draw(), {}

    def step(self, action: Any) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        move = action if self.continuous else MOVES[action]
        self.agent = (self.agent + move).clip(0, self.size - 1)
        self.steps += 1
        arrived = bool(abs(self.agent - self.goal).max() < 0.5)
        return self.draw(), 1.0 if arrived else -0.02, arrived, self.steps >= STEP_LIMIT, {}

    def draw(self) -> Image:
        image = np.zeros((self.size * CELL_PIXELS, self.size * CELL_PIXELS, 3), np.uint8)
        for channel, (position, side) in enumerate([(self.agent, CELL_PIXELS), (self.goal, GOAL_PIXELS)]):
            top, left = np.rint(position * CELL_PIXELS).astype(int) + (CELL_PIXELS - side) // 2
            image[top : top + side, left : left + side, channel] = 255
        return image
