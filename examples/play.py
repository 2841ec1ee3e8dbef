"""Plays MyEnv with a trained policy: python play.py SNAPSHOT"""

import sys

from my_env import MyEnv

import cil_rl

policy = cil_rl.Policy.load(sys.argv[1])
env, stack = MyEnv(), policy.frame_stack()
image, _ = env.reset(seed=0)
starts, total = True, 0.0
for _action in range(200):
    action = policy.act(stack.push(image[None], starts))[0]
    for _step in range(policy.repeat):
        image, reward, terminated, truncated, _ = env.step(action)
        total += reward
        if starts := terminated or truncated:
            image, _ = env.reset()
            break
print(f"reward for 200 actions: {total:.1f}")
