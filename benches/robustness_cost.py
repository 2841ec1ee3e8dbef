"""Prints the CPU time of a training step with the default of `gym-ppo` and `gym-sac`, relative to the plain CNN's.

The environment is `reach`, which costs almost nothing, so any real environment lowers the ratio.
"""

import argparse
import resource
import tempfile
from statistics import median

from lava import cil

# A preset, a frame side, and the steps of a short run. Subtracting it from a run twice as long removes start-up.
CASES = [
    ("gym-ppo", 16, 4096),
    ("gym-ppo", 64, 1024),
    ("gym-ppo", 96, 1024),
    ("gym-sac", 16, 256),
    ("gym-sac", 64, 64),
    ("gym-sac", 96, 64),
]


def measure_cpu_seconds(preset: str, settings: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as directory:
        cil(
            "train",
            preset,
            "--device=cpu",
            "--threads=1",
            f"--out={directory}",
            *(f"--set={each}" for each in settings),
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_step_seconds(preset: str, side: int, step_count: int, channels: str) -> float:
    settings = ["env.name=reach", f"env.pixels={side}", f"cil.channels={channels}", "learner.eval_episodes=0"]
    settings += ["learner.snapshots=0", *(["replay.warmup=64"] if preset == "gym-sac" else [])]
    short, long = (measure_cpu_seconds(preset, [*settings, f"steps={factor * step_count}"]) for factor in (1, 2))
    return (long - short) / step_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turn_count = parser.parse_args().turns
    print("| Preset | Frame | Default | Plain CNN | Ratio (min to max) |\n" + "| --- " * 5 + "|")
    for case in CASES:
        turns = [
            [measure_step_seconds(*case, channels) for channels in ("robust", "[0,0,0]")] for _ in range(turn_count)
        ]
        default, plain = (f"{1e3 * median(times):.2f} ms" for times in zip(*turns, strict=True))
        ratios = [default_seconds / plain_seconds for default_seconds, plain_seconds in turns]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| `{case[0]}` | {case[1]}x{case[1]} | {default} | {plain} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
