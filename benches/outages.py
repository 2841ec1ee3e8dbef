"""Puts runs through a slow link, a partition and a full disk, and compares their weights with a calm run's.

It makes its own hosts and disks, so start it in new namespaces:
unshare --user --map-root-user --net --mount python3 benches/outages.py
"""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

from cluster import Cluster, cluster, wait_for
from network import Network, shell

RUNS = {
    "PPO": "lava-river --set steps=80000",
    "SAC": "reach-sac --set steps=5000 --set replay.samples_per_insert=2",
}
SETTINGS = "--device cpu --set learner.checkpoint_seconds=0.2"
# Longer than the keepalives wait, so that every connection is given up.
PARTITION_SECONDS = 20
ADDRESSES = {"learner": "10.9.0.1", "replay": "10.9.0.2", "actor": "10.9.0.3"}


def advance(hosts: Cluster, rollouts: int) -> float:
    wanted = len(hosts.lines("far")) + rollouts
    return wait_for(lambda: len(hosts.lines("far")) >= wanted)


def bad_links(hosts: Cluster, network: Network, run: str) -> None:
    commands = {
        "replay": f"replay --listen {ADDRESSES['replay']}:7071 --dir table",
        "learner": f"learner {run} --out far --listen {ADDRESSES['learner']}:7070 --replay {ADDRESSES['replay']}:7071",
        "actor": f"actor --learner {ADDRESSES['learner']}:7070",
    }
    network.delay = 0.1
    roles = {host: hosts.start(command, ["ip", "netns", "exec", host]) for host, command in commands.items()}
    advance(hosts, 9)
    print(f"  with 100 ms each way between all hosts, a rollout takes {advance(hosts, 4) / 4:.2f} s")
    for host in ADDRESSES:
        network.cut_off = host
        time.sleep(PARTITION_SECONDS)
        network.cut_off = None
        print(f"  the {host} cut off for {PARTITION_SECONDS} s: the next rollout came {advance(hosts, 1):.1f} s after")
    network.delay = 0
    assert roles["learner"].process.wait(600) == 0, roles["learner"].log.read_text()
    print(f"  same weights: {hosts.weights_hash('far') == hosts.weights_hash('calm')}")


def full_disk(hosts: Cluster, run: str) -> None:
    disk = hosts.folder / "disk"
    disk.mkdir()
    shell(f"mount -t tmpfs -o size=100m none {disk}")
    hosts.cleanup.callback(shell, f"umount --lazy {disk}")
    train = hosts.start(f"train {run} --out disk/run")
    wait_for(lambda: len(hosts.lines("disk/run")) >= 15)
    with subprocess.Popen(["dd", "if=/dev/zero", f"of={disk}/ballast", "bs=1M"], stderr=subprocess.DEVNULL):
        code = train.process.wait(600)
    print(f"  full disk: exit {code}, {train.log.read_text().splitlines()[-1]}")
    (disk / "ballast").unlink()
    assert hosts.start(f"train {run} --out disk/run").process.wait(600) == 0
    print(f"  resumed to the same weights: {hosts.weights_hash('disk/run') == hosts.weights_hash('calm')}")


def main() -> None:
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        sys.exit(__doc__)
    os.environ["CIL_TOKEN"] = secrets.token_hex()
    # The hosts are network namespaces of this machine.
    os.environ["CIL_INSECURE"] = "true"
    network = Network(ADDRESSES)
    for name, run in RUNS.items():
        print(name, flush=True)
        with cluster() as hosts:
            assert hosts.start(f"train {run} {SETTINGS} --out calm").process.wait() == 0
            full_disk(hosts, f"{run} {SETTINGS}")
            bad_links(hosts, network, f"{run} {SETTINGS}")


if __name__ == "__main__":
    main()
