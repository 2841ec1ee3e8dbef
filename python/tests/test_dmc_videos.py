from itertools import islice

import numpy as np

from cil_rl.host.dmc_videos import find_videos


def generated(seed):
    return np.array(list(islice(find_videos("")(np.random.default_rng(seed), 48, 64), 4)))


def test_generated_backgrounds_are_seeded_and_move_smoothly():
    frames, other = generated(0), generated(1)
    assert frames.shape == (4, 48, 64, 3) and frames.dtype == np.uint8
    assert np.array_equal(frames, generated(0))
    change = np.abs(np.diff(frames.astype(int), axis=0)).mean()
    assert 1 < change < np.abs(frames.astype(int) - other).mean() / 4
