"""Times cil and its peers in turns, and prints a Markdown table of the ratios beside their targets.

Figures and ratios are medians over the turns. The variable CIL names another binary than target/release/cil. The exit
status is 1 if a row could not be measured; a missed target does not change it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from lava import BINARY

from .config import Figures
from .rows import GROUPS, NAMES
from .table import Result, markdown
from .turns import Turns
from .worker import TUNABLES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m compare", description=__doc__)
    add = parser.add_argument
    add("--turns", type=int, default=3, metavar="N", help="times that each contender runs (default: 3)")
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="ROW", help=f"some of: {', '.join(NAMES)}")
    add("--unroll", type=int, default=16, metavar="N", help="steps in a Procgen rollout, for all sides (default: 16)")
    add("--json", type=Path, metavar="FILE", help="also save the rows, and every contender's figures in every turn")
    arguments = parser.parse_args()
    if min(arguments.turns, arguments.unroll) < 1:
        parser.error("--turns and --unroll must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"there is no folder {arguments.json.parent}")
    if not BINARY.exists():
        parser.error(f"{BINARY} is missing: run `make build`")
    return arguments


def describe_machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t: ")
    try:
        packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "stable-baselines3"))
    except PackageNotFoundError as error:
        sys.exit(f"error: {error.name} is missing: install scripts/requirements-bench.txt")
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}, {packages}"


def measure(results: list[Result], count: int, unroll: int) -> list[dict[str, Figures]]:
    """Fills in the results of one group. A row that fails leaves the others to go on."""
    with Turns(unroll) as turns:
        for _ in range(count):
            turns.begin()
            for result in (result for result in results if not result.failed):
                try:
                    result.measure(turns)
                except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                    result.failed = True
                    print(f"error: {result.row.work}: {getattr(error, 'stderr', None) or error}", file=sys.stderr)
        return turns.figures


def main() -> int:
    arguments, machine, started = parse_arguments(), describe_machine(), time.monotonic()
    # Only the tuned peers may have these.
    os.environ.pop(TUNABLES, None)
    results: list[Result] = []
    figures: list[dict[str, Figures]] = [{} for _ in range(arguments.turns)]
    for group in GROUPS:
        chosen = [Result(row) for row in group if row.name in arguments.only]
        for turn, found in zip(figures, measure(chosen, arguments.turns, arguments.unroll), strict=True):
            turn.update(found)
        results += chosen

    seconds = round(time.monotonic() - started)
    print(f"{markdown(results)}\n\n{machine}. Turns: {arguments.turns}, in {seconds} s.")
    if arguments.json:
        rows = [result.as_json() for result in results]
        report = {"machine": machine, "unroll": arguments.unroll, "seconds": seconds, "rows": rows, "turns": figures}
        # JSON has no infinity, which is the time of a run that never succeeds.
        finite = json.loads(json.dumps(report), parse_constant=lambda _: None)
        arguments.json.write_text(json.dumps(finite, indent=2) + "\n")
    return int(any(result.failed for result in results))


if __name__ == "__main__":
    sys.exit(main())
