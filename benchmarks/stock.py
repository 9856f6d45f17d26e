"""What a user does without lmtool: Embedding, nn.LSTM, Linear and log_softmax, run four ways."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lmtool.runtime.engines.onnx_runtime import onnxruntime

Axes = dict[str, dict[int, str]]
RECURRENT_AXES: Axes = {"tokens": {0: "T", 1: "B"}, "h": {1: "B"}, "c": {1: "B"}}


class Stock(nn.Module):
    """The model of PyTorch's own example. Its speed does not depend on its weights."""

    def __init__(self, vocabulary: int, embedding: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, embedding)
        self.lstm = nn.LSTM(embedding, hidden, layers)
        self.output = nn.Linear(hidden, vocabulary)
        self._state_shape = layers, hidden

    def zero_state(self, rows: int) -> tuple[Tensor, Tensor]:
        layers, hidden = self._state_shape
        h, c = torch.zeros(2, layers, rows, hidden).to(self.embedding.weight)
        return h, c

    def forward(self, tokens: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map tokens [T, B] to log-probabilities [T, B, V] and the next state."""
        outputs, (h, c) = self.lstm(self.embedding(tokens), (h, c))
        return self.output(outputs).log_softmax(2), h, c


def export_stock(stock: Stock, path: Path) -> None:
    """Write `stock` with torch.onnx.export, for any length and batch."""
    example = torch.zeros(2, 1, dtype=torch.long), *stock.zero_state(1)
    export_module(stock, example, RECURRENT_AXES, path, ["log_probs", "next_h", "next_c"])


@dataclass(frozen=True)
class Way:
    """One way to run a stock model. `run` maps tokens [T, B] and a state to [T, B, V] and one."""

    run: Callable[[NDArray[np.int64], Any], tuple[NDArray[np.float32], Any]]
    zero_state: Callable[[int], Any]
    file: Path | None = None


def stock_ways(stock: Stock, folder: Path) -> dict[str, Way]:
    """Return the four ways by name, each on one thread."""
    floats = folder / "stock.onnx"
    export_stock(stock.eval(), floats)
    return {
        "torch fp32": Way(_in_torch(stock), stock.zero_state),
        "torch int8": Way(_in_torch(quantised_in_torch(stock)), stock.zero_state),
        "ORT fp32": _in_onnx_runtime(stock, floats),
        "ORT int8": _in_onnx_runtime(stock, quantised_file(floats)),
    }


def export_module(
    module: nn.Module, example: tuple[Tensor, ...], axes: Axes, path: Path, outputs: list[str]
) -> None:
    """`axes` names each input in order, and the axes of it that vary."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            example,
            path,
            input_names=list(axes),
            output_names=outputs,
            dynamic_axes=axes,
            dynamo=False,  # The newer exporter fixes an LSTM's length.
        )


def quantised_in_torch(module: nn.Module) -> Any:
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(module, {nn.LSTM, nn.Linear})


def quantised_file(floats: Path) -> Path:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    quantize_dynamic(floats, integers := floats.with_suffix(".int8.onnx"))
    return integers


def one_thread_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _in_torch(model: nn.Module) -> Callable[[NDArray[np.int64], Any], Any]:
    @torch.inference_mode()
    def run(tokens: NDArray[np.int64], state: Any) -> Any:
        log_probs, *state = model(torch.from_numpy(tokens), *state)
        return log_probs.numpy(), state

    return run


def _in_onnx_runtime(stock: Stock, path: Path) -> Way:
    session = one_thread_session(path)
    names = [output.name for output in session.get_outputs()]

    def run(tokens: NDArray[np.int64], state: Any) -> Any:
        log_probs, *state = session.run(names, {"tokens": tokens, "h": state[0], "c": state[1]})
        return log_probs, state

    return Way(run, lambda rows: [part.numpy() for part in stock.zero_state(rows)], path)
