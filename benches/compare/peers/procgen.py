"""Procgen in plain PyTorch: an actor, and the `torch_ppo` baseline."""

import os
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from torch_ppo.procgen import ACTIONS, SIDE, StarPilot
from torch_ppo.trainer import Options, Trainer

from ..config import Config, Figures, rollout_steps
from .encoder import Encoder
from .layer import compute_bases
from .timing import Work, best_size, mean_seconds

BATCH_SIZES = (4, 8, 16, 32, 64)
STEPS = max(BATCH_SIZES)


def env_threads() -> int:
    """On a single core, Procgen's workers would only add hand-overs."""
    cores = len(os.sched_getaffinity(0))
    return 0 if cores == 1 else min(cores, 8)


def actor(config: Config) -> Iterator[Figures]:
    """It steps, computes bases, infers and samples, but keeps nothing and sends nothing."""
    torch.set_grad_enabled(False)
    encoder, hidden = Encoder(config, SIDE, tuned=True), config["net.hidden"]
    heads = nn.Sequential(nn.Linear(encoder.width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, ACTIONS + 1))

    def prepare(count: int) -> Work:
        frames, actions = np.zeros((count, SIDE, SIDE, 3), np.uint8), np.zeros(count, np.int32)
        envs, observations = StarPilot(frames, actions, env_threads(), seed=0), torch.from_numpy(frames)[:, None]

        @torch.inference_mode()
        def play() -> None:
            for _ in range(STEPS // count):
                log_probs = heads(encoder(observations, compute_bases(observations, config)))[:, 1:].log_softmax(1)
                actions[:] = (log_probs - torch.empty_like(log_probs).exponential_().log_()).argmax(1).numpy()
                envs.begin_step()
                envs.wait()

        return play

    players = {count: prepare(count) for count in BATCH_SIZES}
    batch = best_size(players, players.__getitem__)
    while True:
        yield {"steps_per_second": STEPS / mean_seconds(players[batch], least=1), "batch": batch}


def plain_ppo(config: Config) -> Iterator[Figures]:
    envs, unroll = config["env.count"], config["algo.unroll"]
    trainer = Trainer(Options(torch.device("cpu"), False, False, envs, unroll, env_threads(), seed=0))
    trainer.collect()
    trainer.update(epochs=1)
    while True:
        seconds = mean_seconds(trainer.collect) + mean_seconds(trainer.update)
        yield {"steps_per_second": rollout_steps(config) / seconds}
