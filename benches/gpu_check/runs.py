"""Starts `cil` as a user would, and reads its run folders."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TIME_LIMIT = 240


def output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RuntimeError(str(error)) from error
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr[-2000:]}")
    return done.stdout


def arguments(preset: str, settings: Sequence[str], out: Path, device: str) -> list[str]:
    settings = ["learner.eval_episodes=0", *settings]
    return [preset, *(f"--set={setting}" for setting in settings), f"--out={out}", f"--device={device}"]


@contextmanager
def listening(*command: str) -> Iterator[tuple["subprocess.Popen[str]", str]]:
    """A role on a free port of loopback, and its URL."""
    with subprocess.Popen(
        ["cil", *command, "--listen=0"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as role:
        try:
            assert role.stderr
            line = role.stderr.readline()
            if "serving" not in line:
                raise RuntimeError(f"cil {command[0]} did not start: {line}")
            yield role, line.split()[-1]
        finally:
            role.kill()


def train_with_cpu_actor(run: Sequence[str]) -> None:
    """The three roles as three processes."""
    with (
        listening("replay") as (_, replay),
        listening("learner", *run, f"--replay={replay}") as (learner, url),
        subprocess.Popen(["cil", "actor", f"--learner={url}"], stderr=subprocess.DEVNULL) as actor,
    ):
        try:
            log = learner.communicate(timeout=TIME_LIMIT)[1]
        except subprocess.TimeoutExpired as error:
            raise RuntimeError(str(error)) from error
        finally:
            actor.kill()
        if learner.returncode:
            raise RuntimeError(f"the learner exited with {learner.returncode}:\n{log[-2000:]}")


def metrics(out: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def checkpoint(out: Path) -> dict[str, NDArray[np.float32]]:
    """The checkpoint's float tensors, flattened."""
    data = (out / "checkpoint" / "state.safetensors").read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[body:][slice(*entry["data_offsets"])], np.float32)
        for name, entry in sorted(json.loads(data[8:body]).items())
        if entry.get("dtype") == "F32"
    }
