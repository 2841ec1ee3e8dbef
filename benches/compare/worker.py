"""Keeps a peer in a process of its own, since glibc reads its tunables only at the start of one.

A peer is a generator in `compare.peers`. It warms up once, and then yields its figures each time that it is asked.
"""

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .config import Figures

TUNABLES = "GLIBC_TUNABLES"
KEEP_FREED_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"


@contextmanager
def worker(peer: str, tuned: bool, arguments: dict[str, Any]) -> Iterator[Callable[[], Figures]]:
    """Gives a function that runs the peer once. `peer` is MODULE.FUNCTION."""
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, peer, json.dumps(arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        cwd=Path(__file__).resolve().parent.parent,
        env=os.environ | ({TUNABLES: KEEP_FREED_MEMORY} if tuned else {}),
    )

    def ask() -> Figures:
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            if process.stdin.write(b"\n") and (line := process.stdout.readline()):
                return dict(json.loads(line))
        raise RuntimeError(f"the peer {peer} has ended")

    with process:
        try:
            yield ask
        finally:
            process.kill()


def main() -> None:
    import torch

    # Whatever a library prints must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(0)
    module, _, function = sys.argv[1].partition(".")
    turns = getattr(importlib.import_module(f"compare.peers.{module}"), function)(**json.loads(sys.argv[2]))
    for _ in sys.stdin:
        print(json.dumps(next(turns)), file=answers, flush=True)


if __name__ == "__main__":
    main()
