"""`lava-river` with one crossing, vectorized in NumPy. Every possible frame is drawn in advance."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..config import Config

FLOOR, WALL, GOAL, LAVA, WATER, AGENT = range(6)
COLORS = np.array([[0, 0, 0], [100, 100, 100], [0, 255, 0], [255, 128, 0], [0, 0, 255], [255, 0, 0]])
ACTIONS = 4

Flags = NDArray[np.bool_]


def all_levels(size: int) -> NDArray[np.intp]:
    """[levels, size, size] of cells."""
    levels = []
    for line, gap in product(range(2, size - 1, 2), range(1, size - 1)):
        grid = np.full((size, size), WALL)
        grid[1:-1, 1:-1], grid[-2, -2] = FLOOR, GOAL
        grid[line, 1:-1], grid[line, gap] = LAVA, WATER
        levels += [grid, grid.T]
    return np.array(levels)


def all_frames(levels: NDArray[np.intp], pixels: int) -> NDArray[np.uint8]:
    """[levels, the agent's cell, pixels, pixels, 3]. A pixel is the mean of the area under it."""
    size = levels.shape[1]
    grids = np.where(np.eye(size * size, dtype=np.bool_).reshape(-1, size, size), AGENT, levels[:, None])
    shares = np.eye(size).repeat(pixels, 0).reshape(pixels, size, size).mean(1)
    planes = [(shares @ color[grids] @ shares.T).round().astype(np.uint8) for color in COLORS.T]
    return np.stack(planes, -1)


class River:
    def __init__(self, config: Config) -> None:
        assert (config["env.crossings"], config["env.art"]) == (1, "flat")
        size, count = config["env.size"], config["env.count"]
        levels = all_levels(size)
        self.cells, self.pictures = levels.reshape(len(levels), -1), all_frames(levels, config["env.pixels"])
        self.moves, self.start, self.time_limit = np.array([-size, 1, size, -1]), size + 1, config["env.time_limit"]
        self.rng = np.random.default_rng(0)
        self.level, self.agent, self.steps = np.zeros((3, count), np.intp)
        self.restart(np.ones(count, np.bool_))

    def restart(self, ended: Flags) -> None:
        self.level[ended] = self.rng.integers(len(self.cells), size=ended.sum())
        self.agent[ended], self.steps[ended] = self.start, 0

    def frames(self) -> NDArray[np.uint8]:
        return np.asarray(self.pictures[self.level, self.agent])

    def step(self, actions: NDArray[np.integer]) -> tuple[NDArray[np.float32], Flags, Flags]:
        """Rewards, terminations and truncations. The caller restarts the episodes that have ended."""
        target = self.agent + self.moves[actions]
        cell = self.cells[self.level, target]
        self.agent = np.where(cell == WALL, self.agent, target)
        self.steps += 1
        rewards = (cell == GOAL) * np.maximum(1 - 0.9 * self.steps / (4 * self.cells.shape[1]), 0.1)
        terminated = (cell == GOAL) | (cell == LAVA)
        return rewards.astype(np.float32), terminated, ~terminated & (self.steps >= self.time_limit)
