from types import SimpleNamespace

import numpy as np

from cil_rl.host.dmc_colors import DARK_TILE, LIGHT_TILE, Palette


def test_the_second_floor_tile_is_the_first_plus_a_tenth():
    texels = np.rint(255 * np.array([DARK_TILE, LIGHT_TILE, DARK_TILE])).astype(np.uint8)
    model = SimpleNamespace(
        texture=lambda name: SimpleNamespace(id=["grid", "skybox"].index(name)),
        material=lambda name: SimpleNamespace(rgba=np.ones(4)),
        tex_adr=[0, 6],
        tex_height=[1, 1],
        tex_width=[2, 1],
        tex_data=texels.reshape(-1),
    )
    palette, rng, differences = Palette(model, 0.2), np.random.default_rng(0), []
    for _ in range(50):
        palette.repaint(rng)
        dark, light = texels[:2].astype(int)
        differences.extend((light - dark)[(dark > 0) & (light < 255)])
    assert len(differences) > 50 and set(differences) <= {25, 26}
