"""The CUDA engine: single steps, and the device memory from which pools are cut."""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...files.model_file import ModelFile
from ...sampling import Sampling
from ...vocabulary.ids import END, Token, token_array
from ..interface import Floats, Ids, walk_in_pool
from .device import Device
from .pool import STEP_BUCKETS, CudaPool, Region
from .programs import Blueprint
from .replays import MOST_ROWS, ROW_BUCKETS, SPELLING_ROWS, Replays

# A graph is captured with the addresses that it uses. So pools are cut from one *arena* of this
# size, and share their graphs. Only what does not fit there gets another.
ARENA_BYTES, MOST_ARENA_SLOTS = 512 << 20, 1 << 17
FEWEST_SLOTS = 256
# The settings of generation that `warm_up` prepares for: the defaults, and no top-p.
WARM_SAMPLINGS = Sampling(0.8, 40, 0.95), Sampling(0.8, 40, 1)


class CudaEngine:
    """See `Engine`. Threads take turns, since they share the buffers."""

    tables: Sequence[Any] = ()

    def __init__(self, file: ModelFile, device: Device) -> None:
        self.device = device.name
        self._edges = file.header.bands
        self.size, self.spells = self._edges[-1], file.header.alphabet is not None
        self.start = file.start_state(), file.header.start_token
        self._replays = Replays(file, device)
        self._lock = threading.RLock()
        self._features = slice(*file.header.features)
        self._steps = {
            (feeds, band): Blueprint(
                "host" if feeds else "features",
                feeds=feeds,
                keeps="host" if feeds else None,
                picks=(0, band) if band else (0,),
                single=True,
            )
            for feeds in (0, 1)
            for band in range(len(self._edges) - 1)
        }
        row_bytes = self.start[0].size * np.dtype(self._replays.network.dtype).itemsize
        self._arena_slots = min(_power_of_two(ARENA_BYTES // row_bytes + 1) // 2, MOST_ARENA_SLOTS)
        # A tree's pool has two halves, and leaves as much of the arena to others.
        self.tree_tokens, self.tree_slots = 1 << 19, self._arena_slots // 4
        self._idle: defaultdict[int, list[Region]] = defaultdict(list)  # by size
        # A device that cannot run the model should say so now, while "auto" can still choose.
        self.step(*self.start, END)

    def step(self, state: Floats, token: Token | None, target: int | None) -> tuple[float, Floats]:
        target = target or 0
        band = bisect_right(self._edges, target) - 1
        with self._lock:
            replay = self._replays.get(self._steps[token is not None, band], 1)
            arrays = replay.arrays
            if token is None:
                arrays["features"][:] = state[:, self._features]
            else:
                if isinstance(token, str):
                    token = self._replays.table_rows(token_array([token])).item()
                arrays["states"][:], arrays["tokens"][0] = state, token
            arrays["places.0"][0] = self._edges[1] + band - 1 if band else target
            if band:
                arrays["places.1"][0] = target - self._edges[band]
            replay.run()
            log_prob = arrays["picked.0"].item() + (arrays["picked.1"].item() if band else 0.0)
            return log_prob, state if token is None else arrays["after"].copy()

    def walk(self, state: Floats, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, Floats]:
        return walk_in_pool(self, state, token_array(tokens), targets)

    def fewest_walked(self) -> int:
        return 4

    def pool(self, slots: int) -> CudaPool:
        size = _power_of_two(max(slots, FEWEST_SLOTS))
        with self._lock:
            region = self._take(size)
            if region is None:
                self._join_halves()
                region = self._take(size) or self._new_arena(size)
            while region.size > size:
                half = region.size // 2
                self._idle[half].append(Region(region.arena, region.first + half, half))
                region = region._replace(size=half)
            return CudaPool(self._replays, self._lock, region, self._idle[size].append)

    def warm_up(self) -> None:
        """Make a call of every kind and size, so that each is captured."""
        pool = self.pool(2 * MOST_ROWS)
        with self._lock, self._replays.device.capturing():
            for first in self._edges[:-1]:
                for token in None, END:
                    self.step(self.start[0], token, first)
            # The largest first, so that the others can use the memory that it needed.
            for rows in reversed(ROW_BUCKETS):
                self._warm_up_bucket(pool, rows)

    def _warm_up_bucket(self, pool: CudaPool, rows: int) -> None:
        sources, slots = np.arange(2 * rows).reshape(2, rows)
        tokens = np.full(rows, END)
        pool.write(sources, self.start[0].repeat(rows, 0))
        pool.read(sources)
        if self.spells and rows <= SPELLING_ROWS:
            self._replays.table_rows(token_array(list(map(str, range(rows)))))
        for depth in STEP_BUCKETS if rows * STEP_BUCKETS[-1] <= MOST_ROWS else [1]:
            chain, levels = np.arange(rows * (depth + 1)), range(0, rows * depth + 1, rows)
            pool.advance(chain[:-rows], tokens.repeat(depth), chain[rows:], levels)
        pool.warm_up_questions(sources, tokens, slots)
        for sampling in WARM_SAMPLINGS:
            for draws in {1, pool.draws_at_once(rows, sampling)}:
                pool.draw(sources, tokens, slots, sampling, np.zeros((draws, rows)))

    def _take(self, size: int) -> Region | None:
        """Return the smallest idle region that is large enough. Outsized arenas are never cut."""
        while not self._idle[size]:
            if (size := 2 * size) > self._arena_slots:
                return None
        return self._idle[size].pop()

    def _join_halves(self) -> None:
        """Put back together each region whose two halves are idle."""
        size = FEWEST_SLOTS
        while size < self._arena_slots:
            # A pool that is dropped meanwhile adds to this list without the lock.
            idle = self._idle[size]
            regions = {idle.pop() for _ in range(len(idle))}
            for region in regions:
                other = region._replace(first=((region.first - 1) ^ size) + 1)
                if other not in regions:
                    idle.append(region)
                elif region.first < other.first:
                    self._idle[2 * size].append(region._replace(size=2 * size))
            size *= 2

    def _new_arena(self, size: int) -> Region:
        """Return all of a new arena but slot 0, which padding is written to."""
        slots, dtype = max(self._arena_slots, size), self._replays.network.dtype
        return Region(self._replays.device.empty(slots + 1, self.start[0].size, dtype), 1, slots)


def _power_of_two(size: int) -> int:
    """Return the smallest that is at least `size`."""
    return 1 << (size - 1).bit_length()
