"""PPO with the rollout kept on the device. The host waits once per step, for the actions, and never in an update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .bases import PATCH, compute_bases
from .graphs import Graphed
from .network import Network, shifted
from .procgen import ACTIONS, SIDE, StarPilot
from .returns import Returns, advantages

EPOCHS = 3
MINIBATCHES = 8
LEARNING_RATE = 5e-4
ADAM_EPSILON = 1e-5
MAX_GRAD_NORM = 0.5
CLIP = 0.2
VALUE_WEIGHT = 0.5
ENTROPY_WEIGHT = 0.01
ADVANTAGE_EPSILON = 1e-5
CROP = 12
DRAC_WEIGHT = 0.1


@dataclass(frozen=True)
class Options:
    device: torch.device
    compiled: bool
    cil: bool
    envs: int
    unroll: int
    env_threads: int
    seed: int
    drac: bool = False


class Decision(NamedTuple):
    """What acting adds to the frames. Without CiL the bases are a single unused value."""

    bases: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor


class Rollout(NamedTuple):
    """Each is [unroll, envs, ...]."""

    frames: Tensor
    bases: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    targets: Tensor


def decide(network: Network, frames: Tensor, noise: Tensor) -> Decision:
    """Samples by the Gumbel trick from exponential `noise`, since `multinomial` checks its input on the way."""
    bases = frames.new_zeros(len(frames), dtype=torch.float16) if network.cil is None else compute_bases(frames)
    log_probs, values = network(frames, bases)
    actions = (log_probs - noise.log()).argmax(1, keepdim=True)
    return Decision(bases, actions.squeeze(1).int(), log_probs.gather(1, actions).squeeze(1), values)


def drac_loss(network: Network, image: Tensor, log_probs: Tensor, values: Tensor) -> Tensor:
    """For each sample: how far a crop of the layer's `image` moves the policy and the value."""
    cropped_log_probs, cropped_values = network.heads(shifted(image, CROP))
    actions = (log_probs - torch.empty_like(log_probs).exponential_().log()).argmax(1, keepdim=True)
    return (cropped_values - values).square() / 2 - cropped_log_probs.gather(1, actions).squeeze(1)


def ppo_loss(network: Network, rollout: Rollout, indices: Tensor, drac: bool = False) -> Tensor:
    batch = Rollout(*(column.flatten(0, 1).index_select(0, indices) for column in rollout))
    image = network.image(batch.frames, batch.bases)
    log_probs, values = network.heads(image)
    ratio = (log_probs.gather(1, batch.actions.long()[:, None]).squeeze(1) - batch.log_probs).exp()
    gain = torch.minimum(ratio * batch.advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * batch.advantages)
    clipped_values = batch.values + (values - batch.values).clamp(-CLIP, CLIP)
    value_error = torch.maximum((values - batch.targets).square(), (clipped_values - batch.targets).square()) / 2
    entropy = -(log_probs.exp() * log_probs).sum(1)
    losses = VALUE_WEIGHT * value_error - gain - ENTROPY_WEIGHT * entropy
    if drac:
        losses = losses + DRAC_WEIGHT * drac_loss(network, image, log_probs.detach(), values.detach())
    return losses.mean()


def empty_rollout(options: Options) -> Rollout:
    def column(dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.zeros(options.unroll, options.envs, *shape, dtype=dtype, device=options.device)

    bases = column(torch.float16, *((SIDE // PATCH, SIDE // PATCH, 3, 3) if options.cil else ()))
    frames = column(torch.uint8, SIDE, SIDE, 3)
    return Rollout(frames, bases, column(torch.int32), *(column(torch.float32) for _ in range(4)))


class Trainer:
    def __init__(self, options: Options) -> None:
        self._options = options
        device, envs = options.device, options.envs
        self._cuda = device.type == "cuda"
        self._graphed = self._cuda and options.compiled
        torch.manual_seed(options.seed)
        torch.backends.cudnn.benchmark = True
        if self._cuda:
            torch.set_float32_matmul_precision("high")
            # The cores belong to the environments.
            torch.set_num_threads(1)

        self._host_frames = torch.zeros(envs, SIDE, SIDE, 3, dtype=torch.uint8, pin_memory=self._cuda)
        self._host_actions = torch.zeros(envs, dtype=torch.int32, pin_memory=self._cuda)
        self.envs = StarPilot(self._host_frames.numpy(), self._host_actions.numpy(), options.env_threads, options.seed)
        self.returns = Returns(envs)
        self.network = Network(options.cil, torch.bfloat16 if self._cuda else torch.float32).to(device)
        self._parameters = list(self.network.parameters())
        self._optimizer = torch.optim.Adam(
            self._parameters, LEARNING_RATE, eps=ADAM_EPSILON, fused=True, capturable=self._graphed
        )

        # The graphs read these, so they are only ever written in place.
        self.rollout = empty_rollout(options)
        self._frames = torch.zeros(envs, SIDE, SIDE, 3, dtype=torch.uint8, device=device)
        self._noise = torch.zeros(envs, ACTIONS, device=device)
        self._indices = torch.zeros(options.unroll * envs // MINIBATCHES, dtype=torch.int64, device=device)
        self.last_loss = torch.zeros(())

        self._decide = torch.compile(decide, fullgraph=True, dynamic=False) if options.compiled else decide
        self._loss = torch.compile(ppo_loss, fullgraph=True, dynamic=False) if options.compiled else ppo_loss
        self._act: Callable[[], Decision] = Graphed(self._act_once) if self._graphed else self._act_once
        self._learn: Callable[[], Tensor] = Graphed(self._learn_once) if self._graphed else self._learn_once

    def _autocast(self) -> torch.autocast:
        # A graph must cast the weights itself, or it would replay stale ones.
        return torch.autocast(self._options.device.type, torch.bfloat16, self._cuda, cache_enabled=not self._graphed)

    def _act_once(self) -> Decision:
        return self._decide(self.network, self._frames, self._noise.exponential_())

    def _learn_once(self) -> Tensor:
        self._optimizer.zero_grad(set_to_none=True)
        with self._autocast():
            loss = self._loss(self.network, self.rollout, self._indices, self._options.drac)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRAD_NORM, foreach=True)
        self._optimizer.step()
        return loss.detach()

    def _act_on_latest_frames(self) -> Decision:
        self._frames.copy_(self._host_frames, non_blocking=True)
        return self._act()

    def collect(self) -> None:
        """Fills the rollout, advantages included."""
        rollout = self.rollout
        rewards, ended = np.zeros(rollout.values.shape, np.float32), np.zeros(rollout.values.shape, np.bool_)
        # One autocast region, so that eager mode casts the weights once per rollout.
        with torch.no_grad(), self._autocast():
            for step in range(self._options.unroll):
                decision = self._act_on_latest_frames()
                # This copy blocks, so the upload is over before the environments overwrite its source.
                self._host_actions.copy_(decision.actions)
                self.envs.begin_step()
                for column, row in zip(rollout, (self._frames, *decision), strict=False):
                    column[step].copy_(row)
                self.envs.wait()
                rewards[step], ended[step] = self.envs.rewards, self.envs.ended
            values = torch.cat([rollout.values, self._act_on_latest_frames().values[None]]).cpu().numpy()

        raw = advantages(self.returns.scale(rewards, ended), ended, values)
        standardized = (raw - raw.mean()) / (raw.std() + ADVANTAGE_EPSILON)
        rollout.advantages.copy_(torch.from_numpy(standardized))
        rollout.targets.copy_(torch.from_numpy(raw + values[:-1]))

    def update(self, epochs: int = EPOCHS) -> None:
        for _ in range(epochs):
            order = torch.randperm(MINIBATCHES * len(self._indices), device=self._options.device)
            for indices in order.view(MINIBATCHES, -1):
                self._indices.copy_(indices)
                self.last_loss = self._learn()
