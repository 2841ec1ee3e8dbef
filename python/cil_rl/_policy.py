import os
import secrets
from contextlib import nullcontext
from typing import Any

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import checked_frames
from ._stack import FrameStack


class Policy:
    """A trained agent, on the CPU. It uses as many threads as `torch.set_num_threads` allows, without the GIL."""

    def __init__(self, file: bytes | str | os.PathLike[str], seed: int | None = None) -> None:
        """As `load`, or from a snapshot's contents."""
        # libtorch decides at its first use whether it has CUDA, which only this import loads.
        import torch

        with torch.inference_mode(False):
            self._native = native = _native.Policy(file, secrets.randbits(64) if seed is None else seed % 2**64)
        #: The environment that it was trained on, and the agent steps that it was trained for.
        self.env, self.step = native.env(), native.step()
        #: In training, each action was taken for this many steps of the environment. Do the same.
        self.repeat = native.repeat()
        #: The run's config, as TOML.
        self.config = native.config()
        #: `(N, H, W, 3)`
        self.observation_shape = tuple(native.observation_shape())
        #: The number of discrete actions, or of values in a continuous one, and which of the two.
        self.actions, self.continuous = native.actions()

    @classmethod
    def load(cls, path: str | os.PathLike[str], seed: int | None = None) -> "Policy":
        """From a snapshot, or a run folder for its final policy. `seed` fixes the actions that it draws."""
        return cls(os.fspath(path), seed)

    def act(self, frames: ArrayLike, greedy: bool = False) -> NDArray[Any]:
        """Takes uint8 `[B, N, H, W, 3]`, with the oldest frame of a stack first.

        Discrete actions are int64 `[B]`, drawn from the policy unless `greedy`. Continuous ones are float32
        `[B, actions]`: the mean, within the environment's bounds.
        """
        import torch

        array = checked_frames(frames, ("B", *self.observation_shape))
        with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
            actions = self._native.act(array.reshape(-1), greedy)
        return actions.reshape(-1, self.actions) if self.continuous else actions

    def frame_stack(self) -> FrameStack:
        """Makes this policy's observations from an environment's images, of any size."""
        depth, height, width, _ = self.observation_shape
        return FrameStack(depth, (height, width))

    def __reduce__(self) -> tuple[type["Policy"], tuple[bytes]]:
        """A copy, such as another process gets, draws its own actions."""
        return type(self), (self._native.to_bytes(),)

    def __repr__(self) -> str:
        return f"<cil_rl.Policy for {self.env} at step {self.step}>"
