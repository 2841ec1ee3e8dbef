"""Stable-Baselines3's own PPO loop, with a preset's model and schedule."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from cluster import megabytes

from ..config import Config, Figures, rollout_steps
from .encoder import Encoder
from .sb3_envs import make_envs
from .timing import Work, best_size, mean_seconds

MICRO_BATCHES = (16, 32, 64, 128, 256)
LEAST_SECONDS = 2
# Enough for the memory to settle.
START_ROLLOUTS = 10


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space: Any, config: Config, tuned: bool) -> None:
        super().__init__(space, config["net.hidden"])
        self.encoder = Encoder(config, space["frames"].shape[-2], tuned)
        self.dense = nn.Linear(self.encoder.width, config["net.hidden"])
        self.micro_batch = config["env.count"]

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        if self.encoder.tuned:
            # This splits acting's batches. Those of the update are already that small.
            columns = (observations[key].split(self.micro_batch) for key in ("frames", "bases") if key in observations)
            features = torch.cat([self.encoder(*part) for part in zip(*columns, strict=True)])
        else:
            features = self.encoder(observations["frames"].permute(0, 2, 3, 1)[:, None])
        return torch.relu(self.dense(features))


class AccumulatingAdam(torch.optim.Adam):
    """SB3 has no micro-batches. So it is given small minibatches, and this clips and steps once for `parts` of them."""

    parts = 1
    max_grad_norm = math.inf
    _calls = 0

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._calls == 0:
            super().zero_grad(set_to_none)

    def step(self, closure: Any = None) -> Any:
        self._calls = (self._calls + 1) % self.parts
        if self._calls == 0:
            if self.parts > 1:
                weights = [weight for weight in self.param_groups[0]["params"] if weight.grad is not None]
                torch._foreach_div_([weight.grad for weight in weights], self.parts)
                nn.utils.clip_grad_norm_(weights, self.max_grad_norm, foreach=True)
            super().step(closure)


def minibatch(config: Config) -> int:
    return int(rollout_steps(config) // config["algo.minibatches"])


def make_model(config: Config, tuned: bool) -> Any:
    policy = {
        "features_extractor_class": Extractor,
        "features_extractor_kwargs": {"config": config, "tuned": tuned},
        "net_arch": [],
        # The encoder scales the pixels itself.
        "normalize_images": False,
        # SB3's initialization cannot write to channels-last weights.
        "ortho_init": not tuned,
        "optimizer_class": AccumulatingAdam if tuned else torch.optim.Adam,
        "optimizer_kwargs": {"eps": config["algo.adam_epsilon"]} | ({"fused": True} if tuned else {}),
    }
    model = PPO(
        "MultiInputPolicy",
        make_envs(config, tuned),
        learning_rate=config["algo.learning_rate"],
        n_steps=config["algo.unroll"],
        batch_size=minibatch(config),
        n_epochs=config["algo.epochs"],
        gamma=config["algo.gamma"],
        gae_lambda=config["algo.lambda"],
        clip_range=config["algo.clip"],
        clip_range_vf=config["algo.value_clip"] or None,
        ent_coef=config["algo.entropy"],
        # Our value loss is half the squared error.
        vf_coef=config["algo.value_weight"] / 2,
        max_grad_norm=config["algo.max_grad_norm"],
        policy_kwargs=policy,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    return model


def set_micro_batch(model: Any, config: Config, size: int) -> None:
    optimizer, limit = model.policy.optimizer, config["algo.max_grad_norm"]
    model.batch_size = model.policy.features_extractor.micro_batch = size
    optimizer.parts, optimizer.max_grad_norm = minibatch(config) // size, limit
    model.max_grad_norm = limit if optimizer.parts == 1 else math.inf


@contextmanager
def single_minibatch(model: Any, config: Config) -> Iterator[None]:
    """Cuts each update short, for warming up and for trying sizes."""
    get = model.rollout_buffer.get
    model.n_epochs, model.rollout_buffer.get = 1, lambda size: islice(get(size), minibatch(config) // size)
    yield
    model.n_epochs, model.rollout_buffer.get = config["algo.epochs"], get


def training(config: Config, tuned: bool) -> Iterator[Figures]:
    torch.distributions.Distribution.set_default_validate_args(not tuned)
    model, steps = make_model(config, tuned), rollout_steps(config)
    rollout = partial(model.learn, steps, reset_num_timesteps=False)

    def prepare(size: int) -> Work:
        set_micro_batch(model, config, size)
        return partial(model.train)

    with single_minibatch(model, config):
        rollout()
        if tuned:
            sizes = {minibatch(config), *(size for size in MICRO_BATCHES if minibatch(config) % size == 0)}
            set_micro_batch(model, config, best_size(sizes, prepare))
    while True:
        yield {"steps_per_second": steps / mean_seconds(rollout, LEAST_SECONDS), "micro_batch": model.batch_size}


def start(config: Config, started: float) -> Iterator[Figures]:
    """`started` is the monotonic clock from just before this process."""
    model, steps, played = make_model(config, tuned=False), rollout_steps(config), []

    def on_step(*_: object) -> bool:
        if model.num_timesteps == steps:
            played.append(time.monotonic())
        return True

    model.learn(START_ROLLOUTS * steps, on_step)
    yield {"start_seconds": played[0] - started, "peak_megabytes": megabytes(os.getpid(), "VmHWM")}
