"""A model file's step, wrapped in the inputs and outputs that sherpa-onnx binds by position."""

from typing import Literal

import numpy as np
import onnx
from onnx import helper

from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Graph
from lmtool.runtime.vocabulary.ids import END

from ..graph.file_step import FileStep, serialized
from .symbols import Symbols

SherpaTarget = Literal["sherpa-online", "sherpa-offline"]


def sherpa_graph(file: ModelFile, symbols: Symbols, target: SherpaTarget) -> bytes:
    """Return the file for `target`."""
    graph = Graph("sherpa.")
    wrap = _online if target == "sherpa-online" else _offline
    return serialized(wrap(graph, FileStep(graph, file), symbols), target)


def _online(graph: Graph, step: FileStep, symbols: Symbols) -> onnx.ModelProto:
    """(x [N, 1], h0, c0 [1, N, S]) -> (log_probs [N, V], next_h0, next_c0).

    `h0` is our whole state, and `c0` is passed on unread. sherpa feeds longer `x` only in a mode
    that would misread the output, and fails.
    """
    op, first, size = graph.op, graph.ints([0]), step.state_size
    fed = [END if index == symbols.start else own for index, own in enumerate(symbols.ids)]
    token = op("Gather", graph.ints(fed), op("Squeeze", "x", graph.ints([1])))
    place, state = step.advance(token, op("Squeeze", "h0", first))
    op("Gather", step.log_probs(place), graph.ints(symbols.ids), axis=1, name="log_probs")
    op("Unsqueeze", state, first, name="next_h0")
    op("Identity", "c0", name="next_c0")

    port = np.float32, (1, "N", size)
    model = graph.model(
        {"x": (np.int64, ["N", 1]), "h0": port, "c0": port},
        {"log_probs": (np.float32, ["N", len(symbols.ids)]), "next_h0": port, "next_c0": port},
    )
    sizes = {"num_layers": 1, "hidden_size": size, "vocab_size": len(symbols.ids)}
    facts = {**sizes, "sos_id": symbols.start, "eos_id": symbols.start}
    helper.set_model_props(model, {name: str(value) for name, value in facts.items()})
    return model


def _offline(graph: Graph, step: FileStep, symbols: Symbols) -> onnx.ModelProto:
    """(x [N, L], x_lens [N]) -> nll [N], with the start and the end of the sentence added."""
    op, ints = graph.op, graph.ints
    x, end = op("Gather", ints(symbols.ids), op("Transpose", "x")), ints(END)  # [L, N]
    fed, following = (op("Pad", x, ints(pads), end) for pads in ([1, 0, 0, 0], [0, 0, 1, 0]))
    times = op("Range", ints(0), op("Gather", op("Shape", fed), ints(0)), ints(1))
    times = op("Unsqueeze", times, ints([1]))
    targets = op("Where", op("Less", times, "x_lens"), following, end)
    scores = op(
        "Where", op("LessOrEqual", times, "x_lens"), step.walk(fed, targets), graph.floats(0)
    )
    op("Neg", op("ReduceSum", scores, ints([0]), keepdims=0), name="nll")
    return graph.model(
        {"x": (np.int64, ["N", "L"]), "x_lens": (np.int64, ["N"])}, {"nll": (np.float32, ["N"])}
    )
