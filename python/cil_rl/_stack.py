import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Bytes, check_range, checked_frames


class FrameStack:
    """Turns the images of some environments into observations, as training does.

    An episode's first frame stands in for those before it. With `size`, images are resized to that height and width.
    """

    def __init__(self, depth: int, size: tuple[int, int] | None = None) -> None:
        check_range("depth", depth, _native.MAX_STACK)
        if size is not None and np.shape(size) != (2,):
            raise ValueError(f"size must be a height and a width, not {size}")
        self.depth, self.size = depth, size
        self.reset()

    def reset(self) -> None:
        """The next images start episodes, of any number of environments."""
        self._stacks: _native.Stacks | None = None
        self._shape: tuple[int, ...] = ()

    def push(self, images: ArrayLike, starts: ArrayLike = False) -> Bytes:
        """Takes a gray, RGB or RGBA image `[B, H, W, C]` from each environment, and returns `[B, depth, H, W, 3]`.

        `starts` says, for each environment or for all, whether its image is the first of an episode.
        """
        count, height, width = self._shape[:3] or ("B", "H", "W")
        array = checked_frames(images, *[(count, height, width, channels) for channels in (3, 1, 4)])
        found, size = array.shape[1:3], self.size or array.shape[1:3]
        firsts = np.asarray(starts, bool)
        if firsts.shape not in [(), (len(array),)]:
            raise ValueError(
                f"expected one start, or one for each of {len(array)} images, and got {list(firsts.shape)}"
            )
        if self._stacks is None:
            check_range("the number of images", len(array), 1 << 20)
            for side in (*found, *size):
                check_range("each side of an image", side, _native.MAX_SIDE)
            self._stacks, self._shape, firsts = (
                _native.Stacks(len(array), self.depth, size),
                array.shape,
                np.array(True),
            )
        stacks = self._stacks.push(array.reshape(-1), found, np.broadcast_to(firsts, len(array)).tolist())
        return stacks.reshape(len(array), self.depth, *size, 3)
