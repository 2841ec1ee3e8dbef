"""The robust layer and the paper's color-invariant layer, for your own PyTorch model."""

import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import _native
from ._arrays import check_frames, check_range
from ._bases import Neighborhood, bases

__all__ = ["CiL", "RobustLayer"]


class RobustLayer(nn.Module):
    """`cil.channels = "robust"`: from uint8 `[B, stack, H, W, 3]` to features `[B, out_channels, H, W]`.

    It has no weights. The features are computed on the CPU, and returned on the device of the frames. The last three
    channels are raw color, so train with color augmentation, or leave them out.
    """

    def __init__(self, stack: int = 1) -> None:
        super().__init__()
        check_range("stack", stack, _native.MAX_STACK)
        self.stack = stack
        self.out_channels = _native.count_robust_channels(stack)

    def forward(self, frames: Tensor) -> Tensor:
        batch, _, height, width, _ = validate_frames(frames, self.stack).shape
        for side in (height, width):
            check_range("each side of a frame", side, _native.MAX_SIDE)
        array = frames.cpu().contiguous().numpy().reshape(-1)
        features = torch.from_numpy(_native.compute_robust_features(array, (height, width), self.stack))
        return features.view(batch, height, width, self.out_channels).permute(0, 3, 1, 2).to(frames.device)


class CiL(nn.Module):
    """From uint8 `[B, stack, H, W, 3]` to features `[B, out_channels, H, W]`.

    The arguments are the `cil.` keys of a run and its `env.stack`. `signed` is `cil.fold = "signed"`, and
    `identity` is `cil.basis = "identity"`.
    """

    def __init__(
        self,
        channels: Sequence[int] = (1, 10, 10),
        patch: int = 8,
        neighborhood: Neighborhood = 5,
        stack: int = 1,
        signed: bool = False,
        mix: int = 16,
        identity: bool = False,
        standardize: bool = False,
    ) -> None:
        super().__init__()
        check_range("stack", stack, _native.MAX_STACK)
        check_range("patch", patch, _native.MAX_PATCH)
        # Refuses a neighborhood that has no bases.
        _native.Kernel((patch, patch), stack, patch, str(neighborhood), signed)
        if len(channels) != 3 or min(channels) < 0 or sum(channels) == 0:
            raise ValueError(f"channels must count those of categories I, II and III, not all 0, and is {channels}")
        self.patch, self.neighborhood, self.stack, self.signed = patch, neighborhood, stack, signed
        self.identity, self.standardize = identity, standardize
        self.identities, rotations, symmetrics = channels
        self.inputs = max(1, stack - 1)
        features = sum(channels) * 3 * self.inputs
        self.out_channels = mix or features
        self.angles = uniform(rotations, 3)
        self.logits = uniform(symmetrics, 3, 3)
        self.times = uniform(sum(channels), self.inputs, self.inputs) if self.inputs > 1 else None
        self.mix = nn.Linear(features, mix) if mix else None
        if self.mix:
            nn.init.xavier_uniform_(self.mix.weight)
            nn.init.zeros_(self.mix.bias)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "CiL":
        """The trained layer of a snapshot, or of a run folder's final policy."""
        policy = _native.Policy(path, 0)
        arguments = policy.layer()
        if not any(arguments["channels"]):
            raise ValueError(f"{path} is a plain CNN, without the layer")
        layer = cls(**arguments)
        saved = {name: torch.from_numpy(values).view(shape) for name, (shape, values) in policy.tensors().items()}
        # A category without channels has no tensor in the file.
        layer.load_state_dict({name: saved.get(f"cil.{name}", own) for name, own in layer.state_dict().items()})
        return layer

    def bases(self, frames: Tensor) -> Tensor:
        """`[B, rows, cols, d, d]`, computed on the CPU. They never change, so keep them beside their frames."""
        array = validate_frames(frames, self.stack).cpu().numpy()
        found = torch.from_numpy(bases(array, self.patch, self.neighborhood, self.stack, self.signed))
        return (torch.eye(found.shape[-1]).expand_as(found) if self.identity else found).to(frames.device)

    def mixers(self) -> Tensor:
        """Each channel's matrix, `[C, d, d]`."""
        about_z, about_y, about_x = (math.pi * self.angles.tanh()).unbind(1)
        rotations = turn(about_z + math.pi, 0, 1) @ turn(about_y / 2, 2, 0) @ turn(about_x + math.pi, 1, 2)
        rows = self.logits.softmax(-1)
        colors = torch.cat(
            [torch.eye(3).to(rows).expand(self.identities, 3, 3), rotations.to(rows), (rows + rows.mT) / 2]
        )
        if self.times is None:
            return colors
        return torch.einsum("cst,cij->csitj", self.times, colors).flatten(3, 4).flatten(1, 2)

    def forward(self, frames: Tensor, bases: Tensor | None = None) -> Tensor:
        mixers = self.mixers() * (_native.SELU_SCALE / 255)
        bases = (self.bases(frames) if bases is None else bases).to(mixers)
        batch, _, height, width, _ = validate_frames(frames, self.stack).shape
        rows, cols = bases.shape[1:3]
        tall, wide = (height, width) if self.neighborhood == "global" else (self.patch, self.patch)
        pixels = frames[:, -self.inputs :].permute(0, 2, 3, 1, 4).flatten(3).to(mixers)
        pixels = nn.functional.pad(pixels, (0, 0, 0, cols * wide - width, 0, rows * tall - height))
        patches = pixels.reshape(batch, rows, tall, cols, wide, 3 * self.inputs).transpose(2, 3).flatten(3, 4)
        features = patches @ torch.einsum("cij,brsjk->brsick", mixers, bases).flatten(4)
        features = features if self.signed else features.abs()
        features = self.mix(features).relu() if self.mix else features
        image = torch.unflatten(features, 3, (tall, wide)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        planes = image[:, :height, :width].permute(0, 3, 1, 2)
        if not self.standardize:
            return planes
        return _native.STANDARD_DEVIATION * nn.functional.layer_norm(
            planes, (height, width), eps=_native.VARIANCE_FLOOR
        )


def validate_frames(frames: Tensor, stack: int) -> Tensor:
    if not isinstance(frames, Tensor):
        raise TypeError(f"expected a uint8 tensor of frames, and got {type(frames).__name__}")
    check_frames(str(frames.dtype).removeprefix("torch."), frames.shape, ("B", stack, "H", "W", 3))
    return frames


def uniform(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.rand(shape) - 0.5)


def turn(angles: Tensor, start: int, end: int) -> Tensor:
    """`[C, 3, 3]`: rotations in the plane of two colors."""
    matrices = torch.eye(3).to(angles).repeat(len(angles), 1, 1)
    matrices[:, start, start] = matrices[:, end, end] = angles.cos()
    matrices[:, start, end], matrices[:, end, start] = -angles.sin(), angles.sin()
    return matrices
