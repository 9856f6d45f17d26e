"""LSTM language models: train them in PyTorch, run them without it."""

from importlib import import_module
from typing import TYPE_CHECKING

from lmtool.runtime.errors import DeviceError, InputError, LmtoolError, ModelError, RunError

if TYPE_CHECKING:
    from lmtool.runtime.evaluation import evaluate
    from lmtool.runtime.model import LanguageModel, TokenScore
    from lmtool.runtime.prediction import Candidate
    from lmtool.runtime.state import State
    from lmtool.runtime.streams import Streams

__all__ = [
    "Candidate",
    "DeviceError",
    "InputError",
    "LanguageModel",
    "LmtoolError",
    "ModelError",
    "RunError",
    "State",
    "Streams",
    "TokenScore",
    "evaluate",
]


def __getattr__(name: str) -> object:
    # On demand, so that `lmtool --help` does not wait for numpy.
    if name not in __all__:
        raise AttributeError(f"module 'lmtool' has no attribute {name!r}")
    home = "evaluation" if name == "evaluate" else "model"
    return getattr(import_module(f"lmtool.runtime.{home}"), name)
