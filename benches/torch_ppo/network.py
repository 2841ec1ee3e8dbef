"""The paper's ResNet with policy and value heads."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from .layer import MIX, ColorInvariantLayer
from .procgen import ACTIONS, SIDE

STAGES = (16, 32, 32)
HIDDEN = 64


def convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.xavier_uniform_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def dense(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(convolution(width, width), nn.ReLU(inplace=True), convolution(width, width))

    def forward(self, image: Tensor) -> Tensor:
        # As in DrAC's network, the skip path carries the rectified input.
        image = image.relu()
        branch: Tensor = self.branch(image)
        return image + branch


def resnet(channels: int) -> nn.Sequential:
    stages = nn.Sequential()
    for inputs, width in zip((channels, *STAGES[:-1]), STAGES, strict=True):
        stages.append(convolution(inputs, width)).append(nn.MaxPool2d(3, 2, 1))
        stages.append(ResidualBlock(width)).append(ResidualBlock(width))
    return stages


def shifted(image: Tensor, reach: int) -> Tensor:
    """Moves each of [N, H, W, C] at random, with its edge repeated."""
    count, height, width, _ = image.shape
    up_to = partial(torch.arange, device=image.device)
    moves = torch.randint(-reach, reach + 1, (2, count, 1), device=image.device)
    ys, xs = (up_to(height) + moves[0]).clamp(0, height - 1), (up_to(width) + moves[1]).clamp(0, width - 1)
    sources = (up_to(count)[:, None, None] * height + ys[:, :, None]) * width + xs[:, None]
    return image.flatten(0, 2).index_select(0, sources.flatten()).view(image.shape)


class Network(nn.Module):
    def __init__(self, cil: bool, dtype: torch.dtype) -> None:
        """`dtype` is that of the activations, and must agree with the caller's autocast."""
        super().__init__()
        self.dtype = dtype
        self.cil = ColorInvariantLayer() if cil else None
        self.stages = resnet(MIX if cil else 3)
        self.hidden = dense(STAGES[-1] * (SIDE >> len(STAGES)) ** 2, HIDDEN, math.sqrt(2))
        self.policy = dense(HIDDEN, ACTIONS, 0.01)
        self.value = dense(HIDDEN, 1, 1.0)
        for layer in self.stages.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, frames: Tensor, bases: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [N, ACTIONS] and values [N], in float32, for uint8 frames [N, H, W, 3]."""
        return self.heads(self.image(frames, bases))

    def image(self, frames: Tensor, bases: Tensor) -> Tensor:
        pixels = frames.to(self.dtype) / 255
        image: Tensor = pixels if self.cil is None else self.cil(pixels, bases)
        return image

    def heads(self, image: Tensor) -> tuple[Tensor, Tensor]:
        # Both permutations are free, because the memory stays channels-last.
        image = self.stages(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden = self.hidden(image.flatten(1).relu()).relu().float()
        with torch.autocast(image.device.type, enabled=False):
            return self.policy(hidden).log_softmax(1), self.value(hidden).squeeze(1)
