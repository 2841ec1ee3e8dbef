"""Environments as a user would write them, for the tests in gym.rs."""

import os
import time

import gymnasium as gym
import numpy as np

SHADES = {"bad": 40, "fork": 120, "rich": 240}


class Fork(gym.Env):
    """One step. At the fork, cashing in pays 1; going on pays nothing and leads to the rich frame, which is worth 3.

    Going on is best only if that end is a truncation, and only if its value comes from the true last frame: the frames
    that episodes start on are worth less than 1 on average.
    """

    observation_space = gym.spaces.Box(0, 255, (6, 6, 3), np.uint8)

    def __init__(self, ending, continuous=False, start=None):
        self.ending, self.start = ending, start
        self.action_space = gym.spaces.Box(10.0, 20.0, (1,)) if continuous else gym.spaces.Discrete(2, start=14)

    def frame(self):
        return np.full((6, 6, 3), SHADES[self.state], np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start or self.np_random.choice(list(SHADES))
        return self.frame(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.state == "fork" and np.sum(action) >= 15:
            self.state = "rich"
            return self.frame(), 0.0, self.ending == "terminated", self.ending == "truncated", {}
        return self.frame(), {"bad": -5.0, "fork": 1.0, "rich": 3.0}[self.state], True, False, {}


class Faulty(Fork):
    """Records its process ID and fails on step 100, or on step 1 while the file `failed` exists."""

    def __init__(self, fault):
        super().__init__("truncated")
        self.fault = fault
        self.steps = 99 if os.path.exists("failed") else 0
        open(f"child-{os.getpid()}", "w").close()

    def step(self, action):
        frame, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == 100 and self.fault not in ("print", "huge"):
            open("failed", "w").close()
        if self.fault == "print":
            print("chatter")
        elif self.steps == 100 and self.fault == "raise":
            raise KeyError("the lever broke")
        elif self.steps == 100 and self.fault == "hang":
            open("hanging", "w").close()
            time.sleep(300)
        elif self.steps >= 100 and self.fault == "huge":
            reward = 1e30
        elif self.steps == 100:
            frame, reward = (frame[1:], reward) if self.fault == "shape" else (frame, float("nan"))
        return frame, reward, *rest
