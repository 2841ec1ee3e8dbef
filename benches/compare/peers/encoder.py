"""A preset's encoder: CiL if it has one, and the convolutions."""

import torch
from torch import Tensor, nn

from torch_ppo.network import resnet, shifted

from ..config import Config
from .layer import Layer, compute_bases

SMALL_WIDTH = 16
# Before the mix a Procgen frame's features take 1 MB, so only a few frames stay in the cache.
MIXED_FRAMES = 4


def trunk(config: Config, channels: int) -> nn.Sequential:
    if config["net.encoder"] == "resnet":
        return resnet(channels).append(nn.ReLU(inplace=True))
    small = config["net.encoder"] == "small"
    width, strides, padding = (SMALL_WIDTH, [1, 2], 1) if small else (config["net.filters"], config["net.strides"], 0)
    layers = nn.Sequential()
    for stride in strides:
        layers.append(nn.Conv2d(channels, width, 3, stride, padding)).append(nn.ReLU(inplace=True))
        channels = width
    return layers


class Encoder(nn.Module):
    """Tuned, it is channels-last and is given its bases. Stock, it is channels-first and takes an SVD in each pass."""

    def __init__(self, config: Config, side: int, tuned: bool) -> None:
        super().__init__()
        self.config, self.tuned = config, tuned
        self.cil = Layer(config) if any(config["cil.channels"]) else None
        channels = self.cil.width if self.cil else 3
        self.trunk = trunk(config, channels)
        if tuned:
            self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.reach = int(config["algo.shift"] * side) if config["algo.name"] == "sac" else 0
        self.width: int = self.trunk(torch.zeros(1, channels, side, side)).numel()

    def forward(self, observations: Tensor, bases: Tensor | None = None) -> Tensor:
        """[N, stack, H, W, 3] in 0..255 to [N, width]."""
        if self.cil is None:
            image = observations[:, 0] / 255
        else:
            bases = compute_bases(observations, self.config, by_svd=True) if bases is None else bases
            mixers, size = self.cil.mixers(), MIXED_FRAMES if self.tuned and self.cil.mix else len(observations)
            parts = [self.cil(*part, mixers) for part in zip(observations.split(size), bases.split(size), strict=True)]
            image = torch.cat(parts) if len(parts) > 1 else parts[0]
        if self.reach:
            image = shifted(image, self.reach)
        image = image.permute(0, 3, 1, 2)
        features: Tensor = self.trunk(image).permute(0, 2, 3, 1) if self.tuned else self.trunk(image.contiguous())
        return features.flatten(1)
