"""The same work in PyTorch and Stable-Baselines3, in float32. Only worker processes import these."""
