"""Times cil's replay beside Reverb on the same frames, and checks its memory against its budget."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from . import ours

BASIS_SCALE = 32767
MEMORY_TOLERANCE = 0.15


def isolate() -> None:
    """Reverb's server listens on every interface, so start again in a network namespace that has only loopback."""
    inside = "CIL_BENCH_ISOLATED"
    if inside not in os.environ:
        unshare = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(unshare[0], unshare, os.environ | {inside: "1", "TF_CPP_MIN_LOG_LEVEL": "3"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(f"in a network namespace with {', '.join(name for _, name in socket.if_nameindex())}")


def verdict(holds: bool) -> str:
    return "ok" if holds else "MISSED"


def compare(options: argparse.Namespace, scratch: Path) -> bool:
    # Only this part needs Reverb.
    from . import theirs

    bases = scratch / "bases.npy"
    subprocess.run(
        [options.programs / "cil", "bases", options.frames, "-o", bases, f"--stack={ours.STACK}"], check=True
    )
    steps = theirs.make_steps(np.load(options.frames), np.round(np.load(bases) * BASIS_SCALE).astype(np.int16))
    tried = []
    for name, figures in theirs.sweep(steps, options.steps, options.seconds):
        print(f"Reverb, {name}: " + ", ".join(f"{value:,.0f} {key}" for key, value in figures.items()), flush=True)
        tried.append(figures)
    inserts, samples = (max(figures[key] for figures in tried) for key in ["inserts", "samples"])
    size = max(tried, key=lambda figures: figures["samples"])["bytes"]
    smallest = min(figures["bytes"] for figures in tried)

    cil = ours.measure(options.programs, options.frames, options.steps, options.seconds)
    own_size = (cil["peak_bytes"] - cil["idle_bytes"]) / cil["held_steps"]
    rows = [
        ("inserts/s", cil["inserts_per_second"], inserts, 2.5),
        ("samples/s, cache off", cil["uncached_samples_per_second"], samples, 2),
        ("samples/s, cache on", cil["cached_samples_per_second"], samples, 5),
        ("bytes a step", own_size, size, 0.75),
    ]
    print(f"\n{'':22}{'cil':>9}{'Reverb':>9}{'ratio':>7}{'target':>8}")
    held = []
    for name, own, best, target in rows:
        held.append(own / best >= target if target > 1 else own / best <= target)
        print(f"{name:22}{own:9,.0f}{best:9,.0f}{own / best:7.2f}{target:8}  {verdict(held[-1])}")
    print(f"Reverb's bytes are where it samples fastest. Beside its fewest, cil's are {own_size / smallest:.2f}.")
    return all(held)


def check_memory(options: argparse.Namespace, scratch: Path) -> bool:
    """Inserts over ten times what the budget holds, with the given frames and with tiny ones."""
    frames, small = np.load(options.frames), scratch / "small.npy"
    np.save(small, np.ascontiguousarray(frames[:, :: -(-frames.shape[1] // 16), :: -(-frames.shape[2] // 16)]))
    held = []
    for path, settings in [(options.frames, []), (small, ["env.count=16", "replay.sampler=prioritized"])]:
        settings += ["replay.cache_bytes=0"]
        probe = ours.measure(options.programs, path, 2000, 1, *settings)
        steps = int(11 * options.budget / probe["bytes_per_step"])
        cil = ours.measure(options.programs, path, steps, 1, f"replay.bytes={options.budget}", *settings)
        share = cil["peak_bytes"] / options.budget
        held.append(abs(share - 1) <= MEMORY_TOLERANCE)
        height, width = np.load(path).shape[1:3]
        print(
            f"{height}x{width} frames, {cil['inserted_steps'] / cil['held_steps']:.1f} times the capacity: the peak "
            f"memory is {share:.1%} of the budget of {options.budget / 1e6:.0f} MB  {verdict(held[-1])}"
        )
    return all(held)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benches.replay", description=__doc__)
    parser.add_argument("frames", type=Path, help="a .npy file of consecutive frames, uint8 [T, H, W, 3]")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--programs", type=Path, default=Path("target/release"), help="holds cil and cil-replay")
    parser.add_argument("--steps", type=int, default=20_000, help="inserted for the speed")
    parser.add_argument("--seconds", type=int, default=2, help="of each timing of samples")
    parser.add_argument("--budget", type=int, default=256_000_000, help="in bytes, for the memory")
    options = parser.parse_args()
    if options.only != "memory":
        isolate()
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"speed": compare, "memory": check_memory}
        held = [part(options, Path(scratch)) for name, part in parts.items() if options.only in (None, name)]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
