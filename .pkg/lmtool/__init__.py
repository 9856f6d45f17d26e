"""LSTM language models: train them in PyTorch, run them without it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lmtool.runtime.errors import LmtoolError
    from lmtool.runtime.evaluation import evaluate
    from lmtool.runtime.model import LanguageModel, TokenScore
    from lmtool.runtime.prediction import Candidate
    from lmtool.runtime.state import State

__all__ = ["Candidate", "LanguageModel", "LmtoolError", "State", "TokenScore", "evaluate"]


def __getattr__(name: str) -> object:
    # On demand, so that `lmtool --help` does not wait for numpy.
    if name not in __all__:
        raise AttributeError(f"module 'lmtool' has no attribute {name!r}")
    home = {"LmtoolError": "errors", "evaluate": "evaluation"}.get(name, "model")
    return getattr(import_module(f"lmtool.runtime.{home}"), name)
