"""A tuned PyTorch version of the `procgen-ppo` preset, as the baseline for the GPU learner's speed."""
