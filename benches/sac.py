"""Trains a SAC preset for several seeds, and prints when each reached a mark and how its final policy does."""

import argparse
import json
import tempfile
from pathlib import Path

from lava import cil

CURVE_POINTS = 10


def report(arguments: argparse.Namespace, seed: int, out: Path) -> str:
    settings = [f"--set={setting}" for setting in [f"seed={seed}", *arguments.set]]
    cil("train", arguments.preset, "--device=cpu", f"--out={out}", *settings)
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    key = "success_rate" if "success_rate" in lines[0] else "mean_return"
    # The first episodes to end are the lucky ones, so the mark counts only once it holds to the end.
    below = max((at for at, line in enumerate(lines) if (line[key] or 0) < arguments.mark), default=-1)
    reached = next(iter(lines[below + 1 :]), None)
    found = json.loads(cil("eval", str(out), f"--episodes={arguments.episodes}", "--json"))
    marks = [lines[len(lines) * point // CURVE_POINTS - 1] for point in range(1, CURVE_POINTS + 1)]
    curve = "".join(f"\n  step {line['step']}, {line['seconds']:.0f} s: {line[key] or 0:.3f}" for line in marks)
    when = "never" if reached is None else f"at step {reached['step']}, {reached['seconds']:.1f} s"
    return f"seed {seed}: {key} {arguments.mark} {when}; final policy {found[key]:.3f}{curve}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("mark", type=float, help="a success rate, or a return where there is none")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            print(report(arguments, seed, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
