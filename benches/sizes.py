"""Times the commands and Python on frames that nothing was tuned to, in CPU time. Needs `cil_rl` installed.

The model is the paper's for Procgen, on lava frames. Work that grows with the pixels is in nanoseconds for each.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import cil_rl
from cil_rl._bases import Neighborhood
from cluster import Cluster, cluster
from lava import cil

# A side, a stack and a neighborhood.
CASES: list[tuple[int, int, Neighborhood]] = [
    (14, 1, 5),
    (45, 1, 1),
    (64, 1, 5),
    (84, 4, 5),
    (131, 1, "global"),
    (256, 1, 5),
    (256, 4, 1),
]
MODEL = "cil.channels=[1,10,10] cil.patch=8 cil.fold=abs cil.mix=16 net.encoder=resnet net.hidden=64"
SCHEDULE = "env.count=32 env.groups=1 algo.unroll=2 algo.minibatches=1 learner.micro_batch=32 learner.eval_episodes=0"
ROLLOUT = 64
# Of a timed batch: 1,024 observations of 64x64, and as many pixels at other sizes.
BATCH_PIXELS = 1 << 22
COLUMNS = ["Frames", "Neighborhood", "Bases", "Act, one", "Act, many", "Train", "Eval", "Resume", "Export", "Pull"]


def seconds(work: Callable[[], object]) -> float:
    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    work()
    return used() - before


def least(work: Callable[[], object], passes: int) -> float:
    return min(seconds(work) for _ in range(passes))


def command(line: str) -> float:
    return seconds(partial(cil, *line.split()))


def row(hosts: Cluster, run: Path, side: int, stack: int, neighborhood: Neighborhood) -> list[str]:
    keys = f"{MODEL} {SCHEDULE} env.pixels={side} env.stack={stack} cil.neighborhood={neighborhood} learner.snapshots=0"
    train = f"train lava-river --device cpu --threads 1 --out {run} --set {keys.replace(' ', ' --set ')}"
    rollouts = max(2, BATCH_PIXELS // side**2 // ROLLOUT)
    first = command(f"{train} --set steps={ROLLOUT}")
    train += f" --set steps={(2 + rollouts) * ROLLOUT}"
    training, resume = (command(train) - first) / rollouts / ROLLOUT, command(train)
    episodes = max(8, BATCH_PIXELS // side**2 // 2)
    evaluate = f"eval {run} --set env.time_limit=2 --episodes"
    evaluation = (command(f"{evaluate} {episodes + 1}") - command(f"{evaluate} 1")) / episodes / 2
    export = command(f"export {run} -o {run}.onnx")
    pull = command(f"pull {hosts.start(f'{train} --listen 0 --stay').url('the learner')} -o {run}.safetensors")

    shape = (min(1024, BATCH_PIXELS // side**2), stack, side, side, 3)
    frames, policy = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), cil_rl.Policy.load(run)
    bases = least(partial(cil_rl.bases, frames, 8, neighborhood, stack), 3) / len(frames)
    acting = least(partial(policy.act, frames[:1]), 20), least(partial(policy.act, frames), 2) / len(frames)
    each = [f"{time * 1e9 / side**2:,.{1 if time is bases else 0}f}" for time in (bases, *acting, training, evaluation)]
    return [f"{side}x{side} x {stack}", str(neighborhood), *each, *(f"{time:.2f}" for time in (resume, export, pull))]


def main() -> None:
    print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
    for case in CASES:
        with cluster() as hosts:
            print(f"| {' | '.join(row(hosts, hosts.folder / 'run', *case))} |", flush=True)


if __name__ == "__main__":
    main()
