"""The CUDA engine: cuts each call into batches, and keeps states on the device within it."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count as count_up
from itertools import pairwise

import numpy as np

from ...alphabet import Alphabet
from ...model_file import ModelFile
from ...prefix_tree import PrefixTree
from ...sampling import Sampling
from ...vocabulary import END, UNKNOWN
from ..interface import Floats, Ids
from .device import Buffer, Device
from .programs import Plan
from .replays import PICK_BUCKETS, ROW_BUCKETS, Arrays, Replays, power_of_four

# The most floats in a batch's widest value, and in a tree's pool of states.
BATCH_VALUES, POOL_VALUES = 1 << 25, 1 << 26
# Every pool has its own captures, so small trees share one.
SMALLEST_TREE_POOL = 4096
# Up to so many states, one replay of every band is cheaper than a replay for each band needed.
FEW_STATES = 64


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
        self._widths = {
            f"band.{band}": high - low for band, (low, high) in enumerate(pairwise(edges))
        }
        # The first band's output has a column for each of its tokens, then one for each band.
        self._widths["band.0"] += len(edges) - 2
        self._steps = {
            (feeds, band): Plan(
                feeds=feeds,
                keeps="host" if feeds else None,
                picks=("band.0", name) if band else (name,),
                single=True,
            )
            for feeds in (False, True)
            for band, name in enumerate(self._widths)
        }
        self._widths["log_probs"] = self._size
        start = file.start_state()
        self.tree_tokens = power_of_four(POOL_VALUES // start.size + 1) // 4
        # A device that cannot run the model should say so now, while "auto" can still choose.
        self.step(start, file.header.start_token, END)

    def step(self, state: Floats, token: int | str | None, target: int) -> tuple[float, Floats]:
        band = bisect_right(self._edges, target) - 1
        with self._lock:
            replay = self._replays.get(self._steps[token is not None, band], 1)
            arrays = replay.arrays
            arrays["states"][:] = state
            if isinstance(token, str):
                arrays["tokens"][:] = self._spell(np.array([self._size]), [token])
            elif token is not None:
                arrays["tokens"][0] = token
            arrays["places.0"][0] = self._edges[1] + band - 1 if band else target
            if band:
                arrays["places.1"][0] = target - self._edges[band]
            replay.run()
            log_prob = arrays["picked.0"].item() + (arrays["picked.1"].item() if band else 0.0)
            return log_prob, state if token is None else arrays["after"].copy()

    def trace(self, state: Floats, tokens: Sequence[int | str]) -> Floats:
        states = np.empty((len(tokens), state.size), np.float32)
        for row, token in enumerate(tokens):
            states[row] = state = self.step(state, token, END)[1]
        return states

    def advance(self, states: Floats, tokens: Ids, unseen: Sequence[str] = ()) -> Floats:
        after, plan = np.empty_like(states), Plan(feeds=True, keeps="host")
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
        with self._lock:
            for rows in _batches(0, len(states), self._size):
                found = self._replays.run(Plan(answer="whole"), {"states": states[rows]})
                _take(log_probs[rows], found["log_probs"])
        return log_probs

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        scores = np.empty((len(states), count), np.float32)
        ids = np.empty(scores.shape, np.int64)
        plan = Plan(answer="top", best=self._best(count))
        with self._lock:
            for rows in _batches(0, len(states), self._ranking_width(plan)):
                found = self._replays.run(plan, {"states": states[rows]})
                _take(scores[rows], found["scores"][:, :count])
                _take(ids[rows], found["ids"][:, :count])
        return scores, ids

    def score_tree(
        self, states: Floats, tokens: Ids, tree: PrefixTree, unseen: Sequence[str] = ()
    ) -> Floats:
        """Each node's state goes to the slot of its number. The softmax follows, in bulk."""
        levels, size = tree.levels, tree.levels[-1]
        with self._lock, self._replays.pool(max(size, SMALLEST_TREE_POOL)) as pool:
            for depth, (first, end) in enumerate(pairwise(levels)):
                plan = Plan("pool" if depth else "host", feeds=True, keeps="pool")
                for nodes in _batches(first, end):
                    sources, ids = tree.sources[nodes], tree.inputs[nodes]
                    inputs: Arrays = {
                        "sources": sources + levels[depth - 1],
                        "tokens": self._spell(ids if depth else tokens[ids], unseen),
                        "slots": np.arange(nodes.start, nodes.stop),
                        **({} if depth else {"states": states[sources]}),
                    }
                    self._replays.run(plan, inputs, pool)
            targets = np.where(tree.targets < self._size, tree.targets, UNKNOWN)
            return self._score(pool, size, tree.nodes, targets)

    def sample(
        self, state: Floats, count: int, sampling: Sampling, random: np.random.Generator
    ) -> Iterator[Ids]:
        """The prompt is in slot 0, and each stream moves between two slots of its own."""
        kept = sampling.kept(self._size)
        plan = Plan("pool", answer="choice", best=self._best(kept))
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
                plan, tokens = plan._replace(feeds=True, keeps="pool"), chosen.copy()
                yield chosen
                live = live[tokens[live] != END]
                if not len(live):
                    return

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
            return self._pick("log_probs", states, rows, targets)
        bands = np.searchsorted(self._edges, targets, "right") - 1
        heads = np.where(bands, self._edges[1] + bands - 1, targets)
        scores = self._pick("band.0", states, rows, heads)
        for band, low in enumerate(self._edges[1:-1], 1):
            asked = np.flatnonzero(bands == band)
            scores[asked] += self._pick(f"band.{band}", states, rows[asked], targets[asked] - low)
        return scores

    def _pick(self, name: str, states: Floats | Buffer, rows: Ids, columns: Ids) -> Floats:
        """Return a value at `rows` and `columns`, computing it only for the rows named."""
        pool = states if isinstance(states, Buffer) else None
        plan, width = Plan("pool" if pool else "host", picks=(name,)), self._widths[name]
        needed, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
        order, firsts = places.argsort(kind="stable"), np.append(0, counts.cumsum())
        picked = np.empty(len(rows), np.float32)
        for batch in _batches(0, len(needed), width):
            own = needed[batch]
            source = {"sources": own} if isinstance(states, Buffer) else {"states": states[own]}
            mine = order[firsts[batch.start] : firsts[batch.stop]]
            for asked in np.array_split(mine, -(-len(mine) // PICK_BUCKETS[-1])):
                flat = (places[asked] - batch.start) * width + columns[asked]
                found = self._replays.run(plan, {**source, "places.0": flat}, pool)
                picked[asked] = found["picked.0"][: len(asked)]
        return picked

    def _best(self, count: int) -> int:
        """Round up how many tokens to rank, as each number needs a graph of its own."""
        return min(power_of_four(count), self._size - END)

    def _ranking_width(self, plan: Plan) -> int:
        # To rank thousands, CUDA sorts row by row, and a large batch would be too many kernels.
        return self._size + 16 * plan.best


def _batches(first: int, end: int, width: int = 1) -> Iterator[slice]:
    """Cut rows into the largest buckets that values of `width` columns allow."""
    size = max((rows for rows in ROW_BUCKETS if rows * width <= BATCH_VALUES), default=1)
    return (slice(start, min(start + size, end)) for start in range(first, end, size))


def _take(destination: Floats | Ids, padded: Floats | Ids) -> None:
    destination[:] = padded[: len(destination)]
