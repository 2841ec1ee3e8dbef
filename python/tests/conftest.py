import functools
import os
from pathlib import Path

import pytest

from cluster import cluster
from lava import cil

BRIEF = "--set env.count=8 --set env.groups=2 --set algo.unroll=8 --set steps=128"
PAPER = "--set cil.channels=[1,10,10]"
SMALL_SAC = "reach-sac --set steps=1500"
# Between them: each head, encoder, fold, stack size and kind of neighborhood, and frames that patches do not tile.
RUNS = {
    "lava": "lava-river --set env.size=5 --set steps=30000",
    "procgen": f"procgen-ppo {PAPER} {BRIEF}",
    "stacked": SMALL_SAC,
    "plain": f"lava-river --set cil.channels=[0,0,0] --set env.stack=2 {BRIEF}",
    "pairs": f"lava-river --set cil.channels=[1,1,1] --set env.stack=2 --set cil.neighborhood=1 {BRIEF}",
    "odd": f"{SMALL_SAC} --set env.stack=4 --set env.pixels=13 --set cil.patch=5 --set cil.neighborhood=3 "
    "--set cil.channels=[0,1,2] --set cil.mix=5",
    "deep": f"{SMALL_SAC} --set env.stack=5 --set cil.patch=3",
    "standard": f"lava-river --set cil.channels=[1,1,0] --set cil.standardize=true {BRIEF}",
    "robust": f"{SMALL_SAC} --set env.pixels=13 --set cil.channels=robust",
    "gray": f"lava-river --set cil.channels=gray --set env.stack=2 {BRIEF}",
    "identity": f"lava-river --set cil.channels=[1,1,1] --set cil.basis=identity {BRIEF}",
    "views": f"lava-river --set cil.channels=[1,1,0] --set cil.combine=batch {BRIEF}",
    "rand-fm": f'lava-river --set augment.loss=rand-fm --set augment.color=["conv"] {BRIEF}',
    "bounded": f"gym-ppo --set env.name=gym:Pendulum-v1 --set env.frame=[20,28] --set env.time_limit=30 {BRIEF}",
    "mine": "gym-ppo --set env.name=gym:my_env:MyEnv --set env.stack=1 --set steps=30000",
}
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session", autouse=True)
def variables():
    os.environ["PYTHONPATH"] = str(EXAMPLES)
    os.environ.pop("CIL_TOKEN", None)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """From the name of one of RUNS to its folder."""

    @functools.cache
    def train(name):
        folder = tmp_path_factory.mktemp(name)
        cil("train", *RUNS[name].split(), "--device=cpu", "--set=learner.eval_episodes=4", f"--out={folder}")
        return folder

    return train


@pytest.fixture
def hosts():
    with cluster() as started:
        yield started
