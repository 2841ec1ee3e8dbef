"""CiL for any of the presets, in the fewest PyTorch operations that a CPU needs."""

import torch
from torch import Tensor, nn

import bases
from torch_ppo.bases import from_patches, to_patches
from torch_ppo.layer import SELU_SCALE, color_weights

from ..config import Config


def global_bases(observations: Tensor, patch: int, by_svd: bool) -> Tensor:
    """One for each single frame, damped and oriented: lava cannot be learned without."""
    count, _, side, _, _ = observations.shape
    pixels, across = observations.reshape(count, -1, 3).float(), side // patch
    sums = pixels.view(count, across, patch, across, patch, 3).sum((1, 3)).flatten(1, 2)
    rows = torch.cat([sums, pixels / 8], 1)
    if by_svd:
        _, singular, vectors = torch.svd(rows)
        energy = singular.square()
    else:
        energy, vectors = torch.linalg.eigh(rows.mT @ rows)
        energy, vectors = energy.flip(1).clamp_min(0), vectors.flip(2)
    signs = (pixels @ vectors).pow(3).sum(1).sign()
    damped: Tensor = vectors * (signs * energy / (energy + side**2 / 12))[:, None]
    return damped


def compute_bases(observations: Tensor, config: Config, by_svd: bool = False) -> Tensor:
    """uint8 [N, stack, H, W, 3] to [N, bases, d, d]. Those of a neighborhood skip the damping."""
    if config["cil.neighborhood"] == "global":
        return global_bases(observations, config["cil.patch"], by_svd)[:, None]
    assert (config["cil.patch"], config["cil.neighborhood"]) == (bases.PATCH, bases.NEIGHBORHOOD)
    vectors = bases.by_svd(observations) if by_svd else bases.by_eigh(observations)
    return torch.unflatten(vectors, 0, (len(observations), -1))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        identities, rotations, symmetrics = config["cil.channels"]
        assert identities == 1
        channels, self.frames = 1 + rotations + symmetrics, max(1, config["env.stack"] - 1)
        self.signed = config["cil.fold"] == "signed"
        self.angles = nn.Parameter(torch.rand(rotations, 3) - 0.5, requires_grad=rotations > 0)
        self.logits = nn.Parameter(torch.rand(symmetrics, 3, 3) - 0.5, requires_grad=symmetrics > 0)
        self.times = nn.Parameter(torch.rand(channels, self.frames, self.frames) - 0.5) if self.frames > 1 else None
        features = 3 * self.frames * channels
        self.mix = nn.Linear(features, config["cil.mix"]) if config["cil.mix"] else None
        self.width: int = config["cil.mix"] or features

    def mixers(self) -> Tensor:
        """[d * channels, d], with the scale of the pixels and of the SELU in them."""
        weights = SELU_SCALE / 255 * color_weights(self.angles, self.logits)
        if self.times is not None:
            weights = torch.einsum("cst,cij->csitj", self.times, weights).flatten(3).flatten(1, 2)
        return weights.transpose(0, 1).flatten(0, 1)

    def forward(self, observations: Tensor, bases: Tensor, mixers: Tensor) -> Tensor:
        """[N, stack, H, W, 3] in 0..255 to [N, H, W, width]."""
        image = observations[:, -self.frames :].permute(0, 2, 3, 1, 4).flatten(3)
        local = bases.shape[1] > 1
        pixels = (to_patches(image) if local else image.flatten(1, 2)).float()
        # All channels are folded into each basis first, so that the pixels go through a single product.
        features = pixels @ (mixers @ bases).view(*pixels.shape[:-2], image.shape[3], -1)
        if not self.signed:
            features = features.abs() if features.requires_grad else features.abs_()
        if self.mix is not None:
            features = self.mix(features).relu()
        return from_patches(features) if local else features.view(*image.shape[:3], -1)
