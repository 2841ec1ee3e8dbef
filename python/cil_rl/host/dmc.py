"""A task of the DeepMind Control Suite, as a Gymnasium environment that is seen through `render()`."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from .dmc_colors import Palette
from .dmc_videos import Videos, find_videos
from .errors import Mistake, did_you_mean
from .opengl import choose_backend
from .pixels import Image
from .settings import Settings

choose_backend()

import mujoco  # noqa: E402
from dm_control import suite  # noqa: E402

# The suite's own models draw deprecation warnings, which a user can do nothing about.
logging.getLogger("absl").setLevel(logging.ERROR)

COLOR_DEVIATIONS = {"color-easy": 0.1, "color-hard": 0.2}
MOST_GEOMS = 1000


def task_creator(settings: Settings) -> Callable[..., "Task"]:
    tasks = {f"{domain}-{task}".lower(): (domain, task) for domain, task in suite.ALL_TASKS}
    name = settings.name.lower()
    if name not in tasks:
        siblings = [known for known in tasks if known.split("-")[0] == name.split("-")[0]]
        choices = f"tasks: {', '.join(siblings)}" if siblings else f"domains: {', '.join(suite.TASKS_BY_DOMAIN)}"
        raise Mistake(f"there is no such task in DeepMind Control{did_you_mean(name, tasks)} ({choices})")
    videos = find_videos(settings.videos) if settings.variant.startswith("video") else None
    return functools.partial(Task, *tasks[name], settings, videos)


class Task(gymnasium.Env[Any, Any]):
    render_mode = "rgb_array"

    def __init__(
        self, domain: str, task: str, settings: Settings, videos: Videos | None, /, camera: int = 0, **task_kwargs: Any
    ) -> None:
        # Some tasks draw their model from the generator, so it needs a seed before the first reset gives one.
        self.task = suite.load(domain, task, {"random": settings.seeds[0], **task_kwargs})
        self.physics = self.task.physics
        spec = self.task.action_spec()
        self.action_space = gymnasium.spaces.Box(spec.minimum, spec.maximum, spec.shape, np.float64)
        self.observation_space = gymnasium.spaces.Dict()
        self.view = View(self.physics, settings.height, settings.width, camera, sky=videos is None)
        deviation = COLOR_DEVIATIONS.get(settings.variant)
        self.palette = Palette(self.physics.model.ptr, deviation) if deviation else None
        self.videos = videos
        if settings.variant == "video-hard":
            self.physics.model.ptr.material("grid").rgba[3] = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # The looks have their own generator, so that every variant plays the same episodes.
        super().reset(seed=seed)
        if seed is not None:
            self.task.task.random.seed(seed)
        if self.palette:
            self.view.upload(self.palette.repaint(self.np_random))
        if self.videos:
            self.backgrounds = self.videos(self.np_random, *self.view.depth.shape)
        self.task.reset()
        return {}, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self.task.step(action)
        terminated = result.last() and result.discount == 0
        return {}, result.reward, terminated, result.last() and not terminated, {}

    def render(self) -> Any:
        """The host calls this once per agent step, which is the pace of the video."""
        return self.view.draw(next(self.backgrounds) if self.videos else None)

    def close(self) -> None:
        self.physics.free()


class View:
    """Keeps its scene and buffers, which `physics.render` would make anew for every frame."""

    def __init__(self, physics: Any, height: int, width: int, camera: int, sky: bool) -> None:
        self.physics = physics
        self.model = model = physics.model.ptr
        if camera not in range(model.ncam):
            raise Mistake(f"env.kwargs.camera is {camera!r}, but its cameras are 0 to {model.ncam - 1}")
        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        # At 96x96 these draw four to five times as fast, and change a pixel by under 0.5/255 on average.
        detail = max(1.0, max(height, width) / 96)
        quality = model.vis.quality
        quality.shadowsize = min(quality.shadowsize, round(256 * detail))
        quality.numslices = min(quality.numslices, round(12 * detail))
        quality.numstacks = min(quality.numstacks, round(6 * detail))
        if not sky:
            # Smoothed edges would be blended with black and leave a dark rim on the background.
            quality.offsamples = 0

        self.camera = mujoco.MjvCamera()
        self.camera.type, self.camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
        self.options = mujoco.MjvOption()
        self.options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self.scene = mujoco.MjvScene(model, MOST_GEOMS)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = sky
        self.viewport = mujoco.MjrRect(0, 0, width, height)
        self.colors = np.empty((height, width, 3), np.uint8)
        self.depth = np.empty((height, width), np.float32)

    def upload(self, textures: list[int]) -> None:
        contexts = self.physics.contexts
        with contexts.gl.make_current():
            for texture in textures:
                mujoco.mjr_uploadTexture(self.model, contexts.mujoco.ptr, texture)

    def draw(self, background: Image | None) -> Image:
        """The background shows wherever nothing was drawn."""
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self.physics.data.ptr, self.options, None, self.camera, everything, self.scene
        )
        contexts = self.physics.contexts
        with contexts.gl.make_current():
            mujoco.mjr_render(self.viewport, self.scene, contexts.mujoco.ptr)
            depth = None if background is None else self.depth
            mujoco.mjr_readPixels(self.colors, depth, self.viewport, contexts.mujoco.ptr)
        # OpenGL's first row is the lowest.
        image = self.colors[::-1]
        return image if background is None else np.where(self.depth[::-1, :, None] < 1, image, background)
