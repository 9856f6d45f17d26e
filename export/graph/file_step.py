"""A model file's step as nodes of another graph, which runs only the bands that an answer needs.

The portable graph and sherpa-onnx's are made of this. Its nodes are those of the file's parts, so
it rounds as `LanguageModel` does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from lmtool.runtime.counts.table import SMALLEST, read_tables
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Graph, nest_constants
from lmtool.runtime.vocabulary.ids import END, UNKNOWN

from .cpu_kernels import make_foldable
from .hashed_counts import HashedCounts

# The vectors of the commonest tokens are computed as a graph loads. More would take much memory.
MOST_TABULATED = 4096
# The same, for a network that cannot compute the vectors of one band without the others'.
MOST_TABULATED_WHOLE = 1024
NEVER = np.log(SMALLEST)
# How far such a graph may be from `LanguageModel`, in nats a token on average. A float product
# can differ in its last bit with its size, and that may change how a value is quantised.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-3, "int8": 0.02, "int4": 0.02}


class Place(NamedTuple):
    """The values after a token.

    Attributes:
        state: [B, S]
        features: [B, F] What the softmax reads.
        head: The first band's log-probabilities: of its tokens, then of each later band as a whole.
        contexts: Those of each table of counts, which are also the last columns of `state`.
    """

    state: str
    features: str
    head: str
    contexts: Sequence[str] = ()


class FileStep:
    """Adds nodes to `graph`. Ids are int64, and every score is a natural logarithm."""

    def __init__(self, graph: Graph, file: ModelFile) -> None:
        self._graph, self._op = graph, graph.op
        self._network = _network_of(file)
        self._start = file.start_state()
        self._edges = file.header.bands
        self._first = self._edges[1]
        self._later = range(1, len(self._edges) - 1)
        tables = read_tables(file)
        self._counts = counts = HashedCounts(graph, tables) if tables else None
        self.state_size = self._start.size + (sum(counts.widths) if counts else 0)
        # The words that `lmtool adapt` adds follow the network's, which reads them as `<unk>`.
        self._size = counts.size if counts else self._edges[-1]
        self._added = self._size - self._edges[-1]

    def advance(self, token: str, state: str) -> Place:
        """Feed ids [B] to states [B, S]. A row of zeros stands for the start of a text."""
        if not self._counts:
            return self._advance_network(token, state)
        graph, op = self._graph, self._op
        state, *columns = graph.split(state, [self._start.size, *self._counts.widths])
        contexts = self._counts.advance(columns, token)
        if self._added:
            is_known = op("Less", token, graph.ints(self._edges[-1]))
            token = op("Where", is_known, token, graph.ints(UNKNOWN))
        place = self._advance_network(token, state)
        state = op("Concat", place.state, *(graph.cast(c, np.float32) for c in contexts), axis=1)
        return place._replace(state=state, contexts=contexts)

    def log_probs(self, place: Place) -> str:
        """Return the whole distributions [B, V]."""
        own, *masses = self._graph.split(place.head, [self._first] + [1] * len(self._later))
        later = [
            self._op("Add", self._band(band, place.features), mass)
            for band, mass in enumerate(masses, 1)
        ]
        found = self._padded(self._op("Concat", own, *later, axis=1), self._added)
        counts = self._counts
        return counts.blend(found, *counts.spread(place.contexts)) if counts else found

    def scores(self, place: Place, candidates: str) -> str:
        """Return the log-probabilities of ids [B, K]. K may be 0."""
        graph, op, counts = self._graph, self._op, self._counts

        def in_head() -> list[str]:
            return [op("GatherElements", place.head, candidates, axis=1)]

        def anywhere() -> list[str]:
            columns = op("Gather", self._head_columns(), candidates)
            head = self._padded(place.head, min(self._added, 1))
            scores = op("GatherElements", head, columns, axis=1)
            for band in self._later:
                asked = op("Equal", columns, graph.ints(self._first + band - 1))
                inputs = [place.features, candidates, asked]
                (scores,) = self._update(asked, partial(self._add_band, band), inputs, [scores])
            return [scores]

        (found,) = graph.choose(self._all_below(candidates, self._first), in_head, anywhere)
        return counts.of_candidates(place.contexts, candidates, found) if counts else found

    def top(self, place: Place, k: str) -> Sequence[str]:
        """Return the log-probabilities and ids [B, k] of the likeliest tokens from `</s>` on.

        `k` is [1] and at least 1. A band is skipped if no token of it can beat the k-th best.
        """
        graph, op, first = self._graph, self._op, self._first
        k = op("Min", k, graph.ints([self._size - END]))
        # A mix is ranked by its probabilities, which spares the logarithms of whole bands.
        head, own = place.head, []
        if self._counts:
            share, whole = self._counts.spread(place.contexts)
            head = op("Mul", op("Exp", head), share)
            own = graph.split(whole, [*np.diff(self._edges), self._added])
        scores, *masses = graph.split(head, [first] + [1] * len(self._later))
        scores = graph.columns(op("Add", scores, own[0]) if own else scores, END, first)
        # The padding stands in for later bands' tokens, should the first have fewer than k.
        scores = op("Pad", scores, op("Mul", k, graph.ints([0, 0, 0, 1])), graph.floats(-np.inf))
        scores, ids = graph.ops(2, "TopK", scores, k)
        best: Sequence[str] = scores, op("Add", ids, graph.ints(END))
        if self._added:
            best = self._merge(own[-1], self._edges[-1], self._size, k, *best)

        def with_band(band: int, scores: str, ids: str, *inputs: str) -> list[str]:
            features, mass, *counted = inputs
            found = self._band(band, features)
            if counted:
                found = op("Add", op("Mul", op("Exp", found), mass), *counted)
            else:
                found = op("Add", found, mass)
            return self._merge(found, self._edges[band], self._edges[band + 1], k, scores, ids)

        for band, mass in enumerate(masses, 1):
            most = op("Add", mass, op("ReduceMax", own[band], axes=[1])) if own else mass
            rivals = op("Greater", most, op("ReduceMin", best[0], axes=[1]))
            inputs = [place.features, mass, *own[band : band + 1]]
            best = self._update(rivals, partial(with_band, band), inputs, best)
        return (op("Log", op("Add", best[0], graph.floats(SMALLEST))), best[1]) if own else best

    def _advance_network(self, token: str, state: str) -> Place:
        graph, op = self._graph, self._op
        if self._start.any():
            is_new = op("Equal", op("ReduceL1", state, axes=[1]), graph.floats(0))
            start = op("Mul", graph.cast(is_new, np.float32), graph.floats(self._start))
            state = op("Add", state, start)
        given = {"token": token, "embedded": self._embed(token), "state": state}
        return Place(*graph.include(self._network, given, "next_state", "features", "band.0"))

    def _padded(self, log_probs: str, count: int) -> str:
        """Append `count` columns for words to which the network gives nothing."""
        graph = self._graph
        if not count:
            return log_probs
        return self._op("Pad", log_probs, graph.ints([0, 0, 0, count]), graph.floats(NEVER))

    def _band(self, band: int, features: str) -> str:
        return self._graph.include(self._network, {"features": features}, f"band.{band}")[0]

    def _add_band(
        self, band: int, scores: str, features: str, candidates: str, asked: str
    ) -> list[str]:
        """Complete the `scores` of those candidates that are `asked` of this band."""
        graph, op = self._graph, self._op
        columns = op("Sub", candidates, graph.ints(self._edges[band]))
        columns = op("Mul", columns, graph.cast(asked, np.int64))
        within = op("GatherElements", self._band(band, features), columns, axis=1)
        return [op("Add", scores, op("Mul", within, graph.cast(asked, np.float32)))]

    def _merge(self, found: str, low: int, high: int, k: str, scores: str, ids: str) -> list[str]:
        """Return the k best `scores` and `ids`, with those `found` for the ids low to high."""
        graph, op = self._graph, self._op
        found, columns = graph.ops(2, "TopK", found, op("Min", k, graph.ints([high - low])))
        ids = op("Concat", ids, op("Add", columns, graph.ints(low)), axis=1)
        scores, best = graph.ops(2, "TopK", op("Concat", scores, found, axis=1), k)
        return [scores, op("GatherElements", ids, best, axis=1)]

    def _update(
        self,
        wanted: str,
        compute: Callable[..., list[str]],
        inputs: list[str],
        values: Sequence[str],
    ) -> Sequence[str]:
        """Replace rows of `values` by `compute(*values, *inputs)`, which runs on those rows alone.

        They are the rows in which `wanted` [B, any] holds anywhere.
        """
        graph, op = self._graph, self._op
        flags = op("ReduceMax", graph.cast(wanted, np.int32), axes=[1], keepdims=0)

        def replace() -> list[str]:
            rows = op("Transpose", op("NonZero", flags))
            found = compute(*(op("GatherND", value, rows) for value in [*values, *inputs]))
            return [op("ScatterND", old, rows, new) for old, new in zip(values, found, strict=True)]

        return graph.choose(graph.cast(op("ReduceMax", flags), np.bool_), replace, lambda: values)

    def _all_below(self, ids: str, bound: int) -> str:
        return self._op("Less", self._op("ReduceMax", ids, keepdims=0), self._graph.ints(bound))

    def _head_columns(self) -> str:
        """Return each id's column [V] of the first band, which ONNX Runtime folds at load."""
        graph = self._graph
        later = [
            self._op("Expand", graph.ints(column), graph.ints([high - low]))
            for column, (low, high) in enumerate(
                pairwise([*self._edges[1:], self._size]), self._first
            )
        ]
        return self._op("Concat", self._range(0, self._first), *later, axis=0)

    def _range(self, first: int, end: int) -> str:
        return self._op("Range", *map(self._graph.ints, (first, end, 1)))

    def _embed(self, token: str) -> str:
        """Return the network's input for ids [B], from a table if they are all common."""
        graph, op, network, size = self._graph, self._op, self._network, self._edges[-1]

        def compute() -> list[str]:
            # With a further row, as a float product of one row has a kernel that rounds otherwise.
            padded = op(
                "Concat", op("Gather", self._range(0, size), token), graph.ints([0]), axis=0
            )
            (vectors,) = graph.include(network, {"token": padded}, "embedded")
            return [op("Slice", vectors, graph.ints([0]), graph.ints([-1]))]

        by_band = "vectors" in network.needed(["embedded"])
        if not (by_band or size <= MOST_TABULATED_WHOLE) or not make_foldable(network, "embedded"):
            return compute()[0]

        def look_up() -> list[str]:
            # ONNX Runtime computes the table as it loads the graph, so the file need not hold it.
            given = {"vectors": self._vectors()} if by_band else {"token": self._range(0, size)}
            return [op("Gather", graph.include(network, given, "embedded")[0], token)]

        if size <= MOST_TABULATED:
            return look_up()[0]
        return graph.choose(self._all_below(token, MOST_TABULATED), look_up, compute)[0]

    def _vectors(self) -> str:
        """Return the vectors of the commonest tokens, each from its own band alone."""
        graph, pieces = self._graph, []
        for band, (low, high) in enumerate(pairwise(self._edges)):
            if low < MOST_TABULATED:
                given = {"token": self._range(low, min(high, MOST_TABULATED))}
                pieces += graph.include(self._network, given, f"vectors.{band}")
        return self._op("Concat", *pieces, axis=0)


def serialized(model: onnx.ModelProto, producer: str) -> bytes:
    """Return the bytes of a finished graph. Its `producer` tells it from a model file."""
    nest_constants(model.graph)
    model.producer_name = model.graph.name = producer
    data: bytes = model.SerializeToString()
    return data


def _network_of(file: ModelFile) -> Graph:
    """Join the file's parts, which share their names for values, into one graph."""
    network, nodes = Graph("joined."), {}
    for name in "embed", "step", *(f"band.{n}" for n in range(1, len(file.header.bands) - 1)):
        part = onnx.load_from_string(file.binary(f"part.{name}")).graph
        nodes |= {node.output[0]: node for node in part.node}
        for tensor in part.initializer:
            if uses_external_data(tensor):
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                offset = ExternalDataInfo(tensor).offset or 0
                value = np.ndarray(tensor.dims, dtype, file.data, offset)
            else:
                value = numpy_helper.to_array(tensor)
            network.constants[tensor.name] = value
    for node in nodes.values():
        if node.op_type == "MatMulNBits":
            # This gives a branch its own copy as the graph loads. With weights from an outer graph,
            # ONNX Runtime leaves the matrix unpacked and slow, or before 1.30 crashes on ARM64.
            shape = network.ints(network.constants[node.input[1]].shape)
            node.input[1] = network.op("Reshape", node.input[1], shape)
        network.nodes.append(node)
    return network
