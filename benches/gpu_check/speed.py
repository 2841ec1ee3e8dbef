"""`cil bench gpu` on the card's fastest path, beside PyTorch with `torch.compile` and CUDA graphs."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from .card import PATHS, Card, Finding
from .runs import output

# For each run of the benchmark: the rate that counts, and the peer's module and flags.
PEERS = {
    "plain": ("steps_per_second", ["torch_ppo", "--json"]),
    "cil": ("steps_per_second", ["torch_ppo", "--json", "--cil"]),
    "drac": ("steps_per_second", ["torch_ppo", "--json", "--cil", "--drac"]),
    "sac": ("updates_per_second", ["torch_sac"]),
}


def small(run: str) -> tuple[list[str], list[str]]:
    """Our flags and the peer's for a rehearsal."""
    if run == "sac":
        sizes = ["algo.batch=8", "replay.samples_per_insert=1", "replay.warmup=40"]
        return [f"--set={size}" for size in sizes], ["--batch=8", "--cycles=2"]
    return ["--set=algo.unroll=2"], ["--unroll=2", "--rollouts=1", "--warmup=1"]


def speed(_folder: Path, card: Card) -> Iterator[Finding]:
    for run, (rate, peer) in PEERS.items():
        rehearses = card.device == "cpu"
        our_flags, their_flags = small(run) if rehearses else ([], [])
        our_flags += [f"--set={setting}" for setting in PATHS[card.paths[-1]]]
        try:
            ours = json.loads(
                output("cil", "bench", "cpu" if rehearses else "gpu", f"--only={run}", "--json", *our_flags)
            )[run]
            yield True, f"{run}, cil: {json.dumps(ours)}"
            # The peers use bf16.
            if card.has_bf16:
                theirs = json.loads(output(sys.executable, "-m", *peer, f"--device={card.device}", *their_flags))
                shown = json.dumps({key: theirs[key] for key in ours if key in theirs})
                yield True, f"{run}, PyTorch on {theirs['device']}: {shown}; cil is {ours[rate] / theirs[rate]:.2f}x"
        except RuntimeError as error:
            yield False, f"{run}: {error}"
