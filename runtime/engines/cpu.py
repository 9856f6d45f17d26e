"""The CPU engine. It runs only the parts of the network that an answer needs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model_file import ModelFile
from ..prefix_tree import PrefixTree
from ..sampling import Sampling
from ..vocabulary import END, UNKNOWN
from .interface import Floats, Ids
from .parts import InputVectors, Parts

# Large batches are cut so that their intermediate values stay in the processor's cache.
BLOCK_ROWS, FEWEST_BLOCK_ROWS = 96, 24
BLOCK_VALUES = 1 << 18
STEP_OUTPUTS = ["next_state", "band.0"]


class CpuEngine:
    """See `Engine`. Every call runs on the thread that makes it."""

    device = "cpu"
    tree_tokens = 12_000

    def __init__(self, file: ModelFile) -> None:
        self._parts = Parts(file)
        self._vectors = InputVectors(file, self._parts)
        self._reads_token = file.header.ngrams > 0
        self._features = slice(*file.header.features)
        self._edges = edges = file.header.bands
        self._names = [f"band.{band}" for band in range(len(edges) - 1)]
        self._band_list = b"".join(
            bytes([band]) * (high - low) for band, (low, high) in enumerate(pairwise(edges))
        )
        self._bands = np.frombuffer(self._band_list, np.uint8)
        # The first band's output has a column for each of its tokens, then one for each band.
        self._columns = np.minimum(np.arange(edges[-1]), self._bands + np.int64(edges[1] - 1))
        # A decoder asks one state about many tokens in a row.
        self._recent: tuple[Floats | None, dict[int, Floats]] = None, {}

    def step(self, state: Floats, token: int | str | None, target: int) -> tuple[float, Floats]:
        if token is None:
            recent, outputs = self._recent
            if recent is not state:
                outputs = {0: self._band(0, state[:, self._features])}
        else:
            state, head = self._parts["step"](STEP_OUTPUTS, self._feed_one(state, token))
            outputs = {0: head}
        self._recent = state, outputs
        band = self._band_list[target]
        if not band:
            return outputs[0].item(target), state
        if band not in outputs:
            outputs[band] = self._band(band, state[:, self._features])
        within = outputs[band][0, target - self._edges[band]]
        return float(outputs[0][0, self._edges[1] + band - 1] + within), state

    def trace(self, state: Floats, tokens: Sequence[int | str]) -> Floats:
        run, states = self._parts["core"], []
        for token in tokens:
            (state,) = run(["next_state"], self._feed_one(state, token))
            states.append(state)
        return np.concatenate(states)

    def advance(self, states: Floats, tokens: Ids, unseen: Sequence[str] = ()) -> Floats:
        run = self._parts["core"]
        blocks = [
            run(["next_state"], self._feed(states[rows], tokens[rows], unseen))[0]
            for rows in _blocks(0, len(states), BLOCK_ROWS)
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def score(self, states: Floats, rows: Ids, targets: Ids) -> Floats:
        features = states[:, self._features]
        scores = self._pick(0, features, rows, self._columns[targets])
        return self._add_later_bands(scores, features, rows, targets)

    def log_probs(self, states: Floats) -> Floats:
        log_probs, first = np.empty((len(states), self._edges[-1]), np.float32), self._edges[1]
        for rows in _blocks(0, len(states), FEWEST_BLOCK_ROWS):
            features = states[rows, self._features]
            head = self._band(0, features)
            log_probs[rows, :first] = head[:, :first]
            for band, (low, high) in enumerate(pairwise(self._edges[1:]), 1):
                share = head[:, first + band - 1, None]
                np.add(self._band(band, features), share, out=log_probs[rows, low:high])
        return log_probs

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        found = []
        for rows in _blocks(0, len(states), self._block_rows(0)):
            features = states[rows, self._features]
            pairs = zip(features[:, None], self._band(0, features), strict=True)
            found += [self._top(own, head, count) for own, head in pairs]
        return np.array([scores for scores, _ in found]), np.array([ids for _, ids in found])

    def score_tree(
        self, states: Floats, tokens: Ids, tree: PrefixTree, unseen: Sequence[str] = ()
    ) -> Floats:
        run, roots = self._parts["step"], tree.levels[1]
        inputs = np.concatenate([tokens[tree.inputs[:roots]], tree.inputs[roots:]])
        targets = self._in_vocabulary(tree.targets)
        columns = self._columns[targets]
        scores = np.empty(len(targets), np.float32)
        features = np.empty((len(inputs), self._features.stop - self._features.start), np.float32)
        block_rows = min(BLOCK_ROWS, self._block_rows(0))
        for first, end in pairwise(tree.levels):
            level = []
            for nodes in _blocks(first, end, block_rows):
                feed = self._feed(states.take(tree.sources[nodes], 0), inputs[nodes], unseen)
                after, head = run(STEP_OUTPUTS, feed)
                edges = slice(tree.edges[nodes.start], tree.edges[nodes.stop])
                scores[edges] = head[tree.nodes[edges] - nodes.start, columns[edges]]
                features[nodes] = after[:, self._features]
                level.append(after)
            states = level[0] if len(level) == 1 else np.concatenate(level)
        return self._add_later_bands(scores, features, tree.nodes, targets)

    def sample(
        self, state: Floats, count: int, sampling: Sampling, random: np.random.Generator
    ) -> Iterator[Ids]:
        states, live = state.repeat(count, 0), np.arange(count)
        kept = sampling.kept(self._edges[-1])
        if count == 1:
            yield from self._sample_one(state, kept, sampling, random)
            return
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
        self, state: Floats, kept: int, sampling: Sampling, random: np.random.Generator
    ) -> Iterator[Ids]:
        """One stream needs none of a batch's bookkeeping, and gets its first band with its step."""
        head = self._band(0, state[:, self._features])
        while True:
            log_probs, ids = self._top(state[:, self._features], head[0], kept)
            chosen = ids[sampling.choose(log_probs[None], random.random(1))]
            yield chosen
            if (token := chosen.item()) == END:
                return
            state, head = self._parts["step"](STEP_OUTPUTS, self._feed_one(state, token))

    def _feed_one(self, state: Floats, token: int | str) -> dict[str, NDArray[Any]]:
        feed = {"embedded": self._vectors.one(token), "state": state}
        if self._reads_token:
            feed["token"] = np.array([UNKNOWN if isinstance(token, str) else token], np.int64)
        return feed

    def _feed(self, states: Floats, tokens: Ids, unseen: Sequence[str]) -> dict[str, NDArray[Any]]:
        feed = {"embedded": self._vectors.many(tokens, unseen), "state": states}
        if self._reads_token:
            feed["token"] = self._in_vocabulary(tokens)
        return feed

    def _in_vocabulary(self, tokens: Ids) -> Ids:
        return np.where(tokens < self._edges[-1], tokens, UNKNOWN)

    def _band(self, band: int, features: Floats) -> Floats:
        name = self._names[band]
        return self._parts[name]([name], {"features": features})[0]

    def _block_rows(self, band: int) -> int:
        return max(FEWEST_BLOCK_ROWS, BLOCK_VALUES // (self._edges[band + 1] - self._edges[band]))

    def _pick(self, band: int, features: Floats, rows: Ids, columns: Ids) -> Floats:
        """Return a band's output at `rows` and `columns`, running it once for each row named."""
        named = np.zeros(len(features), np.bool_)
        named[rows] = True
        needed = named.nonzero()[0]
        places = needed.searchsorted(rows)
        if len(needed) <= self._block_rows(band):
            return self._band(band, features[needed])[places, columns]
        order = places.argsort(kind="stable")
        firsts = places[order].searchsorted(np.arange(len(needed) + 1))
        picked = np.empty(len(rows), np.float32)
        for block in _blocks(0, len(needed), self._block_rows(band)):
            asked = order[firsts[block.start] : firsts[block.stop]]
            output = self._band(band, features[needed[block]])
            picked[asked] = output[places[asked] - block.start, columns[asked]]
        return picked

    def _add_later_bands(self, scores: Floats, features: Floats, rows: Ids, targets: Ids) -> Floats:
        bands = self._bands[targets]
        for band in range(1, len(self._names)):
            if len(asked := (bands == band).nonzero()[0]):
                columns = targets[asked] - self._edges[band]
                scores[asked] += self._pick(band, features, rows[asked], columns)
        return scores

    def _top(self, features: Floats, head: Floats, count: int) -> tuple[Floats, Ids]:
        """Search band by band, skipping any whose whole probability is below the count-th best."""
        first = self._edges[1]
        scores = head[END:first]
        bar = np.partition(scores, -count).item(-count) if count <= len(scores) else -np.inf
        ids = (scores >= bar).nonzero()[0]
        scores, ids = scores[ids], ids + END
        for band, share in enumerate(head[first:].tolist(), 1):
            if share > bar:
                within = self._band(band, features)[0]
                better = (within > bar - share).nonzero()[0]
                if len(better):
                    scores = np.concatenate([scores, within[better] + share])
                    ids = np.concatenate([ids, better + self._edges[band]])
        best = np.argsort(-scores)[:count]
        return scores[best], ids[best]


def _blocks(first: int, end: int, size: int) -> Iterator[slice]:
    for start in range(first, end, size):
        yield slice(start, min(start + size, end))
