"""The part graphs of a model file, as CPU sessions."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from ..errors import ModelError
from ..files.model_file import OWN_BYTES, ModelFile
from .interface import Floats
from .onnx_runtime import onnxruntime, session_options

# Maps a part's inputs, by name, to all its outputs.
Run = Callable[[dict[str, NDArray[Any]]], list[Floats]]


class Parts(dict[str, Run]):
    """The `run` of each part by name. A part is loaded when it is first needed."""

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


def blocks(first: int, end: int, size: int) -> Iterator[slice]:
    """Cut a range of rows into slices of at most `size`."""
    for start in range(first, end, size):
        yield slice(start, min(start + size, end))
