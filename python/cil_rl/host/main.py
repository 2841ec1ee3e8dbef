"""The life of the child. Nothing heavy is imported until the guardian has split off."""

import json
import sys
from contextlib import ExitStack
from typing import Any

from . import guardian
from .channel import Channel
from .errors import NotInstalled, describe
from .settings import Settings


def main(values: dict[str, Any]) -> None:
    settings = Settings(**{**values, "kwargs": json.loads(values["kwargs"])})
    channel = Channel(settings.beat_seconds)
    guardian.fork_worker(channel.socket)
    # A failure is reported before the environments are closed, which may fail or hang in its turn.
    with ExitStack() as closing:
        try:
            work(settings, channel, closing)
        except BaseException as error:
            channel.send("failed", describe(error))


def work(settings: Settings, channel: Channel, closing: ExitStack) -> None:
    if settings.packages:
        sys.path.insert(0, settings.packages)
    try:
        from .group import serve
    except ModuleNotFoundError as error:
        raise NotInstalled(
            f"{sys.executable} lacks `{error.name}`: install gymnasium there, or set CIL_PYTHON to a Python that has it"
        ) from None
    serve(settings, channel, closing)
