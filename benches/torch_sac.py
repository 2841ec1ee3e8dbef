"""Times the update of `dmc-sac-cil` as fast as PyTorch allows on a GPU.

The replay and its bases lie on the card, and no environment plays. The update has bf16, channels-last, `torch.compile`,
fused Adam and CUDA graphs, and the actor reuses the critics' features, as ours does.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from compare.config import load
from compare.peers.sac import Sac
from torch_ppo.__main__ import at_least, timed
from torch_ppo.graphs import WARMUP_CALLS, Graphed

STORED = 256


def updater(device: torch.device, batch: int | None, compiled: bool) -> tuple[Callable[[], None], int]:
    """A function that makes one update with the actor and those without that follow it, and their number."""
    config, on_gpu = load("dmc-sac-cil", {}), device.type == "cuda"
    size = batch or config["algo.batch"]
    observations = torch.randint(256, (STORED, config["env.stack"], *config["env.frame"], 3), dtype=torch.uint8)
    sac = Sac(config, observations, tuned=True, device=device.type)

    def critic_loss(rows: Tensor) -> tuple[Tensor, Tensor]:
        features = sac.encode(sac.encoder, rows)
        return sac.critic_loss_on(features, rows) / size, features.detach()

    def actor_loss(features: Tensor) -> Tensor:
        return sac.actor_loss_on(features, features) / size

    tune = partial(torch.compile, fullgraph=True, dynamic=False, disable=not compiled)
    critic, actor = tune(critic_loss), tune(actor_loss)
    # A graph must cast the weights itself, or it would replay stale ones.
    autocast = partial(torch.autocast, device.type, torch.bfloat16, cache_enabled=False)

    def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        optimizer.zero_grad()
        torch.autograd.backward(loss, inputs=[leaf for leaf in leaves(optimizer) if leaf.requires_grad])
        optimizer.step()

    def update(with_actor: bool) -> None:
        with autocast():
            loss, features = critic(torch.randint(STORED - 1, (size,), device=device))
        descend(sac.critic_optimizer, loss)
        if with_actor:
            with autocast():
                loss = actor(features)
            descend(sac.actor_optimizer, loss)
            sac.move_targets()

    eager = [partial(update, with_actor) for with_actor in (False, True)]
    steps: list[Callable[[], None]] = [Graphed(step) if on_gpu else step for step in eager]

    def cycle() -> None:
        for turn in range(config["algo.actor_every"]):
            steps[turn == 0]()

    return cycle, config["algo.actor_every"]


def leaves(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [leaf for group in optimizer.param_groups for leaf in group["params"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=["eager", "compiled"], default="compiled")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU has no graphs")
    parser.add_argument("--cycles", type=at_least(1), default=200, help="timed updates of the actor")
    parser.add_argument("--batch", type=at_least(1), help="default: the preset's")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    cycle, updates = updater(device, arguments.batch, arguments.mode == "compiled")

    def repeat(count: int) -> None:
        for _ in range(count):
            cycle()

    timed(partial(repeat, WARMUP_CALLS + 2), device)
    seconds = timed(partial(repeat, arguments.cycles), device)
    name = torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    print(json.dumps({"device": name, "updates_per_second": round(arguments.cycles * updates / seconds, 2)}))


if __name__ == "__main__":
    main()
