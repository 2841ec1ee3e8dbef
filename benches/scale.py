"""Loads one learner and one replay with many actor connections, each with a group of its own.

`push` prints the time and bytes of a weight push for each count. `soak` prints memory and throughput over time.
"""

import argparse
import time

from cluster import Cluster, Role, cluster, wait_for

# Small updates, so that rollouts and pushes follow each other quickly.
RUNS = {
    "lava": "lava-river --set algo.unroll=8 --set algo.minibatches=2",
    "procgen": "procgen-ppo --set cil.channels=[1,10,10] --set algo.unroll=1 --set algo.epochs=1",
}
SOAK_POINTS = 10


def start(hosts: Cluster, run: str, actors: int) -> tuple[Role, Role, Role]:
    replay = hosts.start("replay --listen 0")
    learner = hosts.start(
        f"learner {RUNS[run]} --set steps=1e12 --set env.count={actors} --set env.groups={actors} --device cpu "
        f"--out run --listen 0 --http 0 --replay {replay.url('the replay')}"
    )
    load = hosts.start(f"bench actors --count {actors} --learner {learner.url('the learner')}")
    wait_for(lambda: learner.metrics().get("cil_actors") == actors)
    warm = len(hosts.lines("run")) + 3
    wait_for(lambda: len(hosts.lines("run")) >= warm)
    return replay, learner, load


def rises(learner: Role, seconds: float) -> dict[str, float]:
    before = learner.metrics()
    time.sleep(seconds)
    return {name: value - before.get(name, 0) for name, value in learner.metrics().items()}


def push(run: str, actors: int, seconds: float) -> str:
    with cluster() as hosts:
        _, learner, _ = start(hosts, run, actors)
        rise = rises(learner, seconds)
    pushes = rise["cil_weights_push_seconds_count"]
    milliseconds = 1e3 * rise["cil_weights_push_seconds_sum"] / pushes
    return f"| {actors} | {milliseconds:.1f} ms | {rise['cil_weights_sent_bytes_total'] / pushes / 1e6:.1f} MB |"


def soak(run: str, actors: int, seconds: float) -> None:
    print("| Minute | Steps/s | Replay | Learner | Actors | Connected | Missed deadlines |")
    with cluster() as hosts:
        roles, interval = start(hosts, run, actors), seconds / SOAK_POINTS
        for point in range(1, SOAK_POINTS + 1):
            rate, now = rises(roles[1], interval)["cil_env_steps_total"] / interval, roles[1].metrics()
            memory = " | ".join(f"{role.megabytes():.0f} MB" for role in roles)
            counts = f"{now['cil_actors']:.0f} | {now['cil_leases_expired_total']:.0f}"
            print(f"| {point * interval / 60:.0f} | {rate:.0f} | {memory} | {counts} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["push", "soak"])
    parser.add_argument("--run", choices=RUNS, default="lava")
    parser.add_argument("--actors", type=int, nargs="+", default=[8, 64, 256], help="the soak takes the last")
    parser.add_argument("--seconds", type=float, help="default: 15 for each push, 1800 for the soak")
    arguments = parser.parse_args()
    if arguments.part == "soak":
        return soak(arguments.run, arguments.actors[-1], arguments.seconds or 1800)
    print("| Actors | Until the last has the weights | Sent |")
    for actors in arguments.actors:
        print(push(arguments.run, actors, arguments.seconds or 15), flush=True)


if __name__ == "__main__":
    main()
