"""Checks that the peers do the work that we do, and the table's verdicts. Stable-Baselines3 is not needed."""

import math
from pathlib import Path

import numpy as np
import torch

from lava import cil
from torch_ppo.layer import ColorInvariantLayer
from torch_ppo.test_numerics import random_frames

from .config import PAPER_CIL, load
from .ours import record
from .peers.layer import Layer, compute_bases
from .peers.river import River
from .table import RATE, Result, Row


def test_the_lean_layer_matches_the_baseline() -> None:
    config, frames = load("procgen-ppo", PAPER_CIL), random_frames()
    lean, baseline, bases = Layer(config), ColorInvariantLayer(), compute_bases(frames[:, None], config)
    lean.load_state_dict(baseline.state_dict())
    expected = baseline(frames / 255, bases.unflatten(1, (8, 8)))
    assert torch.allclose(lean(frames[:, None], bases, lean.mixers()), expected, atol=1e-5)


def test_the_river_has_our_frames_and_bases(tmp_path: Path) -> None:
    config, path = load("lava-river", {}), tmp_path / "frames.npy"
    record("lava-river", path)
    frames, pictures = np.load(path), River(config).pictures
    assert all((pictures == frame).all((2, 3, 4)).any() for frame in frames)

    cil("bases", str(path), "-o", str(tmp_path / "bases.npy"), "--patch=7", "--neighborhood=global", "--signed")
    for by_svd in False, True:
        found = compute_bases(torch.from_numpy(frames)[:, None], config, by_svd)
        assert np.allclose(found, np.load(tmp_path / "bases.npy")[:, 0], atol=1e-3)


def test_verdicts_follow_the_median_in_the_right_direction() -> None:
    def cells(unit: str, ours: list[float], peer: list[float], **target: float) -> list[str]:
        return Result(Row("row", "work", unit, lambda _: 0, "peer", **target), ours, peer).cells()[1:]

    assert cells(RATE, [100, 300, 250], [100] * 3, ratio=2)[2:] == ["2.50x (1.00 to 3.00)", "2x", "met"]
    assert cells("s", [100, 300, 250], [100] * 3, ratio=2)[2:] == ["0.40x (0.33 to 1.00)", "2x", "missed"]
    assert cells("s", [9, math.inf, 12], [], limit=25) == ["12.0 s (9.00 to never)", "", "", "at most 25 s", "met"]
