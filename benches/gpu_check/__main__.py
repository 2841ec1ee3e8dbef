"""Checks the GPU's results against the CPU's, then times cil beside tuned PyTorch."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .card import Card, Finding
from .learning import learning
from .parity import parity
from .runs import output
from .speed import speed


def kernels(_folder: Path, card: Card) -> Iterator[Finding]:
    if card.device == "cuda" and card.has_bf16:
        yield True, output("kernel-tests").strip().splitlines()[-1]


PARTS: dict[str, Callable[[Path, Card], Iterator[Finding]]] = {
    part.__name__: part for part in (kernels, parity, learning, speed)
}


def find_card(device: str) -> Card:
    if device == "cpu":
        return Card(device, major=8)
    capabilities = output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return Card(device, int(capabilities.partition(".")[0]))


def main() -> int:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the scripts")
    options = parser.parse_args()
    try:
        card = find_card(options.device)
    except RuntimeError as error:
        sys.exit(f"error: found no GPU; --device cpu rehearses without one. {error}")
    failures = 0
    for name in options.only:
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            try:
                for held, text in PARTS[name](Path(folder), card):
                    failures += not held
                    print(f"{'ok  ' if held else 'FAIL'} {name}: {text}")
            except RuntimeError as error:
                failures += 1
                print(f"FAIL {name}: {error}")
        print(f"     {name} took {time.monotonic() - started:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
