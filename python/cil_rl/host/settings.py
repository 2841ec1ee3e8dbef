"""What `cil` asks the child for."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    # "gym" or "dmc", and the rest of `env.name`.
    family: str
    name: str
    kwargs: dict[str, Any]
    image: str
    # The values of black and white, or None for the bounds of the image's space.
    image_range: list[float] | None
    repeat: int
    # One per environment. With none, the child only checks that the environment can be found.
    seeds: list[int]
    # The `env_index` of the first environment.
    first_index: int
    # How often a busy child shows that it is getting somewhere.
    beat_seconds: float
    # Of a frame.
    height: int
    width: int
    # DeepMind Control: the folder of its packages, and the variant with its videos.
    packages: str
    variant: str
    videos: str
