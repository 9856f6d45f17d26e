"""The memory and sessions that graphs run on. This is the CPU's version; `Gpu` is CUDA's."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from ..onnx_runtime import onnxruntime, session_options


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory, whose address holds for as long as `owner` lives."""

    address: int
    rows: int
    owner: object


class Device:
    """ONNX Runtime's CPU provider, on which the engine gives the numbers that a GPU should."""

    kind, index, name = "cpu", 0, "cpu"

    def shared(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Return host memory that the device reads and writes in place."""
        return np.zeros(shape, dtype)

    def empty(self, rows: int, width: int, dtype: DTypeLike) -> Buffer:
        """Return room on the device for an array [rows, width]."""
        return self.upload(np.empty((rows, width), dtype))

    def upload(self, array: NDArray[Any]) -> Buffer:
        """Put a contiguous array on the device."""
        return Buffer(array.ctypes.data, len(array), array)

    def session(self, model: onnx.ModelProto, *, exact: bool = True) -> Any:
        """Load a graph. Unless it must be `exact`, its products may round their operands."""
        return self._open(model, session_options(), "CPUExecutionProvider")

    def launcher(self, session: Any, binding: Any) -> Callable[[], None]:
        """Return the function that queues a run of a session on fixed buffers."""
        return lambda: session.run_with_iobinding(binding)

    def send(self, array: NDArray[Any], buffer: Buffer) -> None:
        """Queue a copy of what a contiguous array holds now."""
        ctypes.memmove(buffer.address, array.ctypes.data, array.nbytes)

    def wait(self) -> None:
        """Return once all that was queued is done."""

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Within this, the caller vouches that it is a safe time to capture."""
        yield

    def _open(self, model: onnx.ModelProto, options: Any, provider: object) -> Any:
        # The optimiser would fuse MatMul and Add into Gemm. On CUDA that keeps a vector of ones,
        # and frees it when a larger batch comes, under the graphs that were captured with it.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, [provider], enable_fallback=False
        )
