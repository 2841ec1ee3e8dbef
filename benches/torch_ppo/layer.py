"""The color-invariant layer with channels [1, 10, 10], the absolute fold, and a mix to 16 features."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .bases import from_patches, to_patches

ROTATIONS = 10
SYMMETRICS = 10
FEATURES = 3 * (1 + ROTATIONS + SYMMETRICS)
MIX = 16
SELU_SCALE = 1.0507009873554805
# Tensor cores want multiples of eight.
COLOR_PADDING = -3 % 8
FEATURE_PADDING = -FEATURES % 8


def rotations(raw: Tensor) -> Tensor:
    """Z-Y-X rotations [N, 3, 3] from free parameters [N, 3]."""
    yaw, pitch, roll = raw.tanh().unbind(1)
    angles = math.pi * torch.stack([1 + yaw, pitch / 2, 1 + roll])
    (cy, cp, cr), (sy, sp, sr) = angles.cos().unbind(), angles.sin().unbind()
    first = [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr]
    second = [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr]
    return torch.stack([*first, *second, -sp, cp * sr, cp * cr], 1).reshape(-1, 3, 3)


def color_weights(angles: Tensor, logits: Tensor) -> Tensor:
    """[channels, 3, 3]: the identity, then the rotations, then the symmetric matrices."""
    soft = logits.softmax(-1)
    return torch.cat([torch.eye(3, device=soft.device)[None], rotations(angles), (soft + soft.mT) / 2])


class ColorInvariantLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.angles = nn.Parameter(torch.rand(ROTATIONS, 3) - 0.5)
        self.logits = nn.Parameter(torch.rand(SYMMETRICS, 3, 3) - 0.5)
        self.mix = nn.Linear(FEATURES, MIX)

    def color_weights(self) -> Tensor:
        return color_weights(self.angles, self.logits)

    def forward(self, pixels: Tensor, bases: Tensor) -> Tensor:
        """Pixels [N, H, W, 3] in 0..1 to features [N, H, W, MIX]."""
        weights = SELU_SCALE * self.color_weights()
        eye = torch.eye(3, device=weights.device)
        # Laid out as [j, k, i, channel, k], so that one product folds all channels into every patch's basis.
        folding = (weights.permute(2, 1, 0)[:, None, :, :, None] * eye[:, None, None, :]).reshape(9, 3, FEATURES)
        patches = to_patches(pixels)
        # The compiler fuses three multiply-adds with the absolute value; without it a batched product is faster.
        fused = torch.compiler.is_compiling()
        color_padding = 0 if fused else COLOR_PADDING
        folding = functional.pad(folding, (0, FEATURE_PADDING, 0, color_padding))
        folded = torch.unflatten(bases.flatten(3).to(pixels.dtype) @ folding.flatten(1), 3, folding.shape[1:])
        if fused:
            red, green, blue = (patches[..., color, None] * folded[..., color, None, :] for color in range(3))
            features = red + green + blue
        else:
            features = functional.pad(patches, (0, color_padding)) @ folded
        mixed = functional.linear(features.abs(), functional.pad(self.mix.weight, (0, FEATURE_PADDING)), self.mix.bias)
        return from_patches(mixed.relu())
