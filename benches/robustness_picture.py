"""Draws the README's picture from the directory of the study `robustness`."""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lava import cil
from robustness_table import BASELINE, Run, load_runs

TASKS = ["Doom DefendLine", "LavaGap"]
TESTS = ["unchanged", "channel_order=bgr", "hue=0.9", "hue=1.8", "contrast=0.6", "gamma=1.5"]
BAR_COLORS = {"default": "#1b7f5c", BASELINE: "#b0413e"}
FRAME_SIZE = (160, 120)
LABEL_WIDTH = 130
LINE_HEIGHT = 22
GAP = 12
FONT = ImageFont.load_default(15)


def record_frame(run: Run, test: str) -> Image.Image:
    """The first frame that the policy sees under `test`, enlarged."""
    settings = [] if test == "unchanged" else [f"--set=env.{test}"]
    with tempfile.TemporaryDirectory() as directory:
        cil("eval", str(run.directory), "--episodes=1", f"--record={directory}/steps.npz", *settings)
        frame = Image.fromarray(np.load(f"{directory}/steps.npz")["frames"][0, -1])
    scale = FRAME_SIZE[1] // frame.height
    return frame.resize((frame.width * scale, frame.height * scale), Image.Resampling.NEAREST)


def draw_task(picture: Image.Image, top: int, task: str, cells: dict[tuple[str, str], list[Run]]) -> None:
    """A row of frames, each above a bar per variant: the mean return over seeds, from that of a random policy."""
    draw = ImageDraw.Draw(picture)
    returns = {
        variant: {test: mean(run.returns[test] for run in cells[task, variant]) for test in TESTS}
        for variant in BAR_COLORS
    }
    zero = mean(run.random_return for run in cells[task, BASELINE])
    full_scale = max(max(by_test.values()) for by_test in returns.values()) - zero
    draw.text((GAP, top + FRAME_SIZE[1] // 2), task.replace(" ", "\n"), "black", FONT, "lm")
    for column, test in enumerate(TESTS):
        left = LABEL_WIDTH + column * (FRAME_SIZE[0] + GAP)
        picture.paste(record_frame(cells[task, "default"][0], test), (left, top))
        for row, (variant, color) in enumerate(BAR_COLORS.items()):
            middle = top + FRAME_SIZE[1] + (row + 0.7) * LINE_HEIGHT
            width = max(1, (returns[variant][test] - zero) / full_scale * FRAME_SIZE[1])
            draw.rectangle((left, middle - 7, left + width, middle + 7), color)
            draw.text((left + width + 4, middle), f"{returns[variant][test]:.2f}", color, FONT, "lm")
            if column == 0:
                draw.text((GAP, middle), variant, color, FONT, "lm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    task_height = FRAME_SIZE[1] + 3 * LINE_HEIGHT
    size = (LABEL_WIDTH + len(TESTS) * (FRAME_SIZE[0] + GAP), GAP + LINE_HEIGHT + len(TASKS) * task_height)
    picture = Image.new("RGB", size, "white")
    for column, test in enumerate(TESTS):
        ImageDraw.Draw(picture).text((LABEL_WIDTH + column * (FRAME_SIZE[0] + GAP), GAP), test, "black", FONT)
    for row, task in enumerate(TASKS):
        draw_task(picture, GAP + LINE_HEIGHT + row * task_height, task, load_runs(arguments.study))
    picture.save(arguments.output, optimize=True)


if __name__ == "__main__":
    main()
