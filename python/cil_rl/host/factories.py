"""Finds what makes the environment that a name stands for."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, load_env_creator, parse_env_id
from gymnasium.vector import VectorEnv

from .errors import Mistake, did_you_mean, format_traceback
from .opengl import configure_headless_backend
from .settings import Settings
from .vector import unbatch

Env = gymnasium.Env[Any, Any]


@dataclass(frozen=True)
class Factory:
    create: Callable[..., Any]
    kwargs: dict[str, Any]
    # For a registered ID, whose `create` hides the parameters of its entry point.
    takes_env_index: bool = False

    def make(self, env_index: int) -> Env:
        # Repeats and time limits need each environment to step on its own, which a wider vector cannot do.
        optional = {"num_envs": 1, "env_index": env_index}
        requested = {name: value for name, value in optional.items() if name in self.parameters()}
        if self.takes_env_index:
            requested["env_index"] = env_index
        try:
            env = self.create(**{**requested, **self.kwargs})
        except TypeError as error:
            raise Mistake(f"it cannot be made with env.kwargs = {self.kwargs}:\n{format_traceback(error)}") from None
        if isinstance(env, VectorEnv):
            return unbatch(env)
        if not isinstance(env, gymnasium.Env):
            raise Mistake(f"it is a {type(env).__qualname__}, not a gymnasium.Env")
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gymnasium.Space):
                raise Mistake(f"its `{space}` must be set to one of gymnasium.spaces")
        return env

    def for_rendering(self, sample: Env) -> "Factory | None":
        """A factory whose environments draw to an array. None if `sample` does so, or cannot be asked to."""
        parameters = self.parameters()
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        offered = "render_mode" in parameters or (takes_any and "rgb_array" in sample.metadata.get("render_modes", ()))
        if not offered or sample.render_mode == "rgb_array":
            return None
        return replace(self, kwargs={**self.kwargs, "render_mode": "rgb_array"})

    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.create).parameters)


def find(settings: Settings) -> Factory:
    if settings.family == "dmc":
        from .dmc import task_creator

        return Factory(task_creator(settings), settings.kwargs)
    configure_headless_backend()
    sys.path.insert(0, os.getcwd())
    module_name, _, name = settings.name.rpartition(":")
    members = vars(import_module(module_name)) if module_name else {}
    # An ID without its version comes last, so that `Maze` is the class even beside `Maze-v0`.
    if create := registered(name) or members.get(name) or registered(latest_id(name)):
        if not callable(create):
            raise Mistake(f"`{name}` is a {type(create).__qualname__}; name a class or a function that makes one")
        is_registered = create is not members.get(name)
        return Factory(create, settings.kwargs, is_registered and has_index_parameter(name))
    hint = did_you_mean(name, [*gymnasium.registry, *(key for key, member in members.items() if callable(member))])
    if module_name:
        raise Mistake(f"`{name}` is neither a registered ID nor a class or function in `{module_name}`{hint}")
    raise Mistake(f"`{name}` is not registered (`gym:MODULE:{name}` imports the module that registers it){hint}")


def has_index_parameter(name: str) -> bool:
    """Whether the entry point of the registered ID `name` has the parameter `env_index`."""
    entry_point = gymnasium.registry[name if name in gymnasium.registry else latest_id(name)].entry_point
    create = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    return create is not None and "env_index" in inspect.signature(create).parameters


def import_module(name: str) -> ModuleType:
    if not all(name.split(".")) or "/" in name or name.endswith(".py"):
        raise Mistake(f"`{name}` must be a module's name as `import` takes it, not a path")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Mistake(
            f"there is no module `{name}` in the current folder, on PYTHONPATH or in {sys.executable} "
            "(CIL_PYTHON names another Python)"
        ) from None


def latest_id(name: str) -> str:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return name
    return get_env_id(namespace, stem, find_highest_version(namespace, stem)) if version is None else name


def registered(name: str) -> Callable[..., Any] | None:
    if name not in gymnasium.registry:
        return None
    if gymnasium.registry[name].entry_point is None:
        return functools.partial(gymnasium.make_vec, name)
    # The checker would put its own assertions in the place of the host's messages.
    return functools.partial(gymnasium.make, name, disable_env_checker=True)
