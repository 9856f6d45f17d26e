"""A GPU's memory and sessions, and which threads may run them."""

import ctypes
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from ...errors import DeviceError
from ..onnx_runtime import onnxruntime, session_options
from .device import Buffer, Device, run_options
from .requirements import PROVIDER

# ONNX Runtime captures every graph again for each thread, and keeps the captures for good. So
# only the first few threads run graphs themselves, and the rest hand theirs to one helper.
DIRECT_THREADS = 4
# A capture fails if it allocates, and the two runs that ONNX Runtime makes first do not always
# leave its arena large enough. So some more go before them.
REHEARSALS, UNCAPTURED = 3, -1
HOST_TO_DEVICE, ALLOCATION_FAILED = 1, 2
ERRORS_ONLY = 3
OUT_OF_MEMORY = re.compile("out of memory|failed to allocate|alloc_failed|available memory", re.I)

# While one thread captures, an allocation or a wait in any other would spoil the capture.
_calling_cuda = threading.RLock()


class Gpu(Device):
    """ONNX Runtime's CUDA provider, with graph capture and no way back to the CPU."""

    kind = "cuda"

    def __init__(self, cuda: ctypes.CDLL, index: int) -> None:
        self.index, self.name = index, f"cuda:{index}"
        self.provider_options: dict[str, object] = {
            "device_id": index,
            "enable_cuda_graph": 1,
            "arena_extend_strategy": "kSameAsRequested",
        }
        # The CUDA provider logs warnings as each graph loads, whatever the session's own level.
        onnxruntime.set_default_logger_severity(ERRORS_ONLY)
        self._cuda = cuda
        self._process = os.getpid()
        self._thread, self._threads = threading.local(), count()
        self._helper = ThreadPoolExecutor(1, "lmtool-cuda")

    def shared(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        # Kernels reach pinned memory by its host address, so a replay needs no copy around it.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self._allocate(self._cuda.cudaMallocHost, self._cuda.cudaFreeHost, size)
        return np.frombuffer(memory, dtype).reshape(shape)

    def empty(self, rows: int, width: int, dtype: DTypeLike) -> Buffer:
        return self._buffer(rows, rows * width * np.dtype(dtype).itemsize)

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self._buffer(len(array), array.nbytes)
        ends = ctypes.c_void_p(buffer.address), ctypes.c_void_p(array.ctypes.data)
        self._call(self._cuda.cudaMemcpy, *ends, ctypes.c_size_t(array.nbytes), HOST_TO_DEVICE)
        # The copy may still be under way, and sessions run on streams that do not wait for it.
        self._call(self._cuda.cudaDeviceSynchronize)
        return buffer

    def session(self, model: onnx.ModelProto, *, exact: bool = True) -> Any:
        options = session_options()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        provider = PROVIDER, self.provider_options | {"use_tf32": int(not exact)}
        self._check_process()
        session = self._guarded(self._open, model, options, provider)
        if session.get_providers()[0] != PROVIDER:
            raise DeviceError(f"ONNX Runtime could not start its CUDA provider on {self.name}.")
        return session

    def run(self, session: Any, binding: Any, options: Any) -> None:
        self._check_process()
        if not hasattr(self._thread, "direct"):
            self._thread.direct = next(self._threads) < DIRECT_THREADS
        if self._thread.direct:
            self._guarded(self._replay, session, binding, options)
        else:
            self._helper.submit(self._guarded, self._replay, session, binding, options).result()

    def _replay(self, session: Any, binding: Any, options: Any) -> None:
        rehearsed = vars(self._thread).setdefault("rehearsed", set())
        if binding not in rehearsed:
            for _ in range(REHEARSALS):
                session.run_with_iobinding(binding, run_options(UNCAPTURED))
            rehearsed.add(binding)
        session.run_with_iobinding(binding, options)

    def _buffer(self, rows: int, size: int) -> Buffer:
        memory = self._allocate(self._cuda.cudaMalloc, self._cuda.cudaFree, size)
        return Buffer(ctypes.addressof(memory), rows, memory)

    def _allocate(self, allocate: Any, free: Any, size: int) -> Any:
        """Return a ctypes array over new memory, which is freed with it."""
        address = ctypes.c_void_p()
        self._call(allocate, ctypes.byref(address), ctypes.c_size_t(size))
        memory = (ctypes.c_char * size).from_address(address.value or 0)
        weakref.finalize(memory, _free, free, address, self._process).atexit = False
        return memory

    def _call(self, function: Any, *arguments: object) -> None:
        """Call the CUDA runtime library."""
        self._check_process()
        with _calling_cuda:
            if status := self._cuda.cudaSetDevice(self.index) or function(*arguments):
                cause = self._cuda.cudaGetErrorString(status).decode()
                raise self._failure("out of memory" if status == ALLOCATION_FAILED else cause)

    def _guarded(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call ONNX Runtime."""
        with _calling_cuda:
            try:
                return function(*arguments)
            except Exception as error:  # ONNX Runtime's errors share no other base.
                raise self._failure(str(error)) from error

    def _failure(self, cause: str) -> DeviceError:
        # Unread, the error would be blamed on this thread's next kernel.
        self._cuda.cudaGetLastError()
        if OUT_OF_MEMORY.search(cause):
            return DeviceError(
                f"{self.name} is out of memory. Free some, give fewer texts or streams at once, "
                "or use device='cpu'."
            )
        return DeviceError(f"CUDA failed on {self.name}: {cause}")

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "A model on CUDA cannot be used after a fork. Start processes with the 'spawn' "
                "method, or use device='cpu'."
            )


def _free(free: Any, address: ctypes.c_void_p, process: int) -> None:
    if os.getpid() == process:
        with _calling_cuda:
            free(address)
