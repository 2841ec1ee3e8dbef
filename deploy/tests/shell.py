"""Runs tools, and waits for what they start."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
BINARIES = ROOT / os.environ.get("CIL_BIN", "target/release")


def attempt(*command, env=None, timeout=300, **options):
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        timeout=timeout,
        capture_output=True,
        text=True,
        **options,
    )


def run(*command, **options):
    """The output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{result.args}\n{result.stdout[-4000:]}\n{result.stderr[-8000:]}"
    return result.stdout


def evaluate(snapshot):
    return json.loads(run(BINARIES / "cil", "eval", snapshot, "--episodes=1000", "--json"))


def wait_for(what, check, seconds=120):
    """The first true result of `check`. A connection that fails counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if last := check():
                return last
        except OSError as error:
            last = error
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}: {last!r}"
        time.sleep(0.25)


def get(url, token=None):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
        return response.read()


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
