"""Whole runs on the card's fastest path."""

import json
from collections.abc import Iterator
from pathlib import Path

from .card import PATHS, Card, Finding
from .runs import arguments, metrics, output, train_with_cpu_actor


def success(preset: str, out: Path) -> Finding:
    rate = json.loads(output("cil", "eval", str(out), "--episodes=2000", "--json"))["success_rate"]
    return rate >= 0.95, f"{preset}, {out.name}: success {rate:.3f} after {metrics(out)[-1]['seconds']:.1f} s"


def learning(folder: Path, card: Card) -> Iterator[Finding]:
    fastest = PATHS[card.paths[-1]]
    for preset in "reach-sac", "lava-river":
        embedded, remote = folder / preset / "embedded", folder / preset / "with CPU actors"
        output("cil", "train", *arguments(preset, fastest, embedded, card.device))
        yield success(preset, embedded)
        train_with_cpu_actor(arguments(preset, fastest, remote, card.device))
        yield success(preset, remote)

        steps = metrics(embedded)[-1]["step"]
        output("cil", "train", *arguments(preset, [f"steps={steps + steps // 50}"], embedded, "cpu"))
        least = min(line["success_rate"] for line in metrics(embedded) if line["step"] > steps)
        yield least >= 0.9, f"{preset}, resumed on the CPU: success at least {least:.3f} in each further rollout"
