import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from cil_rl.nn import CiL
from lava import BINARY, cil


def record(run, folder, video):
    cil("eval", str(run), "--episodes=2", f"--video={folder / video}", f"--record={folder / 'steps.npz'}")
    return np.load(folder / "steps.npz")["frames"][:, -1]


def test_a_gif_shows_the_frames_that_were_played(trained, tmp_path):
    played = record(trained("pairs"), tmp_path, "Run.GIF")
    with Image.open(tmp_path / "Run.GIF") as gif:
        shown = np.stack([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)])
    assert np.array_equal(shown, played.repeat(20, 1).repeat(20, 2))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_an_mp4_shows_them_too(trained, tmp_path):
    played = record(trained("odd"), tmp_path, "-a: b.mp4").repeat(20, 1).repeat(20, 2)
    command = ["ffmpeg", "-v", "error", "-i", tmp_path / "-a: b.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    shown = np.frombuffer(subprocess.check_output(command), np.uint8).reshape(played.shape)
    assert np.abs(shown - played.astype(int)).mean() < 5


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "must end in .gif"), ("a.mp4", "needs ffmpeg")])
def test_a_video_that_cannot_be_made_is_refused(trained, tmp_path, name, cause):
    done = subprocess.run(
        [BINARY, "eval", trained("lava"), "--video", tmp_path / name], env={"PATH": "/none"}, capture_output=True
    )
    assert done.returncode == 2 and cause in done.stderr.decode()


def test_inspect_shows_features_that_channel_swaps_leave_alone(trained, tmp_path):
    cil("inspect", str(trained("lava")), "-o", str(tmp_path / "sheet.png"))
    sheet = np.asarray(Image.open(tmp_path / "sheet.png")).astype(int)

    def tile(row, column):
        return sheet[24 + 146 * row :, 170 + 146 * column :][:140, :140]

    assert np.array_equal(tile(0, 1), tile(0, 0)[..., ::-1]) and not np.array_equal(tile(0, 1), tile(0, 0))
    assert tile(4, 0).std() > 10 and np.abs(tile(4, 1) - tile(4, 0)).max() <= 1


def test_inspect_names_the_axis_that_each_rotation_keeps(trained, tmp_path):
    lines = cil("inspect", str(trained("procgen")), "-o", str(tmp_path / "sheet.png")).splitlines()
    axes = torch.tensor([[float(word[1:]) for word in line.split()[-3:]] for line in lines])
    rotations = CiL.load(trained("procgen")).mixers()[1:11]
    assert torch.allclose((axes[:, None] @ rotations)[:, 0], axes, atol=0.02)
    assert torch.allclose(axes.norm(dim=1), torch.ones(10), atol=0.02)
