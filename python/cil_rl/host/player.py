"""One environment as the learner sees it: actions repeat, and an episode that ends is reset within the step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from .errors import Misbehavior, Mistake
from .factories import Env
from .frames import Frame
from .images import Camera
from .seeding import seed_spaces
from .settings import Settings

CONTINUES, TERMINATED, TRUNCATED = range(3)
LARGEST_REWARD = float(np.finfo(np.float32).max)
# Where an environment that resets within the step leaves its last observation: Gymnasium 1, Gymnasium 0.29, SB3.
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class Player:
    def __init__(self, env: Env, camera: Camera, settings: Settings, seed: int, beat: Callable[[], None]) -> None:
        self.env = env
        self.camera = camera
        self.repeats = range(settings.repeat)
        self.beat = beat
        self.steps = 0
        self.first_image = camera.first_shot(self.reset(seed))

    def attach(self, frame: Frame, last_frame: Frame) -> None:
        self.frame, self.last_frame = frame, last_frame
        frame.show(self.first_image)

    def reseed(self, seed: int) -> None:
        self.start_episode(self.reset(seed))

    def start_episode(self, observation: Any) -> None:
        self.camera.check_successor(observation, is_first=True)
        self.frame.show(self.camera.shoot(observation))
        self.steps = 0

    def reset(self, seed: int | None) -> Any:
        if seed is not None:
            seed_spaces(self.env, seed)
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise Mistake("its reset() must return (observation, info)")
        self.beat()
        return result[0]

    def step(self, action: Any, time_limit: int) -> tuple[float, int]:
        total = 0.0
        for _ in self.repeats:
            result = self.env.step(action)
            self.beat()
            try:
                observation, reward, terminated, truncated, info = result
            except (TypeError, ValueError):
                raise Mistake("its step() must return (observation, reward, terminated, truncated, info)") from None
            try:
                total += float(reward.item() if isinstance(reward, np.ndarray) else reward)
            except (TypeError, ValueError):
                raise Misbehavior(f"it returned the reward {reward!r}, which is not a number") from None
            if not -LARGEST_REWARD <= total <= LARGEST_REWARD:
                raise Misbehavior(
                    f"it returned the reward {reward} in step {self.steps + 1} of an episode, for the action {action}; "
                    "rewards must be finite 32-bit numbers"
                )
            if terminated or truncated:
                break
            self.camera.check_successor(observation, is_first=False)
        self.steps += 1
        if terminated or truncated or 0 < time_limit <= self.steps:
            end = TERMINATED if terminated else TRUNCATED
            self.start_next_episode(observation, info, end)
            return total, end
        self.frame.show(self.camera.shoot(observation))
        return total, CONTINUES

    def start_next_episode(self, observation: Any, info: dict[str, Any] | None, end: int) -> None:
        final = next((info[key] for key in FINAL_KEYS if info and info.get(key) is not None), None)
        # An environment that only copies its last observation to `info` still waits for reset().
        has_reset = final is not None and not data_equivalence(final, observation, exact=True)
        if has_reset and end == TERMINATED and not self.camera.source.rendered:
            # Below an observation wrapper the copy differs too, and then tells nothing.
            has_reset = self.camera.has_observation_shape(final)
        if end == TRUNCATED:
            if has_reset and self.camera.source.rendered:
                raise Mistake(
                    "it resets within the step, so render() cannot show an episode's last frame; "
                    "turn its autoreset off, or have it return the image as its observation"
                )
            # Written before the reset, which may draw into the same buffer.
            self.last_frame.show(self.camera.shoot(final if has_reset else observation))
        # This also cancels a reset that the environment had planned for its next step.
        self.start_episode(observation if has_reset else self.reset(None))
