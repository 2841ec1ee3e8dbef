"""Replays a function as a CUDA graph."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Result = TypeVar("Result")

WARMUP_CALLS = 3


class Graphed(Generic[Result]):
    """Each call does the function's work once. It must read fixed tensors; the next call overwrites its result.

    The first calls run it on a side stream, so that compiling, tuning and lazy allocation are over before the capture.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self) -> Result:
        self._calls += 1
        if self._calls <= WARMUP_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                result = self._function()
            torch.cuda.synchronize()
            return result
        if self._calls == WARMUP_CALLS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self._function()
        self._graph.replay()
        return self._result
