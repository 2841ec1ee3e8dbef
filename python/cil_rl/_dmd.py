from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import check_range

Matrix = NDArray[np.float64]


def rdmd(
    older: ArrayLike,
    newer: ArrayLike,
    rank: int | None = None,
    graph: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Matrix:
    """The `[rank, rank]` operator that takes `older` to `newer`, in the leading singular vectors of `older`.

    Both are `[pixels, columns]`, with a column for each color of each frame. `graph` `[pixels, pixels]` breaks the
    symmetries among the pixels, and `times` `[columns, columns]` those among the frames.
    """
    older, newer = matrix("older", older), matrix("newer", newer)
    if rank is not None:
        check_range("rank", rank, older.shape[1])
    graph = None if graph is None else matrix("graph", graph)
    return _native.rdmd(older, newer, rank, graph, None if times is None else matrix("times", times))


def graph_matrix(side: int, weights: Sequence[float]) -> Matrix:
    """A `graph` for a square patch: `weights[k]` joins the pixels that are the k-th least distance apart, from 0."""
    check_range("side", side, _native.MAX_PATCH)
    return _native.graph_matrix(side, weights)


def matrix(name: str, values: ArrayLike) -> Matrix:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim != 2:
        error = ValueError if array.dtype.kind in "biuf" else TypeError
        raise error(f"expected {name} as a matrix of real numbers, and got {array.dtype} of shape {list(array.shape)}")
    return np.require(array, np.float64, "A")
