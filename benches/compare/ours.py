"""Our side: the `cil` binary, run as a user would and timed from what it reports."""

import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from cluster import Cluster, Role, cluster, megabytes, wait_for
from lava import cil, seconds_to_solve

from .config import PAPER_CIL, Config, Figures, load, options, rollout_steps

Lines = list[dict[str, Any]]

NO_EVALUATION: Config = {"learner.snapshots": 0, "learner.eval_episodes": 0}
RECORDED_FRAMES = 66
TIMEOUT_SECONDS = 600
# Reading the metrics more often would take a share of the cores from the run.
POLL_SECONDS = 0.5


def bench(arguments: str) -> Any:
    return json.loads(cil("bench", *arguments.split(), "--json"))


def check(role: Role) -> None:
    if role.process.poll():
        raise RuntimeError(role.log.read_text())


def complete(hosts: Cluster, preset: str, changes: Config, rollouts: int, separate: bool = False) -> Lines:
    """Trains for that many rollouts into the folder `run`, in one process or in three."""
    steps = rollouts * rollout_steps(load(preset, changes))
    run = f"{preset} {options(changes | NO_EVALUATION | {'steps': steps})} --device cpu --out run"
    if separate:
        replay = hosts.start("replay --listen 0")
        learner = hosts.start(f"learner {run} --listen 0 --replay {replay.url('the replay')}")
        hosts.start(f"actor --learner {learner.url('the learner')}")
    else:
        learner = hosts.start(f"train {run}")
    learner.process.wait(TIMEOUT_SECONDS)
    check(learner)
    return hosts.lines("run")


def rise(lines: Lines, key: str) -> float:
    """From the end of the first rollout on, since that one is the warm-up."""
    return float(lines[-1][key] - lines[0][key])


def training_seconds(lines: Lines) -> float:
    return float(sum(line["train_seconds"] for line in lines[1:]))


def record(preset: str, path: Path) -> None:
    """Saves consecutive frames that a barely trained policy sees."""
    # Rendering the walker's whole episodes would take a while. Procgen has no such key.
    limit = {"env.time_limit": RECORDED_FRAMES} if load(preset, {})["env.name"].startswith("dmc:") else {}
    with cluster() as hosts:
        complete(hosts, preset, {"env.count": 1, "env.groups": 1, "algo.unroll": 8} | limit, rollouts=1)
        steps = hosts.folder / "steps.npz"
        cil("eval", str(hosts.folder / "run"), "--episodes=2", f"--record={steps}")
        with np.load(steps) as saved:
            np.save(path, saved["frames"][:RECORDED_FRAMES, -1])


def procgen(unroll: int) -> Figures:
    found = bench(f"cpu --rollouts 2 {options({'algo.unroll': unroll})}")
    return {model: timing["steps_per_second"] for model, timing in found.items()}


def training(preset: str, changes: Config, rollouts: int, separate: bool) -> Figures:
    with cluster() as hosts:
        lines = complete(hosts, preset, changes, 1 + rollouts, separate)
    return {"steps_per_second": rise(lines, "step") / rise(lines, "seconds")}


def acting(unroll: int) -> Figures:
    """Everything but the update counts as acting: the weights' and the unrolls' delivery too."""
    with cluster() as hosts:
        lines = complete(hosts, "procgen-ppo", PAPER_CIL | {"algo.unroll": unroll, "algo.epochs": 1}, rollouts=2)
    return {"steps_per_second": rise(lines, "step") / (rise(lines, "seconds") - training_seconds(lines))}


def sac(preset: str) -> Figures:
    """Each rollout pays for one update that trains the actor, and those between that do not."""
    changes: Config = {"algo.unroll": 2}
    config = load(preset, changes)
    steps, samples = rollout_steps(config), config["algo.batch"] * config["algo.actor_every"]
    changes |= {"replay.warmup": steps, "replay.samples_per_insert": samples / steps}
    with cluster() as hosts:
        lines = complete(hosts, preset, changes, rollouts=3)
    return {"seconds": training_seconds(lines) / rise(lines, "updates")}


def lava(seed: int) -> Figures:
    """The preset as it is, evaluations included, until it is solved."""
    steps = load("lava-river", {})["steps"]
    with cluster() as hosts:
        started = time.monotonic()
        # It stays so that its memory can be read even after the last rollout.
        train = hosts.start(f"train lava-river --set=seed={seed} --device cpu --out run --listen 0 --stay")

        def lines() -> Lines:
            check(train)
            return hosts.lines("run")

        wait_for(lines)
        first_line = time.monotonic() - started
        while seconds_to_solve(seen := lines()) is None and seen[-1]["step"] < steps:
            if time.monotonic() - started > TIMEOUT_SECONDS:
                raise TimeoutError(f"lava-river is still training after {TIMEOUT_SECONDS} s")
            time.sleep(POLL_SECONDS)
        return {
            "steps_per_second": rise(seen, "step") / rise(seen, "seconds"),
            "solved_seconds": seconds_to_solve(seen) or math.inf,
            "start_seconds": first_line - seen[0]["train_seconds"],
            "peak_megabytes": megabytes(train.process.pid, "VmHWM"),
        }
