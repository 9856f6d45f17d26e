"""A model file's step as nodes of another graph, which runs only the bands that an answer needs.

The portable graph and sherpa-onnx's are made of this.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx

from lmtool.runtime.counts.table import SMALLEST, read_tables
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Branch, Graph, nest_constants
from lmtool.runtime.vocabulary.ids import END, UNKNOWN

from .counts import blend
from .hashed_counts import HashedCounts
from .joined import JoinedNetwork

# How far such a graph may be from `LanguageModel`, in nats a token on average. A float product
# can differ in its last bit with its size, and that may change how a value is quantised.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-3, "int8": 0.02, "int4": 0.02}
# `walk` gives the softmax at most so many rows at once.
BLOCK_ROWS = 96


class Place(NamedTuple):
    """What scores the tokens that follow.

    Attributes:
        features: [B, F] What the softmax reads.
        head: The first band's log-probabilities: of its tokens, then of each later band as a whole.
        contexts: Those of each table of counts.
    """

    features: str
    head: str
    contexts: Sequence[str]


class FileStep:
    """Adds nodes to `graph`. Ids are int64, and every score is a natural logarithm."""

    def __init__(self, graph: Graph, file: ModelFile, *, for_web: bool = False) -> None:
        self._graph, self._op = graph, graph.op
        self._network = JoinedNetwork(graph, file, for_web=for_web)
        self._start = file.start_state()
        self._edges = file.header.bands
        self._first = self._edges[1]
        self._later = range(1, len(self._edges) - 1)
        tables = read_tables(file)
        self._counts = counts = HashedCounts(graph, tables) if tables else None
        self.state_size = self._start.size + (sum(counts.depths) if counts else 0)
        # The words that `lmtool adapt` adds follow the network's, which reads them as `<unk>`.
        self._size = counts.size if counts else self._edges[-1]
        self._added = self._size - self._edges[-1]

    def advance(self, token: str, state: str) -> tuple[Place, str]:
        """Feed ids [B] to states [B, S], and also return the next states.

        A row of zeros stands for the start of a text. The contexts are a state's last columns.
        """
        graph, op, counts = self._graph, self._op, self._counts
        if self._start.any():
            is_new = op("Equal", op("ReduceL1", state, axes=[1]), graph.floats(0))
            start = np.pad(self._start, [(0, 0), (0, self.state_size - self._start.size)])
            state = op("Add", state, op("Mul", graph.cast(is_new, np.float32), graph.floats(start)))
        before, after = self._network.state_pieces()
        # Each table's longest context is cut off and dropped, as no later context extends it.
        widths = [width for depth in (counts.depths if counts else []) for width in (depth - 1, 1)]
        pieces = graph.split(state, [*before.values(), *widths])
        contexts = counts.advance(pieces[len(before) :: 2], token) if counts else []
        token = self._known(token)
        name, value = self._network.read(token)
        given = {"token": token, name: value, **dict(zip(before, pieces, strict=False))}
        features, head, *pieces = self._network.include(given, "features", "band.0", *after)
        state = op("Concat", *pieces, *(graph.cast(own, np.float32) for own in contexts), axis=1)
        return Place(features, head, contexts), state

    def walk(self, tokens: str, targets: str) -> str:
        """Feed the ids [T, N] of N texts from their start, and score a target [T, N] after each.

        Only the recurrence goes a token at a time. The rest reads its weights for many at once.
        """
        graph, op, ints, counts = self._graph, self._op, self._graph.ints, self._counts
        before, after = self._network.state_pieces()
        shape = op("Concat", op("Shape", tokens, start=1), ints([1]), axis=0)
        starts = graph.split(graph.floats(self._start), list(before.values()))

        def one_token(*values: str) -> list[str]:
            name, value = self._network.read(values[-1])
            given = dict(zip([*before, "token"], values, strict=True)) | {name: value}
            return self._network.include(given, *after, "features")

        def one_block(features: str, ids: str) -> list[str]:
            return [self._network_scores(Place(features, self._band(0, features), ()), ids)]

        starts = [op("Expand", piece, shape) for piece in starts]
        features = graph.repeat(one_token, starts, [self._known(tokens)])[-1]
        features, targets = op("Flatten", features, axis=2), op("Reshape", targets, ints([-1, 1]))
        # The rows are cut into equal blocks, so that memory does not grow with rows times words.
        rows = op("Shape", targets, end=1)
        count = op("Add", op("Div", rows, ints(BLOCK_ROWS)), ints(1))
        # (−rows) mod count more rows make `count` divide them.
        pads = op("Mul", op("Mod", op("Neg", rows), count), ints([0, 0, 1, 0]))
        blocks = []
        for value in features, targets:
            shape = op("Concat", count, ints([-1]), op("Shape", value, start=1), axis=0)
            blocks.append(op("Reshape", op("Pad", value, pads), shape))
        found = op("Flatten", graph.repeat(one_block, [], blocks)[0], axis=2)
        found = op("Slice", found, ints([0]), rows)
        if counts:
            found = counts.of_candidates(counts.along(tokens), targets, found)
        return op("Reshape", found, op("Shape", tokens))

    def log_probs(self, place: Place) -> str:
        """Return the whole distributions [B, V]."""
        own, *masses = self._graph.split(place.head, [self._first] + [1] * len(self._later))
        later = [
            self._op("Add", self._band(band, place.features), mass)
            for band, mass in enumerate(masses, 1)
        ]
        found = self._padded(self._op("Concat", own, *later, axis=1) if later else own, self._added)
        counts = self._counts
        return blend(self._graph, found, *counts.spread(place.contexts)) if counts else found

    def scores(self, place: Place, candidates: str) -> str:
        """Return the log-probabilities of ids [B, K]. K may be 0."""
        found, counts = self._network_scores(place, candidates), self._counts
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
            best = self._merge(best, own[-1], self._edges[-1], self._size, k)
        for band, mass in enumerate(masses, 1):
            best = self._with_band(best, band, place.features, mass, own[band] if own else "", k)
        return (op("Log", op("Add", best[0], graph.floats(SMALLEST))), best[1]) if own else best

    def _network_scores(self, place: Place, candidates: str) -> str:
        """Return the log-probabilities of ids [B, K] without the tables, by the cheapest branch."""
        graph, op = self._graph, self._op

        def in_head() -> list[str]:
            return [op("GatherElements", place.head, candidates, axis=1)]

        def in_band(band: int) -> list[str]:
            if band not in self._later:  # the added words
                return [op("Expand", graph.floats(-np.inf), op("Shape", candidates))]
            columns = op("Sub", candidates, graph.ints(self._edges[band]))
            within = op("GatherElements", self._band(band, place.features), columns, axis=1)
            mass = op("Gather", place.head, graph.ints([self._first + band - 1]), axis=1)
            return [op("Add", within, mass)]

        def anywhere() -> list[str]:
            bands = self._network.by_id(range(len(self._edges)), self._size)
            bands = graph.cast(op("Gather", bands, candidates), np.int64)
            # The head has a column for each later band, after those of its own tokens.
            columns = op("Min", candidates, op("Add", bands, graph.ints(self._first - 1)))
            head = self._padded(place.head, min(self._added, 1))
            scores = op("GatherElements", head, columns, axis=1)
            for band in self._later:
                asked = op("Equal", bands, graph.ints(band))
                scores = self._add_band(band, scores, place.features, candidates, asked)
            return [scores]

        if self._size == self._first:
            return in_head()[0]
        is_in_head = op("Less", op("ReduceMax", candidates, keepdims=0), graph.ints(self._first))
        span = range(self._first, self._size)
        later = partial(self._network.by_band, candidates, 2, span, in_band, anywhere)
        return graph.choose(is_in_head, in_head, later)[0]

    def _known(self, token: str) -> str:
        """Return the ids as the network reads them."""
        graph, op = self._graph, self._op
        if not self._added:
            return token
        is_known = op("Less", token, graph.ints(self._edges[-1]))
        return op("Where", is_known, token, graph.ints(UNKNOWN))

    def _padded(self, log_probs: str, count: int) -> str:
        """Append `count` columns for words to which the network gives nothing."""
        graph = self._graph
        if not count:
            return log_probs
        return self._op("Pad", log_probs, graph.ints([0, 0, 0, count]), graph.floats(-np.inf))

    def _band(self, band: int, features: str) -> str:
        return self._network.include({"features": features}, f"band.{band}")[0]

    def _add_band(self, band: int, scores: str, features: str, candidates: str, asked: str) -> str:
        """Complete the `scores` of the candidates `asked` of a band, on the rows that have any."""
        graph, op = self._graph, self._op
        marks = graph.cast(asked, np.int64)
        by_row = op("ReduceMax", marks, axes=[1], keepdims=0)

        def add() -> list[str]:
            rows = op("Transpose", op("NonZero", by_row))
            own = [op("GatherND", value, rows) for value in (features, candidates, marks)]
            columns = op("Mul", op("Sub", own[1], graph.ints(self._edges[band])), own[2])
            within = op("GatherElements", self._band(band, own[0]), columns, axis=1)
            within = op("Mul", within, graph.cast(own[2], np.float32))
            return [op("ScatterND", scores, rows, within, reduction="add")]

        is_needed = graph.cast(op("ReduceMax", by_row), np.bool_)
        return graph.choose(is_needed, add, lambda: [scores])[0]

    def _with_band(
        self, best: Sequence[str], band: int, features: str, mass: str, own: str, k: str
    ) -> Sequence[str]:
        """Return the `best` scores and ids, with any better ones from a later band.

        `mass` [B, 1] is the band's score as a whole, and `own` [B, width] any that tables add.
        """
        graph, op = self._graph, self._op
        needed = op("ReduceMin", best[0], axes=[1])
        if own:
            needed = op("Sub", needed, op("ReduceMax", own, axes=[1]))

        def weighed(within: str) -> str:
            return op("Mul", op("Exp", within), mass) if own else op("Add", within, mass)

        def if_enough(most: str, then: Branch) -> list[str]:
            lead = op("ReduceMax", op("Sub", most, needed))
            return graph.choose(op("Greater", lead, graph.floats(0)), then, lambda: best)

        def run() -> list[str]:
            within, (low, high) = self._band(band, features), self._edges[band : band + 2]

            def rank() -> list[str]:
                found = op("Add", weighed(within), own) if own else weighed(within)
                return self._merge(best, found, low, high, k)

            # TopK takes several times as long as the band itself, and seldom finds anything.
            return if_enough(weighed(op("ReduceMax", within, axes=[1])), rank)

        return if_enough(mass, run)

    def _merge(self, best: Sequence[str], found: str, low: int, high: int, k: str) -> list[str]:
        """Return the k `best` scores and ids, with the scores `found` for the ids low to high."""
        graph, op = self._graph, self._op
        found, columns = graph.ops(2, "TopK", found, op("Min", k, graph.ints([high - low])))
        ids = op("Concat", best[1], op("Add", columns, graph.ints(low)), axis=1)
        scores, places = graph.ops(2, "TopK", op("Concat", best[0], found, axis=1), k)
        return [scores, op("GatherElements", ids, places, axis=1)]


def serialized(model: onnx.ModelProto, producer: str) -> bytes:
    """Return the bytes of a finished graph. Its `producer` tells it from a model file."""
    nest_constants(model.graph)
    model.producer_name = model.graph.name = producer
    data: bytes = model.SerializeToString()
    return data
