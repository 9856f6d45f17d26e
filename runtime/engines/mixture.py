"""An engine that mixes a table of counts into another engine's probabilities, on the host.

Its states are the inner engine's, followed by the table's contexts. The table may know more
tokens than the inner engine, which reads those as `<unk>` and gives them no probability.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from struct import Struct
from typing import Any

import numpy as np

from ..counts.spreading import Spreader
from ..counts.table import SMALLEST, Contexts, Table
from ..vocabulary.ids import END, UNKNOWN, Token, Tokens, ids_of
from .interface import Engine, Floats, Found, Ids, Pool, blocks
from .ranking import best_of_each_row, joined, kth_best, places

# Distributions are mixed in blocks of so many values, to stay in the processor's cache.
BLOCK_VALUES = 1 << 20
# Up to so many scores, looking each up is cheaper than laying out their contexts' entries.
FEW_SCORES = 200
# Up to so many rows, `Table.step` for each is faster than numpy for all.
FEW_ROWS = 28
# `top` mixes at least so many of the commonest tokens, to learn what the others must beat.
COMMON_TOKENS = 1000
# To beat that, a rarer token must get this part of it from the inner engine, or the rest from the
# table. So the inner engine can skip as many bands as it would alone.
INNER_PART = 0.8


class Mixture:
    """See `Engine`."""

    def __init__(self, inner: Engine, table: Table) -> None:
        self.inner, self.table, self.spreader = inner, table, Spreader(table)
        self.tables: Sequence[Table] = [*inner.tables, table]
        self.device, self.size, self.spells = inner.device, table.size, inner.spells
        self.tree_tokens, self.tree_slots = inner.tree_tokens, inner.tree_slots
        self.width = inner.start[0].size
        self._shape, self._pack = (1, self.width + table.depth), Struct(f"{table.depth}f").pack
        self.start = self._join(inner.start[0], table.nowhere), inner.start[1]
        # The last step's state, its two parts, its target and the contexts after that. A stream
        # feeds that target next, and the inner engine knows its own last state by identity.
        self._recent: tuple[Floats, Floats, Contexts, int | None, Contexts]
        self._recent = self.start[0], inner.start[0], table.nowhere, None, table.nowhere

    def step(self, state: Floats, token: Token | None, target: int | None) -> tuple[float, Floats]:
        known, inner, contexts, asked, after = self._recent
        if known is not state:
            (inner, contexts), asked = self._split(state), None
        size = self.inner.size
        if token is not None:
            contexts = after if token == asked else self._after(contexts, token)
            if size < self.size and isinstance(token, int) and token >= size:
                token = UNKNOWN
        is_known = target is not None and target < size
        log_prob, inner = self.inner.step(inner, token, target if is_known else None)
        if token is not None:
            state = self._join(inner, contexts)
        if target is not None:
            log_prob, after = self.table.step(contexts, target, log_prob if is_known else -math.inf)
        self._recent = state, inner, contexts, target, after
        return log_prob, state

    def walk(self, state: Floats, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, Floats]:
        (inner, contexts), size = self._split(state), self.inner.size
        fed = tokens
        if size < self.size:
            fed = [UNKNOWN if isinstance(t, int) and t >= size else t for t in tokens]
        log_probs, inner = self.inner.walk(inner, fed, self.inner_ids(targets))
        if len(targets):
            mixed, asked, after, step = [], -1, contexts, self.table.step
            others = self.without_new(log_probs, targets).tolist()
            for token, target, other in zip(tokens, targets.tolist(), others, strict=True):
                contexts = after if token == asked else self._after(contexts, token)
                log_prob, after = step(contexts, asked := target, other)
                mixed.append(log_prob)
            # Not rounded to float32, as `step` is not. Either may score a short text.
            log_probs = np.array(mixed)
        else:
            for token in tokens[-self.table.depth :]:
                contexts = self._after(contexts, token)
        return log_probs, self._join(inner, contexts)

    def fewest_walked(self) -> int:
        return self.inner.fewest_walked()

    def pool(self, slots: int) -> Pool:
        return _MixedPool(self, slots)

    def warm_up(self) -> None:
        self.inner.warm_up()
        self.table.warm_up()

    def inner_ids(self, ids: Ids) -> Ids:
        """Return `ids`, with `<unk>` for those that the inner engine lacks."""
        if self.inner.size == self.size:
            return ids
        return np.where(ids < self.inner.size, ids, UNKNOWN)

    def without_new(self, log_probs: Floats, ids: Ids) -> Floats:
        """Return the inner engine's scores for `inner_ids(ids)`, as its scores for `ids`."""
        if self.inner.size < self.size:
            log_probs[..., ids >= self.inner.size] = -np.inf
        return log_probs

    def _after(self, contexts: Contexts, token: Token) -> Contexts:
        return self.table.after_one(contexts, UNKNOWN if isinstance(token, str) else token)

    def _split(self, state: Floats) -> tuple[Floats, Contexts]:
        return state[:, : self.width], list(map(int, state[0, self.width :].tolist()))

    def _join(self, inner: Floats, contexts: Contexts) -> Floats:
        return np.ndarray(self._shape, np.float32, inner.tobytes() + self._pack(*contexts))


class _MixedPool:
    """See `Pool`."""

    def __init__(self, engine: Mixture, slots: int) -> None:
        self._engine, self._table, self._inner = engine, engine.table, engine.inner.pool(slots)
        self._spreader = engine.spreader
        self._contexts = np.zeros((slots, engine.table.depth), np.int64)
        # A token that was scored is usually fed next, and one look-up serves both. A few rows keep
        # its score and the contexts after it here, by slot and token, until any slot is written.
        self._next: dict[tuple[int, int], tuple[float, Contexts]] = {}
        # Many rows keep these by slot: the contexts before, the token, and the contexts after.
        self._scored: Ids | None = None

    def write(self, slots: Ids, values: Floats) -> None:
        self._inner.write(slots, values[:, : self._engine.width])
        self._contexts[slots], self._next = values[:, self._engine.width :], {}

    def read(self, slots: Ids) -> Floats:
        return np.concatenate([self._inner.read(slots), self._contexts[slots]], 1, dtype=np.float32)

    def advance(
        self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int] | None = None
    ) -> None:
        ids = ids_of(tokens)
        if self._engine.inner.size < self._engine.size:
            tokens = np.where(ids < self._engine.inner.size, tokens, UNKNOWN)
        self._inner.advance(sources, tokens, slots, levels)
        scored, self._next = self._next, {}
        if levels is not None:
            self._table.advance(self._contexts, sources, ids, slots)
        elif len(slots) > FEW_ROWS:
            self._contexts[slots] = self._after_many(sources, ids)
        else:
            after: list[int] = []
            for step in zip(sources.tolist(), ids.tolist(), strict=True):
                if step in scored:
                    after += scored[step][1]
                else:
                    after += self._table.after_one(self._contexts[step[0]].tolist(), step[1])
            self._contexts[slots] = np.array(after).reshape(len(slots), -1)

    def score(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        others, asked_slots = self._other(slots, rows, targets), slots.take(rows)
        contexts = self._contexts.take(asked_slots, 0)
        if len(rows) > FEW_ROWS:
            if len(rows) != len(slots):  # Only one token can be kept for each slot.
                return self._table.mix(contexts, targets, others).astype(np.float32)
            mixed, after = self._table.steps(contexts, targets, others)
            if self._scored is None:
                self._scored = np.full((len(self._contexts), 2 * self._table.depth + 1), -1)
            self._scored[asked_slots] = np.concatenate([contexts, targets[:, None], after], 1)
            return mixed.astype(np.float32)
        ids = targets.tolist()
        steps = list(map(self._table.step, contexts.tolist(), ids, others.tolist()))
        self._next = dict(zip(zip(asked_slots.tolist(), ids, strict=True), steps, strict=True))
        return np.array([log_prob for log_prob, _ in steps], np.float32)

    def log_probs(self, slots: Ids, columns: Ids | None = None) -> Floats:
        engine, contexts = self._engine, self._contexts.take(slots, 0)
        if columns is None:
            log_probs = self._inner.log_probs(slots)
            if new := engine.size - engine.inner.size:
                log_probs = np.pad(log_probs, [(0, 0), (0, new)], constant_values=-np.inf)
        else:
            log_probs = self._inner.log_probs(slots, engine.inner_ids(columns))
            log_probs = engine.without_new(log_probs, columns)
            if log_probs.size <= FEW_SCORES:
                pairs = contexts.repeat(len(columns), 0), np.tile(columns, len(slots))
                mixed = self._table.mix(*pairs, log_probs.ravel())
                return mixed.astype(np.float32).reshape(log_probs.shape)
        for rows in self._blocks(slots):
            shares, own = self._spreader.spread(contexts[rows], columns)
            mixed32 = np.exp(log_probs[rows], log_probs[rows])
            mixed32 *= shares
            mixed32 += own
            mixed32 += np.float32(SMALLEST)
            np.log(mixed32, mixed32)
        return log_probs

    def top(self, slots: Ids, count: int) -> tuple[Floats, Ids]:
        """Mix the commonest tokens, and then look for rarer ones that beat the best of those."""
        engine, tops = self._engine, []
        first = min(max(COMMON_TOKENS, 4 * count), engine.size)
        common = _ids_up_to(first)
        if len(slots) == 1:
            return self._top_one(slots, common, count)
        for block in self._blocks(slots):
            own_slots = slots[block]
            others = self._inner.log_probs(own_slots, engine.inner_ids(common))
            shares, own = self._spreader.spread(self._contexts.take(own_slots, 0))
            chances = np.exp(engine.without_new(others, common), others)
            chances *= shares
            chances += own[:, END:first]
            bars = kth_best(chances, count)
            rows, columns = places(chances >= bars[:, None])
            found = [(rows, columns + END, chances[rows, columns])]
            if first < engine.size:
                found += self._rivals(own_slots, first, bars, shares[:, 0], own)
            tops.append(best_of_each_row(joined(found), len(own), count))
        chances, ids = tops[0] if len(tops) == 1 else map(np.concatenate, zip(*tops, strict=True))
        return np.log(chances + np.float32(SMALLEST)), ids

    def above(self, slots: Ids, first: int, floors: Floats) -> Found:
        found: list[Found] = []
        for block in self._blocks(slots):
            shares, own = self._spreader.spread(self._contexts.take(slots[block], 0))
            rivals = self._rivals(slots[block], first, np.exp(floors[block]), shares[:, 0], own)
            found += [(rows + block.start, ids, chances) for rows, ids, chances in rivals]
        rows, ids, chances = joined(found)
        kept = (scores := np.log(chances + np.float32(SMALLEST))) > floors[rows]
        return rows[kept], ids[kept], scores[kept]

    def _after_many(self, sources: Ids, ids: Ids) -> Ids:
        """Return the contexts after tokens, looking up only those that `score` has not."""
        contexts, depth = self._contexts.take(sources, 0), self._table.depth
        if self._scored is None:
            return self._table.after(contexts, ids)
        scored = self._scored.take(sources, 0)
        after = scored[:, depth + 1 :]
        differs = scored[:, : depth + 1] != np.concatenate([contexts, ids[:, None]], 1)
        if np.count_nonzero(differs):
            new = differs.any(1).nonzero()[0]
            after[new] = self._table.after(contexts[new], ids[new])
        return after

    def _top_one(self, slot: Ids, common: Ids, count: int) -> tuple[Floats, Ids]:
        """`top` for one slot, as a keyboard asks it, in half the numpy calls."""
        engine, first = self._engine, END + len(common)
        others = self._inner.log_probs(slot, engine.inner_ids(common))[0]
        share, own = self._spreader.spread_one(self._contexts[slot.item()].tolist())
        # `own` becomes the whole mix wherever that may be among the best.
        chances = own[END:first]
        chances += share * np.exp(engine.without_new(others, common), others)
        ids = chances.argpartition(-count)[-count:] + END
        if first < engine.size:
            bar, rare = own.item(ids.item(0)), own[first:]
            likely = (rare > (1 - INNER_PART) * bar).nonzero()[0] + first
            found: dict[int, float] = {}
            if first < engine.inner.size:
                floor = math.log((INNER_PART * bar + SMALLEST) / max(share, SMALLEST))
                _, above, others = self._inner.above(slot, first, np.array([floor], np.float32))
                found.update(zip(above.tolist(), others.tolist(), strict=True))
            if len(likely):
                others = self._other(slot, np.zeros(len(likely), np.int64), likely)
                found.update(zip(likely.tolist(), others.tolist(), strict=True))
            cells: Any = own.data
            better = []
            for id_, other in found.items():
                cells[id_] += share * math.exp(other)
                if cells[id_] > bar:
                    better.append(id_)
            if better:
                ids = np.concatenate([ids, better])
        chances = own.take(ids)
        best = chances.argsort()[None, : -count - 1 : -1]
        return np.log(chances.take(best) + np.float32(SMALLEST)), ids.take(best)

    def _rivals(
        self, slots: Ids, first: int, bars: Floats, shares: Floats, own: Floats
    ) -> list[Found]:
        """Find each token from `first` on whose probability may beat `bars`, with that probability.

        `shares` [B] and `own` [B, V] are from `Spreader.spread`. This writes to `own`.
        """
        found: list[Found] = []
        if first < self._engine.inner.size:
            needed = (INNER_PART * bars + SMALLEST) / np.maximum(shares, np.float32(SMALLEST))
            rows, ids, others = self._inner.above(slots, first, np.log(needed))
            if len(rows):
                found.append((rows, ids, shares[rows] * np.exp(others) + own[rows, ids]))
                own[rows, ids] = 0
        rows, ids = places(own[:, first:] > ((1 - INNER_PART) * bars)[:, None])
        if len(rows):
            ids += first
            others = self._other(slots, rows, ids)
            found.append((rows, ids, shares[rows] * np.exp(others) + own[rows, ids]))
        return found

    def _other(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        log_probs = self._inner.score(slots, rows, self._engine.inner_ids(targets))
        return self._engine.without_new(log_probs, targets)

    def _blocks(self, slots: Ids) -> list[slice]:
        return list(blocks(0, len(slots), max(BLOCK_VALUES // self._engine.size, 1)))


@lru_cache(maxsize=4)
def _ids_up_to(end: int) -> Ids:
    return np.arange(END, end)
