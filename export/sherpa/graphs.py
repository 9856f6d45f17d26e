"""A model file's step, wrapped in the inputs and outputs that sherpa-onnx binds by position."""

from typing import Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lmtool.runtime.engines.interface import Floats
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Body, Graph
from lmtool.runtime.vocabulary.ids import END

from ..graph.cpu_kernels import embed_later, for_cpu, make_foldable
from .symbols import Symbols

SherpaTarget = Literal["sherpa-online", "sherpa-offline"]
# Computing the vectors of more tokens at once would take too much memory as the graph loads.
MOST_TABULATED = 1024


def sherpa_graph(file: ModelFile, symbols: Symbols, target: SherpaTarget) -> bytes:
    """Return the file for `target`."""
    model = (_online if target == "sherpa-online" else _offline)(
        _step_of(file), file.start_state(), symbols
    )
    model.producer_name = model.graph.name = target  # It is no file that the runtime can open.
    serialized: bytes = model.SerializeToString()
    return serialized


def _step_of(file: ModelFile) -> Graph:
    stored, step = onnx.load_from_string(file.data).graph, Graph()
    step.nodes += stored.node
    step.constants |= {own.name: numpy_helper.to_array(own) for own in stored.initializer}
    step, header = for_cpu(step), file.header
    if header.precision != "int4":  # whose products cannot be folded
        embed_later(step, header.bands[-1], header.hidden)
    return step


def _look_up(graph: Graph, step: Graph, ids: list[int], rows: str) -> dict[str, str]:
    """Return what the step is given for the tokens `ids[rows]`."""
    tokens = graph.ints(ids)
    given = {"token": graph.op("Gather", tokens, rows)}
    if len(ids) <= MOST_TABULATED and make_foldable(step, "embedded"):
        # ONNX Runtime computes this as it loads the graph, so the file need not hold it.
        (table,) = graph.include(step, {"token": tokens}, "embedded")
        given["embedded"] = graph.op("Gather", table, rows)
    return given


def _online(step: Graph, start: Floats, symbols: Symbols) -> onnx.ModelProto:
    """(x [N, 1], h0, c0 [1, N, S]) -> (log_probs [N, V], next_h0, next_c0).

    `h0` is our whole state. sherpa begins from zeros, which ours does not, so the start state is
    added to it, and `c0` cancels that from the second token on. sherpa feeds longer `x` only in a
    mode that would misread the output, and fails.
    """
    graph, size = Graph("sherpa."), start.size
    op, first = graph.op, graph.ints([0])
    fed = [END if index == symbols.start else own for index, own in enumerate(symbols.ids)]
    given = _look_up(graph, step, fed, op("Squeeze", "x", graph.ints([1])))
    missing = op("Add", "c0", graph.floats(start[None]))
    given["state"] = op("Squeeze", op("Add", "h0", missing), first)
    log_probs, state = graph.include(step, given, "log_probs", "next_state")
    op("Gather", log_probs, graph.ints(symbols.ids), axis=1, name="log_probs")
    op("Unsqueeze", state, first, name="next_h0")
    op("Sub", "c0", missing, name="next_c0")

    port = np.float32, (1, "N", size)
    model = graph.model(
        {"x": (np.int64, ["N", 1]), "h0": port, "c0": port},
        {"log_probs": (np.float32, ["N", len(symbols.ids)]), "next_h0": port, "next_c0": port},
    )
    sizes = {"num_layers": 1, "hidden_size": size, "vocab_size": len(symbols.ids)}
    facts = {**sizes, "sos_id": symbols.start, "eos_id": symbols.start}
    helper.set_model_props(model, {name: str(value) for name, value in facts.items()})
    return model


def _offline(step: Graph, start: Floats, symbols: Symbols) -> onnx.ModelProto:
    """(x [N, L], x_lens [N]) -> nll [N], with the start and the end of the sentence added."""
    graph = Graph("sherpa.")
    op, ints = graph.op, graph.ints
    ids, end = [*symbols.ids, END], ints(len(symbols.ids))
    x, rows = op("Transpose", "x"), op("Shape", "x_lens")  # [L, N]
    ends = op("Expand", end, op("Concat", ints([1]), rows, axis=0))
    fed = op("Concat", ends, x, axis=0)
    times = op("Range", ints(0), op("Gather", op("Shape", fed), ints(0)), ints(1))
    times = op("Unsqueeze", times, ints([1]))
    targets = op("Where", op("Less", times, "x_lens"), op("Concat", x, ends, axis=0), end)

    states = op("Tile", graph.floats(start), op("Concat", rows, ints([1]), axis=0))
    columns = op("Unsqueeze", op("Gather", ints(ids), targets), ints([2]))
    graph.scan(_scoring_step(step, ids), [states], [fed, columns], ["last", "picked"])
    scores = op("Squeeze", "picked", ints([2]))
    scores = op("Where", op("LessOrEqual", times, "x_lens"), scores, graph.floats(0))
    op("Neg", op("ReduceSum", scores, ints([0]), keepdims=0), name="nll")
    return graph.model(
        {"x": (np.int64, ["N", "L"]), "x_lens": (np.int64, ["N"])}, {"nll": (np.float32, ["N"])}
    )


def _scoring_step(step: Graph, ids: list[int]) -> Body:
    """(state [N, S], rows of `ids` [N], target [N, 1]) -> (next state, the target's score)."""
    graph = Graph("body.")
    given = {"state": "body.state", **_look_up(graph, step, ids, "body.rows")}
    state, log_probs = graph.include(step, given, "next_state", "log_probs")
    score = graph.op("GatherElements", log_probs, "body.target", axis=1)
    # sherpa's older ONNX Runtime packs int4 weights only if the loop holds them itself.
    return Body(
        graph.nodes, ["body.state", "body.rows", "body.target"], [state, score], graph.constants
    )
