"""The rows and their targets. Those of a group share contenders, and take their turns together."""

from collections.abc import Callable
from typing import Any

from . import contenders as run
from .config import Figures
from .contenders import LAVA, PROCGEN, SAC, style
from .table import RATE, Reading, Row
from .turns import Turns


def read(contender: Callable[..., Figures], figure: str = "steps_per_second", **arguments: Any) -> Reading:
    return lambda turns: contender(turns, **arguments)[figure]


def quotient(above: Reading, below: Reading) -> Reading:
    return lambda turns: above(turns) / below(turns)


def sb3(cil: bool, tuned: bool) -> Reading:
    return read(run.sb3_procgen, cil=cil, tuned=tuned)


def best_plain_ppo(turns: Turns) -> float:
    return max(sb3(cil=False, tuned=True)(turns), read(run.torch_ppo)(turns))


def bases(preset: str, frames: str, over_svd: float, over_eigh: float) -> list[Row]:
    ours = read(run.our_bases, "microseconds_per_observation", preset=preset)
    peers = [("`torch.svd`", "svd", over_svd), ("Gram matrix and `eigh`", "eigh", over_eigh)]
    return [
        Row("bases", f"bases, {frames}, one core", "µs", ours, name, read(run.torch_bases, key, preset=preset), ratio)
        for name, key, ratio in peers
    ]


def layer(passes: str, figure: str) -> Row:
    work = f"CiL [1,10,10] with mix 16, a frame {passes}, one core"
    return Row("layer", work, "µs", read(run.our_layer, figure), "PyTorch", read(run.torch_layer, figure), 2.5)


def cost() -> Row:
    ours = quotient(read(run.our_procgen, "plain"), read(run.our_procgen, "cil"))
    peer = quotient(sb3(cil=False, tuned=True), sb3(cil=True, tuned=True))
    return Row("cost", "a PPO step with CiL against the plain CNN's", "x", ours, "SB3 tuned", peer, limit=1.5)


def actor() -> Row:
    work = "an actor on Procgen with CiL, one core"
    return Row("actor", work, RATE, read(run.our_actor), "PyTorch tuned", read(run.torch_actor), 1.5)


def ppo_cil(tuned: bool, ratio: float) -> Row:
    ours, peer = read(run.our_procgen, "cil"), sb3(cil=True, tuned=tuned)
    return Row("ppo-cil", "PPO with CiL on Procgen", RATE, ours, f"SB3 {style(tuned)}", peer, ratio)


def ppo_plain(peer_name: str, peer: Reading, ratio: float) -> Row:
    return Row("ppo-plain", "plain PPO on Procgen", RATE, read(run.our_procgen, "plain"), peer_name, peer, ratio)


def start(work: str, unit: str, figure: str, limit: float) -> Row:
    return Row("start", work, unit, read(run.our_lava, figure), "SB3 stock", read(run.sb3_start, figure), limit=limit)


def sac(tuned: bool, ratio: float) -> Row:
    ours, peer = read(run.our_sac, "seconds"), read(run.torch_sac, "seconds", tuned=tuned)
    return Row("sac", f"a SAC update, `{SAC}`", "s", ours, f"PyTorch {style(tuned)}", peer, ratio)


def grpc(preset: str) -> Row:
    three, one = (read(run.our_processes, preset=preset, separate=separate) for separate in (True, False))
    return Row("grpc", f"three processes over gRPC, `{preset}` with CiL", RATE, three, "one process", one, 0.9)


GROUPS = [
    [*bases(PROCGEN, "64x64", 25, 12), *bases(SAC, "96x96, stack of 3", 20, 10)],
    [layer("forward", "forward_microseconds"), layer("forward and backward", "both_microseconds")],
    [actor()],
    [
        cost(),
        ppo_cil(tuned=False, ratio=2),
        ppo_cil(tuned=True, ratio=1.3),
        ppo_plain("SB3 stock", sb3(cil=False, tuned=False), 2),
        ppo_plain("the faster of SB3 tuned and `torch_ppo`", best_plain_ppo, 1.1),
    ],
    [
        Row("lava", f"`{LAVA}` with CiL", RATE, read(run.our_lava), "SB3 tuned", read(run.sb3_lava), 2),
        Row("lava", f"`{LAVA}` to 0.95 success", "s", read(run.our_lava, "solved_seconds"), limit=25),
        start(f"from the start until a rollout of `{LAVA}` is played", "s", "start_seconds", 1),
        start(f"peak memory on `{LAVA}`", "MB", "peak_megabytes", 350),
    ],
    [sac(tuned=False, ratio=2), sac(tuned=True, ratio=1.2)],
    [grpc(LAVA), grpc(PROCGEN)],
]
NAMES = list(dict.fromkeys(row.name for group in GROUPS for row in group))
