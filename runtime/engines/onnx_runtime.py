"""ONNX Runtime, set up to be a quiet guest in someone else's program."""

import os
from typing import Any

from ..errors import DeviceError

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

__all__ = ["onnxruntime", "session_options"]


def session_options() -> Any:
    """Return options for a session that starts no thread and prints nothing."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Nothing lies below the null device, so a graph that names another file cannot read it.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return options
