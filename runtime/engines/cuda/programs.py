"""The graphs that the engine replays, each put together from a `Blueprint`.

A graph is run several times before it is captured, so no graph may write what it reads: a state
in a pool always moves to another slot.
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
from .network import ONES, ONES_WIDTH, DeviceNetwork, Values
from .wiring import BAND_ROWS, PICKS, ROWS, TABLE, Ranker, Wiring

# Larger constants are inputs, so that all graphs share one copy on the device.
INLINE_BYTES = 1024
ALL_BANDS = -1


class Blueprint(NamedTuple):
    """What a graph does with a batch of states. The comments name its inputs and outputs."""

    # Where the states come from. "host": the input `states` [B, S]. "features": the input
    # `features` [B, W], which is all that the softmax reads. "pool": the slots `sources` [B].
    # "spellings" is a graph apart: it writes the vectors of the words `characters` [B, L] to the
    # rows `slots` [B] of the table of input vectors.
    source: Literal["host", "features", "pool", "spellings"] = "host"
    # How many tokens each row is fed in turn, from the input `tokens` [B, D].
    feeds: int = 0
    # Where the state after each token goes: to the output `after` [B, D S], or to `slots` [B, D].
    keeps: Literal["host", "pool", None] = None
    # The bands to read scores from. For the nth of these, the input `places.n` indexes the band's
    # flattened output, and the values come out as `picked.n`. ALL_BANDS puts all side by side.
    picks: tuple[int, ...] = ()
    # Whether a later band runs on only the rows that the input `rows.n` names.
    sparse: bool = False
    # "whole" gives `log_probs` [B, V], and "top" gives `scores` and `ids` [B, best]. "choice" and
    # "nucleus" draw `ids` [B, D] from the best, without and with top-p. They are given only the
    # first token, feed each choice on, and keep only the last state.
    answer: Literal["whole", "top", "choice", "nucleus", None] = None
    best: int = 0  # how many tokens are ranked
    single: bool = False  # whether the batch is one row; see `Wiring`


@dataclass(frozen=True)
class Program:
    """A graph, and the ports that it uses."""

    model: onnx.ModelProto
    inputs: Ports
    outputs: Ports


class ProgramBuilder:
    """Builds the program of one blueprint. `widths` are those of a state and of an input vector."""

    def __init__(
        self, network: DeviceNetwork, header: Header, widths: tuple[int, int], blueprint: Blueprint
    ):
        self._network, self._header, self._blueprint = network, header, blueprint
        self._state_size, self._embedding = widths
        self._graph = Wiring(network.dtype, single=blueprint.single)
        self._ranker = Ranker(self._graph, network, header.bands[1])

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
        if self._blueprint.source == "spellings":
            self._spell()
        elif self._blueprint.answer in ("choice", "nucleus"):
            self._generate()
        else:
            self._answer(self._advance() if self._blueprint.feeds else self._stay())
        model = graph.model(graph.inputs, graph.outputs)
        inputs = {port.name: graph.inputs[port.name] for port in model.graph.input}
        return Program(model, inputs, graph.outputs)

    def _spell(self) -> None:
        graph = self._graph
        values = self._include({"characters": graph.ids("characters", SPELLING_LENGTH)})
        graph.store(values("embedded"), graph.ids("slots", 1), self._embedding)

    def _stay(self) -> Values:
        graph, (first, end) = self._graph, self._header.features
        if self._blueprint.source == "features":
            return self._include({"features": graph.vectors("features", end - first, fetch=True)})
        state = self._state()
        if self._blueprint.keeps == "host" and graph.dtype is np.float32:
            self._keep(graph.copy(state), 1)
        else:
            self._keep(state, 1)
        return self._include({"features": graph.columns(state, first, end)})

    def _advance(self) -> Values:
        state = {"state": self._state()}
        parts: list[str] = []
        for token in self._tokens(self._blueprint.feeds):
            values = self._include(state | token)
            state = self._network.carried(values)
            parts += state.values()
        self._keep(self._graph.join(parts), self._blueprint.feeds)
        return values

    def _generate(self) -> None:
        blueprint, graph = self._blueprint, self._graph
        steps, top_p = blueprint.feeds, blueprint.answer == "nucleus"
        choosers = self._ranker.choosers(blueprint.best, steps, top_p=top_p)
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
        blueprint, graph, ranking = self._blueprint, self._graph, self._ranker
        op, columns = graph.op, self._network.columns
        for index, band in enumerate(blueprint.picks):
            own, size = values, PICKS
            if blueprint.sparse and band:
                size = f"{BAND_ROWS}.{band}"
                rows = op("Add", graph.port(f"rows.{index}", np.int32, size), graph.zero())
                features = op("Gather", values("features"), rows)
                ones = graph.port(f"{ONES}.{band}", graph.dtype, size, ONES_WIDTH)
                own = self._network.include(graph, {"features": features}, ones)
            value = ranking.side_by_side(own) if band == ALL_BANDS else own(f"band.{band}")
            places = graph.port(f"places.{index}", np.int32, size)
            picked = op("Gather", op("Reshape", value, graph.ints([-1])), places)
            if blueprint.sparse:  # numpy is slow to widen thousands of values.
                graph.output(graph.widened(picked), f"picked.{index}", np.float32, size)
            else:
                graph.output(picked, f"picked.{index}", graph.dtype, size)
        if blueprint.answer == "whole":
            order = graph.constant(columns, np.int32)
            whole = op("Gather", ranking.side_by_side(values), order, axis=1)
            graph.output(graph.widened(whole), "log_probs", np.float32, ROWS, len(columns))
        elif blueprint.answer == "top":
            scores, best = ranking.best(values, blueprint.best)
            graph.output(graph.copy(scores), "scores", np.float32, ROWS, blueprint.best)
            graph.output(ranking.ids(best), "ids", np.int64, ROWS, blueprint.best)

    def _include(self, given: Mapping[str, str]) -> Values:
        return self._network.include(self._graph, given)

    def _state(self) -> str:
        graph = self._graph
        if self._blueprint.source == "pool":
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
        if self._blueprint.keeps == "pool":
            graph.store(states, graph.ids("slots", steps, fetch=True), size)
        elif self._blueprint.keeps == "host":
            graph.output(graph.widened(states), "after", np.float32, ROWS, size * steps)
