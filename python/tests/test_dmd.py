import numpy as np
import pytest

from cil_rl import graph_matrix, rdmd


@pytest.mark.parametrize("seed", range(10))
def test_the_operator_is_the_one_from_lapacks_svd(seed):
    rng = np.random.default_rng(seed)
    older, newer = rng.integers(256, size=(2, 6, 16), dtype=np.uint8).transpose(0, 2, 1)
    graph, times, rank = graph_matrix(4, rng.normal(size=5).tolist()), rng.normal(size=(6, 6)), 1 + seed % 6
    u, sigmas, vt = np.linalg.svd(older.astype(float))
    for moved, options in (newer, {}), (graph @ newer @ times, {"graph": graph, "times": times}):
        expected = u[:, :rank].T @ moved @ vt[:rank].T / sigmas[:rank]
        signs = np.sign([1, *expected[0, 1:]])
        assert np.allclose(rdmd(older, newer, rank, **options), expected * np.outer(signs, signs))


def test_a_graph_joins_pixels_by_their_distance():
    assert graph_matrix(3, [5, 2, 1])[4].reshape(3, 3).tolist() == [[1, 2, 1], [2, 5, 2], [1, 2, 1]]
    assert graph_matrix(3, [5, 2, 1])[0, 2] == 0


def test_bad_matrices_are_refused_by_name():
    good = np.ones((4, 3))
    for arguments, cause in [
        ((good, good.T), "newer must be 4 x 3"),
        ((good, good, 4), "rank must be 1 to 3"),
        ((good * np.nan, good), "older has an entry that is not finite"),
        ((good, good, None, good), "graph must be 4 x 4"),
        ((good[0], good), "older as a matrix"),
        ((np.ones((2, 300)),) * 2, "1 to 256 columns"),
    ]:
        with pytest.raises(ValueError, match=cause):
            rdmd(*arguments)
