"""The graphs that the engine replays, each put together from a `Plan`.

A graph's first call runs it several times, so no graph may write what it reads: a state in a pool
always moves to another slot.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import onnx

from ...files.model_file import Header
from ...graph.builder import Ports
from ...vocabulary.alphabet import SPELLING_LENGTH
from ...vocabulary.ids import UNKNOWN
from .network import ONES, ONES_WIDTH, Network, Values
from .ranking import Ranking
from .wiring import BAND_ROWS, PICKS, ROWS, TABLE, Wiring

# Larger constants are inputs, so that all graphs share one copy on the device.
INLINE_BYTES = 1024
ALL_BANDS = -1


class Plan(NamedTuple):
    """What a graph does with a batch of states. The comments name its inputs and outputs."""

    # host: states [B, S]. features: features [B, W], all that the softmax reads. pool: sources
    # [B], which are slots. spellings: characters [B, L], and slots [B] to which the words'
    # vectors go; such a graph does nothing else.
    source: Literal["host", "features", "pool", "spellings"] = "host"
    # How many tokens each row is fed in turn: tokens [B, D].
    feeds: int = 0
    keeps: Literal["host", "pool", None] = None  # each state -> after [B, D S], or slots [B, D]
    # For the nth band named, flat places.n [P] -> picked.n [P]. ALL_BANDS puts them side by side.
    picks: tuple[int, ...] = ()
    # Whether each later band runs on only the rows [R] that its rows.n names, with R places.n.
    sparse: bool = False
    # whole: -> log_probs [B, V]. top: -> scores, ids [B, best]. choice, nucleus: -> ids [B, D],
    # drawn from the best, without and with top-p. These two are given only the first token, feed
    # each choice on, and keep only the last state.
    answer: Literal["whole", "top", "choice", "nucleus", None] = None
    best: int = 0
    single: bool = False  # see `Wiring`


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
        self._graph = Wiring(network.dtype, single=plan.single)
        self._ranking = Ranking(self._graph, network, header.bands[1])

    def build(self) -> Program:
        """Return the program."""
        graph = self._graph
        graph.port(ONES, graph.dtype, ROWS, ONES_WIDTH)
        graph.port(TABLE, graph.dtype, TABLE, self._embedding)
        for name, value in self._network.constants.items():
            if value.nbytes > INLINE_BYTES:
                dtype = graph.dtype if value.dtype == np.float32 else value.dtype.type
                graph.port(name, dtype, *value.shape)
            else:
                graph.constants[name] = self._network.cast(value)
        if self._plan.source == "spellings":
            self._spell()
        elif self._plan.answer in ("choice", "nucleus"):
            self._generate()
        else:
            self._answer(self._advance() if self._plan.feeds else self._stay())
        model = graph.model(graph.inputs, graph.outputs)
        inputs = {port.name: graph.inputs[port.name] for port in model.graph.input}
        return Program(model, inputs, graph.outputs)

    def _spell(self) -> None:
        graph = self._graph
        values = self._include({"characters": graph.ids("characters", SPELLING_LENGTH)})
        graph.store(values("embedded"), graph.ids("slots", 1), self._embedding)

    def _stay(self) -> Values:
        graph, (first, end) = self._graph, self._header.features
        if self._plan.source == "features":
            return self._include({"features": graph.vectors("features", end - first, fetch=True)})
        state = self._state()
        if self._plan.keeps == "host" and graph.dtype is np.float32:
            self._keep(graph.copy(state), 1)
        else:
            self._keep(state, 1)
        return self._include({"features": graph.columns(state, first, end)})

    def _advance(self) -> Values:
        state = {"state": self._state()}
        parts: list[str] = []
        for token in self._tokens(self._plan.feeds):
            values = self._include(state | token)
            state = self._network.carried(values)
            parts += state.values()
        self._keep(self._graph.join(parts), self._plan.feeds)
        return values

    def _generate(self) -> None:
        plan, graph = self._plan, self._graph
        steps, top_p = plan.feeds, plan.answer == "nucleus"
        choosers = self._ranking.choosers(plan.best, steps, top_p=top_p)
        state, (token,), chosen = {"state": self._state()}, self._tokens(1), []
        for choose in choosers:
            values = self._include(state | token)
            state = self._network.carried(values)
            chosen.append(choose(values))
            ids = graph.op("Reshape", chosen[-1], graph.ints([-1]))
            token = {"token": ids, "embedded": graph.op("Gather", TABLE, ids)}
        self._keep(graph.join([*state.values()]), 1)
        graph.output(graph.join(chosen), "ids", np.int64, ROWS, steps)

    def _answer(self, values: Values) -> None:
        plan, graph, ranking = self._plan, self._graph, self._ranking
        op, columns = graph.op, self._network.columns
        for index, band in enumerate(plan.picks):
            own, size = values, PICKS
            if plan.sparse and band:
                size = f"{BAND_ROWS}.{band}"
                rows = op("Add", graph.port(f"rows.{index}", np.int32, size), graph.zero())
                features = op("Gather", values("features"), rows)
                ones = graph.port(f"{ONES}.{band}", graph.dtype, size, ONES_WIDTH)
                own = self._network.include(graph, {"features": features}, ones)
            value = ranking.side_by_side(own) if band == ALL_BANDS else own(f"band.{band}")
            places = graph.port(f"places.{index}", np.int32, size)
            picked = op("Gather", op("Reshape", value, graph.ints([-1])), places)
            if plan.sparse:  # numpy is slow to widen thousands of values.
                graph.output(graph.widened(picked), f"picked.{index}", np.float32, size)
            else:
                graph.output(picked, f"picked.{index}", graph.dtype, size)
        if plan.answer == "whole":
            order = graph.constant(columns, np.int32)
            whole = op("Gather", ranking.side_by_side(values), order, axis=1)
            graph.output(graph.widened(whole), "log_probs", np.float32, ROWS, len(columns))
        elif plan.answer == "top":
            scores, best = ranking.best(values, plan.best)
            graph.output(graph.copy(scores), "scores", np.float32, ROWS, plan.best)
            graph.output(ranking.ids(best), "ids", np.int64, ROWS, plan.best)

    def _include(self, given: Mapping[str, str]) -> Values:
        return self._network.include(self._graph, given)

    def _state(self) -> str:
        graph = self._graph
        if self._plan.source == "pool":
            return graph.op("Gather", graph.pool(self._state_size), graph.ids("sources"))
        return graph.vectors("states", self._state_size)

    def _tokens(self, steps: int) -> list[dict[str, str]]:
        """Return what the network is given at each step. All the vectors are looked up at once."""
        graph, op, width = self._graph, self._graph.op, self._embedding
        tokens = graph.ids("tokens", steps)
        vectors = op("Reshape", op("Gather", TABLE, tokens), graph.ints([-1, steps * width]))
        if self._header.alphabet is not None:
            known = op("Less", tokens, graph.constant(self._header.bands[-1], np.int32))
            tokens = op("Where", known, tokens, graph.constant(UNKNOWN, np.int32))
        pairs = zip(
            graph.split(tokens, [1] * steps), graph.split(vectors, [width] * steps), strict=True
        )
        return [
            {"token": op("Reshape", token, graph.ints([-1])), "embedded": vector}
            for token, vector in pairs
        ]

    def _keep(self, states: str, steps: int) -> None:
        graph, size = self._graph, self._state_size
        if self._plan.keeps == "pool":
            graph.store(states, graph.ids("slots", steps, fetch=True), size)
        elif self._plan.keeps == "host":
            graph.output(graph.widened(states), "after", np.float32, ROWS, size * steps)
