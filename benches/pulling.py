"""Trains `lava-river` with and without 100 pulls spread over the run, in turns, and checks every file."""

import argparse
import json
import subprocess
import time
from statistics import median

import cil_rl
from cluster import cluster, wait_for
from lava import BINARY

PULLS = 100
COMMANDS = {"no pulls": [], "cil-pull": [f"{BINARY}-pull"], "cil pull": [str(BINARY), "pull"]}


def train(command: list[str], seconds: float) -> float:
    """The run's training time. The pulls by `command`, if there is one, take most of `seconds`."""
    with cluster() as hosts:
        run = hosts.start("train lava-river --device cpu --out run --listen 0 --stay")
        url, summary = run.url("the learner"), hosts.folder / "run/summary.json"
        files, start = [hosts.folder / str(pull) for pull in range(PULLS if command else 0)], time.monotonic()
        for pull, file in enumerate(files):
            time.sleep(max(0, start + 0.9 * seconds * pull / PULLS - time.monotonic()))
            subprocess.run([*command, url, "-o", file], check=True, capture_output=True)
        assert not summary.exists(), "the run ended before the pulls did"
        wait_for(summary.exists)
        steps = [cil_rl.Policy.load(file).step for file in files]
        assert steps == sorted(steps)
        return float(json.loads(summary.read_text())["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    times: dict[str, list[float]] = {name: [] for name in COMMANDS}
    for _ in range(parser.parse_args().turns):
        for name, found in times.items():
            found.append(train(COMMANDS[name], min(times["no pulls"], default=0)))
    for name, found in times.items():
        each = ", ".join(f"{seconds:.2f}" for seconds in found)
        print(f"{name}: {each} s, {median(found) / median(times['no pulls']) - 1:+.1%}")


if __name__ == "__main__":
    main()
