"""Times Atari and MiniGrid through the Gymnasium bridge, beside the same steps in plain Python.

First: cargo build --release -p cil-envs --example stepper

The sides take turns on the same actions, and a figure is the median over those pairs. Plain Python only steps, resets
and renders. The bridge also copies each image, shrinks it to fit 96x96 and delivers it to Rust.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parent.parent / "target")
STEPPER = TARGET / "release" / "examples" / "stepper"
# Short turns let both sides meet the same noise.
STEPS_PER_TURN = 128


@dataclass(frozen=True)
class Case:
    name: str
    rendered: bool
    kwargs: dict[str, Any] = field(default_factory=dict)


CASES = {
    "pong": Case("ale_py:ALE/Pong-v5", rendered=False),
    "breakout": Case("ale_py:ALE/Breakout-v5", rendered=False),
    "empty-5x5": Case("minigrid:MiniGrid-Empty-5x5-v0", rendered=True),
    "doorkey-8x8": Case("minigrid:MiniGrid-DoorKey-8x8-v0", rendered=True),
    # The pixels of MiniGrid's RGBImgObsWrapper.
    "doorkey-8x8-tile-8": Case("minigrid:MiniGrid-DoorKey-8x8-v0", rendered=True, kwargs={"tile_size": 8}),
}


class Plain:
    def __init__(self, case: Case, count: int) -> None:
        self.rendered = case.rendered
        mode = "rgb_array" if case.rendered else None
        self.envs = [
            gymnasium.make(case.name, disable_env_checker=True, render_mode=mode, **case.kwargs) for _ in range(count)
        ]
        for seed, env in enumerate(self.envs):
            env.reset(seed=seed)

    def play(self, steps: list[list[int]]) -> tuple[float, float]:
        """Seconds on the clock and on the CPU."""
        clock, cpu = time.perf_counter(), time.thread_time()
        for actions in steps:
            for env, action in zip(self.envs, actions, strict=True):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
                if self.rendered:
                    env.render()
        return time.perf_counter() - clock, time.thread_time() - cpu


def cpu_seconds(process: int) -> float:
    """Of a process's main thread and those of its descendants."""
    task = Path(f"/proc/{process}/task/{process}")
    own = int((task / "schedstat").read_text().split()[0]) / 1e9
    return own + sum(cpu_seconds(int(child)) for child in (task / "children").read_text().split())


def play_bridged(stepper: "subprocess.Popen[str]", steps: list[list[int]]) -> tuple[float, float]:
    assert stepper.stdin and stepper.stdout
    cpu = cpu_seconds(stepper.pid)
    print(*(action for actions in steps for action in actions), file=stepper.stdin, flush=True)
    if not (seconds := stepper.stdout.readline()):
        # It has already said why.
        sys.exit(1)
    return float(seconds), cpu_seconds(stepper.pid) - cpu


def compare(case: Case, count: int, turns: int) -> str:
    plain = Plain(case, count)
    space = plain.envs[0].action_space
    assert isinstance(space, gymnasium.spaces.Discrete)
    kwargs = "\n".join(f"{key} = {json.dumps(value)}" for key, value in case.kwargs.items())
    command = [str(STEPPER), f"gym:{case.name}", kwargs, str(count)]
    environment = {**os.environ, "CIL_PYTHON": sys.executable}
    shape = (max(4, STEPS_PER_TURN // count), count)
    rng = np.random.default_rng(0)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as stepper:
        pairs = []
        for _ in range(1 + turns):
            steps = rng.integers(space.n, size=shape).tolist()
            pairs.append((play_bridged(stepper, steps), plain.play(steps)))
    # The first turn fills caches.
    del pairs[0]
    bridged_us, plain_us = (statistics.median(p[side][0] for p in pairs) * 1e6 / np.prod(shape) for side in (0, 1))
    clock, cpu = (statistics.median(bridged[kind] / own[kind] for bridged, own in pairs) for kind in (0, 1))
    return f"{plain_us:10.0f}{bridged_us:11.0f}{clock:8.3f}{cpu:11.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 4, 16], help="environments in a group")
    parser.add_argument("--turns", type=int, default=60, help="timed turns of each side")
    args = parser.parse_args()
    if not STEPPER.exists():
        parser.error(f"{STEPPER} is missing: run `cargo build --release -p cil-envs --example stepper`")
    if min(args.turns, *args.counts) < 1:
        parser.error("--counts and --turns must be positive")
    print(f"{'environment':<20}{'group':>5}{'plain us':>10}{'bridge us':>11}{'ratio':>8}{'CPU ratio':>11}")
    for name in args.cases:
        for count in args.counts:
            print(f"{name:<20}{count:5}{compare(CASES[name], count, args.turns)}", flush=True)


if __name__ == "__main__":
    main()
