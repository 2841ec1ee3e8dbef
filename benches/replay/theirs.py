"""Reverb's side. An item is four frames, the two bases that a transition needs, an action, a reward and a discount."""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier
from typing import Any

import numpy as np
import reverb  # type: ignore[import-not-found]
import tensorflow as tf  # type: ignore[import-untyped]

from .ours import STACK
from .server import serving

BATCH = 128
TABLE = "steps"
# Steps that are compressed together, where None leaves it to Reverb, and how many processes write.
WRITERS = [(1, 2), (2, 2), (8, 2), (None, 1), (None, 2)]
# Parallel datasets, and the samples that each may have on the way.
SAMPLERS = [(1, 2 * BATCH), (2, BATCH // 4), (2, 2 * BATCH), (4, BATCH)]
SERVER = f"""
import reverb, sys
from reverb import rate_limiters, selectors
table = reverb.Table({TABLE!r}, selectors.Uniform(), selectors.Fifo(), 10**8, rate_limiters.MinSize(1))
reverb.Server([table], port=int(sys.argv[1])).wait()
"""

Step = dict[str, np.ndarray[Any, Any]]


def make_steps(frames: np.ndarray[Any, Any], bases: np.ndarray[Any, Any]) -> list[Step]:
    scalars = np.zeros(8, np.float32)
    return [{"frame": f, "bases": b, "scalars": scalars} for f, b in zip(frames[STACK - 1 :], bases, strict=True)]


def item(history: Any) -> dict[str, Any]:
    return {"frame": history["frame"][-STACK - 1 :], "bases": history["bases"][-2:], "scalars": history["scalars"][-2]}


def write(address: str, steps: list[Step], count: int, chunk: int | None, barrier: Barrier) -> None:
    client = reverb.Client(address)
    if chunk is None:
        # This writer makes its items in C++, but has no setting for chunks.
        structured = reverb.structured_writer
        ready = structured.Condition.step_index() >= STACK
        pattern = item(structured.create_reference_step(dict.fromkeys(steps[0])))
        writer = client.structured_writer([structured.create_config(pattern, TABLE, [ready])])
    else:
        kept = max(chunk, STACK + 1)
        writer = client.trajectory_writer(kept, validate_items=False)
        for column in steps[0]:
            writer.configure((column,), num_keep_alive_refs=kept, max_chunk_length=chunk)
    barrier.wait()
    for index in range(count + STACK):
        writer.append(steps[index % len(steps)])
        if chunk is not None and index >= STACK:
            writer.create_item(TABLE, 1.0, item(writer.history))
        # Reverb complains when over 50 items are unconfirmed.
        if index % 16 == 0:
            writer.flush(block_until_num_items=32)
    writer.flush()
    barrier.wait()


def time_inserts(address: str, steps: list[Step], count: int, chunk: int | None, writers: int) -> float:
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(writers + 1, timeout=600)
    arguments = (address, steps, count // writers, chunk, barrier)
    processes = [context.Process(target=write, args=arguments, daemon=True) for _ in range(writers)]
    for process in processes:
        process.start()
    barrier.wait()
    started = time.perf_counter()
    barrier.wait()
    seconds = time.perf_counter() - started
    for process in processes:
        process.join()
    return count / seconds


def time_samples(address: str, step: Step, seconds: float, streams: int, in_flight: int) -> float:
    """Batches are left as four frames a transition: stacking them would only slow Reverb down."""
    example = item({name: np.stack([value] * (STACK + 1)) for name, value in step.items()})
    dtypes = {name: tf.as_dtype(value.dtype) for name, value in example.items()}
    shapes = {name: tf.TensorShape(value.shape) for name, value in example.items()}

    def stream(_: Any) -> Any:
        return reverb.TrajectoryDataset(address, TABLE, dtypes, shapes, in_flight).batch(BATCH, drop_remainder=True)

    parallel = tf.data.Dataset.range(streams).interleave(
        stream, streams, num_parallel_calls=streams, deterministic=False
    )
    batches = iter(parallel.prefetch(2))
    for _ in range(8):
        next(batches)
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        count += len(next(batches).data["frame"])
    return count / (time.perf_counter() - started)


def sweep(steps: list[Step], count: int, seconds: float) -> Iterator[tuple[str, dict[str, float]]]:
    """Each way of writing, on a fresh server, with the best way of sampling from it."""
    for chunk, writers in WRITERS:
        with serving(lambda port: [sys.executable, "-c", SERVER, str(port)]) as server:
            idle = server.memory("VmRSS")
            inserts = time_inserts(server.address, steps, count, chunk, writers)
            samples = max(time_samples(server.address, steps[0], seconds, *sampler) for sampler in SAMPLERS)
            grown = server.memory("VmHWM") - idle
            name = f"{writers} writers, chunks of {chunk or 'its choice'}"
            yield name, {"inserts": inserts, "samples": samples, "bytes": grown / count}
