"""Timing, and the search for a peer's best setting."""

import time
from collections.abc import Callable, Iterable

Work = Callable[[], object]

LEAST_SECONDS = 0.3


def mean_seconds(work: Work, least: float = 0) -> float:
    """Over one call, or as many as take `least` seconds."""
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < least:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


def least_seconds(work: Work) -> float:
    """Over at least two calls, since the first may still build kernels and take fresh memory."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < LEAST_SECONDS:
        times.append(mean_seconds(work))
    return min(times)


def best_size(sizes: Iterable[int], prepare: Callable[[int], Work]) -> int:
    """`prepare` must give the same amount of work for each size."""
    return min(sizes, key=lambda size: least_seconds(prepare(size)))
