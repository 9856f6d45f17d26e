"""From counts to a table of a given size: Kneser-Ney probabilities, pruned by what they add.

Plain Kneser-Ney smoothing prunes badly, since a short n-gram is estimated only for the places
where no longer one applies. So here a pruned n-gram hands its whole count to the shorter one, as
in Siivola, Hirsimäki and Virpioja's revised Kneser pruning.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import (
    IS_CONTEXT,
    IS_FIRST,
    LEVEL_OF_ONE,
    LEVEL_STEP,
    LEVELS,
    MOST_ENTRIES,
    RATIOS,
    Chances,
    Ids,
    Table,
)
from lmtool.runtime.vocabulary.ids import END

from .counting import Counts, find

# A kept n-gram of count c gives up DISCOUNT × c ** POWER, and hands c ** POWER to the shorter one.
DISCOUNT, POWER = 0.85, 0.4
# An entry is a byte and its token. In a table that lacks the room for four-byte tokens, those
# from MOST_TOKENS on have only their unigram.
ENTRY_BYTES, WIDE_ENTRY_BYTES, MOST_TOKENS = 3, 5, 1 << 16


class Order(NamedTuple):
    """The n-grams of one length, in a trie's order."""

    parents: NDArray[np.integer]  # [N] Each without its last token, among those one shorter.
    words: NDArray[np.integer]  # [N] Its last token.
    ratios: NDArray[np.floating]  # [N] As in `Table`.


class Estimator:
    """Ranks the n-grams of some counts once, to make tables of any size from them."""

    def __init__(self, counts: Counts) -> None:
        self._counts = [found.astype(np.float32) for found in counts.counts]
        size = counts.size
        self._parents = [np.zeros(size, np.int32)]
        self._words = [np.arange(size, dtype=np.int32)]
        self._suffixes = [np.zeros(size, np.int32)]  # each n-gram without its first token
        for index, keys in enumerate(counts.keys[1:]):
            parents, words = np.divmod(keys, size)
            shorter = self._suffixes[-1][parents].astype(np.int64) * size + words
            self._suffixes.append(find(counts.keys[index], shorter).astype(np.int32))
            self._parents.append(parents.astype(np.int32))
            self._words.append(words.astype(np.int32))
        self._gains = self._rank()

    def __len__(self) -> int:
        """The number of entries before pruning."""
        return sum(map(len, self._gains))

    def table(self, room: float = math.inf) -> Table:
        """Return the best table whose arrays take at most `room` bytes, with all weights at 1."""
        entries = int(min(max(room - len(self._words[0]), 0), ENTRY_BYTES * MOST_ENTRIES))
        entries //= ENTRY_BYTES
        bar = -np.inf
        if entries < len(self):
            ranked = np.concatenate(self._gains)
            bar = np.partition(ranked, -entries - 1)[-entries - 1]
        kept = [np.ones(len(self._words[0]), np.bool_), *(gains > bar for gains in self._gains)]
        if entries * ENTRY_BYTES < len(self) * WIDE_ENTRY_BYTES:
            for index in range(1, len(kept)):
                kept[index] &= kept[index - 1][self._parents[index]]
                kept[index] &= self._words[index] < MOST_TOKENS
        *longer, (unigrams, _) = self._estimate(kept)
        orders = []
        for index, (chances, backoffs) in enumerate(reversed(longer), 1):
            own = kept[index].nonzero()[0]
            parents = self._parents[index][own]
            numbers = kept[index - 1].cumsum() - 1
            ratios = chances[own] / backoffs[parents]
            orders.append(Order(numbers[parents], self._words[index][own], ratios))
        return pack_table(unigrams, orders)

    def _estimate(self, kept: Sequence[NDArray[np.bool_]]) -> Iterator[tuple[Chances, Chances]]:
        """Yield each n-gram's own probability and each context's backoff, the longest first."""
        # The part of each count that longer n-grams explain.
        taken: NDArray[np.number] = np.zeros(len(self._counts[-1]))
        for index in range(len(kept) - 1, 0, -1):
            parents, contexts = self._parents[index], len(self._counts[index - 1])
            counts = np.maximum(self._counts[index] - taken, 1)
            handed = np.where(kept[index], counts**POWER, counts)
            totals = self._counts[index - 1] - np.bincount(parents, taken, contexts)
            chances = (counts - DISCOUNT * handed) * kept[index] / np.maximum(totals, 1)[parents]
            yield chances, np.maximum(1 - np.bincount(parents, chances, contexts), 1e-6)
            taken = np.bincount(self._suffixes[index], self._counts[index] - handed, contexts)
        yield np.maximum(self._counts[0] - taken, self._counts[0] > 0), np.ones(1)

    def _rank(self) -> list[NDArray[np.float32]]:
        """Return how many nats each n-gram of two tokens or more saves on the training text."""
        gains = []
        shorter = self._counts[0] / self._counts[0].sum()
        for index in range(1, len(self._counts)):
            parents, totals = self._parents[index], self._counts[index - 1]
            own = self._counts[index] - DISCOUNT * self._counts[index] ** POWER
            left = (totals - np.bincount(parents, own, len(totals))).astype(np.float32)
            without = left[parents] * shorter[self._suffixes[index]]
            gains.append(own * np.log1p(own / without))
            shorter = (own + without) / totals[parents]
        # An n-gram is found through its context, which must therefore outlast it.
        for index in range(len(gains) - 1, 0, -1):
            np.maximum.at(gains[index - 1], self._parents[index + 1], gains[index])
        return gains


def pack_table(unigrams: NDArray[np.floating], orders: Sequence[Order]) -> Table:
    """Quantise unigram weights [V] and the n-grams of each length into a table."""
    with np.errstate(divide="ignore"):
        codes = [_levels(unigrams / unigrams.max(), LEVELS - 1) * (unigrams > 0)]
    for parents, _, ratios in orders:
        codes[-1][parents] |= IS_CONTEXT
        codes.append(_levels(ratios, LEVEL_OF_ONE))
        codes[-1][np.diff(parents, prepend=-1) > 0] |= IS_FIRST
    words: Ids = np.concatenate([order.words for order in orders])
    dtype = np.uint16 if words.max(initial=0) < MOST_TOKENS else np.int32
    return Table(np.concatenate(codes), words.astype(dtype), np.ones((len(orders) + 1,) * 2))


def draw(table: Table, streams: int, steps: int) -> Ids:
    """Return random text [streams, steps] from a table alone, the same each time."""
    random, rows = np.random.default_rng(0), np.arange(streams)
    codes, alone = table.codes[table.size :], table.unigrams.cumsum()
    sums = np.concatenate([[0], RATIOS[codes].cumsum()])
    bounds = sums[[0, *np.flatnonzero(codes & IS_FIRST), len(codes)]]  # of each context's entries
    ids, places = np.full((steps + 1, streams), END), np.zeros((2 * streams, table.depth), np.int64)
    for fed, drawn in pairwise(ids):
        table.advance(places, rows, fed, rows + streams)
        places[:streams] = places[streams:]
        drawn[:] = alone.searchsorted(random.random(streams) * alone[-1], "right")
        for contexts in places[:streams].T:
            # Each longer context keeps the draw with a weight of 1, or takes one of its entries.
            low, high = bounds[contexts], bounds[contexts + 1]
            at = low + random.random(streams) * (high - low + 1)
            drawn[at < high] = table.words[sums.searchsorted(at[at < high], "right") - 1]
    return ids[1:].T


def _levels(values: NDArray[np.floating], of_one: int) -> NDArray[np.uint8]:
    levels: Chances = np.rint(np.log(values) / LEVEL_STEP) + of_one
    return np.clip(levels, 1, LEVELS - 1).astype(np.uint8)
