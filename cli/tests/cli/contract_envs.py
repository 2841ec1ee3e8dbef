"""Variations of one task that exercise the Gymnasium contract. The optimal return is 8, and chance is 4."""

import importlib
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

IMAGE_SPACE = spaces.Box(0, 255, (16, 16, 3), np.uint8)


class Cue(gym.Env):
    """A bar is on the left or on the right, and the action that names its side earns `reward_scale`."""

    observation_space = IMAGE_SPACE

    def __init__(self, length=8, reward_scale=1.0):
        self.length, self.reward_scale = length, reward_scale
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.side = self.sample_side()
        return self.observe(), {}

    def step(self, action):
        reward = self.reward_scale * self.compute_reward(action)
        self.step_count += 1
        self.side = self.sample_side()
        return self.observe(), reward, self.step_count == self.length, False, {}

    def sample_side(self):
        return int(self.np_random.integers(2))

    def compute_reward(self, action):
        return float(action == self.side)

    def observe(self):
        image = np.full(IMAGE_SPACE.shape, (20, 50, 80), np.uint8)
        image[4:12, 1 + 8 * self.side : 7 + 8 * self.side] = (230, 140, 30)
        return image


class TwoCameras(Cue):
    observation_space = spaces.Dict(left=IMAGE_SPACE, right=IMAGE_SPACE)

    def observe(self):
        return {"left": super().observe(), "right": super().observe()[:, ::-1]}


class GlobalState(Cue):
    """Two instances in one process overwrite each other's state."""

    shared_side = 0
    side = property(lambda self: GlobalState.shared_side, lambda self, side: setattr(GlobalState, "shared_side", side))


class Indexed(Cue):
    """Logs each construction."""

    def __init__(self, env_index):
        super().__init__()
        with open("instances.txt", "a") as file:
            file.write(f"{env_index}\n")


class ArrayReward(Cue):
    def compute_reward(self, action):
        return np.array([super().compute_reward(action)])


class TerminalObservationCopy(Cue):
    """Copies its last observation to `info`, and still waits for reset()."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        is_last = self.step_count >= self.length
        return observation, reward, is_last, False, {"terminal_observation": observation} if is_last else {}


class Steering(Cue):
    """The optimal action is -0.5 or 0.5, or 1 or 3 if the actions are integers."""

    def __init__(self, bound=1.0, integers=False, **arguments):
        super().__init__(**arguments)
        self.targets = (1, 3) if integers else (-0.5, 0.5)
        self.action_space = spaces.Box(0, 4, (1,), np.int64) if integers else spaces.Box(-bound, bound, (1,))

    def compute_reward(self, action):
        return 1 - abs(float(action[0]) - self.targets[self.side])


class ActionSpaceSampling(Cue):
    def sample_side(self):
        return int(self.action_space.sample())


class TorchSampling(Cue):
    def __init__(self):
        super().__init__()
        self.torch = importlib.import_module("torch")

    def sample_side(self):
        return int(self.torch.randint(2, ()))


class ConstantSeed(Cue):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(1)

    def sample_side(self):
        return int(self.generator.integers(2))


class Flaky(Cue):
    """Each instance fails on step `lifetime`."""

    def __init__(self, lifetime):
        super().__init__()
        self.remaining_steps = lifetime

    def step(self, action):
        self.remaining_steps -= 1
        if self.remaining_steps == 0:
            raise ConnectionError("the simulator disconnected")
        return super().step(action)


def make_gray_stack():
    return gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(Cue()), 4)


gym.register("Indexed-v0", "contract_envs:Indexed")


def make_async_vector(num_envs):
    return gym.vector.AsyncVectorEnv([Cue] * num_envs, shared_memory=False)


def make_with_options(options, limit):
    Path("options.txt").write_text(f"{options} {limit}")
    return Cue()


def make_with_side_effect():
    os.makedirs("side-effect", exist_ok=True)
    return Cue()
