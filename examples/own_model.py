"""Trains a PyTorch model behind CiL to find the goal's row, and tests it in other colors: python own_model.py"""

import numpy as np
import torch
from my_env import MyEnv
from torch import nn

from cil_rl.nn import CiL

torch.manual_seed(0)
env = MyEnv()
# Unlike colors: of two that are equally bright, no layer could tell which is which after a swap.
samples = [(env.reset(seed=seed)[0] // np.array([1, 2, 1], np.uint8), int(env.goal[0])) for seed in range(256)]
frames = torch.from_numpy(np.stack([image for image, _ in samples]))[:, None]
rows = torch.tensor([row for _, row in samples])

# CiL.load(SNAPSHOT) would start from a trained layer.
layer = CiL(channels=(1, 0, 0), patch=4, neighborhood="global", mix=0)
head = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(layer.out_channels * 16, 4))
optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=0.1)
bases = layer.bases(frames)
for _ in range(100):
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(layer(frames, bases)), rows).backward()
    optimizer.step()

swapped = frames[..., [1, 2, 0]]
print(f"accuracy with swapped channels: {(head(layer(swapped)).argmax(1) == rows).float().mean():.2f}")
