"""Environments for the bridge's tests, which run in the crate's folder and name them `gym:tests.samples:NAME`."""

import ctypes
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

IMAGE = spaces.Box(0, 255, (2, 2, 3), np.uint8)
TERMINATE, TRUNCATE, BOTH = 1, 2, 3


class Counter(gymnasium.Env):
    """Its pixels are (episode, step, 0), always in the same buffer. A step pays its number, and the action ends it."""

    observation_space = IMAGE
    action_space = spaces.Discrete(4)
    render_mode = "rgb_array"

    def __init__(self, length=0):
        self.buffer = np.zeros(IMAGE.shape, np.uint8)
        self.length = length
        self.episode = self.steps = 0

    def render(self):
        self.buffer[:] = self.episode, self.steps, 0
        return self.buffer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps = self.episode + 1, 0
        return self.render(), {}

    def step(self, action):
        self.steps += 1
        terminated = bool(action & TERMINATE) or self.steps == self.length
        return self.render(), self.steps, terminated, bool(action & TRUNCATE), {}


class ResetsItself(Counter):
    def step(self, action):
        image, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            info = {"final_observation": image.copy()}
            image, _ = self.reset()
        return image, reward, terminated, truncated, info


def autoreset():
    return gymnasium.wrappers.Autoreset(Counter())


def sync_vector(num_envs):
    return SyncVectorEnv([Counter] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)


def vector(num_envs, mode="NEXT_STEP"):
    """The wrapper keeps the host from taking the environment out."""

    def copying():
        return gymnasium.wrappers.TransformObservation(Counter(), np.copy, IMAGE)

    return VectorWrapper(SyncVectorEnv([copying] * num_envs, copy=False, autoreset_mode=AutoresetMode[mode]))


def async_vector(num_envs):
    return gymnasium.vector.AsyncVectorEnv([Counter] * num_envs)


def wide_vector():
    return vector(3)


gymnasium.register("Counter-v0", Counter, max_episode_steps=2)
gymnasium.register("Batch-v0", vector_entry_point=vector)


class Still(gymnasium.Env):
    """Shows 16x20 pixels (8 y, 10 x, 200), in the given form. Gray forms show the red."""

    action_space = spaces.Discrete(1)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, form="hwc", zoom=1, render_mode=None):
        y, x = np.mgrid[:16, :20]
        rgba = np.stack([8 * y, 10 * x, 200 + 0 * x, 9 + 0 * x], -1).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
        self.rgb = rgb = rgba[..., :3]
        self.render_mode = render_mode
        rgb.flags.writeable = False
        codes = np.ones((7, 7, 3), np.uint8)
        self.observation = {
            "hwc": rgb,
            "chw": rgb.transpose(2, 0, 1),
            "rgba": rgba,
            "rgba-first": rgba.transpose(2, 0, 1),
            "hw": rgb[..., 0],
            "hw1": rgb[..., :1],
            "1hw": rgb[None, ..., 0],
            "unit": rgb / 255,
            "signed": rgb / 127.5 - 1,
            "unbounded": rgb / 255,
            "dict": {"codes": codes, "camera": rgb},
            "cameras": {"left": rgb // 2, "right": rgb},
            "codes": {"codes": codes},
            "state": np.zeros(4, np.float32),
        }[form]
        bounds = {"unit": (0, 1), "signed": (-1, 1), "unbounded": (-np.inf, np.inf)}.get(form, (0, 255))

        def space(value):
            if isinstance(value, dict):
                return spaces.Dict({key: space(entry) for key, entry in value.items()})
            return spaces.Box(*bounds, value.shape, value.dtype)

        self.observation_space = space(self.observation)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0, False, False, {}

    def render(self):
        return self.rgb if self.render_mode == "rgb_array" else None


def blind():
    return Still("state")


class Echo(Counter):
    """Pays the action's value at `index`, after checking that the action is in its space."""

    def __init__(self, space, index=0):
        super().__init__()
        self.index = index
        self.action_space = {
            "offset": spaces.Discrete(3, start=-5),
            "matrix": spaces.Box(np.float32([[0, -2], [0.1, 7]]), np.float32([[1, 6], [0.3, 7]])),
            "scalar": spaces.Box(2, 4, (), np.float64),
            "integers": spaces.Box(0, 10, (1,), np.int16),
            "unbounded": spaces.Box(0, np.inf, (1,)),
            "multi": spaces.MultiDiscrete([2, 2]),
            "huge": spaces.Discrete(5000),
        }[space]

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.render(), np.ravel(action)[self.index], False, False, {}


class Dice(Counter):
    def step(self, action):
        self.buffer[:] = self.np_random.integers(256), np.random.randint(256), random.randrange(256)
        return self.buffer, 0, False, False, {}


def expects(number, limits, text, nested):
    assert (number, limits, text, nested) == (3, [-np.inf, 0.5], "'\"; $(é)\n", {"flag": True})
    assert os.environ["OMP_NUM_THREADS"] == "1"
    return Counter()


def spin_with_the_gil():
    """Bounded, in case the test fails to end it."""
    ctypes.PyDLL(None).sleep(60)


class Faulty(Counter):
    """Goes wrong in its second step. With `record`, it starts two processes and writes their ids and its own there."""

    def __init__(self, fault="", record=""):
        super().__init__()
        if fault == "constructor":
            raise OSError("no license")
        self.fault, self.record = fault, Path(record)
        if record:
            helpers = [subprocess.Popen(["sleep", "60"], start_new_session=apart).pid for apart in (False, True)]
            (self.record / "processes").write_text(" ".join(map(str, [os.getppid(), os.getpid(), *helpers])))

    def reset(self, *, seed=None, options=None):
        if self.fault == "reset" and self.episode:
            raise ValueError("no more levels")
        return super().reset(seed=seed)

    def step(self, action):
        image, reward, *rest = super().step(action)
        if self.steps != 2:
            return image, reward, *rest
        match self.fault:
            case "raise":
                raise KeyError("the lever broke")
            case "exit":
                sys.exit(3)
            case "quit":
                os._exit(3)
            case "segfault":
                ctypes.string_at(0)
            case "hang":
                if self.record.name:
                    (self.record / "hanging").touch()
                spin_with_the_gil()
            case "slow":
                time.sleep(0.25)
            case "print":
                print("from Python")
                ctypes.CDLL(None).puts(b"from C")
                os.write(1, b".{from a descriptor\n")
                assert sys.stdin.read() == ""
            case "nan" | "inf" | "1e300":
                reward = float(self.fault)
            case "none":
                reward = None
            case "shape":
                image = np.zeros((3, 2, 3), np.uint8)
            case "pixel":
                image = np.full(image.shape, np.nan)
            case "old":
                return image, reward, False, {}
            case "reset":
                return image, reward, True, False, {}
        return image, reward, *rest

    def close(self):
        if self.record.name:
            (self.record / "closed").touch()
