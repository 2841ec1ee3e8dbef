"""Times a snapshot through Python, onnxruntime and `cil serve`, and `cil_rl.bases` beside the bare kernel.

The paper's Procgen model is also timed in eager PyTorch: channels last, in inference mode, with its color matrices
computed once and the bases in float32 without damping.
"""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import torch

import cil_rl
from bases import Method, by_eigh, by_svd, time_kernel
from cluster import cluster
from lava import cil
from parity import Array, recording
from torch_ppo.bases import from_patches, to_patches
from torch_ppo.layer import SELU_SCALE
from torch_ppo.network import Network

Actor = Callable[[Array], object]
OBSERVATIONS = 1024
TURNS = 9


def microseconds(actors: dict[str, Actor], frames: Array, batch: int) -> dict[str, float]:
    """For each observation: the median over turns, which the actors take in rotation."""
    batches, times = cycle(np.split(frames, len(frames) // batch)), {name: list[float]() for name in actors}
    for _ in range(TURNS if batch == 1 else 3):
        for name, act in actors.items():
            start, calls = time.perf_counter(), 0
            while time.perf_counter() - start < 0.2:
                act(next(batches))
                calls += 1
            times[name].append((time.perf_counter() - start) / calls / batch * 1e6)
    return {name: median(each) for name, each in times.items()}


def eager_pytorch(decompose: Method) -> Actor:
    network = Network(True, torch.float32).eval().requires_grad_(False)
    assert network.cil is not None
    mix, weights = network.cil.mix, SELU_SCALE / 255 * network.cil.color_weights().transpose(0, 1).flatten(0, 1)

    @torch.inference_mode()
    def act(observations: Array) -> object:
        frames = torch.from_numpy(observations)
        patches = to_patches(frames[:, 0]).float()
        folded = (weights @ decompose(frames)).view(*patches.shape[:3], 3, -1)
        image = from_patches(mix((patches @ folded).abs_()).relu_())
        features = network.stages(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1).relu_()
        return network.policy(network.hidden(features).relu_()).argmax(1).numpy()

    return act


def time_acting(snapshot: Path, frames: Array, folder: Path) -> None:
    policy, options = cil_rl.Policy.load(snapshot), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    cil("export", str(snapshot), "-o", str(folder / "policy.onnx"))
    session = onnxruntime.InferenceSession(folder / "policy.onnx", options)
    actors: dict[str, Actor] = {
        "Policy.act": lambda batch: policy.act(batch, greedy=True),
        "onnxruntime": lambda batch: session.run(["action"], {"frames": batch}),
    }
    if policy.env.startswith("procgen") and "channels = [1, 10, 10]" in policy.config:
        actors |= {"PyTorch, svd": eager_pytorch(by_svd), "PyTorch, eigh": eager_pytorch(by_eigh)}
    for batch in (1, 16, OBSERVATIONS):
        times = microseconds(actors, frames, batch)
        for name, each in times.items():
            print(f"batch {batch:<6}{name:<16}{each:9.1f} us  {each / times['Policy.act']:5.2f}x as long", flush=True)


def time_bases(frames: Array, folder: Path) -> None:
    """The fastest pass, as `cil bench bases` takes it, over the first MiB of frames, as it does."""
    stack, frames = frames.shape[1], np.ascontiguousarray(frames[:, -1])
    frames = frames[: -(-(1 << 20) // (stack * frames[0].size)) + stack - 1]
    np.save(folder / "frames.npy", frames)

    def fastest(_: object = None) -> float:
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < 1:
            cil_rl.bases(frames, stack=stack)
            marks.append(time.perf_counter())
        return float(np.diff(marks).min() * 1e6 / (len(frames) - stack + 1))

    kernel, alone = time_kernel(folder / "frames.npy", stack), fastest()
    with ThreadPoolExecutor(2) as pool:
        together = max(pool.map(fastest, range(2)))
    print(f"bases: kernel {kernel:.2f} us, Python {alone:.2f} us ({kernel / alone:.0%} of its speed)")
    print(f"bases on two threads at once: {together:.2f} us each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    snapshot = parser.parse_args().snapshot.resolve()
    torch.set_num_threads(1)
    with cluster() as hosts:
        frames, _ = recording(snapshot, OBSERVATIONS, hosts.folder)
        time_bases(frames, hosts.folder)
        time_acting(snapshot, frames, hosts.folder)
        url = hosts.start(f"serve {snapshot} --listen 0").url("the policy")
        for clients, batch in [(1, 1), (64, 1), (1, OBSERVATIONS)]:
            found = json.loads(cil("bench", "serve", url, f"--clients={clients}", f"--batch={batch}", "--json"))
            print(f"serve, {clients} clients, batch {batch}:", ", ".join(f"{k} {v:.2f}" for k, v in found.items()))


if __name__ == "__main__":
    main()
