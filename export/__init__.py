"""Builds, quantises, adapts and verifies model files."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .adapting import AdaptResult, adapt
    from .exporting import ExportResult, export
    from .writing import make_portable

__all__ = ["AdaptResult", "ExportResult", "adapt", "export", "make_portable"]


def __getattr__(name: str) -> object:
    # On demand, since only `export` needs PyTorch.
    if name not in __all__:
        raise AttributeError(f"module 'lmtool.export' has no attribute {name!r}")
    homes = {"adapt": "adapting", "AdaptResult": "adapting", "make_portable": "writing"}
    return getattr(import_module(f".{homes.get(name, 'exporting')}", __name__), name)
