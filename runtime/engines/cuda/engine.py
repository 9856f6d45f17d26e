"""The CUDA engine: cuts each call into batches, and keeps states on the device within it."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import cycle
from typing import Literal

import numpy as np

from ...files.model_file import ModelFile
from ...prefix_tree import PrefixTree
from ...sampling import Sampling
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.ids import END, UNKNOWN
from ...vocabulary.sequences import number_unseen
from ..interface import Floats, Ids, apart, walk_by_trace
from .batches import NARROW, batches, picks, steps_for, tree_steps
from .device import Buffer, Device
from .programs import ALL_BANDS, Plan
from .replays import Inputs, Replays, power_of_four

# The most bytes in a tree's pool of states.
POOL_BYTES = 1 << 30
# Every pool has its own captures, so small trees share one.
SMALLEST_TREE_POOL = 4096
# While streams rank up to so many values a step, a replay draws several tokens. Those past a
# stream's end are wasted.
FEW_RANKED, DRAWS_AT_ONCE = 1 << 22, 4
BEAM_STEP = Plan(feeds=1, keeps="host", picks=(ALL_BANDS,))


class CudaEngine:
    """See `Engine`. Threads take turns, since they share the buffers."""

    def __init__(self, file: ModelFile, device: Device) -> None:
        self.device = device.name
        self._replays = Replays(file, device)
        self._lock = threading.Lock()
        characters = file.header.alphabet
        self._alphabet = None if characters is None else Alphabet(characters)
        self._edges = edges = file.header.bands
        self._size = edges[-1]
        self._features = slice(*file.header.features)
        network = self._replays.network
        self._columns = network.columns
        self._widths = {ALL_BANDS: sum(network.widths), **dict(enumerate(network.widths))}
        self._steps = {
            (feeds, band): Plan(
                "host" if feeds else "features",
                feeds=feeds,
                keeps="host" if feeds else None,
                picks=(0, band) if band else (0,),
                single=True,
            )
            for feeds in (0, 1)
            for band in range(len(network.widths))
        }
        start = file.start_state()
        slots = POOL_BYTES // (start.size * np.dtype(network.dtype).itemsize)
        # A token takes a slot, and may bring a root of its own.
        self.tree_tokens = power_of_four(slots + 1) // 8 - 1
        # A device that cannot run the model should say so now, while "auto" can still choose.
        self.step(start, file.header.start_token, END)

    def step(self, state: Floats, token: int | str | None, target: int) -> tuple[float, Floats]:
        band = bisect_right(self._edges, target) - 1
        with self._lock:
            replay = self._replays.get(self._steps[token is not None, band], 1)
            arrays = replay.arrays
            if token is None:
                arrays["features"][:] = state[:, self._features]
            else:
                arrays["states"][:] = state
                arrays["tokens"][0] = self._row(token) if isinstance(token, str) else token
            arrays["places.0"][0] = self._edges[1] + band - 1 if band else target
            if band:
                arrays["places.1"][0] = target - self._edges[band]
            replay.run()
            log_prob = arrays["picked.0"].item() + (arrays["picked.1"].item() if band else 0.0)
            return log_prob, state if token is None else arrays["after"].copy()

    def trace(self, state: Floats, tokens: Sequence[int | str]) -> Floats:
        states = np.empty((len(tokens), state.size), np.float32)
        unseen: dict[str, int] = {}
        ids, first = np.array(number_unseen(tokens, self._size, unseen)), 0
        with self._lock:
            while first < len(ids):
                steps = steps_for(len(ids) - first)
                replay = self._replays.get(Plan(feeds=steps, keeps="host", single=True), 1)
                fed = ids.take(np.arange(first, first + steps), mode="clip")
                replay.arrays["states"][:] = states[first - 1] if first else state
                replay.arrays["tokens"][0] = self._spell(fed, list(unseen))
                replay.run()
                _take(states[first : first + steps], replay.arrays["after"].reshape(steps, -1))
                first += steps
        return states

    def walk(
        self, state: Floats, tokens: Sequence[int | str], targets: Ids
    ) -> tuple[Floats, Floats]:
        return walk_by_trace(self, state, tokens, targets)

    def advance(self, states: Floats, tokens: Ids, unseen: Sequence[str] = ()) -> Floats:
        after, plan = np.empty_like(states), Plan(feeds=1, keeps="host")
        with self._lock:
            for rows in batches(0, len(states)):
                inputs: Inputs = {
                    "states": states[rows],
                    "tokens": self._spell(tokens[rows, None], unseen),
                }
                _take(after[rows], self._replays.run(plan, inputs)["after"])
        return after

    def step_batch(
        self, states: list[Floats], tokens: Ids, rows: Ids, targets: Ids, unseen: Sequence[str] = ()
    ) -> tuple[Floats, list[Floats]]:
        scores, after = np.empty(len(rows), np.float32), list(states)
        columns, width = self._columns[targets], self._widths[ALL_BANDS]
        with self._lock:
            for own, asked, places in picks(rows, columns, width):
                batch = slice(own[0], own[-1] + 1)
                fed = self._spell(tokens[batch, None], unseen)
                inputs: Inputs = {"states": states[batch], "tokens": fed, "places.0": places}
                found = self._replays.run(BEAM_STEP, inputs)
                scores[asked] = found["picked.0"][: len(asked)]
                after[batch] = apart(found["after"][: len(own)])
        return scores, after

    def score(self, states: Floats, rows: Ids, targets: Ids) -> Floats:
        with self._lock:
            return self._score(states, len(states), rows, targets)

    def log_probs(self, states: Floats) -> Floats:
        log_probs = np.empty((len(states), self._size), np.float32)
        plan = Plan("features", answer="whole")
        with self._lock:
            for rows in batches(0, len(states), self._size):
                found = self._replays.run(plan, {"features": states[rows, self._features]})
                _take(log_probs[rows], found["log_probs"])
        return log_probs

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        scores = np.empty((len(states), count), np.float32)
        ids = np.empty(scores.shape, np.int64)
        plan = Plan("features", answer="top", best=self._best(count))
        with self._lock:
            for rows in batches(0, len(states), self._ranking_width(plan)):
                found = self._replays.run(plan, {"features": states[rows, self._features]})
                _take(scores[rows], found["scores"][:, :count])
                _take(ids[rows], found["ids"][:, :count])
        return scores, ids

    def score_tree(
        self, states: Floats, tokens: Ids, tree: PrefixTree, unseen: Sequence[str] = ()
    ) -> Floats:
        """Each node's state goes to the slot of its number. The softmax follows, in bulk."""
        size, roots = tree.levels[-1], tree.levels[1]
        inputs = np.concatenate([tokens[tree.inputs[:roots]], tree.inputs[roots:]])
        # After the nodes come a slot that padding writes to, and then the given states.
        firsts = np.array([size + 1, *tree.levels])
        with (
            self._lock,
            self._replays.pool(max(size + 1 + len(states), SMALLEST_TREE_POOL)) as pool,
        ):
            for rows in batches(0, len(states)):
                slots = firsts[0] + np.arange(rows.start, rows.stop)[:, None]
                self._replays.run(
                    Plan(keeps="pool"), {"states": states[rows], "slots": slots}, pool
                )
            for depth, nodes in tree_steps(tree):
                given: Inputs = {
                    "sources": firsts[depth] + tree.sources[nodes[:, 0]],
                    "tokens": self._spell(inputs.take(nodes, mode="clip"), unseen),
                    "slots": nodes,
                }
                self._replays.run(Plan("pool", feeds=nodes.shape[1], keeps="pool"), given, pool)
            targets = np.where(tree.targets < self._size, tree.targets, UNKNOWN)
            return self._score(pool, size, tree.nodes, targets)

    def sample(
        self, state: Floats, count: int, sampling: Sampling, random: np.random.Generator
    ) -> Iterator[Ids]:
        """The prompt is in slot 0, and each stream moves between two slots of its own."""
        kept = sampling.kept(self._size)
        answer: Literal["choice", "nucleus"] = "choice" if sampling.top_p == 1 else "nucleus"
        plan = Plan("pool", answer=answer, best=self._best(kept))
        width = self._ranking_width(plan)
        settings: Inputs = {
            "sharpness": np.array([1 / max(sampling.temperature, 1e-30)]),
            "top_p": np.array([sampling.top_p]),
            "last": np.array([kept - 1]),
        }
        live, tokens, sources = np.arange(count), np.full(count, END), np.zeros(count, np.int64)
        # The pool is this call's alone, as other calls may come between its steps.
        with ExitStack() as stack:
            with self._lock:
                pool = stack.enter_context(self._replays.pool(2 * count + 1))
                prompt: Inputs = {"states": state, "slots": sources[:1, None]}
                self._replays.run(Plan(keeps="pool"), prompt, pool)
            for slots in cycle(1 + np.arange(2 * count).reshape(2, count)):
                noise = random.random((plan.feeds or 1, count)).T
                chosen = np.full(noise.shape, END, np.int64)
                with self._lock:
                    for batch in batches(0, len(live), width):
                        rows = live[batch]
                        inputs: Inputs = {
                            "sources": sources[rows],
                            "tokens": tokens[rows, None],
                            "slots": slots[rows, None],
                            "noise": noise[rows],
                            **settings,
                        }
                        chosen[rows] = self._replays.run(plan, inputs, pool)["ids"][: len(rows)]
                ended = np.logical_or.accumulate(chosen.T == END)
                tokens, live = chosen[:, -1], (~ended[-1]).nonzero()[0]
                steps = len(ended) if len(live) else ended.argmax(0).max() + 1
                yield from np.where(ended, END, chosen.T)[:steps]
                if not len(live):
                    return
                if plan.feeds:
                    sources = slots
                draws = DRAWS_AT_ONCE if len(live) * width <= FEW_RANKED else 1
                plan = plan._replace(feeds=draws, keeps="pool")

    def _row(self, word: str) -> int:
        return int(self._spell(np.array([self._size]), [word])[0])

    def _spell(self, tokens: Ids, unseen: Sequence[str]) -> Ids:
        """Return the table rows of one batch's tokens, writing those of its unseen words."""
        if self._alphabet is None or not (outside := tokens >= self._size).any():
            return tokens
        words, places = np.unique(tokens[outside] - self._size, return_inverse=True)
        self._replays.spell(self._alphabet.spell([unseen[word] for word in words]), self._size)
        rows = tokens.copy()
        rows[outside] = self._size + places
        return rows

    def _score(self, states: Floats | Buffer, size: int, rows: Ids, targets: Ids) -> Floats:
        """`score`, for `size` states on the host or in a pool."""
        # For so few, one replay of every band is cheaper than a replay for each band needed.
        if size <= NARROW:
            return self._pick(ALL_BANDS, states, rows, self._columns[targets])
        bands = np.searchsorted(self._edges, targets, "right") - 1
        scores = self._pick(0, states, rows, np.where(bands, self._edges[1] + bands - 1, targets))
        for band, low in enumerate(self._edges[1:-1], 1):
            if len(asked := np.flatnonzero(bands == band)):
                scores[asked] += self._pick(band, states, rows[asked], targets[asked] - low)
        return scores

    def _pick(self, band: int, states: Floats | Buffer, rows: Ids, columns: Ids) -> Floats:
        """Return a band's output at `rows` and `columns`, computing only the rows named."""
        pool = states if isinstance(states, Buffer) else None
        plan, width = Plan("pool" if pool else "features", picks=(band,)), self._widths[band]
        picked = np.empty(len(rows), np.float32)
        for own, asked, places in picks(rows, columns, width):
            source: Inputs = {"sources": own}
            if not isinstance(states, Buffer):
                source = {"features": states[own, self._features]}
            found = self._replays.run(plan, {**source, "places.0": places}, pool)
            picked[asked] = found["picked.0"][: len(asked)]
        return picked

    def _best(self, count: int) -> int:
        """Round up how many tokens to rank, as each number needs a graph of its own."""
        rounded = -(-count // 8) * 8 if 4 < count < 64 else power_of_four(count)
        return min(rounded, self._size - END)

    def _ranking_width(self, plan: Plan) -> int:
        # To rank thousands, CUDA sorts row by row, and a large batch would be too many kernels.
        return self._size + 16 * plan.best


def _take(destination: Floats | Ids, padded: Floats | Ids) -> None:
    destination[:] = padded[: len(destination)]
