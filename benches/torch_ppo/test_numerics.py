"""Checks the baseline's shortcuts against plain float64 definitions."""

import numpy as np
import torch

from .bases import compute_bases, eigenvectors
from .layer import SELU_SCALE, ColorInvariantLayer
from .network import shifted
from .returns import GAMMA, LAMBDA, SCALING_GAMMA, Returns, advantages


def random_frames() -> torch.Tensor:
    torch.manual_seed(0)
    return (torch.rand(2, 64, 64, 3) * torch.tensor([255, 120, 20])).byte()


def test_eigenvectors_diagonalize_even_with_ties() -> None:
    torch.manual_seed(0)
    spectra = torch.tensor([[1e11, 5, 1], [9, 8, 0], [7, 0, 0], [3, 3, 1], [2, 2, 2], [0, 0, 0]]).double().diag_embed()
    turns = torch.cat([torch.linalg.qr(torch.randn(50, 3, 3).double()).Q, torch.eye(3)[None]])[:, None]
    matrices = turns @ spectra @ turns.mT
    vectors = eigenvectors(matrices)
    assert (vectors @ vectors.mT - torch.eye(3)).abs().max() < 1e-12
    assert (vectors @ matrices @ vectors.mT - spectra).abs().max() < 1e-3


def test_bases_match_a_damped_svd() -> None:
    frames = random_frames()
    patches = frames[1].double().numpy().reshape(8, 8, 8, 8, 3).swapaxes(1, 2).reshape(8, 8, 64, 3)
    bases = compute_bases(frames)[1].double().numpy()
    for row, col in np.ndindex(8, 8):
        window = patches[max(row - 2, 0) : row + 3, max(col - 2, 0) : col + 3].reshape(-1, 64, 3)
        _, sigma, vectors = np.linalg.svd(np.concatenate([window.sum(0), patches[row, col] / 8]))
        expected = vectors.T * sigma**2 / (sigma**2 + len(window) * 64 / 12)
        signs = np.sign((expected * bases[row, col]).sum(0))
        assert np.abs(bases[row, col] - expected * signs).max() < 1e-3
    assert not compute_bases(torch.zeros_like(frames)).any()


def test_both_forms_of_the_layer_match_the_definition() -> None:
    frames = random_frames()
    layer, pixels, bases = ColorInvariantLayer(), frames / 255, compute_bases(frames)
    weights = layer.color_weights()
    assert torch.allclose(weights[:11] @ weights[:11].mT, torch.eye(3), atol=1e-6)
    per_pixel = bases.float().repeat_interleave(8, 1).repeat_interleave(8, 2)
    features = SELU_SCALE * torch.einsum("nyxi,cij,nyxjk->nyxck", pixels, weights, per_pixel).abs().flatten(3)
    for form in layer, torch.compile(layer.forward, backend="eager", fullgraph=True):
        assert torch.allclose(form(pixels, bases), layer.mix(features).relu(), atol=1e-5)


def test_advantages_are_discounted_sums_of_errors() -> None:
    rng = np.random.default_rng(0)
    rewards, ended, values = rng.random((9, 4)), rng.random((9, 4)) < 0.2, rng.random((10, 4))
    errors = rewards + GAMMA * values[1:] * ~ended - values[:-1]
    for start, found in enumerate(advantages(rewards, ended, values)):
        terms = [(GAMMA * LAMBDA) ** (t - start) * errors[t] * ~ended[start:t].any(0) for t in range(start, 9)]
        assert np.allclose(found, sum(terms))


def test_rewards_are_scaled_by_all_returns_so_far() -> None:
    rng = np.random.default_rng(0)
    rewards, ended, returns = rng.random((12, 8)), rng.random((12, 8)) < 0.2, Returns(8)
    scaled = np.concatenate([returns.scale(rewards[:5], ended[:5]), returns.scale(rewards[5:], ended[5:])])
    seen = []
    for now in range(12):
        seen.append(sum(SCALING_GAMMA ** (now - t) * rewards[t] * ~ended[t:now].any(0) for t in range(now + 1)))
        assert np.allclose(scaled[now], rewards[now] / np.std(seen), rtol=1e-3)


def test_a_shift_is_a_crop_of_the_image_with_its_edge_repeated() -> None:
    images = random_frames().float()
    padded = torch.nn.functional.pad(images.permute(0, 3, 1, 2), [3] * 4, "replicate").permute(0, 2, 3, 1)
    places = [
        [(y, x) for y, x in np.ndindex(7, 7) if moved.equal(whole[y : y + 64, x : x + 64])]
        for moved, whole in zip(shifted(images, 3), padded, strict=True)
    ]
    assert [len(found) for found in places] == [1, 1] and places[0] != places[1]
