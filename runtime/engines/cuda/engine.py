"""The CUDA engine: cuts each call into batches, and keeps states on the device within it."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count as count_up

import numpy as np

from ...alphabet import Alphabet
from ...model_file import ModelFile
from ...prefix_tree import PrefixTree
from ...sampling import Sampling
from ...sequences import number_unseen
from ...vocabulary import END, UNKNOWN
from ..interface import Floats, Ids, walk_by_trace
from .device import Buffer, Device
from .programs import ALL_BANDS, Plan
from .replays import PICK_BUCKETS, ROW_BUCKETS, Arrays, Replays, power_of_four

# The most values in a batch's widest array, and bytes in a tree's pool of states.
BATCH_VALUES, POOL_BYTES = 1 << 25, 1 << 30
# Every pool has its own captures, so small trees share one.
SMALLEST_TREE_POOL = 4096
# Up to so many states, one replay of every band is cheaper than a replay for each band needed.
FEW_STATES = 256
# A replay costs as much as a small step, so steps of up to so many rows go several to a replay.
NARROW, STEPS_AT_ONCE = 256, 8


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
        plan = Plan(feeds=STEPS_AT_ONCE, keeps="host", single=True)
        unseen: dict[str, int] = {}
        ids = np.full(len(tokens) + STEPS_AT_ONCE, END)
        ids[: len(tokens)] = number_unseen(tokens, self._size, unseen)
        with self._lock:
            replay = self._replays.get(plan, 1)
            for first in range(0, len(tokens), STEPS_AT_ONCE):
                steps = slice(first, first + STEPS_AT_ONCE)
                replay.arrays["states"][:] = states[first - 1] if first else state
                replay.arrays["tokens"][:] = self._spell(ids[steps], list(unseen))
                replay.run()
                _take(states[steps], replay.arrays["after"].reshape(STEPS_AT_ONCE, -1))
        return states

    def walk(
        self, state: Floats, tokens: Sequence[int | str], targets: Ids
    ) -> tuple[Floats, Floats]:
        return walk_by_trace(self, state, tokens, targets)

    def advance(self, states: Floats, tokens: Ids, unseen: Sequence[str] = ()) -> Floats:
        after, plan = np.empty_like(states), Plan(feeds=1, keeps="host")
        with self._lock:
            for rows in _batches(0, len(states)):
                inputs: Arrays = {
                    "states": states[rows],
                    "tokens": self._spell(tokens[rows], unseen),
                }
                _take(after[rows], self._replays.run(plan, inputs)["after"])
        return after

    def score(self, states: Floats, rows: Ids, targets: Ids) -> Floats:
        with self._lock:
            return self._score(states, len(states), rows, targets)

    def log_probs(self, states: Floats) -> Floats:
        log_probs = np.empty((len(states), self._size), np.float32)
        plan = Plan("features", answer="whole")
        with self._lock:
            for rows in _batches(0, len(states), self._size):
                found = self._replays.run(plan, {"features": states[rows, self._features]})
                _take(log_probs[rows], found["log_probs"])
        return log_probs

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        scores = np.empty((len(states), count), np.float32)
        ids = np.empty(scores.shape, np.int64)
        plan = Plan("features", answer="top", best=self._best(count))
        with self._lock:
            for rows in _batches(0, len(states), self._ranking_width(plan)):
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
            for rows in _batches(0, len(states)):
                slots = firsts[0] + np.arange(rows.start, rows.stop)
                self._replays.run(
                    Plan(keeps="pool"), {"states": states[rows], "slots": slots}, pool
                )
            for depth, nodes in _schedule(tree.levels):
                real = nodes.clip(max=size - 1)
                sources = np.where(nodes < size, tree.sources[real], 0)
                sources.reshape(len(nodes), -1)[:, 0] += firsts[depth]
                plan = Plan("pool", feeds=nodes[0].size, keeps="pool")
                given = {"sources": sources, "tokens": self._spell(inputs[real], unseen)}
                self._replays.run(plan, {**given, "slots": nodes}, pool)
            targets = np.where(tree.targets < self._size, tree.targets, UNKNOWN)
            return self._score(pool, size, tree.nodes, targets)

    def sample(
        self, state: Floats, count: int, sampling: Sampling, random: np.random.Generator
    ) -> Iterator[Ids]:
        """The prompt is in slot 0, and each stream moves between two slots of its own."""
        kept = sampling.kept(self._size)
        plan = Plan("pool", answer="choice", best=self._best(kept), single=count == 1)
        settings: Arrays = {
            "sharpness": np.array([1 / max(sampling.temperature, 1e-30)]),
            "top_p": np.array([sampling.top_p]),
            "last": np.array([kept - 1]),
        }
        live, tokens, sources = np.arange(count), np.full(count, END), np.zeros(count, np.int64)
        # The pool is this call's alone, as other calls may come between its steps.
        with ExitStack() as stack:
            with self._lock:
                pool = stack.enter_context(self._replays.pool(2 * count + 1))
                self._replays.run(Plan(keeps="pool"), {"states": state, "slots": sources[:1]}, pool)
            for step in count_up():
                noise, chosen = random.random(count), np.full(count, END, np.int64)
                slots = 1 + np.arange(count) + step % 2 * count
                with self._lock:
                    for batch in _batches(0, len(live), self._ranking_width(plan)):
                        rows = live[batch]
                        inputs: Arrays = {
                            "sources": sources[rows],
                            "tokens": tokens[rows],
                            "slots": slots[rows],
                            "noise": noise[rows, None],
                            **settings,
                        }
                        chosen[rows] = self._replays.run(plan, inputs, pool)["ids"][: len(rows), 0]
                if plan.feeds:
                    sources = slots
                plan, tokens = plan._replace(feeds=1, keeps="pool"), chosen.copy()
                yield chosen
                live = live[tokens[live] != END]
                if not len(live):
                    return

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
        if size <= FEW_STATES:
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
        order = rows.argsort(kind="stable")
        rows, is_new = rows[order], np.ones(len(rows) + 1, np.bool_)
        is_new[1:-1] = rows[1:] != rows[:-1]
        firsts = is_new.nonzero()[0]
        places = (is_new[:-1].cumsum() - 1) * width + columns[order]
        picked = np.empty(len(rows), np.float32)
        for batch in _batches(0, len(firsts) - 1, width):
            own = rows[firsts[batch]]
            source: Arrays = {"sources": own}
            if not isinstance(states, Buffer):
                source = {"features": states[own, self._features]}
            for first in range(firsts[batch.start], firsts[batch.stop], PICK_BUCKETS[-1]):
                asked = slice(first, min(first + PICK_BUCKETS[-1], firsts[batch.stop]))
                flat = places[asked] - batch.start * width
                found = self._replays.run(plan, {**source, "places.0": flat}, pool)
                picked[order[asked]] = found["picked.0"][: len(flat)]
        return picked

    def _best(self, count: int) -> int:
        """Round up how many tokens to rank, as each number needs a graph of its own."""
        rounded = -(-count // 8) * 8 if 4 < count < 64 else power_of_four(count)
        return min(rounded, self._size - END)

    def _ranking_width(self, plan: Plan) -> int:
        # To rank thousands, CUDA sorts row by row, and a large batch would be too many kernels.
        return self._size + 16 * plan.best


def _batches(first: int, end: int, width: int = 1) -> Iterator[slice]:
    """Cut rows into the largest buckets that values of `width` columns allow."""
    size = max((rows for rows in ROW_BUCKETS if rows * width <= BATCH_VALUES), default=1)
    return (slice(start, min(start + size, end)) for start in range(first, end, size))


def _schedule(levels: Sequence[int]) -> Iterator[tuple[int, Ids]]:
    """Yield the depth and the nodes of each replay: [B] of that depth, or [B, D] from it on.

    A narrower depth repeats its last node. A depth past the tree's end holds the node count.
    """
    firsts = np.array([*levels, *[levels[-1]] * STEPS_AT_ONCE])
    widths, depth = np.diff(firsts), 0
    while widths[depth]:
        depths = slice(depth, depth + STEPS_AT_ONCE)
        if widths[depth + 1] and (rows := widths[depths].max()) <= NARROW:
            lasts = (widths[depths] - 1).clip(0)
            yield depth, firsts[depths] + np.minimum(np.arange(rows)[:, None], lasts)
            depth = depths.stop
        else:
            for nodes in _batches(levels[depth], levels[depth + 1]):
                yield depth, np.arange(nodes.start, nodes.stop)
            depth += 1


def _take(destination: Floats | Ids, padded: Floats | Ids) -> None:
    destination[:] = padded[: len(destination)]
