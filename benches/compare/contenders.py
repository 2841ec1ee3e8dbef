"""Who runs on which work. Each function gives its contender's figures in the present turn."""

import time
from functools import partial

from . import ours
from .config import PAPER_CIL, Config, Figures, load
from .turns import Turns, one_core
from .worker import worker

PROCGEN, LAVA, SAC = "procgen-ppo", "lava-river", "dmc-sac-cil"
LAVA_ROLLOUTS = 80


def style(tuned: bool) -> str:
    return "tuned" if tuned else "stock"


def procgen_changes(turns: Turns, cil: bool) -> Config:
    return {"algo.unroll": turns.unroll} | (PAPER_CIL if cil else {})


def our_bases(turns: Turns, preset: str) -> Figures:
    command = f"bases --frames {turns.frames(preset)} --stack {load(preset, {})['env.stack']}"
    with one_core():
        return turns.run(f"cil, bases of {preset}", partial(ours.bench, command))


def torch_bases(turns: Turns, preset: str) -> Figures:
    frames, stack = turns.frames(preset), load(preset, {})["env.stack"]
    with one_core():
        return turns.peer(f"PyTorch, bases of {preset}", "kernels.bases", True, frames=frames, stack=stack)


def our_layer(turns: Turns) -> Figures:
    command = f"layer --frames {turns.frames(PROCGEN)}"
    with one_core():
        return turns.run("cil, layer", partial(ours.bench, command))


def torch_layer(turns: Turns) -> Figures:
    frames, config = turns.frames(PROCGEN), load(PROCGEN, PAPER_CIL)
    with one_core():
        return turns.peer("PyTorch, layer", "kernels.layer", True, frames=frames, config=config)


def our_actor(turns: Turns) -> Figures:
    with one_core():
        return turns.run("cil, actor", partial(ours.acting, turns.unroll))


def torch_actor(turns: Turns) -> Figures:
    with one_core():
        return turns.peer("PyTorch, actor", "procgen.actor", True, config=load(PROCGEN, PAPER_CIL))


def our_procgen(turns: Turns) -> Figures:
    return turns.run("cil, Procgen", partial(ours.procgen, turns.unroll))


def sb3_procgen(turns: Turns, cil: bool, tuned: bool) -> Figures:
    name = f"SB3 {style(tuned)}, Procgen {'with' if cil else 'without'} CiL"
    return turns.peer(name, "sb3.training", tuned, config=load(PROCGEN, procgen_changes(turns, cil)), tuned=tuned)


def torch_ppo(turns: Turns) -> Figures:
    return turns.peer("torch_ppo", "procgen.plain_ppo", True, config=load(PROCGEN, procgen_changes(turns, cil=False)))


def our_lava(turns: Turns) -> Figures:
    return turns.run("cil, lava", partial(ours.lava, seed=len(turns.figures) - 1))


def sb3_lava(turns: Turns) -> Figures:
    return turns.peer("SB3 tuned, lava", "sb3.training", True, config=load(LAVA, {}), tuned=True)


def sb3_start(turns: Turns) -> Figures:
    def fresh_process() -> Figures:
        with worker("sb3.start", False, {"config": load(LAVA, {}), "started": time.monotonic()}) as ask:
            return ask()

    return turns.run("SB3 stock, start on lava", fresh_process)


def our_sac(turns: Turns) -> Figures:
    return turns.run("cil, SAC", partial(ours.sac, SAC))


def torch_sac(turns: Turns, tuned: bool) -> Figures:
    name, frames = f"PyTorch {style(tuned)}, SAC", turns.frames(SAC)
    return turns.peer(name, "sac.updates", tuned, config=load(SAC, {}), frames=frames, tuned=tuned)


def our_processes(turns: Turns, preset: str, separate: bool) -> Figures:
    changes, rollouts = ({}, LAVA_ROLLOUTS) if preset == LAVA else (procgen_changes(turns, cil=True), 1)
    name = f"cil, {preset} in {'three processes' if separate else 'one process'}"
    return turns.run(name, partial(ours.training, preset, changes, rollouts, separate))
