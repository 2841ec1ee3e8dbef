import numpy as np
import pytest
from gymnasium import spaces

from cil_rl.host.errors import Mistake
from cil_rl.host.images import Layout, choose_source, layout_of
from cil_rl.host.pixels import Quantizer


def box(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((5, 6), Layout(5, 6, 1, False)),
        ((3, 3, 3), Layout(3, 3, 3, False)),
        ((4, 4, 3), Layout(4, 4, 3, False)),
        ((3, 4, 4), Layout(4, 4, 3, True)),
        ((1, 5, 6), Layout(5, 6, 1, True)),
        ((5, 6, 2), None),
        ((0, 6, 3), None),
        ((2, 5, 6, 3), None),
        ((128,), None),
    ],
)
def test_a_shape_tells_the_layout(shape, layout):
    assert layout_of(shape) == layout


@pytest.mark.parametrize(
    ("space", "source"),
    [
        (box(5, 5, 3), "the observation"),
        (box(5, 5), "the observation"),
        (box(5, 5, dtype=np.float32), "render()"),
        (box(32, 32, dtype=np.float32), "the observation"),
        (spaces.Discrete(9), "render()"),
        (spaces.Tuple([box(32, 32, 3)]), "render()"),
        (spaces.Dict(image=box(7, 7, 3)), "render()"),
        (spaces.Dict(image=box(56, 56, 3), direction=spaces.Discrete(4)), "the observation's `image`"),
    ],
)
def test_auto_takes_only_what_looks_like_a_picture(space, source):
    assert str(choose_source(space, "auto")) == source


def test_a_named_key_may_be_small_but_must_be_an_image():
    space = spaces.Dict(codes=box(7, 7, 3), speed=box(2))
    assert choose_source(space, "codes").key == "codes"
    with pytest.raises(Mistake, match="is not an image"):
        choose_source(space, "speed")


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (None, [-0.2, 0.2, 1.0]),
        (None, [0, 51, 300]),
        (box(1, 3, dtype=np.float32), [0.0, 50.9, 255.0]),
        (spaces.Box(0, 10, (1, 3), np.int32), [0, 2, 10]),
    ],
)
def test_other_types_are_scaled_to_bytes(space, values):
    assert Quantizer(space, None, "the image").convert(np.array([values])).tolist() == [[0, 51, 255]]
