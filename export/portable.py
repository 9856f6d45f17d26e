"""The portable graph: one ordinary ONNX file, for one session in a host without Python."""

from pathlib import Path

import numpy as np
from onnx import helper

from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.errors import InputError, RunError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Graph, Ports
from lmtool.runtime.model import LanguageModel
from lmtool.runtime.self_check import sample_ids
from lmtool.runtime.vocabulary.ids import CONTROL_TOKENS, END

from .graph.file_step import TOLERANCES, FileStep, serialized

PRODUCER = "lmtool-portable"
CHECKED_ROWS, CHECKED_STEPS, CHECKED_CANDIDATES, CHECKED_TOP = 4, 16, 6, 5


def portable_files(file: ModelFile, path: Path) -> dict[Path, bytes]:
    """Return what to write for a portable graph at `path`: its tokens, then the checked graph."""
    beside = path.with_suffix(".tokens.txt")
    if beside.exists() and not _is_token_list(beside):
        raise InputError(
            f"The graph's tokens go in {beside}, but lmtool did not write the file that is there. "
            "Move it, or give the graph another name."
        )
    lm, graph = LanguageModel(file, "cpu"), portable_graph(file)
    error = _error(graph, lm)
    if not error <= TOLERANCES[file.header.precision]:
        raise RunError(
            f"The portable graph differs from the model by {error:.2g} nats a token, so nothing "
            "was written. Please report this."
        )
    lines = (f"{token} {id_}\n" for id_, token in enumerate(lm.vocabulary))
    return {beside: "".join(lines).encode(), path: graph}


def portable_graph(file: ModelFile) -> bytes:
    """(token, state, candidates, k) -> (log_probs, top_log_probs, top_ids, next_state)."""
    graph = Graph("portable.")
    step = FileStep(graph, file, for_web=True)
    place, state = step.advance("token", "state")

    def no_top() -> list[str]:
        return [graph.columns(value, 0, 0) for value in (place.head, "candidates")]

    wants_top = graph.op("Greater", "k", graph.ints(0))
    top = graph.choose(wants_top, lambda: step.top(place, "k"), no_top)
    values = [step.scores(place, "candidates"), *top, state]
    inputs: Ports = {
        "token": (np.int64, ["B"]),
        "state": (np.float32, ["B", step.state_size]),
        "candidates": (np.int64, ["B", "K"]),
        "k": (np.int64, [1]),
    }
    outputs: Ports = {
        "log_probs": (np.float32, ["B", "K"]),
        "top_log_probs": (np.float32, ["B", "top"]),
        "top_ids": (np.int64, ["B", "top"]),
        "next_state": inputs["state"],
    }
    for name, value in zip(outputs, values, strict=True):
        graph.op("Identity", value, name=name)
    model = graph.model(inputs, outputs)
    helper.set_model_props(model, {"lmtool.text": file.section("text").decode()})
    return serialized(model, PRODUCER)


def _is_token_list(path: Path) -> bool:
    opening = "".join(f"{token} {id_}\n" for id_, token in enumerate(CONTROL_TOKENS)).encode()
    return path.is_file() and path.read_bytes().replace(b"\r", b"").startswith(opening)


def _error(graph: bytes, lm: LanguageModel) -> float:
    """Return the mean error of the graph's worst kind of answer."""
    session = onnxruntime.InferenceSession(graph, session_options(), ["CPUExecutionProvider"])
    random, size = np.random.default_rng(0), len(lm.vocabulary)
    state = np.zeros((CHECKED_ROWS, session.get_inputs()[1].shape[1]), np.float32)
    states, token, errors = [lm.start()] * CHECKED_ROWS, np.full(CHECKED_ROWS, END), []
    for _ in range(CHECKED_STEPS):
        expected = lm.log_probs_batch(states)
        best = -np.sort(-expected[:, END:], 1)[:, :CHECKED_TOP]
        candidates = sample_ids(random, size, CHECKED_ROWS, CHECKED_CANDIDATES)
        candidates[:, 0] = END + expected[:, END:].argmax(1)
        feed = {"token": token, "state": state, "candidates": candidates}
        scores, top, ids, state = session.run(None, feed | {"k": np.array([CHECKED_TOP])})
        pairs = [
            (scores, np.take_along_axis(expected, candidates, 1)),
            (top, np.take_along_axis(expected, ids, 1)),
            (top, best),
        ]
        errors.append([np.abs(found - right).mean() for found, right in pairs])
        # Likely tokens lead into the table's long contexts, and random ones into every band.
        token = candidates[np.arange(CHECKED_ROWS), random.integers(0, 2, CHECKED_ROWS)]
        states = lm.step_batch(states, token)[1]
    return float(np.mean(errors, 0).max())
