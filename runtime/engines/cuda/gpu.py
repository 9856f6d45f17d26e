"""A GPU's memory and sessions, and the capture of their runs as CUDA graphs.

ONNX Runtime can capture by itself, but in a mode that forbids every other thread of the process to
allocate meanwhile, and anew for each thread. So its sessions run on a stream of ours, which we
capture. Any thread can launch the result, and need not wait for it.
"""

import ctypes
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from ...errors import DeviceError
from ..onnx_runtime import onnxruntime, session_options
from .device import Buffer, Device
from .requirements import PROVIDER

# Runs before a capture, in which ONNX Runtime's arena grows to the size that it needs.
REHEARSALS = 4
# After so many spoiled captures of one graph, the cause is no passing one, and it runs uncaptured.
CAPTURE_ATTEMPTS = 3
# ONNX Runtime waits for the whole device as it loads a graph, which would spoil another model's
# capture and fail too. So all the models of a process take turns at the two.
_LOADING_OR_CAPTURING = threading.Lock()
# Pinned memory from which queued copies read. When it is full, the host waits for them.
STAGING_BYTES = 16 << 20
# Constants of the CUDA runtime library.
HOST_TO_DEVICE, NON_BLOCKING, RELAXED_CAPTURE, CAPABILITY_ATTRIBUTES = 1, 1, 2, (75, 76)
ALLOCATION_FAILED = 2
ERRORS_ONLY = 3
OUT_OF_MEMORY = re.compile("out of memory|failed to allocate|alloc_failed|available memory", re.I)
NO_KERNELS = re.compile("no ?kernel ?image|ARCH_MISMATCH|invalid device function", re.I)


class Gpu(Device):
    """ONNX Runtime's CUDA provider, with no way back to the CPU. For one thread at a time."""

    kind = "cuda"

    def __init__(self, cuda: ctypes.CDLL, index: int) -> None:
        self.index, self.name = index, f"cuda:{index}"
        self._cuda, self._process = cuda, os.getpid()
        # Unlike a plain stream, this one has no ties to the default stream that others may use.
        self._stream = c_void_p()
        self._call(cuda.cudaStreamCreateWithFlags, byref(self._stream), NON_BLOCKING)
        self.provider_options: dict[str, object] = {
            "device_id": index,
            "user_compute_stream": str(self._stream.value),
            "arena_extend_strategy": "kSameAsRequested",
        }
        # The CUDA provider logs warnings as each graph loads, whatever the session's own level.
        onnxruntime.set_default_logger_severity(ERRORS_ONLY)
        self._options = onnxruntime.RunOptions()
        self._options.log_severity_level = 4
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._staging, self._staged = self.shared([STAGING_BYTES], np.uint8), 0
        self._staging_address = self._staging.ctypes.data
        self._is_vouched_for = False

    def shared(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        # Kernels reach pinned memory by its host address, so a replay needs no copy around it.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self._allocate(self._cuda.cudaMallocHost, self._cuda.cudaFreeHost, size)
        ctypes.memset(memory, 0, size)
        return np.frombuffer(memory, dtype).reshape(shape)

    def empty(self, rows: int, width: int, dtype: DTypeLike) -> Buffer:
        return self._buffer(rows, rows * width * np.dtype(dtype).itemsize)

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self._buffer(len(array), array.nbytes)
        self._copy(array.ctypes.data, buffer, array.nbytes)
        self.wait()
        return buffer

    def session(self, model: onnx.ModelProto, *, exact: bool = True) -> Any:
        options = session_options()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        provider = PROVIDER, self.provider_options | {"use_tf32": int(not exact)}
        self._check_process()  # A fork may have copied the lock while it was held.
        with _LOADING_OR_CAPTURING:
            session = self._guarded(self._open, model, options, provider)
        if session.get_providers()[0] != PROVIDER:
            raise DeviceError(f"ONNX Runtime could not start its CUDA provider on {self.name}.")
        return session

    def launcher(self, session: Any, binding: Any) -> Callable[[], None]:
        graph: c_void_p | None = None
        attempts = CAPTURE_ATTEMPTS

        def run() -> None:
            self._guarded(session.run_with_iobinding, binding, self._options)

        def launch() -> None:
            nonlocal graph, attempts
            # In any mode of capture, another thread's cudaDeviceSynchronize would fail, and spoil
            # the capture too. So beside other threads, a graph that is not yet captured just runs.
            while graph is None and attempts and self._may_capture():
                self._check_process()
                with _LOADING_OR_CAPTURING:
                    graph = self._capture(run)
                attempts -= 1
            if graph is None:
                run()
            else:
                self._call(self._cuda.cudaGraphLaunch, graph, self._stream)

        return launch

    def send(self, array: NDArray[Any], buffer: Buffer) -> None:
        if self._staged + array.nbytes > STAGING_BYTES:
            self.wait()
        first = self._staged
        self._staged += array.nbytes
        self._staging[first : self._staged] = array.view(np.uint8)
        self._copy(self._staging_address + first, buffer, array.nbytes)

    def wait(self) -> None:
        self._call(self._cuda.cudaStreamSynchronize, self._stream)
        self._staged = 0

    @contextmanager
    def capturing(self) -> Iterator[None]:
        self._is_vouched_for = True
        try:
            yield
        finally:
            self._is_vouched_for = False

    def _may_capture(self) -> bool:
        return self._is_vouched_for or threading.active_count() == 1

    def _capture(self, run: Callable[[], None]) -> c_void_p | None:
        """Return `run` as a graph to launch, or None if a thread unknown to Python spoiled it."""
        cuda, recorded, graph = self._cuda, c_void_p(), c_void_p()
        for _ in range(REHEARSALS):
            run()
        self._call(cuda.cudaStreamBeginCapture, self._stream, RELAXED_CAPTURE)
        try:
            try:
                run()
            finally:
                self._call(cuda.cudaStreamEndCapture, self._stream, byref(recorded))
        except DeviceError:
            return None  # A fault of any other kind will show in the plain run.
        try:
            self._call(cuda.cudaGraphInstantiate, byref(graph), recorded, ctypes.c_ulonglong(0))
        finally:
            cuda.cudaGraphDestroy(recorded)
        self._free_with(run, cuda.cudaGraphExecDestroy, graph)
        return graph

    def _copy(self, address: int, buffer: Buffer, size: int) -> None:
        ends = c_void_p(buffer.address), c_void_p(address)
        self._call(self._cuda.cudaMemcpyAsync, *ends, c_size_t(size), HOST_TO_DEVICE, self._stream)

    def _buffer(self, rows: int, size: int) -> Buffer:
        memory = self._allocate(self._cuda.cudaMalloc, self._cuda.cudaFree, size)
        return Buffer(ctypes.addressof(memory), rows, memory)

    def _allocate(self, allocate: Any, free: Any, size: int) -> Any:
        """Return a ctypes array over new memory, which is freed with it."""
        address = c_void_p()
        self._call(allocate, byref(address), c_size_t(size))
        memory = (ctypes.c_char * size).from_address(address.value or 0)
        self._free_with(memory, free, address)
        return memory

    def _free_with(self, owner: object, free: Any, handle: c_void_p) -> None:
        weakref.finalize(owner, _free, free, handle, self._process).atexit = False

    def _call(self, function: Any, *arguments: object) -> None:
        """Call the CUDA runtime library."""
        self._check_process()
        if status := self._cuda.cudaSetDevice(self.index) or function(*arguments):
            cause = self._cuda.cudaGetErrorString(status).decode()
            raise self._failure("out of memory" if status == ALLOCATION_FAILED else cause)

    def _guarded(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call ONNX Runtime."""
        self._check_process()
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
        if NO_KERNELS.search(cause):
            major, minor = ctypes.c_int(), ctypes.c_int()
            for value, attribute in zip((major, minor), CAPABILITY_ATTRIBUTES, strict=True):
                self._cuda.cudaDeviceGetAttribute(byref(value), attribute, self.index)
            return DeviceError(
                f"onnxruntime-gpu {onnxruntime.__version__} has no kernels for {self.name}, a card "
                f"of compute capability {major.value}.{minor.value}. Install a build of it for "
                f"sm_{major.value}{minor.value}, or use device='cpu'."
            )
        return DeviceError(f"CUDA failed on {self.name}: {cause}")

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "A model on CUDA cannot be used after a fork. Start processes with the 'spawn' "
                "method, or use device='cpu'."
            )


def _free(free: Any, handle: c_void_p, process: int) -> None:
    if os.getpid() == process:
        free(handle)
