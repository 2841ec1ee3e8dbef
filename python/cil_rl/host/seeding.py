"""Seeds the generators that an environment may use, and detects an environment that ignores its seed."""

import itertools
import random
import sys
import zlib
from typing import Any

import gymnasium
import numpy as np

from .pixels import Image

COMPARED_EPISODES = 24
# A fixed initial state is not a fault, so the compared first frames must vary this often.
MIN_CHANGES = 6


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def derive_seeds(seed: int, count: int) -> list[int]:
    """Generators with equal seeds would produce equal streams."""
    return [int(derived) for derived in np.random.SeedSequence(seed, spawn_key=[0]).generate_state(count)]


def seed_spaces(env: gymnasium.Env[Any, Any], seed: int) -> None:
    """Seeds the spaces of `env`, and those below its wrappers."""
    names = ("action_space", "observation_space")
    spaces = [getattr(owner, name, None) for owner in (env.unwrapped, env) for name in names]
    for space, derived in zip(spaces, derive_seeds(seed, len(spaces)), strict=True):
        if isinstance(space, gymnasium.Space):
            space.seed(derived)


class SeedMonitor:
    """Compares the first frames of the first episodes across the instances of one group."""

    def __init__(self, env_name: str, instance_count: int) -> None:
        self.env_name = env_name
        self.checksums: list[list[int]] = [[] for _ in range(instance_count)]

    def record_first_frame(self, index: int, frame: Image) -> None:
        checksums = self.checksums[index]
        if len(checksums) == COMPARED_EPISODES or len(self.checksums) == 1:
            return
        checksums.append(zlib.crc32(frame.tobytes()))
        if len(checksums) < COMPARED_EPISODES or any(other != checksums for other in self.checksums):
            return
        if sum(earlier != later for earlier, later in itertools.pairwise(checksums)) >= MIN_CHANGES:
            print(
                f"warning: the instances of {self.env_name} are identical: with different seeds, they all started "
                f"the same {COMPARED_EPISODES} episodes. Draw random numbers from self.np_random, after "
                "super().reset(seed=seed), or training and evaluation will repeat the same episodes",
                file=sys.stderr,
            )
