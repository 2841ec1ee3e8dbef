import os

import pytest

from cil_rl.host.errors import Mistake, NotInstalled
from cil_rl.host.opengl import choose_backend, configure_headless_backend


def choose(monkeypatch, libraries, card=False, **variables):
    with monkeypatch.context() as patch:
        patch.setattr("os.environ", variables)
        patch.setattr("os.path.exists", lambda path: card)
        patch.setattr("ctypes.util.find_library", lambda name: name in libraries)
        choose_backend()
        return os.environ["MUJOCO_GL"]


def test_egl_takes_a_card_with_its_driver_or_the_users_word(monkeypatch):
    everything = ["OSMesa", "EGL", "EGL_nvidia"]
    assert choose(monkeypatch, everything) == "osmesa"
    assert choose(monkeypatch, everything, card=True) == "egl"
    assert choose(monkeypatch, ["OSMesa", "EGL"], card=True) == "osmesa"
    assert choose(monkeypatch, everything, MUJOCO_GL="egl") == "egl"


def test_a_missing_library_or_a_wrong_backend_is_named(monkeypatch):
    with pytest.raises(NotInstalled, match="libosmesa6"):
        choose(monkeypatch, [])
    with pytest.raises(Mistake, match="osmesa or egl"):
        choose(monkeypatch, [], MUJOCO_GL="glfw")


def test_a_gymnasium_environment_gets_a_backend_only_without_a_display(monkeypatch):
    monkeypatch.setattr("cil_rl.host.opengl.find_spec", lambda name: name == "mujoco")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: name == "OSMesa")
    for variables, expected in [({}, "osmesa"), ({"DISPLAY": ":0"}, None), ({"MUJOCO_GL": "glfw"}, "glfw")]:
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", variables)
            configure_headless_backend()
        assert variables.get("MUJOCO_GL") == expected
