"""A model file's step, wrapped in the inputs and outputs that sherpa-onnx binds by position."""

from typing import Literal

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from lmtool.runtime.engines.graph import Graph
from lmtool.runtime.model_file import ModelFile
from lmtool.runtime.vocabulary import END

from .symbols import Symbols

SherpaTarget = Literal["sherpa-online", "sherpa-offline"]


def sherpa_graph(file: ModelFile, symbols: Symbols, target: SherpaTarget) -> bytes:
    """Return the file for `target`."""
    step = compose.add_prefix(onnx.load_from_string(file.data), "step.")
    model = (_online if target == "sherpa-online" else _offline)(file, step.graph, symbols)
    del model.opset_import[:]
    model.opset_import.extend(step.opset_import)
    model.producer_name = model.graph.name = target  # It is no file that the runtime can open.
    serialized: bytes = model.SerializeToString()
    return serialized


def _online(file: ModelFile, step: onnx.GraphProto, symbols: Symbols) -> onnx.ModelProto:
    """(x [N, 1], h0, c0 [1, N, S]) -> (log_probs [N, V], next_h0, next_c0).

    `h0` is our whole state. sherpa begins from zeros, which ours does not, so `c0` says whether a
    text has begun. It feeds longer `x` only in a mode that would misread the output, and fails.
    """
    graph, start = _holding(step), file.start_state()
    op, first = graph.op, graph.ints([0])
    fed = [END if index == symbols.start else own for index, own in enumerate(symbols.ids)]
    op("Gather", graph.ints(fed), op("Squeeze", "x", graph.ints([1])), name="step.token")
    state = op("Where", graph.cast("c0", np.bool_), "h0", graph.floats(start))
    op("Squeeze", state, first, name="step.state")
    graph.nodes += step.node
    op("Gather", "step.log_probs", graph.ints(symbols.ids), axis=1, name="log_probs")
    op("Unsqueeze", "step.next_state", first, name="next_h0")
    op("Max", "c0", graph.floats(1), name="next_c0")

    port = np.float32, (1, "N", start.shape[1])
    model = graph.model(
        {"x": (np.int64, ["N", 1]), "h0": port, "c0": port},
        {"log_probs": (np.float32, ["N", len(symbols.ids)]), "next_h0": port, "next_c0": port},
    )
    sizes = {"num_layers": 1, "hidden_size": start.shape[1], "vocab_size": len(symbols.ids)}
    facts = {**sizes, "sos_id": symbols.start, "eos_id": symbols.start}
    helper.set_model_props(model, {name: str(value) for name, value in facts.items()})
    return model


def _offline(file: ModelFile, step: onnx.GraphProto, symbols: Symbols) -> onnx.ModelProto:
    """(x [N, L], x_lens [N]) -> nll [N], with the start and the end of the sentence added."""
    graph = Graph()
    op, zero, one, end = graph.op, graph.ints(0), graph.ints(1), graph.ints(END)
    ids = op("Gather", graph.ints(symbols.ids), op("Transpose", "x"))  # [L, N]
    rows = op("Shape", "x_lens")
    ends = op("Expand", end, op("Concat", graph.ints([1]), rows, axis=0))
    tokens = op("Concat", ends, ids, axis=0)
    times = op("Range", zero, op("Gather", op("Shape", tokens), zero), one)
    times = op("Unsqueeze", times, graph.ints([1]))
    targets = op("Where", op("Less", times, "x_lens"), op("Concat", ids, ends, axis=0), end)
    start = op(
        "Tile", graph.floats(file.start_state()), op("Concat", rows, graph.ints([1]), axis=0)
    )
    body = _scoring_step(step, file.start_state().shape[1])
    graph.nodes.append(
        helper.make_node(
            "Scan", [start, tokens, targets], ["state", "scores"], body=body, num_scan_inputs=2
        )
    )
    scores = op("Where", op("LessOrEqual", times, "x_lens"), "scores", graph.floats(0))
    op("Neg", op("ReduceSum", scores, graph.ints([0]), keepdims=0), name="nll")
    return graph.model(
        {"x": (np.int64, ["N", "L"]), "x_lens": (np.int64, ["N"])}, {"nll": (np.float32, ["N"])}
    )


def _scoring_step(step: onnx.GraphProto, size: int) -> onnx.GraphProto:
    """(state [N, S], token [N], target [N]) -> (next state, the target's log-probability [N])."""
    graph = _holding(step)
    graph.nodes += step.node
    column = graph.ints([1])
    target = graph.op("Unsqueeze", "target", column)
    found = graph.op("GatherElements", "step.log_probs", target, axis=1)
    graph.op("Squeeze", found, column, name="score")
    state, ids = (np.float32, [None, size]), (np.int64, [None])
    model = graph.model(
        {"step.state": state, "step.token": ids, "target": ids},
        {"step.next_state": state, "score": (np.float32, [None])},
    )
    return compose.add_prefix_graph(model.graph, "body.")


def _holding(step: onnx.GraphProto) -> Graph:
    """Return a graph that has the step's weights, and as yet no nodes."""
    graph = Graph()
    graph.constants |= {tensor.name: numpy_helper.to_array(tensor) for tensor in step.initializer}
    return graph
