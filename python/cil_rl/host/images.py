"""Finds an environment's image and delivers it as bytes. Channels and sizes are left to `frames`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .errors import Misbehavior, Mistake, did_you_mean
from .extra_axis import Reducer, find_stack_axis, select_reducer
from .factories import Env
from .pixels import BYTE, Image, Quantizer

CHANNELS = (1, 3, 4)
# Smaller arrays in a dict, such as MiniGrid's 7x7x3 codes, and small tables of floats are seldom pictures.
SMALLEST_LIKELY_SIDE = 16


@dataclass(frozen=True)
class Layout:
    height: int
    width: int
    channels: int
    channels_first: bool

    def __str__(self) -> str:
        colors = {1: "gray", 3: "RGB", 4: "RGBA"}[self.channels]
        return f"{self.height}x{self.width} {colors}{', channels first' if self.channels_first else ''}"


def layout_of(shape: tuple[int, ...]) -> Layout | None:
    if 0 in shape:
        return None
    match shape:
        case (height, width):
            return Layout(height, width, 1, False)
        # Where both ends could be channels, as in 3x4x4, three of them are likelier than one or four.
        case (3, height, width) if width != 3:
            return Layout(height, width, 3, True)
        case (height, width, channels) if channels in CHANNELS:
            return Layout(height, width, channels, False)
        case (channels, height, width) if channels in CHANNELS:
            return Layout(height, width, channels, True)
    return None


@dataclass(frozen=True)
class Source:
    """Where the image comes from: `render()` if there is no space, else the observation or its entry `key`."""

    space: spaces.Box | None = None
    key: str | None = None

    @property
    def rendered(self) -> bool:
        return self.space is None

    def __str__(self) -> str:
        if self.rendered:
            return "render()"
        return "the observation" if self.key is None else f"the observation's `{self.key}`"


def shortest_side(space: spaces.Space[Any]) -> int:
    """Zero unless the space has the shape of an image."""
    if not isinstance(space, spaces.Box):
        return 0
    stack_axis = find_stack_axis(space.shape)
    layout = layout_of(tuple(side for axis, side in enumerate(space.shape) if axis != stack_axis))
    return min(layout.height, layout.width) if layout else 0


def choose_source(space: spaces.Space[Any], wanted: str) -> Source:
    if wanted == "render":
        return Source()
    entries = space.spaces if isinstance(space, spaces.Dict) else {}
    if wanted == "auto":
        if isinstance(space, spaces.Box):
            is_table = len(space.shape) == 2 and space.dtype != BYTE
            return Source(space) if shortest_side(space) >= (SMALLEST_LIKELY_SIDE if is_table else 1) else Source()
        likely = [key for key, entry in entries.items() if shortest_side(entry) >= SMALLEST_LIKELY_SIDE]
        if not likely:
            return Source()
        if len(likely) > 1:
            raise Mistake(f"its observation has several images; set env.image to one of {likely}")
        wanted = likely[0]
    if wanted not in entries:
        raise Mistake(
            f"env.image is `{wanted}`, which is not a key of its observation space {space}"
            + did_you_mean(wanted, ["auto", "render", *map(str, entries)])
        )
    entry = entries[wanted]
    if not isinstance(entry, spaces.Box) or not shortest_side(entry):
        raise Mistake(f"env.image is `{wanted}`, but {entry} is not an image with 1, 3 or 4 channels")
    return Source(entry, wanted)


class Camera:
    shape: tuple[int, ...]
    layout: Layout

    def __init__(self, env: Env, source: Source, image_range: list[float] | None) -> None:
        self.env = env
        self.source = source
        self.quantizer = Quantizer(source.space, image_range, str(source))
        self.reducer: Reducer | None = None

    def __str__(self) -> str:
        return f"{self.source} ({self.layout}){self.reducer.description if self.reducer else ''}"

    def first_shot(self, observation: Any) -> Image:
        """Fixes the shape of all later ones."""
        try:
            image = self.fetch(observation)
        except NotImplementedError:
            image = np.asarray(None)
        self.shape = image.shape
        # The fourth channel of render() is alpha by definition.
        if not self.source.rendered and (reducer := select_reducer(image)):
            self.reducer = reducer
            reducer.check_successor(image, is_first=True)
            image = reducer.reduce(image)
        layout = layout_of(image.shape)
        if layout is None and self.source.rendered:
            raise Mistake(
                f"its render() gives no image, and its observation space is {self.env.observation_space}; return an "
                'RGB array from render() when render_mode is "rgb_array", or set env.image to the key of an image'
            )
        if layout is None:
            raise Mistake(f"{self.source} has the shape {image.shape}, but its space is {self.source.space}")
        self.layout = layout
        return self.quantizer.convert(image).copy()

    def shoot(self, observation: Any) -> Image:
        """The result may be the environment's own buffer."""
        image = self.fetch_checked(observation)
        return self.quantizer.convert(self.reducer.reduce(image) if self.reducer else image)

    def check_successor(self, observation: Any, is_first: bool) -> None:
        """Must see every observation, including those that an action repeat skips."""
        if self.reducer:
            self.reducer.check_successor(self.fetch_checked(observation), is_first)

    def has_observation_shape(self, observation: Any) -> bool:
        try:
            self.fetch_checked(observation)
        except Misbehavior:
            return False
        return True

    def fetch_checked(self, observation: Any) -> NDArray[Any]:
        image = self.fetch(observation)
        if image.shape != self.shape:
            raise Misbehavior(f"the shape of its frame, from {self.source}, changed from {self.shape} to {image.shape}")
        return image

    def fetch(self, observation: Any) -> NDArray[Any]:
        if self.source.rendered:
            return np.asarray(self.env.render())
        if self.source.key is None:
            return np.asarray(observation)
        try:
            return np.asarray(observation[self.source.key])
        except (LookupError, TypeError):
            raise Misbehavior(f"it returned an observation without the key `{self.source.key}`") from None
