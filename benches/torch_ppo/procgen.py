"""StarPilot through the library that `cil setup procgen` installs."""

import ctypes
import os
from ctypes import POINTER, c_char, c_int, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 64
ACTIONS = 15
INFO_KEYS = 3


class ProcgenError(Exception):
    pass


class Setting(ctypes.Structure):
    _fields_ = (("name", c_char * 128), ("data_type", c_int), ("count", c_int), ("data", c_void_p))


class Settings(ctypes.Structure):
    _fields_ = (("items", POINTER(Setting)), ("count", c_int))


def installed_folder() -> Path:
    data_home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get("CIL_HOME") or data_home / "cil").absolute() / "procgen"


def load(folder: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(folder / "libenv.so"))
    except OSError as error:
        raise ProcgenError(f"cannot load Procgen ({error}); run `cil setup procgen`") from error
    library.libenv_make.argtypes = (c_int, Settings)
    library.libenv_make.restype = c_void_p
    return library


def row_addresses(array: NDArray[Any]) -> NDArray[np.uintp]:
    return np.array([array.ctypes.data + row * array.strides[0] for row in range(len(array))], np.uintp)


class StarPilot:
    """The 200 easy training levels. The library reads `actions` and writes `frames` in place, so both may be pinned."""

    def __init__(self, frames: NDArray[np.uint8], actions: NDArray[np.int32], threads: int, seed: int) -> None:
        count, folder = len(frames), installed_folder()
        self._library = load(folder)
        texts = {
            b"env_name": b"starpilot",
            b"resource_root": os.fsencode(folder / "assets") + b"/",
            b"use_backgrounds": b"\x01",
            b"center_agent": b"\x01",
        }
        numbers = {
            b"num_levels": 200,
            b"start_level": 0,
            b"distribution_mode": 0,
            b"num_actions": ACTIONS,
            b"num_threads": threads,
            b"rand_seed": seed % 2**31,
        }
        values: list[tuple[bytes, int, NDArray[Any]]]
        values = [(name, 1, np.frombuffer(text, np.uint8)) for name, text in texts.items()]
        values += [(name, 2, np.array([number], np.int32)) for name, number in numbers.items()]
        items = (Setting * len(values))(*(Setting(name, kind, len(v), v.ctypes.data) for name, kind, v in values))
        self._handle = c_void_p(self._library.libenv_make(count, Settings(items, len(items))))

        self.rewards = np.zeros(count, np.float32)
        self.ended = np.zeros(count, np.bool_)
        infos = np.zeros(count * INFO_KEYS, np.int32)
        # The library keeps pointers into these.
        self._buffers = (frames, actions, infos)
        tables = (row_addresses(frames), self.rewards, self.ended, row_addresses(infos), row_addresses(actions))
        pointers = (c_void_p * len(tables))(*(table.ctypes.data for table in tables))
        self._library.libenv_set_buffers(self._handle, pointers)
        self.wait()

    def begin_step(self) -> None:
        """Returns at once if there are worker threads."""
        self._library.libenv_act(self._handle)

    def wait(self) -> None:
        self._library.libenv_observe(self._handle)

    def close(self) -> None:
        self._library.libenv_close(self._handle)
