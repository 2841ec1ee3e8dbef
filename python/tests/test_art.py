import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Goal, Lava, Wall

from lava import cil


def test_the_minigrid_art_is_minigrids_own(tmp_path):
    def first_frame(*settings):
        settings = ["env.size=7", "steps=1", "learner.eval_episodes=0", "env.count=4", "net.hidden=2", *settings]
        out, steps = tmp_path / str(len(settings)), tmp_path / "steps.npz"
        cil("train", "lava-harvest", *(f"--set={setting}" for setting in settings), f"--out={out}")
        cil("eval", str(out), "--episodes=1", f"--record={steps}")
        return np.load(steps)["frames"][0, 0]

    cells, drawn = first_frame("env.pixels=7"), first_frame("env.pixels=224", "env.art=minigrid")
    tiles = {
        (0, 0, 0): Grid.render_tile(None),
        (255, 0, 0): Grid.render_tile(None, agent_dir=0),
        (100, 100, 100): Grid.render_tile(Wall()),
        (255, 128, 0): Grid.render_tile(Lava()),
        (0, 0, 255): np.broadcast_to([0, 0, 255], (32, 32, 3)),
        (112, 39, 195): Grid.render_tile(Ball("purple")),
        (0, 255, 0): Grid.render_tile(Ball("green")),
    }
    wanted = np.array([[tiles[tuple(cell)] for cell in row] for row in cells])
    wanted[5, 5] = Grid.render_tile(Goal())
    assert np.abs(drawn.reshape(7, 32, 7, 32, 3).swapaxes(1, 2) - wanted).max() <= 1
