"""Makes a group of environments and steps it whenever `cil` asks."""

import itertools
import mmap
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from . import factories
from .actions import Decoder, action_decoder
from .channel import RESEED, Channel
from .errors import Mistake
from .factories import Env, Factory
from .frames import Frame, load_library
from .images import Camera, choose_source
from .opengl import choose_backend, needs_backend
from .pixels import Image
from .player import Player
from .seeding import SeedMonitor, derive_seeds, seed_global_generators
from .settings import Settings


def serve(settings: Settings, channel: Channel, closing: ExitStack) -> None:
    if not settings.seeds:
        factories.find(settings)
        channel.send("done", None)
        return
    players, decoder = make_players(settings, channel, closing)
    camera = players[0].camera
    image = {"height": camera.layout.height, "width": camera.layout.width}
    actions_fields = {
        "actions": decoder.description,
        "first_action": decoder.start,
        "integer_actions": decoder.whole_numbers,
    }
    channel.send("ready", {"image": image, "source": str(camera), **actions_fields})
    if not (files := channel.receive_files()):
        return

    memory, library, requests = mmap.mmap(files[0], 0), load_library(files[1]), files[2]
    time_limit, actions, seeds, rewards, ends, frames = split_memory(memory, settings, decoder.size)
    for player, current, last in zip(players, *frames, strict=True):
        player.attach(Frame(library, camera.layout, current), Frame(library, camera.layout, last))
    monitor = SeedMonitor(settings.name, len(players))
    while request := channel.receive_request(requests):
        if request == RESEED:
            seed_global_generators(seeds[0])
            for player, seed in zip(players, seeds, strict=True):
                player.reseed(seed)
            continue
        for index, action in enumerate(decoder.decode(actions)):
            rewards[index], ends[index] = players[index].step(action, time_limit[0])
            if ends[index]:
                monitor.record_first_frame(index, frames[0, index])


def make_players(settings: Settings, channel: Channel, closing: ExitStack) -> tuple[list[Player], Decoder]:
    # Importing the environment's module, and then constructing it, may each import torch.
    import_seed, constructor_seed, final_seed = derive_seeds(settings.seeds[0], 3)
    seed_global_generators(import_seed)
    factory = factories.find(settings)
    seed_global_generators(constructor_seed)
    first = factory.make(settings.first_index)
    seed_global_generators(final_seed)
    source = choose_source(first.observation_space, settings.image)
    if source.rendered and "mujoco" in sys.modules and needs_backend():
        # This raises, and names the library that is missing.
        choose_backend()
    decoder = action_decoder(first.action_space)
    players = []
    instances = make_instances(factory, first, settings.first_index, source.rendered)
    for seed, env in zip(settings.seeds, instances, strict=False):
        closing.callback(env.close)
        if env.action_space != first.action_space:
            raise Mistake(f"its instances differ in their action spaces: {first.action_space} and {env.action_space}")
        players.append(Player(env, Camera(env, source, settings.image_range), settings, seed, channel.beat))
    if len(shapes := {player.camera.shape for player in players}) > 1:
        raise Mistake(f"its instances differ in the shape of their frames: {sorted(shapes)}")
    return players, decoder


def make_instances(factory: Factory, first: Env, first_index: int, rendered: bool) -> Iterator[Env]:
    """Endless. Only an instance tells whether `render()` is needed, and only a new one can be set up for it."""
    if rendered and (drawing := factory.for_rendering(first)):
        first.close()
        factory = drawing
    else:
        yield first
        first_index += 1
    yield from map(factory.make, itertools.count(first_index))


class SharedMemory(NamedTuple):
    """The layout of `envs/src/bridge/memory.rs`."""

    time_limit: "memoryview[int]"
    actions: "memoryview[float]"
    seeds: "memoryview[int]"
    rewards: "memoryview[float]"
    ends: "memoryview[int]"
    # The current frames, then the last frames of truncated episodes.
    frames: Image


def split_memory(memory: mmap.mmap, settings: Settings, action_size: int) -> SharedMemory:
    rest = memoryview(memory)

    def take(length: int) -> memoryview:
        nonlocal rest
        taken, rest = rest[:length], rest[length:]
        return taken

    count = len(settings.seeds)
    time_limit = take(8).cast("Q")
    actions = take(8 * count * action_size).cast("d")
    seeds = take(4 * count).cast("I")
    rewards = take(4 * count).cast("f")
    ends = take(count)
    frames = np.frombuffer(rest, np.uint8).reshape(2, count, settings.height, settings.width, 3)
    return SharedMemory(time_limit, actions, seeds, rewards, ends, frames)
