"""Each patch's color basis, in tensor operations that never wait for the host."""

import torch
from torch import Tensor
from torch.nn import functional

PATCH = 8
NEIGHBORHOOD = 5


def to_patches(frames: Tensor) -> Tensor:
    """[N, H, W, C] to [N, rows, cols, PATCH², C]."""
    count, height, _, channels = frames.shape
    return frames.reshape(count, height // PATCH, PATCH, -1, PATCH, channels).transpose(2, 3).flatten(3, 4)


def from_patches(patches: Tensor) -> Tensor:
    return torch.unflatten(patches, 3, (PATCH, PATCH)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left[..., :, None] * right[..., None, :]


def _bilinear(left: Tensor, matrix: Tensor, right: Tensor) -> Tensor:
    return (_outer(left, right) * matrix).sum((-2, -1))[..., None]


def _cofactors(matrix: Tensor) -> Tensor:
    return torch.cross(matrix.roll(-1, -2), matrix.roll(1, -2), dim=-1)


def eigenvectors(matrix: Tensor) -> Tensor:
    """Of symmetric [..., 3, 3], as rows by falling eigenvalue.

    `torch.linalg.eigh` synchronizes, so no CUDA graph can hold it. This closed form finds the eigenvalue that is
    farthest from the others, whose vector is well conditioned, and then turns the plane across that vector.
    """
    eye = torch.eye(3, dtype=matrix.dtype, device=matrix.device)
    centered = matrix - (matrix * eye).sum((-2, -1), keepdim=True) / 3 * eye
    scaled = centered / (centered.square().sum((-2, -1), keepdim=True) / 6).sqrt().clamp_min(1e-9)
    half_determinant = (scaled * _cofactors(scaled)).sum((-2, -1), keepdim=True) / 6
    largest_is_apart = half_determinant >= 0
    distance = 2 * (half_determinant.abs().clamp_max(1).acos() / 3).cos()
    # Every row of these cofactors is a multiple of the wanted vector, and the longest is the most accurate.
    multiples = _cofactors(scaled - torch.where(largest_is_apart, distance, -distance) * eye)
    lengths = multiples.square().sum(-1, keepdim=True)
    longest = lengths.argmax(-2, keepdim=True)
    apart = (multiples.take_along_dim(longest, -2) / lengths.amax(-2, keepdim=True).sqrt()).squeeze(-2)

    # The reflection between that vector and the last axis takes the other two axes into the plane.
    normal = apart + torch.where(apart[..., 2:] >= 0, eye[2], -eye[2])
    u, v, _ = (eye - _outer(normal, normal) / normal[..., 2:, None].abs()).unbind(-2)
    angle = torch.atan2(2 * _bilinear(u, scaled, v), _bilinear(u, scaled, u) - _bilinear(v, scaled, v)) / 2
    major, minor = angle.cos() * u + angle.sin() * v, angle.cos() * v - angle.sin() * u
    return torch.where(largest_is_apart, torch.stack([apart, major, minor], -2), torch.stack([major, minor, apart], -2))


def _neighborhood_sums(grid: Tensor) -> Tensor:
    """Over the rows and columns of [N, rows, cols, C]."""
    sums = functional.avg_pool2d(grid.permute(0, 3, 1, 2), NEIGHBORHOOD, 1, NEIGHBORHOOD // 2, divisor_override=1)
    return sums.permute(0, 2, 3, 1)


def compute_bases(frames: Tensor) -> Tensor:
    """uint8 [N, H, W, 3] to damped bases in float16, [N, rows, cols, 3, 3], with the vectors as columns."""
    patches = to_patches(frames).float()
    sums = _neighborhood_sums(patches.flatten(3)).reshape_as(patches)
    neighbors = _neighborhood_sums(torch.ones_like(patches[:1, :, :, 0, :1]))
    # float32 would lose the small eigenvalues.
    rows = torch.cat([sums, patches / 8], 3).double()
    gram = _outer(rows, rows).sum(3)
    vectors = eigenvectors(gram)
    energy = _bilinear(vectors, gram[..., None, :, :], vectors)
    damping = energy / (energy + neighbors[..., None] * (PATCH**2 / 12))
    return (vectors * damping).transpose(-2, -1).float().half().contiguous()
