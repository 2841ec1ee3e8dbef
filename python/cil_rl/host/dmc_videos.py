"""The video variants' backgrounds: an endless series of frames for each episode."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .errors import Mistake
from .pixels import Image

Videos = Callable[[np.random.Generator, int, int], Iterator[Image]]
SUFFIXES = (".avi", ".gif", ".mkv", ".mov", ".mp4", ".webm")


def find_videos(folder: str) -> Videos:
    if not folder:
        return drifting_clouds
    files = sorted(path for path in Path(folder).glob("*") if path.suffix.lower() in SUFFIXES)
    if not files:
        raise Mistake(f"env.videos is `{folder}`, which is not a folder with videos ({', '.join(SUFFIXES)})")
    return functools.partial(play_one, files)


def play_one(files: list[Path], rng: np.random.Generator, height: int, width: int) -> Iterator[Image]:
    path = files[rng.integers(len(files))]
    # The frames that have been shown are kept, so a short video is decoded once.
    return itertools.cycle(decode(path, height, width))


def decode(path: Path, height: int, width: int) -> Iterator[Image]:
    # Loading FFmpeg is slow, and most runs need none.
    import av

    # Looked up now, because an unfinished video is closed after Python has cleared its modules.
    failures = (av.FFmpegError, OSError)
    frame = None
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            for stream in container.streams.video[:1]:
                stream.thread_count = 1
                for frame in container.decode(stream):
                    yield frame.to_ndarray(height=height, width=width, format="rgb24", interpolation="AREA", threads=1)
    except failures as error:
        raise Mistake(f"cannot play {path}: {error}") from None
    if frame is None:
        raise Mistake(f"cannot play {path}: it has no pictures")


def drifting_clouds(rng: np.random.Generator, height: int, width: int) -> Iterator[Image]:
    """Two layers of colored noise that slide over each other."""
    layers = [cloud(rng, 2 * height, 2 * width) for _ in range(2)]
    velocities = rng.uniform(-0.02, 0.02, (2, 2)) * (height, width)
    tint = rng.uniform(64, 192, 3)

    def frame(time: int) -> Image:
        shifts = np.rint(velocities * time).astype(int)
        windows = (np.roll(layer, shift, (0, 1))[:height, :width] for layer, shift in zip(layers, shifts, strict=True))
        image: Image = sum(windows, tint).clip(0, 255).astype(np.uint8)
        return image

    return map(frame, itertools.count())


def cloud(rng: np.random.Generator, height: int, width: int) -> Any:
    """Noise that wraps around, with more power at low frequencies as in natural scenes."""
    frequency = np.hypot(np.fft.fftfreq(height, 1 / height)[:, None], np.fft.rfftfreq(width, 1 / width))
    spectrum = np.fft.rfft2(rng.normal(size=(3, height, width))) / (2 + frequency) ** 2
    noise = np.fft.irfft2(spectrum, (height, width)).transpose(1, 2, 0)
    return np.ascontiguousarray(noise * (40 / noise.std()), np.float32)
