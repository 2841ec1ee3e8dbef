"""Prints the table of docs/results.md from the directory of the study `robustness`: each cell is a range over seeds."""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

BASELINE = "plain CNN"
LIGHTING_KEYS = {"brightness", "contrast", "gamma", "saturation", "white_balance"}
COLUMNS = ["Task", "Variant", "Seeds", "Return", "Gain over the CNN's", "Retention", "Under lighting", "Worst"]


@dataclass
class Run:
    directory: Path
    random_return: float
    returns: dict[str, float] = field(default_factory=dict)
    # By recoloring. It is empty if the run has no significant gain.
    retentions: dict[str, float] = field(default_factory=dict)


def load_runs(study: Path) -> dict[tuple[str, str], list[Run]]:
    """The finished runs of each environment and variant, in the order of their seeds."""
    cells: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
    with (study / "results.csv").open() as file:
        for row in csv.DictReader(file):
            if row["status"] != "finished":
                continue
            runs = cells[row["environment"], row["variant"]]
            run = runs.setdefault(row["seed"], Run(study / row["folder"], float(row["random_return"])))
            run.returns[row["test"]] = float(row["mean_return"])
            if row["retention"] and row["test"].partition("=")[0] in {"hue", "channel_order", *LIGHTING_KEYS}:
                run.retentions[row["test"]] = float(row["retention"])
    return {cell: list(runs.values()) for cell, runs in cells.items()}


def compute_gain(runs: list[Run]) -> float:
    return mean(run.returns["unchanged"] - run.random_return for run in runs)


def format_range(values: Iterable[float]) -> str:
    texts = [f"{value:.0f}" if abs(value) >= 20 else f"{round(value, 2) + 0:.2f}" for value in sorted(values)]
    return " to ".join(dict.fromkeys(texts[:1] + texts[-1:])) or "no gain"


def format_cells(runs: list[Run], baseline: list[Run]) -> list[str]:
    retentions = [run.retentions for run in runs if run.retentions]
    lighting = [
        [value for test, value in each.items() if test.partition("=")[0] in LIGHTING_KEYS] for each in retentions
    ]
    has_baseline = any(run.retentions for run in baseline)
    return [
        str(len(runs)),
        format_range(run.returns["unchanged"] for run in runs),
        f"{compute_gain(runs) / compute_gain(baseline):.2f}" if has_baseline else "-",
        format_range(mean(each.values()) for each in retentions),
        format_range(map(mean, lighting)),
        format_range(min(each.values()) for each in retentions),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    cells = load_runs(parser.parse_args().study)
    print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
    for environment in dict.fromkeys(environment for environment, _ in cells):
        variants = {variant: runs for (name, variant), runs in cells.items() if name == environment}
        random_return = format_range([mean(run.random_return for runs in variants.values() for run in runs)])
        for index, (variant, runs) in enumerate(variants.items()):
            label = "" if index else f"**{environment}** (random: {random_return})"
            print(f"| {' | '.join([label, variant, *format_cells(runs, variants.get(BASELINE, []))])} |")


if __name__ == "__main__":
    main()
