"""A vector environment of width one, as a plain one."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from .errors import Mistake


def unbatch(vector: "VectorEnv[Any, Any, Any]") -> gymnasium.Env[Any, Any]:
    if vector.num_envs != 1:
        vector.close()
        raise Mistake(
            f"it is a vector of {vector.num_envs} environments, but cil makes one at a time and env.count sets "
            "their number; give the function a `num_envs` parameter, or return a single environment"
        )
    # Its same-step mode keeps the last observation without a copy, which a reset into the same buffer then spoils.
    return vector.envs[0] if type(vector) is SyncVectorEnv else Unbatched(vector)


class Unbatched(gymnasium.Env[Any, Any]):
    def __init__(self, vector: "VectorEnv[Any, Any, Any]") -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = vector.metadata
        self.render_mode = vector.render_mode
        mode = vector.metadata.get("autoreset_mode")
        self.resets_within_step = getattr(mode, "value", mode) == "SameStep"
        # Without shared memory, the worker of an AsyncVectorEnv does not cancel its pending autoreset on reset().
        inner = vector.unwrapped
        self.keeps_autoreset = (
            isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and getattr(mode, "value", mode) == "NextStep"
        )
        self.pending_actions: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        pending_actions, self.pending_actions = self.pending_actions, None
        if pending_actions is not None:
            observations, *_ = self.vector.step(pending_actions)
        if pending_actions is None or seed is not None:
            observations, _ = self.vector.reset(seed=seed)
        return self.only(observations), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        actions = np.array([action], self.action_space.dtype)
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        info = {}
        if terminated[0] or truncated[0]:
            self.pending_actions = actions if self.keeps_autoreset else None
            finals = infos.get("final_obs", infos.get("final_observation"))
            if finals is not None:
                info["final_obs"] = self.only(finals) if isinstance(finals, dict) else finals[0]
            elif self.resets_within_step:
                raise Mistake('it resets within the step, but leaves no last observation in info["final_obs"]')
        return self.only(observations), rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.vector.close()

    def only(self, observations: Any) -> Any:
        return next(iterate(self.vector.observation_space, observations))
