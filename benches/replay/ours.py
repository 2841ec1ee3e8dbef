"""cil's side: `cil bench replay` against a fresh `cil-replay`."""

import json
import os
import subprocess
from pathlib import Path

from .server import serving

STACK = 3


def measure(programs: Path, frames: Path, steps: int, seconds: int, *settings: str) -> dict[str, float]:
    """The figures of `cil bench replay`, with the server's memory when idle and at its peak."""
    with serving(lambda port: [str(programs / "cil-replay"), "--listen", str(port)]) as server:
        idle = server.memory("VmRSS")
        options = {"frames": frames, "replay": server.address, "stack": STACK, "steps": steps, "seconds": seconds}
        arguments = [f"--{name}={value}" for name, value in options.items()] + [f"--set={key}" for key in settings]
        command = [str(programs / "cil"), "bench", "replay", "--json", *arguments]
        output = subprocess.check_output(command, env=os.environ | {"CIL_LOG": "warn"})
        figures: dict[str, float] = json.loads(output)
        return figures | {"idle_bytes": idle, "peak_bytes": server.memory("VmHWM")}
