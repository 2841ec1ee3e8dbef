"""Prints how far Python, `cil serve` and onnxruntime agree with the actions that `cil eval` takes."""

import argparse
import importlib
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import numpy as np
import onnxruntime
from numpy.typing import NDArray

import cil_rl
from cluster import cluster
from lava import cil

PROTO = Path(__file__).resolve().parent.parent / "proto"
Array = NDArray[Any]


@cache
def generated_client() -> tuple[Any, Any]:
    """The messages and the stubs, made from `proto/` as a user would."""
    with TemporaryDirectory() as folder:
        options = [f"-I{PROTO}", f"--python_out={folder}", f"--grpc_python_out={folder}", "cil.proto"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], check=True)
        sys.path.append(folder)
        return importlib.import_module("cil_pb2"), importlib.import_module("cil_pb2_grpc")


def recording(snapshot: Path, count: int, folder: Path) -> tuple[Array, Array]:
    """That many observations, spread over whole episodes, and the actions that `cil eval --greedy` took."""
    path, episodes, steps = folder / "steps.npz", 4, 0
    while steps < count:
        cil("eval", str(snapshot), "--greedy", f"--episodes={episodes}", f"--record={path}")
        with np.load(path) as saved:
            frames, actions = saved["frames"], saved["actions"]
        steps = len(frames)
        episodes = max(2 * episodes, episodes * count // steps)
    chosen = np.linspace(0, steps - 1, count).astype(int)
    return frames[chosen], actions[chosen]


def served(url: str, frames: Array) -> Array:
    """One observation a call, all at once."""
    messages, stubs = generated_client()
    with grpc.insecure_channel(url.removeprefix("http://")) as channel:
        act = stubs.InferenceStub(channel).Act
        calls = [
            act.future(messages.ActRequest(frames=one.tobytes(), shape=(1, *one.shape), greedy=True)) for one in frames
        ]
        return np.array([[*call.result().discrete, *call.result().continuous] for call in calls])


def differences(snapshot: Path, count: int) -> dict[str, Array]:
    """For each way to act, how far each observation's action is from the one in `cil eval`."""
    with cluster() as hosts:
        frames, taken = recording(snapshot, count, hosts.folder)
        model = hosts.folder / "policy.onnx"
        cil("export", str(snapshot), "-o", str(model))
        session = onnxruntime.InferenceSession(model)
        actions = {
            "Python": cil_rl.Policy.load(snapshot).act(frames, greedy=True),
            "serve": served(hosts.start(f"serve {snapshot.resolve()} --listen 0").url("the policy"), frames),
            "ONNX": np.concatenate(
                [session.run(["action"], {"frames": part})[0] for part in np.array_split(frames, 17)]
            ),
        }
    return {way: np.abs(found.reshape(taken.shape) - taken).reshape(count, -1).max(1) for way, found in actions.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshots", type=Path, nargs="+")
    parser.add_argument("--observations", type=int, default=1000)
    arguments = parser.parse_args()
    for snapshot in arguments.snapshots:
        policy = cil_rl.Policy.load(snapshot)
        cells = [
            f"{way} within {gaps.max():.1e}" if policy.continuous else f"{way} {np.mean(gaps == 0):.1%}"
            for way, gaps in differences(snapshot, arguments.observations).items()
        ]
        print(f"{policy.env} at step {policy.step}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
