"""A row of the table: its figures over the turns, its verdict, and how it is printed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from .turns import Turns

Reading = Callable[[Turns], float]

RATE = "steps/s"
COLUMNS = ("Work", "cil", "Peer", "Ratio (min to max)", "Target", "Result")


@dataclass(frozen=True)
class Row:
    """The target is either the least `ratio` by which we must be better, or a `limit` on our own figure."""

    name: str
    work: str
    unit: str
    ours: Reading
    peer_name: str = ""
    peer: Reading | None = None
    ratio: float = 0
    limit: float = math.inf


def number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def amount(values: Sequence[float], unit: str, spread: bool = False) -> str:
    middle = median(values)
    text = number(middle) + ("" if math.isinf(middle) else unit if unit == "x" else f" {unit}")
    return f"{text} ({number(min(values))} to {number(max(values))})" if spread else text


@dataclass
class Result:
    row: Row
    ours: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)
    failed: bool = False

    def measure(self, turns: Turns) -> None:
        self.ours.append(self.row.ours(turns))
        if self.row.peer:
            self.peer.append(self.row.peer(turns))

    def ratios(self) -> list[float]:
        """Within each turn, and above 1 where we are better."""
        pairs = zip(self.ours, self.peer, strict=False)
        return [ours / peer if self.row.unit == RATE else peer / ours for ours, peer in pairs]

    def verdict(self) -> str:
        if self.failed:
            return "failed"
        met = median(self.ratios()) >= self.row.ratio if self.row.ratio else median(self.ours) <= self.row.limit
        return "met" if met else "missed"

    def target(self) -> str:
        row = self.row
        return f"{row.ratio:g}x" if row.ratio else f"at most {row.limit:g}{'' if row.unit == 'x' else ' '}{row.unit}"

    def cells(self) -> list[str]:
        row, measured = self.row, ["", "", ""]
        if not self.failed:
            measured[0] = amount(self.ours, row.unit, spread=not row.ratio)
            if self.peer:
                measured[1:] = f"{row.peer_name}: {amount(self.peer, row.unit)}", amount(self.ratios(), "x", True)
        return [row.work, *measured, self.target(), self.verdict()]

    def as_json(self) -> dict[str, Any]:
        labels = {key: getattr(self.row, key) for key in ("name", "work", "unit", "peer_name")}
        turns = {"ours": self.ours, "peer": self.peer, "ratios": self.ratios()}
        return labels | turns | {"target": self.target(), "result": self.verdict()}


def markdown(results: Sequence[Result]) -> str:
    lines = [COLUMNS, ["---"] * len(COLUMNS), *(result.cells() for result in results)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
