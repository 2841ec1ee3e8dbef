"""Gradients and losses against a CPU learner's. CPU actors play the same rollouts for every learner."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .card import PATHS, Card, Finding
from .runs import arguments, checkpoint, metrics, output, train_with_cpu_actor

# The largest relative error, of a loss or of a whole gradient, that each path's precision explains.
TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2, "tf32": 2e-2, "bf16": 1e-1, "fused": 1e-1}
# The CPU's Winograd convolutions tip a few ReLUs and maxima the other way, which moves a gradient but not a loss.
REFERENCE_GRADIENT_ERROR = 3e-3
# These are small differences of terms near 1, so their error is taken as absolute.
DIFFERENCES = ("policy_loss", "q_value")
LOSSES = (*DIFFERENCES, "value_loss", "critic_loss", "augment_loss", "entropy", "grad_norm")


@dataclass(frozen=True)
class Case:
    name: str
    preset: str
    settings: list[str]
    # Otherwise only fp32 and the fastest.
    on_every_path: bool = False
    # Errors grow once they move the weights.
    moves: bool = False


# A step size of 0 leaves Adam's mean as a fixed mix of the gradients. A graph is captured at its third update.
STILL = ["steps=1", "algo.unroll=16", "algo.learning_rate=0"]
CIL = "cil.channels=[1,10,10]"
REACH = ["env.name=reach", "env.time_limit=20"]
EIGHT_UPDATES = ["steps=160", "replay.warmup=80", "algo.batch=32", "replay.samples_per_insert=1.6"]
CASES = [
    Case("plain", "procgen-ppo", STILL, on_every_path=True),
    Case("CiL", "procgen-ppo", [*STILL, CIL], on_every_path=True),
    Case("CiL, moving", "procgen-ppo", [*STILL, CIL, "algo.learning_rate=1e-5"], moves=True),
    Case("DrAC", "procgen-drac-cil", STILL),
    Case(
        "recolorings",
        "procgen-ppo",
        [*STILL, "algo.epochs=1", "augment.loss=rand-fm", "augment.color=['conv','jitter']"],
    ),
    Case("IMPALA", "procgen-ppo", [*STILL, "algo.name=impala", "algo.unroll=4", "steps=1280"]),
    Case("continuous PPO", "gym-ppo", [*STILL, *REACH, "env.pixels=32", "cil.channels=[1,1,1]"]),
    Case("robust PPO", "procgen-ppo", [*STILL, "cil.channels=robust"]),
    Case("robust PPO, frame stacks", "gym-ppo", [*STILL, "env.name=procgen:starpilot"]),
    Case(
        "robust SAC with SVEA",
        "gym-sac",
        [*REACH, "env.pixels=64", *EIGHT_UPDATES, "algo.learning_rate=0", "algo.temperature_rate=0"],
    ),
    Case(
        "SAC",
        "dmc-sac-cil",
        [*REACH, "env.pixels=96", *EIGHT_UPDATES, "algo.learning_rate=0", "algo.temperature_rate=0"],
        on_every_path=True,
    ),
]


def gradient_error(reference: Path, run: Path) -> float:
    """The largest of any optimizer's."""
    wanted, got = checkpoint(reference), checkpoint(run)
    owners = {name.partition(".mean")[0] for name in wanted if name.startswith("adam.") and ".mean" in name}
    errors = []
    for owner in owners:
        names = [name for name in wanted if name.startswith(f"{owner}.mean")]
        theirs, ours = (np.concatenate([side[name] for name in names]) for side in (wanted, got))
        errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    return float(np.max(errors))


def loss_error(reference: Path, run: Path) -> float:
    theirs, ours = metrics(reference)[-1], metrics(run)[-1]
    scales = {key: max(abs(theirs[key]), key in DIFFERENCES) for key in LOSSES if key in theirs}
    return float(np.max([abs(ours[key] - theirs[key]) / scale for key, scale in scales.items()]))


def parity(folder: Path, card: Card) -> Iterator[Finding]:
    def warm_up(case: Case) -> Path:
        """Moves the biases off zero. There a black pixel lies on each ReLU's kink, and rounding decides its slope."""
        out = folder / case.name / "start"
        output("cil", "train", *arguments(case.preset, [*case.settings, "algo.learning_rate=1e-4"], out, "cpu"))
        return out / "policy.safetensors"

    def train(case: Case, path: str) -> Path:
        out, device = folder / case.name / path, card.device if path in PATHS else "cpu"
        run = arguments(case.preset, case.settings + PATHS.get(path, []), out, device)
        train_with_cpu_actor([*run, f"--init={starts[case.name]}"])
        return out

    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        starts = dict(zip((case.name for case in CASES), pool.map(warm_up, CASES), strict=True))
        runs = [
            (case, path, reference, pool.submit(train, case, path))
            for case in CASES
            for reference in [pool.submit(train, case, "cpu")]
            for path in (card.paths if case.on_every_path else ["fp32", card.paths[-1]])
        ]
        for case, path, reference, run in runs:
            if error := reference.exception() or run.exception():
                yield False, f"{case.name}, {path}: {error}"
                continue
            gradient, loss = (compare(reference.result(), run.result()) for compare in (gradient_error, loss_error))
            limit = max(2 * TOLERANCES[path], 1e-2) if case.moves else TOLERANCES[path]
            held = gradient <= max(limit, REFERENCE_GRADIENT_ERROR) and loss <= limit
            yield held, f"{case.name}, {path}: gradient off by {gradient:.1e}, losses {loss:.1e}"
