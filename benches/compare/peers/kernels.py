"""The bases and the layer alone. Like ours, each figure is the fastest of several passes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from bases import by_eigh, by_svd, load_observations, time_pytorch
from torch_ppo.bases import PATCH
from torch_ppo.layer import ColorInvariantLayer

from ..config import Config, Figures
from .layer import Layer, compute_bases
from .timing import least_seconds

FRAMES = 32
BATCH_SIZES = (1, 2, 4, 8)
# Every further size would be compiled anew.
COMPILED_BATCH = 8


def bases(frames: str, stack: int) -> Iterator[Figures]:
    observations = load_observations(Path(frames), stack)
    torch.set_grad_enabled(False)
    while True:
        yield {"svd": time_pytorch(by_svd, observations), "eigh": time_pytorch(by_eigh, observations)}


def microseconds(form: Callable[..., Tensor], inputs: tuple[Tensor, Tensor], size: int, backward: bool) -> float:
    batches = list(zip(*(column.split(size) for column in inputs), strict=True))

    def work() -> None:
        for batch in batches:
            features = form(*batch)
            if backward:
                torch.autograd.backward(features, features.detach())

    with torch.set_grad_enabled(backward):
        return least_seconds(work) * 1e6 / FRAMES


def layer(frames: str, config: Config) -> Iterator[Figures]:
    """The faster of eager PyTorch, whose color matrices are built beforehand, and `torch.compile`."""
    observations = load_observations(Path(frames), 1)[:FRAMES]
    vectors, lean, across = compute_bases(observations, config), Layer(config), observations.shape[2] // PATCH
    eager = partial(lean, mixers=lean.mixers().detach().requires_grad_())
    compiled = torch.compile(ColorInvariantLayer(), fullgraph=True, dynamic=False)
    compiled_inputs = observations[:, 0] / 255, torch.unflatten(vectors, 1, (across, across))
    while True:
        figures = {}
        for name, backward in ("forward", False), ("both", True):
            times = {
                "eager": min(microseconds(eager, (observations, vectors), size, backward) for size in BATCH_SIZES),
                "compiled": microseconds(compiled, compiled_inputs, COMPILED_BATCH, backward),
            }
            figures[f"{name}_microseconds"] = min(times.values())
            figures |= {f"{name}_{form}": time for form, time in times.items()}
        yield figures
