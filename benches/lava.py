"""Trains lava-river for several seeds, with CiL and without, and prints how each policy takes recoloring."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

BINARY = Path(os.environ.get("CIL") or Path(__file__).resolve().parent.parent / "target" / "release" / "cil").absolute()
MODELS = {"CiL": "[1,0,0]", "plain CNN": "[0,0,0]"}
# Rollouts over which training success is averaged: about 1,500 episodes.
WINDOW = 10


def cil(*arguments: str) -> str:
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, check=True).stdout


def seconds_to_solve(lines: list[dict[str, Any]]) -> float | None:
    """The training time until success averages 0.95, from the lines of a run's metrics."""
    windows = (lines[end - WINDOW : end] for end in range(WINDOW, len(lines) + 1))
    return next((w[-1]["seconds"] for w in windows if mean(line["success_rate"] or 0 for line in w) >= 0.95), None)


def row(channels: str, seed: int, out: Path) -> list[str]:
    cil("train", "lava-river", "--device=cpu", f"--set=seed={seed}", f"--set=cil.channels={channels}", f"--out={out}")
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    solved = seconds_to_solve(lines)
    table = json.loads(cil("eval", str(out), "--recolorings", "--episodes=2000", "--json"))
    orders, hues = ([entry["success_rate"] for entry in table[key]] for key in ("channel_orders", "hues"))
    times = ["never" if solved is None else f"{solved:.1f} s", f"{lines[-1]['seconds']:.1f} s"]
    return [str(seed), *times, *(f"{rate:.3f}" for rate in (orders[0], min(orders), mean(hues)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print("| Model | Seed | To 0.95 | Whole run | Success | Worst channel order | Mean over hues |")
    print("| --- " * 7 + "|")
    for model, channels in MODELS.items():
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                print(f"| {model} | {' | '.join(row(channels, seed, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
