"""A server process on loopback, and its memory."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

START_SECONDS = 120


@dataclass
class Server:
    address: str
    pid: int

    def memory(self, field: str) -> int:
        """In bytes: `VmRSS` is the resident memory now, and `VmHWM` its peak."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


@contextmanager
def serving(command: Callable[[int], list[str]]) -> Iterator[Server]:
    """Runs `command(port)` from when it listens until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen(command(port), stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"this server did not start: {' '.join(command(port))}")
                time.sleep(0.05)
            yield Server(f"127.0.0.1:{port}", process.pid)
        finally:
            process.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
