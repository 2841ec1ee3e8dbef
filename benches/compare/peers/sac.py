"""SAC's update as pixel-based agents usually write it: three encoder passes, and two more when the actor trains."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from bases import load_observations

from ..config import Config, Figures
from .encoder import Encoder
from .layer import compute_bases
from .timing import best_size, mean_seconds

# The walker's.
ACTION_WIDTH = 6
LOG_STD_RANGE = (-10, 2)
MICRO_BATCHES = (4, 8, 16, 32)


def projection(config: Config, features: int) -> nn.Module:
    width = config["net.projection"]
    return nn.Sequential(nn.Linear(features, width), nn.LayerNorm(width), nn.Tanh())


def head(config: Config, more_inputs: int, outputs: int) -> nn.Module:
    inputs, hidden = config["net.projection"] + more_inputs, config["net.hidden"]
    layers = nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)


class Critics(nn.Module):
    def __init__(self, config: Config, features: int) -> None:
        super().__init__()
        self.projection = projection(config, features)
        self.twins = nn.ModuleList(head(config, ACTION_WIDTH, 1) for _ in range(2))

    def forward(self, projected: Tensor, actions: Tensor) -> Tensor:
        """[N, 2]"""
        inputs = torch.cat([projected, actions], 1)
        return torch.cat([twin(inputs) for twin in self.twins], 1)


class Sac:
    """Its replay is a tensor of real observations, with random actions and rewards."""

    def __init__(self, config: Config, observations: Tensor, tuned: bool, device: str = "cpu") -> None:
        self.config = config
        stored = [observations, *([compute_bases(observations, config)] if tuned else [])]
        self.stored = [column.to(device) for column in stored]
        self.actions = torch.rand(len(observations), ACTION_WIDTH, device=device)
        self.rewards = torch.rand(len(observations), device=device)
        self.encoder = Encoder(config, observations.shape[2], tuned).to(device)
        self.critics = Critics(config, self.encoder.width).to(device)
        self.actor = nn.Sequential(projection(config, self.encoder.width), head(config, 0, 2 * ACTION_WIDTH)).to(device)
        self.target_encoder, self.target_critics = copy.deepcopy((self.encoder, self.critics))
        self.log_temperature = torch.tensor(math.log(config["algo.temperature"]), device=device, requires_grad=True)
        adam = partial(
            torch.optim.Adam, lr=config["algo.learning_rate"], fused=tuned or None, capturable=device != "cpu"
        )
        self.critic_optimizer = adam([*self.encoder.parameters(), *self.critics.parameters()])
        temperature = {"params": [self.log_temperature], "lr": config["algo.temperature_rate"]}
        self.actor_optimizer = adam([{"params": self.actor.parameters()}, temperature])

    def encode(self, encoder: Encoder, rows: Tensor) -> Tensor:
        features: Tensor = encoder(*(column.index_select(0, rows) for column in self.stored))
        return features

    def act(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities."""
        mean, log_std = self.actor(features).float().chunk(2, 1)
        noise, log_std = torch.randn_like(mean), log_std.clamp(*LOG_STD_RANGE)
        actions = (mean + noise * log_std.exp()).tanh()
        log_probs = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std - (1 - actions.square() + 1e-6).log()
        return actions, log_probs.sum(1)

    def critic_loss(self, rows: Tensor) -> Tensor:
        return self.critic_loss_on(self.encode(self.encoder, rows), rows)

    def critic_loss_on(self, features: Tensor, rows: Tensor) -> Tensor:
        with torch.no_grad():
            actions, log_probs = self.act(self.encode(self.encoder, rows + 1))
            projected = self.target_critics.projection(self.encode(self.target_encoder, rows + 1))
            soft_values = self.target_critics(projected, actions).amin(1) - self.log_temperature.exp() * log_probs
            targets = self.rewards[rows] + self.config["algo.gamma"] * soft_values
        values = self.critics(self.critics.projection(features), self.actions[rows])
        return torch.sum((values - targets[:, None]).square())

    def actor_loss(self, rows: Tensor) -> Tensor:
        with torch.no_grad():
            features, critics_features = self.encode(self.encoder, rows), self.encode(self.encoder, rows)
        return self.actor_loss_on(features, critics_features)

    def actor_loss_on(self, features: Tensor, critics_features: Tensor) -> Tensor:
        with torch.no_grad():
            projected = self.critics.projection(critics_features)
        actions, log_probs = self.act(features)
        temperature = self.log_temperature.exp()
        policy_loss = temperature.detach() * log_probs - self.critics(projected, actions).amin(1)
        return torch.sum(policy_loss + temperature * (ACTION_WIDTH - log_probs.detach()))

    def update(self, batch: int, micro_batch: int, with_actor: bool) -> None:
        rows = torch.randint(len(self.rewards) - 1, (batch,))
        phases = [(self.critic_optimizer, self.critic_loss), (self.actor_optimizer, self.actor_loss)]
        for optimizer, loss in phases[: 1 + with_actor]:
            optimizer.zero_grad()
            for part in rows.split(micro_batch):
                torch.autograd.backward(loss(part) / batch)
            optimizer.step()
        if with_actor:
            self.move_targets()

    @torch.no_grad()
    def move_targets(self) -> None:
        pairs = (self.target_critics, self.critics, "algo.tau"), (self.target_encoder, self.encoder, "algo.encoder_tau")
        for target, source, share in pairs:
            torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), self.config[share])


def updates(config: Config, frames: str, tuned: bool) -> Iterator[Figures]:
    sac = Sac(config, load_observations(Path(frames), config["env.stack"]), tuned)
    batch, every = config["algo.batch"], config["algo.actor_every"]
    size = batch
    if tuned:
        size = best_size(MICRO_BATCHES, lambda size: partial(sac.update, max(MICRO_BATCHES), size, False))
    sac.update(size, size, with_actor=True)
    while True:
        seconds = sum(mean_seconds(partial(sac.update, batch, size, update == 0)) for update in range(every))
        yield {"seconds": seconds / every, "micro_batch": size}
