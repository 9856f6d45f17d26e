"""The engines that run a model file. Nothing outside this folder touches ONNX Runtime."""

from ..errors import DeviceError, InputError
from ..model_file import ModelFile
from .interface import Engine


def open_engine(file: ModelFile, device: str) -> Engine:
    """Return the engine for `device`: "auto", "cpu", "cuda" or "cuda:N"."""
    from .cpu import CpuEngine

    if device in ("auto", "cpu"):
        return CpuEngine(file)
    if device.startswith("cuda"):
        raise DeviceError("CUDA is not available. Use device='cpu'.")
    raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
