"""Times the bases kernel against PyTorch on one core, at patch 8 and neighborhood 5.

Build target/release/cil first. PyTorch gets its best batch size, works in float32 and skips the damping.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from lava import BINARY

PATCH = 8
NEIGHBORHOOD = 5
BATCH_SIZES = (1, 4, 16, 64)
REPEATS = 5

Method = Callable[[torch.Tensor], torch.Tensor]


def band(size: int) -> torch.Tensor:
    """The matrix that averages each patch with its neighbors along one axis."""
    near = torch.ones(size, size).triu(-(NEIGHBORHOOD // 2)).tril(NEIGHBORHOOD // 2)
    return near / near.sum(1, keepdim=True)


def neighborhood_means(observations: torch.Tensor) -> torch.Tensor:
    """uint8 [B, stack, H, W, 3] to float32 [B * rows * cols, PATCH * PATCH, d]."""
    batch, stack, height, width, _ = observations.shape
    older = observations[:, : max(1, stack - 1)]
    if height % PATCH or width % PATCH:
        older = torch.nn.functional.pad(older, (0, 0, 0, -width % PATCH, 0, -height % PATCH))
    rows, cols = older.shape[2] // PATCH, older.shape[3] // PATCH
    patches = older.reshape(batch, -1, rows, PATCH, cols, PATCH, 3).permute(0, 2, 4, 3, 5, 1, 6)
    down = band(rows) @ patches.reshape(batch, rows, -1).float()
    across = band(cols) @ down.reshape(batch * rows, cols, -1)
    return across.reshape(batch * rows * cols, PATCH * PATCH, -1)


def by_svd(observations: torch.Tensor) -> torch.Tensor:
    return torch.svd(neighborhood_means(observations))[2]


def by_eigh(observations: torch.Tensor) -> torch.Tensor:
    means = neighborhood_means(observations)
    vectors: torch.Tensor = torch.linalg.eigh(means.mT @ means)[1]
    return vectors


def load_observations(frames: Path, stack: int) -> torch.Tensor:
    """Every run of `stack` consecutive frames in a .npy file."""
    return torch.from_numpy(np.load(frames)).unfold(0, stack, 1).movedim(-1, 1).contiguous()


def time_pytorch(method: Method, observations: torch.Tensor) -> float:
    """The least CPU time per observation, in microseconds, over repeats and batch sizes."""

    def seconds(batch_size: int) -> float:
        start = time.thread_time()
        for batch in torch.split(observations, batch_size):
            method(batch)
        return time.thread_time() - start

    return min(seconds(size) for size in BATCH_SIZES for _ in range(REPEATS)) * 1e6 / len(observations)


def time_kernel(frames: Path, stack: int) -> float:
    command = [str(BINARY), "bench", "bases", "--frames", str(frames), "--stack", str(stack), "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode:
        # The binary has already said why.
        sys.exit(result.returncode)
    return float(json.loads(result.stdout)["microseconds_per_observation"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a .npy file of uint8 [T, H, W, 3]")
    parser.add_argument("--stack", type=int, default=1, help="frames per observation")
    args = parser.parse_args()
    if not BINARY.exists():
        parser.error(f"{BINARY} is missing: run `make build`")

    kernel = time_kernel(args.frames, args.stack)
    torch.set_num_threads(1)
    observations = load_observations(args.frames, args.stack)
    print(f"{len(observations)} observations of {observations.shape[2]}x{observations.shape[3]}, stack {args.stack}")
    print(f"{'cil':<28}{kernel:9.1f} us")
    for name, method in (("PyTorch mean + svd", by_svd), ("PyTorch mean + Gram + eigh", by_eigh)):
        with torch.inference_mode():
            microseconds = time_pytorch(method, observations)
        print(f"{name:<28}{microseconds:9.1f} us  {microseconds / kernel:5.1f}x as long")


if __name__ == "__main__":
    main()
