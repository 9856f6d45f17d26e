"""The graphs that the engine replays, each put together from a `Plan`.

A graph's first call runs it several times, so no graph may write what it reads: a state in a pool
always moves to another slot.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import onnx

from ...alphabet import SPELLING_LENGTH
from ...model_file import Header
from ...vocabulary import END, UNKNOWN
from ..graph import Graph, Ports
from .network import NEVER, ONES, ONES_WIDTH, Network

# The dimensions that each capture fixes.
ROWS, PICKS, SLOTS = "rows", "picks", "slots"
# Device memory: the input vectors, and the pool that a graph reads and writes in place.
TABLE, POOL, POOL_AFTER = "table", "pool", "pool_after"
# Larger constants are inputs, so that all graphs share one copy on the device.
INLINE_BYTES = 1024
ALL_BANDS = -1

Port = tuple[type[np.generic], list[int | str]]
Values = Callable[[str], str]  # see `Network.include`


class Plan(NamedTuple):
    """What a graph does with a batch of states. The comments name its inputs and outputs."""

    # host: states [B, S]. features: features [B, W], all that the softmax reads. pool: sources
    # [B], which are slots. spellings: characters [B, L], and slots [B] to which the words'
    # vectors go; such a graph does nothing else.
    source: Literal["host", "features", "pool", "spellings"] = "host"
    # Tokens [B] to feed. To feed D in turn, tokens, sources and slots are [B, D], and after is
    # [B, D S]. Each source but the first is then a row of the step before.
    feeds: int = 0
    keeps: Literal["host", "pool", None] = None  # -> after [B, S], or slots [B]
    # For the nth band named, flat places.n [P] -> picked.n [P]. ALL_BANDS puts them side by side.
    picks: tuple[int, ...] = ()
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
        self._dtype = network.dtype
        self._graph = Graph()
        self._op = self._graph.op
        self._inputs: dict[str, Port] = {ONES: (self._dtype, [ROWS, ONES_WIDTH])}
        self._outputs: dict[str, Port] = {}
        self._steps = [plan.feeds] if plan.feeds > 1 else []

    def build(self) -> Program:
        """Return the program."""
        for name, value in self._network.constants.items():
            if value.nbytes > INLINE_BYTES:
                dtype = self._dtype if value.dtype == np.float32 else value.dtype.type
                self._inputs[name] = dtype, list(value.shape)
            else:
                self._graph.constants[name] = self._network.cast(value)
        if self._plan.source == "spellings":
            self._spell()
        else:
            self._answer(self._advance())
        model = self._graph.model(self._inputs, self._outputs)
        inputs = {port.name: self._inputs[port.name] for port in model.graph.input}
        return Program(model, inputs, self._outputs)

    def _spell(self) -> None:
        given = {"characters": self._ids("characters", SPELLING_LENGTH)}
        self._store(self._network.include(self._graph, given)("embedded"), self._embedding)

    def _advance(self) -> Values:
        plan, graph, size = self._plan, self._graph, self._state_size
        first, end = self._header.features
        if plan.source == "features":
            features = self._floats("features", ROWS, end - first, fetch=True)
            return self._network.include(graph, {"features": features})
        sources = self._ids("sources", *self._steps)
        if plan.source == "pool":
            state = self._op("Gather", self._pool(size), self._at(sources, 0))
        else:
            state = self._floats("states", ROWS, size)
        if plan.feeds:
            states, tokens = [], self._tokens()
            for step in range(plan.feeds):
                if step and plan.source == "pool":
                    state = self._op("Gather", state, self._at(sources, step))
                given = {name: self._at(value, step) for name, value in tokens.items()}
                values = self._network.include(graph, {"state": state, **given})
                states.append(state := values("next_state"))
            if self._steps:
                state = self._op("Concat", *states, axis=1)
        else:
            values = self._network.include(graph, {"features": self._columns(state, first, end)})
        if plan.keeps == "pool":
            self._store(state, size)
        elif plan.keeps == "host":
            self._output(self._widened(state), "after", np.float32, ROWS, size * plan.feeds)
        return values

    def _tokens(self) -> dict[str, str]:
        token = self._ids("tokens", *self._steps)
        self._inputs[TABLE] = self._dtype, [TABLE, self._embedding]
        embedded = self._op("Gather", TABLE, token)
        if self._header.alphabet is not None:
            known = self._op("Less", token, self._graph.constant(self._header.bands[-1], np.int32))
            token = self._op("Where", known, token, self._graph.constant(UNKNOWN, np.int32))
        return {"token": token, "embedded": embedded}

    def _answer(self, values: Values) -> None:
        plan, graph, op, columns = self._plan, self._graph, self._op, self._network.columns
        head, first = values("band.0"), self._header.bands[1]
        later = [
            op("Add", values(f"band.{band}"), op("Gather", head, graph.ints([column]), axis=1))
            for band, column in enumerate(range(first, first + len(self._header.bands) - 2), 1)
        ]

        def side_by_side(left: str) -> str:
            return op("Concat", left, *later, axis=1) if later else left

        for index, band in enumerate(plan.picks):
            self._inputs[f"places.{index}"] = np.int32, [PICKS]
            value = side_by_side(head) if band == ALL_BANDS else values(f"band.{band}")
            picked = op("Gather", op("Reshape", value, graph.ints([-1])), f"places.{index}")
            self._output(picked, f"picked.{index}", self._dtype, PICKS)
        if plan.answer == "whole":
            whole = op("Gather", side_by_side(head), graph.constant(columns, np.int32), axis=1)
            self._output(self._widened(whole), "log_probs", np.float32, ROWS, len(columns))
        elif plan.answer is not None:
            barred = np.full(self._network.widths[0], NEVER)
            barred[END:first] = 0
            self._rank(side_by_side(op("Add", head, graph.constant(barred, self._dtype))))

    def _rank(self, log_probs: str) -> None:
        plan, graph = self._plan, self._graph
        inputs, outputs = (log_probs, graph.ints([plan.best])), ["best.scores", "best.columns"]
        graph.nodes.append(onnx.helper.make_node("TopK", inputs, outputs))
        scores, columns = self._widened(outputs[0]), outputs[1]
        if plan.answer == "top":
            self._output(self._copy(scores), "scores", np.float32, ROWS, plan.best)
        elif plan.best > 1:
            columns = self._op("GatherElements", columns, self._choose(scores), axis=1)
        ids = np.zeros(sum(self._network.widths), np.int64)
        ids[self._network.columns] = np.arange(len(self._network.columns))
        found = self._op("Gather", graph.ints(ids), columns)
        self._output(found, "ids", np.int64, ROWS, plan.best if plan.answer == "top" else 1)

    def _choose(self, scores: str) -> str:
        """`Sampling.choose`, by noise [B, 1], sharpness, top_p and the last column kept, [1]."""
        graph, op = self._graph, self._op

        def setting(name: str, *shape: int | str) -> str:
            self._inputs[name] = np.float32, list(shape)
            return name if self._plan.single else self._copy(name)

        def first_to_reach(mass: str) -> str:
            # Counted, since ArgMax need not give the first of equal values on CUDA.
            short = graph.cast(op("Less", cumulative, mass), np.float32)
            return graph.cast(op("ReduceSum", short, graph.ints([1])), np.int64)

        gaps = op("Sub", scores, self._columns(scores, 0, 1))
        weights = op("Exp", op("Mul", gaps, setting("sharpness", 1)))
        cumulative = op("CumSum", weights, graph.ints(1))
        self._inputs["last"] = np.int32, [1]
        total = op("Gather", cumulative, "last", axis=1)
        last = first_to_reach(op("Mul", total, setting("top_p", 1)))
        mass = op("GatherElements", cumulative, last, axis=1)
        return first_to_reach(op("Mul", mass, setting("noise", ROWS, 1)))

    def _store(self, rows: str, width: int) -> None:
        # ScatterND would copy each row with a single thread.
        op, ints = self._op, self._graph.ints
        slots = op("Reshape", self._ids("slots", *self._steps, fetch=True), ints([-1, 1]))
        inputs = op("Expand", slots, ints([1, width])), op("Reshape", rows, ints([-1, width]))
        after = op("ScatterElements", self._pool(width), *inputs)
        self._output(after, POOL_AFTER, self._dtype, SLOTS, width)

    def _pool(self, width: int) -> str:
        self._inputs[POOL] = self._dtype, [SLOTS, width]
        return POOL

    def _ids(self, name: str, *width: int, fetch: bool = False) -> str:
        """Add an input. A kernel fetches it once, or its every reader would cross the bus."""
        self._inputs[name] = np.int32, [ROWS, *width]
        if self._plan.single and not fetch:
            return name
        return self._op("Add", name, self._graph.constant(0, np.int32))

    def _floats(self, name: str, *shape: int | str, fetch: bool = False) -> str:
        """Add an input, as `_ids` does."""
        self._inputs[name] = np.float32, list(shape)
        if self._dtype is np.float16:
            return self._graph.cast(name, np.float16)
        return name if self._plan.single and not fetch else self._copy(name)

    def _at(self, value: str, step: int) -> str:
        """Return one step's part of a value."""
        return self._op("Gather", value, self._graph.ints(step), axis=1) if self._steps else value

    def _widened(self, value: str) -> str:
        return value if self._dtype is np.float32 else self._graph.cast(value, np.float32)

    def _copy(self, value: str) -> str:
        return self._op("Mul", value, self._graph.floats(1))

    def _columns(self, value: str, first: int, end: int) -> str:
        return self._op("Slice", value, *map(self._graph.ints, ([first], [end], [1])))

    def _output(self, value: str, name: str, dtype: type[np.generic], *shape: int | str) -> None:
        """Have the kernel that makes `value`, which nothing else reads, write the output."""
        maker = next(node for node in self._graph.nodes if value in node.output)
        maker.output[0] = name
        self._outputs[name] = dtype, list(shape)
