"""Corpus preparation, networks, the training loop and the run folder."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .preparation import prepare
    from .training import TrainingResult, train

# Huge pages for PyTorch's large tensors: mapping small ones afresh costs up to a fifth of each
# step on the CPU. PyTorch reads this once, at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__all__ = ["TrainingResult", "prepare", "train"]


def __getattr__(name: str) -> object:
    # On demand: corpus preparation lives here too, and its worker processes need no PyTorch.
    if name not in __all__:
        raise AttributeError(f"module 'lmtool.train' has no attribute {name!r}")
    home = ".preparation" if name == "prepare" else ".training"
    return getattr(import_module(home, __name__), name)
