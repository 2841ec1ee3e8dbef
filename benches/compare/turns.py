"""Runs the contenders that some rows ask for, each once in every turn."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import ours
from .config import Figures
from .worker import worker


@contextmanager
def one_core() -> Iterator[None]:
    """Processes that start meanwhile keep to that core, with all their threads."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Turns(ExitStack):
    """Peers stay warm from one turn to the next, and idle while another contender runs, until this is closed."""

    def __init__(self, unroll: int) -> None:
        super().__init__()
        self.unroll = unroll
        self.figures: list[dict[str, Figures]] = []
        self._peers: dict[str, Callable[[], Figures]] = {}
        self._folder = Path(self.enter_context(TemporaryDirectory()))

    def begin(self) -> None:
        self.figures.append({})

    def run(self, name: str, contender: Callable[[], Figures]) -> Figures:
        turn = self.figures[-1]
        if name not in turn:
            started = time.monotonic()
            turn[name] = contender()
            shown = json.dumps({key: round(value, 2) for key, value in turn[name].items()})
            print(f"turn {len(self.figures)}, {name}: {shown} in {time.monotonic() - started:.0f} s", file=sys.stderr)
        return turn[name]

    def peer(self, name: str, peer: str, tune_allocator: bool, **arguments: Any) -> Figures:
        if name not in self._peers:
            self._peers[name] = self.enter_context(worker(peer, tune_allocator, arguments))
        return self.run(name, self._peers[name])

    def frames(self, preset: str) -> str:
        """A .npy file of real frames from the preset's environment."""
        path = self._folder / f"{preset}.npy"
        if not path.exists():
            ours.record(preset, path)
        return str(path)
