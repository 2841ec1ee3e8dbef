"""StarPilot and lava as Stable-Baselines3's vectorized environments, without a Python loop over the single ones."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from torch_ppo import procgen

from ..config import Config
from . import river
from .layer import compute_bases
from .procgen import env_threads

Array = NDArray[Any]
Observations = dict[str, Array]
Step = tuple[Observations, Array, Array, list[dict[str, Any]]]


class Batched(VecEnv):
    """Tuned, it adds each frame's bases, and hides that frames are images, which SB3 would make channels-first."""

    def __init__(self, config: Config, tuned: bool, actions: int) -> None:
        self.config, self.tuned, self.side = config, tuned, self.frames().shape[1]
        boxes: dict[str, spaces.Space[Any]] = {
            key: spaces.Box(*((0, 255) if key == "frames" else (-1, 1)), value.shape[1:], value.dtype.type)
            for key, value in self.reset().items()
        }
        super().__init__(config["env.count"], spaces.Dict(boxes), spaces.Discrete(actions))

    def frames(self) -> Array:
        """A copy of the latest ones."""
        raise NotImplementedError

    def observe(self, frames: Array) -> Observations:
        observations = {"frames": frames[:, None] if self.tuned else frames}
        if self.tuned and any(self.config["cil.channels"]):
            observations["bases"] = compute_bases(torch.from_numpy(frames[:, None]), self.config).numpy()
        return observations

    def reset(self) -> Observations:
        return self.observe(self.frames())

    def get_attr(self, *_: object) -> list[None]:
        return [None] * int(self.num_envs)

    def unused(self, *_: object) -> None:
        raise NotImplementedError

    close = env_is_wrapped = env_method = set_attr = unused


class StarPilotEnvs(Batched):
    def __init__(self, config: Config, tuned: bool) -> None:
        count = config["env.count"]
        self.screen = np.zeros((count, procgen.SIDE, procgen.SIDE, 3), np.uint8)
        self.actions = np.zeros(count, np.int32)
        self.game = procgen.StarPilot(self.screen, self.actions, env_threads(), seed=0)
        super().__init__(config, tuned, procgen.ACTIONS)

    def frames(self) -> Array:
        return self.screen.copy()

    def step_async(self, actions: Array) -> None:
        self.actions[:] = actions
        self.game.begin_step()

    def step_wait(self) -> Step:
        self.game.wait()
        return self.observe(self.frames()), self.game.rewards.copy(), self.game.ended.copy(), [{}] * self.num_envs


class RiverEnvs(Batched):
    def __init__(self, config: Config, tuned: bool) -> None:
        self.game = river.River(config)
        super().__init__(config, tuned, river.ACTIONS)

    def frames(self) -> Array:
        return self.game.frames()

    def step_async(self, actions: Array) -> None:
        self.actions = actions

    def step_wait(self) -> Step:
        rewards, terminated, truncated = self.game.step(self.actions)
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        if truncated.any():
            last = self.observe(self.frames()[truncated])
            for row, env in enumerate(np.flatnonzero(truncated)):
                observation = {key: value[row] for key, value in last.items()}
                infos[env] = {"TimeLimit.truncated": True, "terminal_observation": observation}
        ended = terminated | truncated
        self.game.restart(ended)
        return self.observe(self.frames()), rewards, ended, infos


def make_envs(config: Config, tuned: bool) -> Any:
    envs = {"procgen:starpilot": StarPilotEnvs, "lava-river": RiverEnvs}[config["env.name"]](config, tuned)
    if config["algo.normalize_rewards"]:
        return VecNormalize(envs, norm_obs=False, clip_reward=config["algo.reward_clip"])
    return envs
