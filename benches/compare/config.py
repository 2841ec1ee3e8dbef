"""A preset's keys. The peers build their models and schedules from these, so they follow any change to a preset."""

import json
from typing import Any

from lava import cil

Config = dict[str, Any]
Figures = dict[str, float]

PAPER_CIL: Config = {"cil.channels": [1, 10, 10]}


def load(preset: str, changes: Config) -> Config:
    """With keys like `algo.unroll`. Python 3.10 cannot read TOML, but a preset's values are also JSON."""
    config, section = {}, ""
    for line in cil("presets", preset).splitlines():
        if line.startswith("["):
            section = f"{line.strip('[]')}."
        elif line and not line.startswith("#"):
            key, _, value = line.partition(" = ")
            config[section + key] = json.loads(value)
    return config | changes


def options(changes: Config) -> str:
    return " ".join(f"--set={key}={json.dumps(value, separators=(',', ':'))}" for key, value in changes.items())


def rollout_steps(config: Config) -> int:
    return int(config["env.count"] * config["algo.unroll"])
