"""A pool of states on the GPU: ids go in, and only the scores that were asked for come out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...sampling import COLDEST, Sampling
from ...vocabulary.ids import END, Tokens
from ..interface import Floats, Found, Ids, blocks
from ..ranking import joined
from .device import Buffer
from .programs import ALL_BANDS, Blueprint
from .replays import MOST_ROWS, Replay, Replays, most_rows, pick_buckets, row_bucket

# A replay costs as much as a small step, so depths of up to so many nodes go several to a replay.
NARROW = 256
# The steps of such a replay. Each number needs a graph of its own.
STEP_BUCKETS = 1, 4, 8
# Up to so many rows, running every band is cheaper than choosing the rows for each.
FEW_ROWS = 64
# How many tokens a graph may rank. The fourth is generation's default, and `above` uses the last.
RANKED_BUCKETS = 1, 4, 16, 40, 96
# While streams rank up to so many values a step, a replay draws several tokens. Those past a
# stream's end are wasted.
FEW_RANKED, DRAWS_AT_ONCE = 1 << 22, 4

WRITE, READ, WHOLE = (
    Blueprint(keeps="pool"),
    Blueprint("pool", keeps="host"),
    Blueprint("pool", answer="whole"),
)
EVERY_BAND = Blueprint("pool", picks=(ALL_BANDS,))


class Region(NamedTuple):
    """Some neighbouring slots of an arena."""

    arena: Buffer
    first: int
    size: int


class CudaPool:
    """See `Pool` and `DrawingPool`. An `advance` and the question after it are one replay."""

    def __init__(
        self,
        replays: Replays,
        lock: AbstractContextManager[object],
        region: Region,
        give_back: Callable[[Region], None],
    ) -> None:
        self._replays, self._lock, self._network = replays, lock, replays.network
        self._arena, self._first = region.arena, region.first
        self._give_back = partial(give_back, region)
        # It is cleared only once it is done, so that a call that fails loses nothing.
        self._pending: tuple[Ids, Tokens, Ids] | None = None

    def __del__(self) -> None:
        self._give_back()

    def write(self, slots: Ids, values: Floats) -> None:
        with self._lock:
            self._flush()
            for rows in blocks(0, len(slots), MOST_ROWS):
                replay = self._replays.get(WRITE, rows.stop - rows.start, self._arena)
                replay.fill("states", values[rows])
                replay.fill("slots", slots[rows, None] + self._first)
                replay.run()

    def read(self, slots: Ids) -> Floats:
        with self._lock:
            self._flush()
            return self._collect(READ, slots, 1, "after")[0]

    def advance(
        self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int] | None = None
    ) -> None:
        with self._lock:
            self._flush()
            if levels is None:
                self._pending = sources, tokens, slots
            else:
                self._queue(sources, tokens, slots, levels)

    def score(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        widths = self._network.widths
        is_few = len(slots) <= min(FEW_ROWS, most_rows(sum(widths)))
        scores = np.empty(len(rows), np.float32)
        with self._lock:
            for own, asked, places in _batches(slots, rows, most_rows(widths[0])):
                if is_few:
                    columns = self._network.columns.take(targets[asked])
                    scores[asked] = self._pick(EVERY_BAND, own, places * sum(widths) + columns)
                else:
                    scores[asked] = self._score_by_band(own, places, targets[asked])
        return scores

    def log_probs(self, slots: Ids, columns: Ids | None = None) -> Floats:
        size = len(self._network.columns)
        if columns is not None and len(columns) < size // 8:
            rows = np.arange(len(slots)).repeat(len(columns))
            return self.score(slots, rows, np.tile(columns, len(slots))).reshape(len(slots), -1)
        with self._lock:
            (whole,) = self._collect(WHOLE, slots, size, "log_probs")
        return whole if columns is None else whole.take(columns, 1)

    def top(self, slots: Ids, count: int) -> tuple[Floats, Ids]:
        blueprint = Blueprint("pool", answer="top", best=self._best(count))
        with self._lock:
            scores, ids = self._collect(
                blueprint, slots, self._ranked(blueprint.best), "scores", "ids"
            )
        return scores[:, :count], ids[:, :count]

    def above(self, slots: Ids, first: int, floors: Floats) -> Found:
        scores, ids = self.top(slots, min(RANKED_BUCKETS[-1], len(self._network.columns) - END))
        is_cut_short = scores[:, -1] > floors
        rows, columns = (
            (scores > floors[:, None]) & (ids >= first) & ~is_cut_short[:, None]
        ).nonzero()
        found = [(rows, ids[rows, columns], scores[rows, columns])]
        if len(again := is_cut_short.nonzero()[0]):
            whole = self.log_probs(slots[again])[:, first:]
            rows, columns = (whole > floors[again, None]).nonzero()
            found.append((again[rows], columns + first, whole[rows, columns]))
        return joined(found)

    def draws_at_once(self, rows: int, sampling: Sampling) -> int:
        ranked = self._ranked(self._best(sampling.kept(len(self._network.columns))))
        return DRAWS_AT_ONCE if row_bucket(min(rows, MOST_ROWS)) * ranked <= FEW_RANKED else 1

    def draw(
        self, sources: Ids, tokens: Ids, slots: Ids, sampling: Sampling, noise: NDArray[np.float64]
    ) -> Ids:
        kept, drawn = sampling.kept(len(self._network.columns)), np.empty(noise.shape, np.int64)
        blueprint = Blueprint("pool", len(noise), "pool", answer="nucleus", best=self._best(kept))
        blueprint = blueprint._replace(answer="choice") if sampling.top_p == 1 else blueprint
        sharpness = 1 / max(sampling.temperature, COLDEST)
        settings = {"sharpness": sharpness, "top_p": sampling.top_p, "last": kept - 1}
        with self._lock:
            self._flush()
            for rows in blocks(0, len(slots), most_rows(self._ranked(blueprint.best))):
                replay = self._feeding(
                    blueprint, sources[rows], tokens[rows, None], slots[rows, None]
                )
                replay.fill("noise", noise.T[rows])
                for name in settings.keys() & replay.arrays.keys():
                    replay.arrays[name][0] = settings[name]
                replay.run()
                drawn[:, rows] = replay.arrays["ids"][: rows.stop - rows.start].T
        return drawn

    def warm_up_questions(self, sources: Ids, tokens: Ids, slots: Ids) -> None:
        """Ask each kind of question of these slots, both with an advance before it and without."""
        questions: list[Callable[[], object]] = [
            partial(self.top, slots, n) for n in RANKED_BUCKETS
        ]
        if len(slots) <= most_rows(len(self._network.columns)):
            questions.append(partial(self.log_probs, slots))
        for count in pick_buckets(len(slots)):
            zeros = np.zeros(count, np.int64)
            questions.append(partial(self.score, slots, zeros, zeros))
            for band, width in enumerate(self._network.widths):
                if band and len(slots) <= most_rows(width):
                    self._pick(Blueprint("pool", picks=(band,)), sources, zeros)
        for question in questions:
            self.advance(sources, tokens, slots)
            question()
            question()

    def _score_by_band(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        """Run the first band on all slots, and in the same replay each later one on a few."""
        network = self._network
        blueprint = Blueprint("pool", picks=tuple(range(len(network.widths))), sparse=True)
        replay = self._asking(blueprint, slots, len(rows))
        arrays, bands = replay.arrays, network.bands.take(targets)
        arrays["places.0"][: len(rows)] = rows * network.widths[0] + network.heads.take(targets)
        later = []
        for band, width in enumerate(network.widths[1:], 1):
            asked = (bands == band).nonzero()[0]
            columns = targets.take(asked) - network.edges[band]
            if fits := len(asked) <= len(arrays[f"rows.{band}"]):
                arrays[f"rows.{band}"][: len(asked)] = rows.take(asked)
                arrays[f"places.{band}"][: len(asked)] = np.arange(len(asked)) * width + columns
            later.append((band, asked, columns, fits))
        self._answer(replay)
        scores: Floats = arrays["picked.0"][: len(rows)].copy()
        for band, asked, columns, fits in later:
            if fits:
                scores[asked] += arrays[f"picked.{band}"][: len(asked)]
                continue
            # The band gets replays of its own, with each row that needs it once.
            needy, places = np.unique(rows[asked], return_inverse=True)
            blueprint, width = Blueprint("pool", picks=(band,)), network.widths[band]
            for own, part, own_places in _batches(slots[needy], places, most_rows(width)):
                scores[asked[part]] += self._pick(
                    blueprint, own, own_places * width + columns[part]
                )
        return scores

    def _pick(self, blueprint: Blueprint, slots: Ids, places: Ids) -> Floats:
        """Return some values of an output, flattened. They last until the next replay."""
        replay = self._asking(blueprint, slots, len(places))
        replay.arrays["places.0"][: len(places)] = places
        self._answer(replay)
        return replay.arrays["picked.0"][: len(places)]

    def _collect(
        self, blueprint: Blueprint, slots: Ids, width: int, *names: str
    ) -> list[NDArray[Any]]:
        """Return outputs that have a row for each slot. The widest array has `width`."""
        found: list[NDArray[Any]] = []
        for rows in blocks(0, len(slots), most_rows(width)):
            replay = self._asking(blueprint, slots[rows])
            self._answer(replay)
            outputs = [replay.arrays[name] for name in names]
            found = found or [np.empty((len(slots), o.shape[1]), o.dtype) for o in outputs]
            for whole, output in zip(found, outputs, strict=True):
                whole[rows] = output[: rows.stop - rows.start]
        return found

    def _asking(self, blueprint: Blueprint, slots: Ids, picks: int = 1) -> Replay:
        """Return the replay of a question, told its slots, which also does a pending advance."""
        if self._pending and self._pending[2].tobytes() == slots.tobytes():
            sources, tokens, _ = self._pending
            fused = Blueprint("pool", 1, "pool", *blueprint[3:])
            return self._feeding(fused, sources, tokens[:, None], slots[:, None], picks)
        self._flush()
        replay = self._replays.get(blueprint, len(slots), self._arena, picks)
        replay.fill("sources", slots + self._first)
        return replay

    def _answer(self, replay: Replay) -> None:
        """Run what `_asking` returned."""
        replay.run()
        self._pending = None

    def _feeding(
        self, blueprint: Blueprint, sources: Ids, tokens: Tokens, slots: Ids, picks: int = 1
    ) -> Replay:
        """Return the replay of a blueprint that feeds tokens [B, D], with its slots filled in."""
        table_rows = self._replays.table_rows(tokens)
        replay = self._replays.get(blueprint, len(sources), self._arena, picks)
        replay.fill("sources", sources + self._first)
        replay.fill("tokens", table_rows)
        replay.fill("slots", slots + self._first)
        return replay

    def _flush(self) -> None:
        if pending := self._pending:
            self._queue(*pending, (0, len(pending[2])))
            self._pending = None

    def _queue(self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int]) -> None:
        """Launch an advance, without waiting for it."""
        # A path that ends early is padded with the row after the last, which goes to slot 0.
        padded = np.append(slots, -self._first)
        for paths in _paths(sources, slots, levels):
            blueprint, fed = (
                Blueprint("pool", paths.shape[1], "pool"),
                tokens.take(paths, mode="clip"),
            )
            self._feeding(blueprint, sources.take(paths[:, 0]), fed, padded.take(paths)).run()

    def _best(self, count: int) -> int:
        """Round up how many tokens to rank, as each number needs a graph of its own."""
        sizes = (size for size in RANKED_BUCKETS if size >= count)
        rounded = next(sizes, 1 << 2 * (((count - 1).bit_length() + 1) // 2))  # a power of four
        return min(rounded, len(self._network.columns) - END)

    def _ranked(self, best: int) -> int:
        # To rank thousands, CUDA sorts row by row, and a large batch would be too many kernels.
        return len(self._network.columns) + 16 * best


def _batches(slots: Ids, rows: Ids, size: int) -> Iterator[tuple[Ids, Ids | slice, Ids]]:
    """Cut a question into replays of at most `size` slots.

    Yields the slots of a replay, which of `rows` it answers, and their places among its slots.
    """
    if len(slots) <= size and len(rows) <= pick_buckets(len(slots))[1]:
        yield slots, slice(None), rows
        return
    order = rows.argsort(kind="stable")
    ordered, done = rows[order], 0
    while done < len(rows):
        first = ordered.item(done)
        end = int(ordered.searchsorted(first + size))
        end = min(end, done + pick_buckets(ordered.item(end - 1) + 1 - first)[1])
        count = ordered.item(end - 1) + 1 - first
        end = min(end, done + pick_buckets(count)[1])
        yield slots[first : first + count], order[done:end], ordered[done:end] - first
        done = end


def _paths(sources: Ids, slots: Ids, levels: Sequence[int]) -> Iterator[Ids]:
    """Cut a tree's rows into replays [B, D], in which each line is a path down D depths.

    Paths repeat the rows that they share, which costs a narrow tree less than more replays would.
    """
    widths, depth = [end - first for first, end in pairwise(levels)], 0
    while depth < len(widths):
        left = len(widths) - depth
        steps = next((steps for steps in STEP_BUCKETS if steps >= left), STEP_BUCKETS[-1])
        if steps > 1 and max(widths[depth : depth + steps]) <= NARROW:
            paths = _walk_back(sources, slots, levels[depth : depth + steps + 1], steps)
            if len(paths) <= 2 * NARROW:
                yield paths
                depth += steps
                continue
        for rows in blocks(levels[depth], levels[depth + 1], MOST_ROWS):
            yield np.arange(rows.start, rows.stop)[:, None]
        depth += 1


def _walk_back(sources: Ids, slots: Ids, levels: Sequence[int], steps: int) -> Ids:
    """Return the path [leaves, steps] to each leaf of some depths, padded with `len(slots)`."""
    first, end = levels[0], levels[-1]
    if end - first == len(levels) - 1:  # a single branch
        return np.array([[*range(first, end), *[len(slots)] * (first + steps - end)]])
    order = slots[first:end].argsort()
    parents = order.take(
        slots[first:end].searchsorted(sources[first:end], sorter=order), mode="clip"
    )
    is_leaf = np.ones(end - first, np.bool_)
    is_leaf[parents[levels[1] - first :]] = False
    rows = is_leaf.nonzero()[0]
    paths = np.full((len(rows), steps), len(slots))
    # The leaves are in the order of their depths, so those that reach a depth are the last ones.
    reach = rows.searchsorted(np.subtract(levels[:-1], first)).tolist()
    for depth, line in reversed(list(enumerate(reach))):
        paths[line:, depth] = rows[line:] + first
        rows[line:] = parents.take(rows[line:])
    return paths
