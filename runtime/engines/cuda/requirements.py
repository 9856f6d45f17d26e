"""Finding what CUDA needs, or saying which part is missing.

Left to itself, ONNX Runtime lists CUDA whether or not it works, and then runs on the CPU.
"""

import ctypes
import io
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec

from ...errors import DeviceError
from ..onnx_runtime import onnxruntime

PROVIDER = "CUDAExecutionProvider"
# Before this version, Split and Concat copy from the host inside a capture.
OLDEST_VERSION = 1, 32
INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100
INSTALL = 'in a clone of lmtool, run: pip install ".[gpu]"'
REINSTALL = f"Run: pip uninstall -y onnxruntime onnxruntime-gpu. Then, {INSTALL}"


def load_cuda(index: int) -> ctypes.CDLL:
    """Return the CUDA runtime library, once GPU `index` and all that it needs are found."""
    _check_packages()
    major = onnxruntime.cuda_version.partition(".")[0]
    _load("libcuda.so.1", "nvcuda.dll", "an NVIDIA driver", "Install one, or use device='cpu'.")
    _preload()
    advice = f"To get it, {INSTALL}"
    cuda = _load(f"libcudart.so.{major}", f"cudart64_{major}.dll", f"CUDA {major}", advice)
    _load(f"libcublas.so.{major}", f"cublas64_{major}.dll", f"CUDA {major}'s cuBLAS", advice)
    _load("libcudnn.so.9", "cudnn64_9.dll", "cuDNN 9", advice)
    cuda.cudaGetErrorString.restype = ctypes.c_char_p

    count = ctypes.c_int()
    status = cuda.cudaGetDeviceCount(ctypes.byref(count))
    if status == INSUFFICIENT_DRIVER:
        raise DeviceError(f"The NVIDIA driver is too old for CUDA {major}. Upgrade the driver.")
    if status not in (0, NO_DEVICE):
        raise DeviceError(f"CUDA cannot start: {cuda.cudaGetErrorString(status).decode()}.")
    if index >= count.value:
        raise DeviceError(
            f"There is no GPU cuda:{index}: CUDA sees {count.value}, numbered from 0. Check "
            "nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    return cuda


def _check_packages() -> None:
    if _is_installed("onnxruntime-gpu") and _is_installed("onnxruntime"):
        raise DeviceError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's "
            f"files. {REINSTALL}"
        )
    if PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError(f"CUDA needs onnxruntime-gpu, but this build has no CUDA. {REINSTALL}")
    version = onnxruntime.__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise DeviceError(f"CUDA needs onnxruntime-gpu {oldest}, not {version}. {REINSTALL}")
    if find_spec("onnx") is None:
        raise DeviceError(f"CUDA needs the onnx package. To get it, {INSTALL}")


def _is_installed(package: str) -> bool:
    from importlib.metadata import distributions

    return any(True for _ in distributions(name=package))


@cache
def _preload() -> None:
    """Load the libraries that pip installed. Its complaints would corrupt a pipe."""
    with redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()


def _load(linux: str, windows: str, what: str, advice: str) -> ctypes.CDLL:
    name = windows if sys.platform == "win32" else linux
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise DeviceError(f"The GPU needs {what}, but {name} cannot be loaded. {advice}") from error
