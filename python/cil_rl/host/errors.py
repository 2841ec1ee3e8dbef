"""Failures, and how they are worded for the person who runs `cil`."""

import difflib
import os
import traceback
from collections.abc import Iterable


class Explained(Exception):
    """A failure whose message says it all."""


class Mistake(Explained):
    """The settings or the environment's spaces are wrong, so another try would fail too."""


class Misbehavior(Explained):
    """The environment broke its contract."""


class NotInstalled(Explained):
    """This machine lacks a package or a library."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(typed, list(known), n=1)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""


def format_traceback(error: BaseException) -> str:
    """Starts at the first frame outside the host, if there is one."""
    entry = error.__traceback__
    while entry and os.path.dirname(entry.tb_frame.f_code.co_filename) == os.path.dirname(__file__):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry or error.__traceback__)).rstrip()


def describe(error: BaseException) -> dict[str, object]:
    message = str(error) if isinstance(error, Explained) else f"it raised an exception:\n{format_traceback(error)}"
    # JSON has no room for the surrogates that stand for undecodable bytes.
    return {"message": message.encode(errors="replace").decode(), "mistake": isinstance(error, Mistake)}
