"""The color variants: new floor, body and sky colors for each episode, painted into the loaded model."""

from typing import Any

import numpy as np

# The suite's own colors.
DARK_TILE = (0.1, 0.2, 0.3)
LIGHT_TILE = (0.2, 0.3, 0.4)
BODY = (0.7, 0.5, 0.3)
SKY = (0.4, 0.6, 0.8)
LEVELS = np.linspace(0, 1, 256)[:, None]


class Texture:
    """Each of the suite's colors has its own level of blue, so the original blue tells what a texel shows."""

    def __init__(self, model: Any, name: str) -> None:
        self.id: int = model.texture(name).id
        start, texels = model.tex_adr[self.id], model.tex_height[self.id] * model.tex_width[self.id]
        self.texels = model.tex_data[start : start + 3 * texels].reshape(-1, 3)
        self.blue = self.texels[:, 2].copy()

    def paint(self, color_by_blue: Any) -> int:
        np.take(np.rint(255 * color_by_blue).astype(np.uint8), self.blue, axis=0, out=self.texels, mode="clip")
        return self.id


class Palette:
    def __init__(self, model: Any, deviation: float) -> None:
        self.deviation = deviation
        self.floor, self.sky = Texture(model, "grid"), Texture(model, "skybox")
        self.body = model.material("self").rgba

    def repaint(self, rng: np.random.Generator) -> list[int]:
        """Returns the textures that have changed."""
        dark, body, sky = rng.normal([DARK_TILE, BODY, SKY], self.deviation)
        # As in the benchmark, the two tiles keep their difference of 0.1.
        light = dark + np.subtract(LIGHT_TILE, DARK_TILE)
        dark, light, body, sky = np.clip([dark, light, body, sky], 0, 1)
        self.body[:3] = body
        tiles = np.where((DARK_TILE[2] + LIGHT_TILE[2]) / 2 > LEVELS, dark, light)
        # The sky fades to black, and only its stars are brighter than its top.
        fade = np.where(LEVELS == 1, 1, sky * np.minimum(LEVELS / SKY[2], 1))
        return [self.floor.paint(tiles), self.sky.paint(fade)]
