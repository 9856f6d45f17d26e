"""The CPU engine. It runs only the parts of the network that an answer needs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.model_file import ModelFile
from ..prefix_tree import PrefixTree
from ..sampling import Sampling
from ..vocabulary.ids import END, UNKNOWN
from ..vocabulary.sequences import number_unseen
from .input_vectors import InputVectors
from .interface import Floats, Ids, apart, walk_by_trace
from .parts import Parts, blocks
from .softmax import Outputs, Softmax

# Large batches are cut so that their intermediate values stay in the processor's cache.
BLOCK_ROWS = 96
Feed = dict[str, NDArray[Any]]


class CpuEngine:
    """See `Engine`. Every call runs on the thread that makes it."""

    device = "cpu"
    tree_tokens = 12_000

    def __init__(self, file: ModelFile) -> None:
        self._parts = Parts(file)
        self._vectors = InputVectors(file, self._parts)
        self._softmax = Softmax(file.header, self._parts)
        self._block_rows = min(BLOCK_ROWS, self._softmax.block_rows[0])
        self._size = file.header.bands[-1]
        self._reads_token = file.header.ngrams > 0
        self._spells = file.header.alphabet is not None
        self._has_walk = "part.walk" in file
        # A decoder asks one state about many tokens in a row, and a keyboard predicts, then steps.
        self._recent: tuple[Floats | None, Outputs] = None, {}

    def step(self, state: Floats, token: int | str | None, target: int) -> tuple[float, Floats]:
        if token is None:
            outputs = self._outputs(state)
        else:
            state, outputs = self._recent = self._step(state, token)
        return self._softmax.score_one(state, outputs, target), state

    def trace(self, state: Floats, tokens: Sequence[int | str]) -> Floats:
        return np.concatenate([state := self._step(state, token)[0] for token in tokens])

    def walk(
        self, state: Floats, tokens: Sequence[int | str], targets: Ids
    ) -> tuple[Floats, Floats]:
        if not self._has_walk:
            return walk_by_trace(self, state, tokens, targets)
        unseen: dict[str, int] = {}
        ids = np.array(
            number_unseen(tokens, self._size, unseen) if self._spells else tokens, np.int64
        )
        feed = self._feeder(ids, list(unseen))(slice(0, len(ids)), state)
        features, state = self._parts["walk"](feed)
        return self._softmax.score_each(features, targets), state

    def advance(self, states: Floats, tokens: Ids, unseen: Sequence[str] = ()) -> Floats:
        if len(states) == 1:
            token = tokens.item()
            self._recent = found = self._step(
                states, unseen[token - self._size] if token >= self._size else token
            )
            return found[0]
        run, feed = self._parts["core"], self._feeder(tokens, unseen)
        if len(states) <= BLOCK_ROWS:
            return run(feed(slice(0, len(states)), states))[0]
        after = np.empty_like(states)
        for rows in blocks(0, len(states), BLOCK_ROWS):
            (after[rows],) = run(feed(rows, states[rows]))
        return after

    def step_batch(
        self, states: list[Floats], tokens: Ids, rows: Ids, targets: Ids, unseen: Sequence[str] = ()
    ) -> tuple[Floats, list[Floats]]:
        if len(states) > self._block_rows:
            after = self.advance(np.concatenate(states), tokens, unseen)
            return self.score(after, rows, targets), apart(after)
        feed = self._feeder(tokens, unseen)(slice(0, len(states)), np.concatenate(states))
        (after, head), softmax = self._parts["step"](feed), self._softmax
        return softmax.score_from(head, after[:, softmax.features], rows, targets), apart(after)

    def score(self, states: Floats, rows: Ids, targets: Ids) -> Floats:
        return self._softmax.score(states, rows, targets)

    def log_probs(self, states: Floats) -> Floats:
        if len(states) > 1:
            return self._softmax.log_probs(states)
        return self._softmax.log_probs(states, self._outputs(states)[0])

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        if len(states) > 1:
            return self._softmax.top(states, count)
        scores, ids = self._softmax.top_one(states, self._outputs(states), count)
        return scores[None], ids[None]

    def score_tree(
        self, states: Floats, tokens: Ids, tree: PrefixTree, unseen: Sequence[str] = ()
    ) -> Floats:
        run, softmax, roots = self._parts["step"], self._softmax, tree.levels[1]
        ids = np.concatenate([tokens[tree.inputs[:roots]], tree.inputs[roots:]])
        feed, targets = self._feeder(ids, unseen), self._in_vocabulary(tree.targets)
        columns = softmax.head_columns(targets)
        scores = np.empty(len(targets), np.float32)
        features = np.empty((len(ids), softmax.features.stop - softmax.features.start), np.float32)
        for first, end in pairwise(tree.levels):
            level = []
            for nodes in blocks(first, end, self._block_rows):
                after, head = run(feed(nodes, states.take(tree.sources[nodes], 0)))
                edges = slice(tree.edges[nodes.start], tree.edges[nodes.stop])
                scores[edges] = head[tree.nodes[edges] - nodes.start, columns[edges]]
                features[nodes] = after[:, softmax.features]
                level.append(after)
            states = level[0] if len(level) == 1 else np.concatenate(level)
        return softmax.add_later_bands(scores, features, tree.nodes, targets)

    def sample(
        self, state: Floats, count: int, sampling: Sampling, random: "np.random.Generator"
    ) -> Iterator[Ids]:
        kept, live = sampling.kept(self._size), np.arange(count)
        if count == 1:
            yield from self._sample_one(state, kept, sampling, random)
            return
        states = state.repeat(count, 0)
        while True:
            log_probs, ids = self.top(states, kept)
            chosen = sampling.choose(log_probs, random.random(count)[live])
            tokens = np.full(count, END, np.int64)
            tokens[live] = ids[np.arange(len(live)), chosen]
            yield tokens
            going = tokens[live] != END
            live = live[going]
            if not len(live):
                return
            states = self.advance(states[going], tokens[live])

    def _sample_one(
        self, state: Floats, kept: int, sampling: Sampling, random: "np.random.Generator"
    ) -> Iterator[Ids]:
        """One stream needs none of a batch's bookkeeping, and gets its first band with its step."""
        outputs = self._outputs(state)
        while True:
            log_probs, ids = self._softmax.top_one(state, outputs, kept)
            place = sampling.choose_one(log_probs, random.random())
            yield ids[place : place + 1]
            if (token := ids.item(place)) == END:
                return
            state, outputs = self._step(state, token)

    def _step(self, state: Floats, token: int | str) -> tuple[Floats, Outputs]:
        feed = {"embedded": self._vectors.one(token), "state": state}
        if self._reads_token:
            feed["token"] = np.array([UNKNOWN if isinstance(token, str) else token], np.int64)
        state, head = self._parts["step"](feed)
        return state, {0: head}

    def _outputs(self, state: Floats) -> Outputs:
        recent, outputs = self._recent
        if recent is not state:
            outputs = {0: self._softmax.band(0, state[:, self._softmax.features])}
            self._recent = state, outputs
        return outputs

    def _feeder(self, tokens: Ids, unseen: Sequence[str]) -> Callable[[slice, Floats], Feed]:
        """Return a function from a run of `tokens`, and the states to feed them to, to a feed."""
        vectors = self._vectors.many(tokens, unseen)

        def feed(rows: slice, states: Floats) -> Feed:
            inputs = {"embedded": vectors(rows), "state": states}
            if self._reads_token:
                inputs["token"] = self._in_vocabulary(tokens[rows])
            return inputs

        return feed

    def _in_vocabulary(self, tokens: Ids) -> Ids:
        return np.where(tokens < self._size, tokens, UNKNOWN)
