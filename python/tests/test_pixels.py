"""An image is read correctly, or rejected with the cause."""

import numpy as np
import pytest
from gymnasium import spaces

from cil_rl.host.errors import Mistake
from cil_rl.host.images import Camera, choose_source

FLOAT32_MAX = np.finfo(np.float32).max
FRAMES = np.random.default_rng(0).integers(256, size=(6, 20, 24, 3), dtype=np.uint8)


def read_observations(space, observations, image_range=None):
    """Returns the image of the last observation."""
    camera = Camera(None, choose_source(space, "auto"), image_range)
    image = camera.first_shot(observations[0])
    for observation in observations[1:]:
        camera.check_successor(observation, is_first=False)
        image = camera.shoot(observation)
    return image


def create_space(observation, low=0, high=255):
    return spaces.Box(low, high, observation.shape, observation.dtype)


@pytest.mark.parametrize("frames", [FRAMES, FRAMES[..., 0], FRAMES[..., :1]], ids=["rgb", "gray", "one channel"])
@pytest.mark.parametrize("depth", [2, 4])
def test_a_stack_gives_its_newest_frame(frames, depth):
    stacks = [frames[start : start + depth] for start in range(len(frames) - depth + 1)]
    assert np.array_equal(read_observations(create_space(stacks[0]), stacks), frames[-1])


def test_a_gray_stack_may_be_channels_last():
    stacks = [FRAMES[start : start + 4, :, :, 0].transpose(1, 2, 0) for start in range(3)]
    assert np.array_equal(read_observations(create_space(stacks[0]), stacks), FRAMES[-1, :, :, 0])


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("depth", [3, 4])
@pytest.mark.parametrize("padding", [0, 90])
def test_a_gray_stack_that_starts_flat_is_not_taken_for_color(axis, depth, padding):
    planes = [np.full((20, 24), level, np.uint8) for level in [padding] * (depth - 1) + [90]] + list(FRAMES[..., 0])
    stacks = [np.stack(planes[start : start + depth], axis) for start in range(len(planes) - depth + 1)]
    image = read_observations(create_space(stacks[0]), stacks)
    assert np.array_equal(image, np.stack([planes[-1]] * 3, axis))


@pytest.mark.parametrize("alpha", [[], [255]])
@pytest.mark.parametrize("level", [0, 255])
def test_a_color_image_that_starts_flat_is_not_taken_for_a_stack(alpha, level):
    frames = [np.full_like(FRAMES[0], level), FRAMES[0]]
    images = [np.dstack([frame, *(np.full((20, 24), value, np.uint8) for value in alpha)]) for frame in frames]
    assert np.array_equal(read_observations(create_space(images[0]), images), FRAMES[0])


def test_rgb_frames_may_be_concatenated_along_the_channels():
    frames = FRAMES.repeat(2, 1).repeat(2, 2)
    stacks = [np.concatenate(frames[start : start + 3], 2) for start in range(4)]
    assert np.array_equal(read_observations(create_space(stacks[0]), stacks), frames[-1])


def test_only_a_constant_fourth_channel_is_discarded():
    opaque = [np.dstack([frame, np.full((20, 24), 255, np.uint8)]) for frame in FRAMES]
    assert np.array_equal(read_observations(create_space(opaque[0]), opaque), FRAMES[-1])
    with_depth = [np.dstack([frame, frame[::-1, :, 0]]) for frame in FRAMES]
    for observations in (with_depth, opaque + with_depth):
        with pytest.raises(Mistake, match="ObservationWrapper"):
            read_observations(create_space(opaque[0]), observations)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 255, np.float32), (0, 1, np.float64), (-1, 1, np.float32), (0, 65535, np.uint16)]
)
def test_values_are_scaled_by_their_bounds(low, high, dtype):
    observation = (low + FRAMES[0].astype(float) * (high - low) / 255).astype(dtype)
    assert np.array_equal(read_observations(create_space(observation, low, high), [observation]), FRAMES[0])


def test_a_binary_mask_is_black_and_white():
    mask = FRAMES[0] % 2
    assert np.array_equal(read_observations(create_space(mask, 0, 1), [mask]), mask * 255)


@pytest.mark.parametrize(
    ("white", "low", "high", "message"),
    [
        (1, 0, 255, "range from 0 to 1, but its bounds are 0 to 255"),
        (1.5, 0, 255, "range from 0 to 1.5, but its bounds are 0 to 255"),
        (255, -1e6, 1e6, "range from 0 to 255, but its bounds are -1e.06 to 1e.06"),
        (255, 0, 1, "range from 0 to 255, but its bounds are 0 to 1"),
        (1, -FLOAT32_MAX, FLOAT32_MAX, "needs finite bounds"),
    ],
)
def test_values_that_contradict_their_bounds_need_a_range(white, low, high, message):
    observation = (FRAMES[0] / 255 * white).astype(np.float32)
    space = create_space(observation, low, high)
    with pytest.raises(Mistake, match=f"{message}.*env.image_range"):
        read_observations(space, [observation])
    assert np.array_equal(read_observations(space, [observation], [0, white]), FRAMES[0])
