"""The engines that run a model file. Nothing outside this folder touches ONNX Runtime."""

import re
from contextlib import suppress

from ..counts.table import read_tables
from ..errors import DeviceError, InputError
from ..files.model_file import Header, ModelFile
from .interface import Engine
from .mixture import Mixture

# From this size a GPU wins even one token at a time, with a margin for a faster CPU than the one
# in docs/cuda.md.
AUTO_CUDA_WEIGHTS = 4_000_000


def open_engine(file: ModelFile, device: str) -> Engine:
    """Return the engine for `device`: "auto", "cpu", "cuda" or "cuda:N"."""
    tables, engine = read_tables(file), _open_network(file, device)
    for table in tables:
        engine = Mixture(engine, table)
    return engine


def _open_network(file: ModelFile, device: str) -> Engine:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    if device.startswith("cuda"):
        return _open_cuda(file, int(device.partition(":")[2] or 0))
    if device == "auto" and recurrent_weights(file.header) >= AUTO_CUDA_WEIGHTS:
        with suppress(DeviceError):
            return _open_cuda(file, 0)
    from .cpu import CpuEngine

    return CpuEngine(file)


def recurrent_weights(header: Header) -> int:
    """Return about how many weights the recurrent layers read for each token."""
    hidden, embedding = header.hidden, header.embedding
    if header.cell == "coupled":
        return 7 * hidden * embedding * header.layers
    gates = {"lstm": 4, "gru": 3}.get(header.cell, 1)
    return gates * hidden * (embedding + hidden * (2 * header.layers - 1))


def _open_cuda(file: ModelFile, index: int) -> Engine:
    from .cuda.requirements import load_cuda

    # Before the imports below, which need onnx and are slow.
    cuda = load_cuda(index)
    from .cuda.engine import CudaEngine
    from .cuda.gpu import Gpu

    return CudaEngine(file, Gpu(cuda, index))
