"""Policies trained by cil, and its color bases. The layer for your own PyTorch model is `cil_rl.nn.CiL`."""

from . import _libtorch  # noqa: F401 (it must precede the native module)
from ._bases import bases
from ._dmd import graph_matrix, rdmd
from ._native import VERSION as __version__
from ._policy import Policy
from ._pull import pull
from ._stack import FrameStack

__all__ = ["FrameStack", "Policy", "__version__", "bases", "graph_matrix", "pull", "rdmd"]
