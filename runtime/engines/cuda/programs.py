"""The graphs that the engine replays, each put together from a `Plan`.

A graph's first call runs it several times, so no graph may write what it reads: a state in a pool
always moves to another slot.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import onnx

from ...alphabet import SPELLING_LENGTH
from ...model_file import Header
from ...vocabulary import END, UNKNOWN
from ..graph import Graph, Ports
from .network import ONES, ONES_WIDTH, Network

# The dimensions that each capture fixes.
ROWS, PICKS, SLOTS = "rows", "picks", "slots"
# Device memory: the input vectors, and the pool that a graph reads and writes in place.
TABLE, POOL, POOL_AFTER = "table", "pool", "pool_after"
# Larger constants are inputs, so that all graphs share one copy on the device.
INLINE_BYTES = 1024

Port = tuple[type[np.generic], list[int | str]]


class Plan(NamedTuple):
    """What a graph does with a batch of states. The comments name its inputs and outputs."""

    # host: states [B, S]. pool: sources [B], which are slots. spellings: characters [B, L], and
    # slots [B] to which the words' vectors go; such a graph does nothing else.
    source: Literal["host", "pool", "spellings"] = "host"
    feeds: bool = False  # tokens [B]
    keeps: Literal["host", "pool", None] = None  # -> after [B, S], or slots [B]
    picks: tuple[str, ...] = ()  # for the nth value named, flat places.n [P] -> picked.n [P]
    # whole: -> log_probs [B, V]. top: -> scores, ids [B, best]. choice: see `_choose`.
    answer: Literal["whole", "top", "choice", None] = None
    best: int = 0
    single: bool = False  # for one row only, which saves the kernels that fetch inputs


@dataclass(frozen=True)
class Program:
    """A graph, and the ports that it uses."""

    model: onnx.ModelProto
    inputs: Ports
    outputs: Ports


class Builder:
    """Builds the program of one plan. `widths` are those of a state and of an input vector."""

    def __init__(self, network: Network, header: Header, widths: tuple[int, int], plan: Plan):
        self._network, self._header, self._plan = network, header, plan
        self._state_size, self._embedding = widths
        self._graph = Graph()
        self._op = self._graph.op
        self._inputs: dict[str, Port] = {ONES: (np.float32, [ROWS, ONES_WIDTH])}
        self._outputs: dict[str, Port] = {}

    def build(self) -> Program:
        """Return the program."""
        for name, value in self._network.constants.items():
            if value.nbytes > INLINE_BYTES:
                self._inputs[name] = value.dtype.type, list(value.shape)
            else:
                self._graph.constants[name] = value
        if self._plan.source == "spellings":
            self._spell()
        else:
            self._step()
            self._answer()
        model = self._graph.model(self._inputs, self._outputs)
        inputs = {port.name: self._inputs[port.name] for port in model.graph.input}
        return Program(model, inputs, self._outputs)

    def _spell(self) -> None:
        characters = self._ids("characters", SPELLING_LENGTH)
        self._network.include(self._graph, {"characters": characters})
        self._store(self._network["embedded"], self._embedding)

    def _step(self) -> None:
        plan, graph, size = self._plan, self._graph, self._state_size
        if plan.source == "pool":
            state = self._op("Gather", self._pool(size), self._ids("sources"))
        else:
            state = self._floats("states", ROWS, size)
        if plan.feeds:
            self._network.include(graph, {"state": state, **self._tokens()})
            state = self._network["next_state"]
        else:
            # A Slice of one row becomes a device-to-device copy, and this may be host memory.
            features = self._op("Gather", state, graph.ints(range(*self._header.features)), axis=1)
            self._network.include(graph, {"features": features})
        if plan.keeps == "pool":
            self._store(state, size)
        elif plan.keeps == "host":
            self._output(state, "after", np.float32, ROWS, size)

    def _tokens(self) -> dict[str, str]:
        graph, size = self._graph, self._header.bands[-1]
        token = self._ids("tokens")
        self._inputs[TABLE] = np.float32, [TABLE, self._embedding]
        embedded = self._op("Gather", TABLE, token)
        if self._header.alphabet is not None:
            known = self._op("Less", token, graph.ints(size))
            token = self._op("Where", known, token, graph.ints(UNKNOWN))
        return {"token": token, "embedded": embedded}

    def _answer(self) -> None:
        plan, graph, size = self._plan, self._graph, self._header.bands[-1]
        for index, name in enumerate(plan.picks):
            self._inputs[f"places.{index}"] = np.int64, [PICKS]
            flat = self._op("Reshape", self._network[name], graph.ints([-1]))
            picked = self._op("Gather", flat, f"places.{index}")
            self._output(picked, f"picked.{index}", np.float32, PICKS)
        log_probs = self._network["log_probs"]
        if plan.answer == "whole":
            self._output(log_probs, "log_probs", np.float32, ROWS, size)
        elif plan.answer is not None:
            inputs = self._columns(log_probs, END, size), graph.ints([plan.best])
            scores, columns = "best.scores", "best.columns"
            graph.nodes.append(onnx.helper.make_node("TopK", inputs, [scores, columns]))
            if plan.answer == "top":
                self._output(self._copy(scores), "scores", np.float32, ROWS, plan.best)
            elif plan.best > 1:
                columns = self._op("GatherElements", columns, self._choose(scores), axis=1)
            ids = self._op("Add", columns, graph.ints(END))
            self._output(ids, "ids", np.int64, ROWS, plan.best if plan.answer == "top" else 1)

    def _choose(self, scores: str) -> str:
        """`Sampling.choose`, by noise [B, 1], sharpness, top_p and the last column kept, [1]."""
        graph, op = self._graph, self._op
        gaps = op("Sub", scores, self._columns(scores, 0, 1))
        weights = op("Exp", op("Mul", gaps, self._floats("sharpness", 1)))
        cumulative = op("CumSum", weights, graph.ints(1))

        def first_to_reach(mass: str) -> str:
            # Counted, since ArgMax need not give the first of equal values on CUDA.
            short = graph.cast(op("Less", cumulative, mass), np.float32)
            return graph.cast(op("ReduceSum", short, graph.ints([1])), np.int64)

        self._inputs["last"] = np.int64, [1]
        total = op("Gather", cumulative, "last", axis=1)
        last = first_to_reach(op("Mul", total, self._floats("top_p", 1)))
        mass = op("GatherElements", cumulative, last, axis=1)
        return first_to_reach(op("Mul", mass, self._floats("noise", ROWS, 1)))

    def _store(self, rows: str, width: int) -> None:
        slots = self._op("Unsqueeze", self._ids("slots"), self._graph.ints([1]))
        after = self._op("ScatterND", self._pool(width), slots, rows)
        self._output(after, POOL_AFTER, np.float32, SLOTS, width)

    def _pool(self, width: int) -> str:
        self._inputs[POOL] = np.float32, [SLOTS, width]
        return POOL

    def _ids(self, name: str, *width: int) -> str:
        """Add an input. A kernel fetches it once, or its every reader would cross the bus."""
        self._inputs[name] = np.int64 if self._plan.single else np.int32, [ROWS, *width]
        return name if self._plan.single else self._graph.cast(name, np.int64)

    def _floats(self, name: str, *shape: int | str) -> str:
        """Add an input, as `_ids` does."""
        self._inputs[name] = np.float32, list(shape)
        return name if self._plan.single else self._copy(name)

    def _copy(self, value: str) -> str:
        return self._op("Mul", value, self._graph.floats(1))

    def _columns(self, value: str, first: int, end: int) -> str:
        return self._op("Slice", value, *map(self._graph.ints, ([first], [end], [1])))

    def _output(self, value: str, name: str, dtype: type[np.generic], *shape: int | str) -> None:
        """Have the kernel that makes `value`, which nothing else reads, write the output."""
        maker = next(node for node in self._graph.nodes if value in node.output)
        maker.output[0] = name
        self._outputs[name] = dtype, list(shape)
