"""ONNX Runtime, set up to be a quiet guest in someone else's program."""

import os
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ..errors import DeviceError, ModelError
from ..files.model_file import OWN_BYTES, ModelFile
from .interface import Floats

# Linux wheels send telemetry unless this is set before the import, and an input method sees
# everything that is typed.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

try:
    import onnxruntime
except ModuleNotFoundError as error:
    raise DeviceError(
        'ONNX Runtime is not installed. In a clone of lmtool, run: pip install ".[cpu]" '
        '(or ".[gpu]" for CUDA).'
    ) from error

__all__ = ["Sessions", "onnxruntime", "session_options"]


def session_options() -> Any:
    """Return options for a session that starts no thread and prints nothing."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # A graph may name other files as its weights, which are looked for in this folder. Nothing
    # lies below a file, so none can be read. (The null device is a relative name on Windows.)
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", __file__
    )
    return options


# Maps a part's inputs, by name, to all its outputs.
Run = Callable[[dict[str, NDArray[Any]]], list[Floats]]


class Sessions(dict[str, Run]):
    """The `run` of each of a file's part graphs on the CPU, by name. Each loads on first use."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file  # The sessions read its bytes in place.

    def __missing__(self, name: str) -> Run:
        data = self._file.data
        options = session_options()
        options.add_external_initializers_from_files_in_memory([OWN_BYTES], [data], [len(data)])
        options.add_session_config_entry(
            "session.use_external_initializer_file_buffers_directly", "1"
        )
        # Each part's arena would hold on to the most that it ever needed.
        options.enable_cpu_mem_arena = False
        # A plan is kept for every batch size that is ever seen, and these parts see few.
        options.enable_mem_pattern = name in ("step", "core")
        graph = self._file.binary(f"part.{name}")
        try:
            session = onnxruntime.InferenceSession(
                graph, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no other base.
            _check_memory(error)
            raise ModelError(f"ONNX Runtime cannot load {self._file.name}: {error}") from error
        # The wrapper takes the same arguments, and a twentieth of a step's time to check them.
        inner = getattr(session, "_sess", session).run
        outputs, settings = [port.name for port in session.get_outputs()], onnxruntime.RunOptions()

        def run(feed: dict[str, NDArray[Any]]) -> list[Floats]:
            try:
                return inner(outputs, feed, settings)  # type: ignore[no-any-return]
            except Exception as error:
                _check_memory(error)
                raise

        return self.setdefault(name, run)


def _check_memory(error: Exception) -> None:
    if "bad_alloc" in str(error):
        raise MemoryError from error
