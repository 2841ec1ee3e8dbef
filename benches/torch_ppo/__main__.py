"""Trains PPO on StarPilot for a few rollouts, as fast as PyTorch allows, and reports the speed."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable

import torch

from .procgen import ProcgenError
from .trainer import MINIBATCHES, Options, Trainer


def at_least(lowest: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return count


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("torch_ppo", None, __doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--mode", choices=["eager", "compiled"], default="compiled", help="compiled adds torch.compile and CUDA graphs")
    add("--cil", action="store_true", help="put the color-invariant layer before the ResNet")
    add("--drac", action="store_true", help="add DrAC's loss, with crops")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU uses fp32 and no graphs")
    add("--rollouts", type=at_least(1), default=10, help="timed rollouts")
    add("--warmup", type=at_least(0), default=2, help="untimed rollouts; the first compiles and captures")
    add("--envs", type=at_least(1), default=64, help="environments")
    add("--unroll", type=at_least(1), default=256, help="steps of each environment in a rollout")
    add("--env-threads", type=at_least(0), default=min(8, len(os.sched_getaffinity(0))), help="Procgen's workers")
    add("--seed", type=at_least(0), default=0, help="seeds the weights, the levels and the actions")
    add("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if arguments.envs * arguments.unroll % MINIBATCHES:
        parser.error(f"--envs times --unroll must be a multiple of {MINIBATCHES}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; use --device cpu")
    return arguments


def timed(work: Callable[[], None], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    arguments = parse_arguments()
    device = torch.device(arguments.device)
    options = Options(
        device=device,
        compiled=arguments.mode == "compiled",
        cil=arguments.cil,
        envs=arguments.envs,
        unroll=arguments.unroll,
        env_threads=arguments.env_threads,
        seed=arguments.seed,
        drac=arguments.drac,
    )
    try:
        trainer = Trainer(options)
    except ProcgenError as error:
        sys.exit(f"error: {error}")

    total = arguments.warmup + arguments.rollouts
    seconds = [(timed(trainer.collect, device), timed(trainer.update, device)) for _ in range(total)]
    trainer.envs.close()
    acting, update = (sum(column) / arguments.rollouts for column in zip(*seconds[arguments.warmup :], strict=True))
    report = {name: value for name, value in vars(arguments).items() if name != "json"} | {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "torch": torch.__version__,
        "steps_per_second": round(options.envs * options.unroll / (acting + update), 1),
        "acting_seconds": round(acting, 5),
        "update_seconds": round(update, 5),
        "warmup_seconds": round(sum(map(sum, seconds[: arguments.warmup])), 2),
        "last_loss": trainer.last_loss.item(),
        "mean_return": trainer.returns.recent_mean(),
    }
    print(json.dumps(report) if arguments.json else "\n".join(f"{name}: {value}" for name, value in report.items()))


if __name__ == "__main__":
    main()
