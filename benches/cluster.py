"""Starts the roles of a run as processes, and watches them."""

import json
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lava import BINARY


def wait_for(condition: Callable[[], object], seconds: float = 600) -> float:
    """Returns how long it took."""
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > seconds:
            raise TimeoutError(f"no success in {seconds} s")
        time.sleep(0.02)
    return time.monotonic() - started


def megabytes(process: int, field: str) -> float:
    """VmRSS is a process's resident memory, and VmHWM its peak."""
    return int(Path(f"/proc/{process}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1e3


class Role:
    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, cwd=log.parent)

    def url(self, service: str) -> str:
        mark = f"serving {service} on "
        wait_for(lambda: mark in self.log.read_text(), 60)
        return self.log.read_text().partition(mark)[2].splitlines()[0]

    def metrics(self) -> dict[str, float]:
        with urllib.request.urlopen(f"{self.url('metrics')}/metrics") as response:
            lines = [line.rpartition(" ") for line in response.read().decode().splitlines() if line.startswith("cil_")]
        return {name: float(value) for name, _, value in lines}

    def megabytes(self) -> float:
        return megabytes(self.process.pid, "VmRSS")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup

    def start(self, arguments: str, prefix: Sequence[str] = ()) -> Role:
        role = Role([*prefix, BINARY, *arguments.split()], self.folder / f"{time.monotonic_ns()}.log")
        self.cleanup.callback(role.stop)
        return role

    def lines(self, run: str) -> list[dict[str, Any]]:
        path = self.folder / run / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def weights_hash(self, run: str) -> str:
        return str(json.loads((self.folder / run / "summary.json").read_text())["weights_sha256"])


@contextmanager
def cluster() -> Iterator[Cluster]:
    with TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield Cluster(Path(folder), cleanup)
