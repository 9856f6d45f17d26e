"""Builds, quantises, adapts and verifies model files."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .adapting import AdaptResult, adapt
    from .exporting import ExportResult, export

__all__ = ["AdaptResult", "ExportResult", "adapt", "export"]


def __getattr__(name: str) -> object:
    # On demand, since adapting needs no PyTorch.
    if name not in __all__:
        raise AttributeError(f"module 'lmtool.export' has no attribute {name!r}")
    home = ".adapting" if name.lower().startswith("adapt") else ".exporting"
    return getattr(import_module(home, __name__), name)
