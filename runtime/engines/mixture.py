"""An engine that mixes a table of counts into another engine's probabilities, on the host.

Its states are the inner engine's, followed by the table's contexts. The table may know more
tokens than the inner engine, which reads those as `<unk>` and gives them no probability.
"""

import math
from collections.abc import Sequence
from struct import Struct

import numpy as np

from ..counts.table import SMALLEST, Contexts, Table, blend
from ..vocabulary.ids import END, UNKNOWN, Token, Tokens, ids_of
from .interface import Engine, Floats, Ids, Pool, blocks

# Distributions are mixed in blocks of so many values, to stay in the processor's cache.
BLOCK_VALUES = 1 << 20
# Up to so many scores, looking each up is cheaper than laying out their contexts' entries.
FEW_SCORES = 200


class Mixture:
    """See `Engine`."""

    def __init__(self, inner: Engine, table: Table) -> None:
        self.inner, self.table = inner, table
        self.tables: Sequence[Table] = [*inner.tables, table]
        self.device, self.size, self.spells = inner.device, table.size, inner.spells
        self.tree_tokens, self.tree_slots = inner.tree_tokens, inner.tree_slots
        self.width = inner.start[0].size
        self._shape, self._pack = (1, self.width + table.depth), Struct(f"{table.depth}f").pack
        self.start = self._join(inner.start[0], table.nowhere), inner.start[1]
        # The last step's state, its two parts, its target and the contexts after that. A stream
        # feeds that target next, and the inner engine knows its own last state by identity.
        self._recent = self.start[0], inner.start[0], table.nowhere, -1, table.nowhere

    def step(self, state: Floats, token: Token | None, target: int) -> tuple[float, Floats]:
        known, inner, contexts, asked, after = self._recent
        if known is not state:
            (inner, contexts), asked = self._split(state), -1
        if token is not None:
            contexts = after if token == asked else self._after(contexts, token)
            if isinstance(token, int) and token >= self.inner.size:
                token = UNKNOWN
        is_new = target >= self.inner.size
        log_prob, inner = self.inner.step(inner, token, UNKNOWN if is_new else target)
        if token is not None:
            state = self._join(inner, contexts)
        share, own, after = self.table.step(contexts, target)
        self._recent = state, inner, contexts, target, after
        return blend(-math.inf if is_new else log_prob, share, own), state

    def walk(self, state: Floats, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, Floats]:
        (inner, contexts), size = self._split(state), self.inner.size
        fed = tokens
        if size < self.size:
            fed = [UNKNOWN if isinstance(t, int) and t >= size else t for t in tokens]
        log_probs, inner = self.inner.walk(inner, fed, self.inner_ids(targets))
        if len(targets):
            mixed, asked, after = [], -1, contexts
            others = self.without_new(log_probs, targets).tolist()
            for token, target, other in zip(tokens, targets.tolist(), others, strict=True):
                contexts = after if token == asked else self._after(contexts, token)
                share, own, after = self.table.step(contexts, asked := target)
                mixed.append(blend(other, share, own))
            log_probs = np.array(mixed, np.float32)
        else:
            for token in tokens[-self.table.depth :]:
                contexts = self._after(contexts, token)
        return log_probs, self._join(inner, contexts)

    def pool(self, slots: int) -> Pool:
        return _MixedPool(self, slots)

    def warm_up(self) -> None:
        self.inner.warm_up()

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
        return self.table.step(contexts, UNKNOWN if isinstance(token, str) else token)[2]

    def _split(self, state: Floats) -> tuple[Floats, Contexts]:
        return state[:, : self.width], list(map(int, state[0, self.width :].tolist()))

    def _join(self, inner: Floats, contexts: Contexts) -> Floats:
        return np.ndarray(self._shape, np.float32, inner.tobytes() + self._pack(*contexts))


class _MixedPool:
    """See `Pool`."""

    def __init__(self, engine: Mixture, slots: int) -> None:
        self._engine, self._table, self._inner = engine, engine.table, engine.inner.pool(slots)
        self._contexts = np.zeros((slots, engine.table.depth), np.int64)

    def write(self, slots: Ids, values: Floats) -> None:
        self._inner.write(slots, values[:, : self._engine.width])
        self._contexts[slots] = values[:, self._engine.width :]

    def read(self, slots: Ids) -> Floats:
        return np.concatenate([self._inner.read(slots), self._contexts[slots]], 1, dtype=np.float32)

    def advance(
        self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int] | None = None
    ) -> None:
        ids = ids_of(tokens)
        if self._engine.inner.size < self._engine.size:
            tokens = np.where(ids < self._engine.inner.size, tokens, UNKNOWN)
        self._inner.advance(sources, tokens, slots, levels)
        self._table.advance(self._contexts, sources, ids, slots)

    def score(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        contexts = self._contexts.take(slots[rows], 0)
        return self._table.mix(contexts, targets, self._other(slots, rows, targets)).astype("f4")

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
            shares, own = self._table.spread(contexts[rows], columns)
            mixed32 = np.exp(log_probs[rows], log_probs[rows])
            mixed32 *= shares
            mixed32 += own
            mixed32 += np.float32(SMALLEST)
            np.log(mixed32, mixed32)
        return log_probs

    def top(self, slots: Ids, count: int) -> tuple[Floats, Ids]:
        """Rank the inner engine's likeliest tokens, and any that the table could lift past them."""
        leaders = min(2 * count + 4, self._engine.inner.size - END)
        if leaders < count:
            log_probs = self.log_probs(slots)[:, END:]
            ids = (-log_probs).argsort(1, kind="stable")[:, :count]
            return np.take_along_axis(log_probs, ids, 1), ids + END
        others, ids = self._inner.top(slots, leaders)
        others, contexts, found = np.exp(others), self._contexts.take(slots, 0), []
        for block in self._blocks(slots):
            shares, own = self._table.spread(contexts[block])
            rows = np.arange(len(own))[:, None]
            chances = shares * others[block] + own[rows, ids[block]]
            own[rows, ids[block]] = own[:, :END] = 0
            # No other token gets more from the inner engine than its last leader does.
            needed = np.partition(chances, -count, 1)[:, -count, None] - shares * others[block, -1:]
            rivals, tokens = np.divmod((own > needed).ravel().nonzero()[0], own.shape[1])
            others[block] = chances
            found.append((rivals + block.start, tokens, shares[rivals, 0], own[rivals, tokens]))
        rivals, tokens, shares, own = map(np.concatenate, zip(*found, strict=True))
        owners, chances, ids = np.arange(len(slots)).repeat(leaders), others.ravel(), ids.ravel()
        if len(rivals):
            own += shares * np.exp(self._other(slots, rivals, tokens))
            pairs = (owners, rivals), (chances, own), (ids, tokens)
            owners, chances, ids = map(np.concatenate, pairs)
        order = np.lexsort((-chances, owners))
        best = order[owners[order].searchsorted(np.arange(len(slots)))[:, None] + np.arange(count)]
        return np.log(chances[best] + np.float32(SMALLEST)), ids[best]

    def _other(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        log_probs = self._inner.score(slots, rows, self._engine.inner_ids(targets))
        return self._engine.without_new(log_probs, targets)

    def _blocks(self, slots: Ids) -> list[slice]:
        return list(blocks(0, len(slots), max(BLOCK_VALUES // self._engine.size, 1)))
