"""A table of n-grams, read where it lies in the model file. docs/counts.md gives the format.

A *context* is a run of tokens that the table has successors for, and it goes by a number. Number
0 means that there is none. A place in a text has one context of each length, from one token up to
`Table.depth`, so "contexts" are always [..., depth] with the shortest first.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from copy import copy
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ModelError
from ..files.model_file import ModelFile
from ..vocabulary.ids import END

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]
Chances = NDArray[np.float64]
Contexts = Sequence[int]

# An entry's byte: whether it is its context's first, whether it is a context itself, and a level.
IS_FIRST, IS_CONTEXT, LEVELS = 128, 64, 64
LEVEL_STEP, LEVEL_OF_ONE = 0.3, 45
# By byte: an entry's probability, over the probability that its context leaves to shorter ones.
# Level 0 is for a token that the table's text never had.
RATIOS = np.exp(LEVEL_STEP * (np.arange(256) % LEVELS - LEVEL_OF_ONE))
RATIOS[::LEVELS] = 0
MOST_DEPTH = 7
# A state holds a context's number as float32, and there are no more contexts than entries.
MOST_ENTRIES = (1 << 24) - 1
# Beyond so many look-ups, a binary search in numpy overtakes Python's own.
_FEW = 300
# Up to so many rows, `step` for each is faster than numpy for all.
_FEW_ROWS = 10
# Likewise for laying out the entries of a context.
_FEW_ENTRIES = 12
# Of a lone table's unigram probability, this is shared evenly, for the tokens that it never saw.
UNCOUNTED_SHARE = 0.01
_CONTEXTS_AT_ONCE = 1024
_BYTES_AT_ONCE = 1 << 17
# `spread` lays entries out by token in at most so many bytes at once, to stay in the cache.
_LAID_BYTES = 1 << 19
# Up to so many tokens, that is also the fastest way to whole distributions.
_SMALL_VOCABULARY = 1000
# By a byte of flags, lowest bit first, and a bit: how many flags are set up to and including it.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
_FLAGS_UP_TO = _BITS.cumsum(1, np.uint8)
_FLAG_COUNTS: list[list[int]] = _FLAGS_UP_TO.tolist()
_POWERS, _BIT_LENGTHS = 1 << np.arange(8), np.array([n.bit_length() for n in range(256)], np.int64)
# Added to every probability, so that none has an infinite logarithm. float32 can hold it.
SMALLEST = 1e-37
_RATIOS: list[float] = RATIOS.tolist()
_RATIOS32 = RATIOS.astype(np.float32)


class Table:
    """Interpolated n-gram probabilities, and the weights that mix them into another model.

    The mix is P(w) = share × P_other(w) + own(w), where `share` and `own` depend on the contexts.

    Args:
        codes: [V + E] A byte for each token alone, then for each entry.
        words: [E] Each entry's last token. They rise within a context.
        weights: [depth + 1, depth + 1] Row n is for a longest context of n tokens. Column k is
            the part that the mix keeps of the probability from the context of k tokens.
    """

    def __init__(self, codes: NDArray[np.uint8], words: NDArray[Any], weights: ArrayLike) -> None:
        self.codes, self.words, self.weights = codes, words, np.array(weights, np.float64)
        self.size, self.depth = len(codes) - len(words), len(self.weights) - 1
        if self.size <= 0 or len(words) > MOST_ENTRIES:
            raise ValueError("its arrays have the wrong lengths")
        self._entry_codes = codes[self.size :]
        # Context n has the entries from starts[n] to starts[n + 1].
        self._starts = _starts(self._entry_codes)
        self._numbering, contexts = _numbering(codes)
        if len(self._starts) != contexts + 2 or self._starts[1] != 0:
            raise ValueError("its contexts and their entries do not pair up")
        self._check()
        # What each context leaves to shorter ones. Summing all its entries would slow the start,
        # so a zero stands for one that is not known yet.
        self._backoffs = np.zeros(len(self._starts) - 1, np.float32)
        self._backoffs[0] = 1
        is_context = codes[: self.size] & IS_CONTEXT > 0
        self._of_token = is_context.cumsum(dtype=np.int32) * is_context
        alone = RATIOS.take(codes[: self.size])
        self.unigrams: Chances = alone / alone.sum()
        self.nowhere: Contexts = (0,) * self.depth
        # A memoryview gives Python's own numbers, several times faster than an array does.
        self._views = tuple(
            array.data
            for array in (
                self._starts,
                self.words,
                self._entry_codes,
                self._numbering,
                self._backoffs,
                self._of_token,
            )
        )
        self._weigh(self.weights)

    def weighted(self, weights: ArrayLike) -> "Table":
        """Return the same entries under other weights. With all at 1, the table stands alone."""
        table = copy(self)
        table._weigh(np.broadcast_to(np.asarray(weights, np.float64), self.weights.shape))
        return table

    def widened(self, size: int) -> "Table":
        """Return the same table for a vocabulary that has grown to `size` tokens."""
        codes = np.insert(self.codes, self.size, np.zeros(size - self.size, np.uint8))
        return Table(codes, self.words, self.weights)

    @property
    def bytes(self) -> int:
        """The size of its two arrays."""
        return self.codes.nbytes + self.words.nbytes

    def most_successors(self) -> int:
        """Return the most entries that one context has."""
        return int(np.diff(self._starts).max())

    def step(self, contexts: Contexts, token: int) -> tuple[float, float, Contexts]:
        """Return `share` and `own(token)` at one place, and the contexts after the token."""
        starts, words, codes, numbering, backoffs, of_token = self._views
        after, weights = [0] * (self.depth + 1), None
        after[0], share, own, left = of_token[token], 1.0, 0.0, 1.0
        for length in range(self.depth, 0, -1):
            if context := contexts[length - 1]:
                weights = weights or self._weight_rows[length]
                before = left
                left *= backoffs[context] or self._sum_entries(context)
                share -= weights[length] * (before - left)
                end = starts[context + 1]
                entry = bisect_left(words, token, starts[context], end)
                if entry < end and words[entry] == token:
                    own += weights[length] * left * _RATIOS[code := codes[entry]]
                    if code & IS_CONTEXT:
                        packed = numbering[(place := self.size + entry) >> 3]
                        after[length] = (packed >> 8) + _FLAG_COUNTS[packed & 255][place & 7]
        if self.uses_unigrams:
            left *= (weights or self._weight_rows[0])[0]
            share, own = share - left, own + left * self.unigrams.item(token)
        return share, own, after[:-1]

    def after_one(self, contexts: Contexts, token: int) -> Contexts:
        """Return just the last result of `step`, in half its time."""
        starts, words, codes, numbering, _, of_token = self._views
        after = [of_token[token]]
        for context in contexts[:-1]:
            number = 0
            if context:
                end = starts[context + 1]
                entry = bisect_left(words, token, starts[context], end)
                if entry < end and words[entry] == token and codes[entry] & IS_CONTEXT:
                    packed = numbering[(place := self.size + entry) >> 3]
                    number = (packed >> 8) + _FLAG_COUNTS[packed & 255][place & 7]
            after.append(number)
        return after

    def steps(self, contexts: Ids, tokens: Ids) -> tuple[Chances, Chances, Ids]:
        """`step` at many places [N, depth], each with its own token."""
        entries, (shares, factors) = self._find(contexts, tokens), self.factors(contexts)
        own = np.einsum("ij,ij->i", factors, self._ratios_of(entries, tokens))
        return shares, own, self._after(entries[:, :-1], tokens)

    def after(self, contexts: Ids, tokens: Ids) -> Ids:
        """Return just the last result of `steps`: the contexts after each token."""
        return self._after(self._find(contexts[:, :-1], tokens), tokens)

    def advance(self, places: Ids, sources: Ids, tokens: Ids, slots: Ids) -> None:
        """Set the contexts `places[slots]` to those in `places[sources]`, fed `tokens`.

        The rows may follow from each other, as in a text or a tree, since a context depends only
        on a shorter one at the place before.
        """
        if len(tokens) <= _FEW_ROWS:
            for source, token, slot in zip(sources, tokens.tolist(), slots, strict=True):
                places[slot] = self.after_one(places[source].tolist(), token)
            return
        places[slots, 0] = self._of_token[tokens]
        for column in range(1, self.depth):
            entries = self._find(places[sources, column - 1, None], tokens)
            places[slots, column] = self._as_contexts(entries[:, 0])

    def contexts_in(self, ids: NDArray[np.integer]) -> Ids:
        """Return the contexts [N, depth] that score the tokens of sentences which end in `</s>`."""
        places, rows = np.zeros((len(ids) + 1, self.depth), np.int64), np.arange(len(ids) + 1)
        self.advance(places, rows[:-1], np.concatenate([[END], ids])[:-1], rows[1:])
        return places[1:]

    def masses(self, contexts: Ids) -> tuple[Chances, Ids]:
        """Return what is left [B, depth + 2] below each length, and the longest length [B].

        Column k + 1 less column k is the probability that comes from the context of k tokens.
        """
        backoffs = self._backoffs.take(contexts)
        if not backoffs.all():
            for block in np.unique(contexts[backoffs == 0] // _CONTEXTS_AT_ONCE).tolist():
                self._sum_entries(block * _CONTEXTS_AT_ONCE)
            backoffs = self._backoffs[contexts]
        left = np.ones((len(contexts), self.depth + 2))
        left[:, 0] = 0
        np.multiply.accumulate(backoffs[:, ::-1], 1, np.float64, left[:, -2:0:-1])
        # numpy is slow to take the maximum of short rows, so each row is read as a binary number.
        return left, _BIT_LENGTHS.take((contexts > 0) @ _POWERS[: self.depth])

    def factors(self, contexts: Ids) -> tuple[Chances, Chances]:
        """Return `share` [B], and the factors [B, depth + 1] that turn `ratios` into `own`."""
        if len(contexts) <= _FEW_ROWS:
            rows = np.array(list(map(self._factors_at, contexts.tolist())))
            rows = rows.reshape(-1, self.depth + 2)
            return rows[:, -1], rows[:, :-1]
        left, longest = self.masses(contexts)
        weights = self.weights.take(longest, 0)
        shares = 1 - np.einsum("ij,ij->i", weights, left[:, 1:] - left[:, :-1])
        left[:, 0] = left[:, 1]
        return shares, weights * left[:, :-1]

    def ratios(self, contexts: Ids, targets: Ids) -> Chances:
        """Return [N, depth + 1]: each target's unigram probability, then its entries' ratios."""
        return self._ratios_of(self._find(contexts, targets), targets)

    def mix(self, contexts: Ids, targets: Ids, other: NDArray[np.floating]) -> Chances:
        """Return ln P(targets[i] | contexts[i]), given the other model's log-probabilities."""
        if len(targets) <= _FEW_ROWS:
            rows = zip(contexts.tolist(), targets.tolist(), other.tolist(), strict=True)
            return np.array([blend(own, *self.step(at, target)[:2]) for at, target, own in rows])
        shares, factors = self.factors(contexts)
        own = np.einsum("ij,ij->i", factors, self.ratios(contexts, targets))
        return blend_all(other, shares, own)

    def spread(self, contexts: Ids, columns: Ids | None = None) -> tuple[Floats, Floats]:
        """Return `share` [B, 1], and `own` for every token [B, V] or for the ids `columns`."""
        if columns is None and (self.size > _SMALL_VOCABULARY or len(contexts) == 1):
            own = np.zeros((len(contexts), self.size), np.float32)
            pairs = zip(contexts.tolist(), own, strict=True)
            return np.array([self.spread_one(*pair)[:1] for pair in pairs], np.float32), own
        shares, factors = (array.astype(np.float32) for array in self.factors(contexts))
        # A beam's rows share most of their contexts, and bytes are the cheapest to lay out.
        numbers = contexts.ravel().tolist()
        distinct = {context: row for row, context in enumerate(set(numbers))}
        once, size = list(distinct), max(_LAID_BYTES // self.size, 1)
        parts = (self._laid(once[first : first + size]) for first in range(0, len(once), size))
        codes = np.concatenate([p if columns is None else p.take(columns, 1) for p in parts])
        rows = np.array([distinct[context] for context in numbers]).reshape(contexts.shape)
        own = np.matmul(factors[:, None, 1:], _RATIOS32.take(codes).take(rows, 0))[:, 0]
        if self.uses_unigrams:
            unigrams = self.unigrams if columns is None else self.unigrams[columns]
            own += factors[:, :1] * unigrams.astype(np.float32)
        return shares[:, None], own

    def spread_one(self, contexts: Contexts, zeros: Floats | None = None) -> tuple[float, Floats]:
        """Return `share`, and `own` for every token [V], at one place. That is put into `zeros`."""
        own = np.zeros(self.size, np.float32) if zeros is None else zeros
        (starts, words, codes), (alone, *scales, share) = (
            self._views[:3],
            self._factors_at(contexts),
        )
        for context, scale in zip(contexts, scales, strict=True):
            first, end = starts[context], starts[context + 1]
            if end - first > _FEW_ENTRIES:
                ratios = (_RATIOS32 * scale).take(self._entry_codes[first:end])
                np.add.at(own, self.words[first:end], ratios)
            else:
                for entry in range(first, end):
                    own[words[entry]] += scale * _RATIOS[codes[entry]]
        if alone:
            own += alone * self.unigrams
        return share, own

    def _laid(self, contexts: list[int]) -> NDArray[np.uint8]:
        """Return the code [C, V] of every token in each context, which is 0 without an entry."""
        starts, words, codes = self._views[:3]
        spans = [slice(starts[context], starts[context + 1]) for context in contexts]
        laid = np.zeros((len(contexts), self.size), np.uint8)
        cells = np.arange(0, laid.size, self.size).repeat([s.stop - s.start for s in spans])
        cells += np.frombuffer(b"".join([words[span] for span in spans]), self.words.dtype)
        laid.ravel()[cells] = np.frombuffer(b"".join([codes[span] for span in spans]), np.uint8)
        return laid

    def _factors_at(self, contexts: Contexts) -> list[float]:
        """Return the `factors` of one place, and then its `share`."""
        backoffs, weights = self._views[4], None
        factors, share, left = [0.0] * (self.depth + 2), 1.0, 1.0
        for length in range(self.depth, 0, -1):
            if context := contexts[length - 1]:
                weights, before = weights or self._weight_rows[length], left
                left *= backoffs[context] or self._sum_entries(context)
                share -= weights[length] * (before - left)
                factors[length] = weights[length] * left
        factors[0] = (weights or self._weight_rows[0])[0] * left
        factors[-1] = share - factors[0]
        return factors

    def _weigh(self, weights: Chances) -> None:
        self.weights, self.uses_unigrams = weights, bool(weights[:, 0].any())
        self._weight_rows: list[list[float]] = weights.tolist()

    def _find(self, contexts: Ids, tokens: Ids) -> Ids:
        """Return the entry [N, C] of each token [N] in each of its contexts [N, C], or −1."""
        entries = np.full(contexts.shape, -1)
        asked = contexts.ravel().nonzero()[0]
        if not len(asked):
            return entries
        own, wanted = contexts.ravel()[asked], tokens[asked // contexts.shape[1]]
        places, lasts = self._starts.take(own), self._starts[1:].take(own) - 1
        if len(asked) <= _FEW:
            ranges = wanted.tolist(), places.tolist(), lasts.tolist()
            found = map(bisect_left, repeat(self._views[1]), *ranges)
            places = np.fromiter(found, np.int64, len(asked))
        else:
            for bit in reversed(range(int((lasts - places).max()).bit_length())):
                probes = np.minimum(places + (1 << bit), lasts)
                places += (probes - places) * (self.words.take(probes) <= wanted)
        entries.ravel()[asked] = np.where(self.words.take(places) == wanted, places, -1)
        return entries

    def _ratios_of(self, entries: Ids, targets: Ids) -> Chances:
        ratios = np.zeros((len(targets), self.depth + 1))
        ratios[:, 0] = self.unigrams[targets]
        if len(self.words):
            ratios[:, 1:] = RATIOS.take(self._entry_codes.take(entries)) * (entries >= 0)
        return ratios

    def _after(self, entries: Ids, tokens: Ids) -> Ids:
        """Return the contexts after tokens, given their entries in all but the longest context."""
        after = np.empty((len(tokens), self.depth), np.int64)
        after[:, 0], after[:, 1:] = self._of_token.take(tokens), self._as_contexts(entries)
        return after

    def _as_contexts(self, entries: Ids) -> Ids:
        """Return the context that each entry is, or 0."""
        places = entries + self.size
        packed, bits = self._numbering.take(places >> 3), places & 7
        numbers = (packed >> 8) + _FLAGS_UP_TO[packed & 255, bits]
        contexts: Ids = numbers * (packed >> bits & (entries >= 0))
        return contexts

    def _sum_entries(self, context: int) -> float:
        """Work out the backoffs of a context and its neighbours, and return its own."""
        block = context - context % _CONTEXTS_AT_ONCE
        first, end = max(block, 1), min(block + _CONTEXTS_AT_ONCE, len(self._backoffs))
        starts = self._starts[first : end + 1]
        ratios = RATIOS.take(self._entry_codes[starts[0] : starts[-1]])
        self._backoffs[first:end] = 1 / (1 + np.add.reduceat(ratios, starts[:-1] - starts[0]))
        return float(self._backoffs[context])

    def _check(self) -> None:
        square = self.weights.shape == (self.depth + 1,) * 2 and 1 <= self.depth <= MOST_DEPTH
        if not (square and ((self.weights >= 0) & (self.weights <= 1)).all()):
            raise ValueError("its weights are out of range")
        if self.words.min(initial=0) < 0 or self.words.max(initial=0) >= self.size:
            raise ValueError("it names a token outside the vocabulary")
        if not (self.codes[: self.size] % LEVELS).any():
            raise ValueError("it has no tokens")


def read_tables(file: ModelFile) -> list[Table]:
    """Return a file's tables. The first is mixed into the network, and each other into that mix."""
    tables = []
    try:
        for place in file.table_places():
            codes = np.frombuffer(file.data, np.uint8, *place["codes"][::-1])
            dtype = np.dtype({2: np.uint16, 4: np.int32}[place["word_bytes"]])
            offset, length = place["words"]
            words = np.frombuffer(file.data, dtype, length // dtype.itemsize, offset)
            # Export aligns all but the smallest, since numpy copies any other at each use.
            tables.append(Table(codes, np.require(words, requirements="A"), place["weights"]))
            if not file.header.bands[-1] <= tables[0].size == tables[-1].size:
                raise ValueError("it does not fit the vocabulary")
        has_new_words = bool(tables) and tables[0].size > file.header.bands[-1]
        if has_new_words and not any(table.uses_unigrams for table in tables):
            raise ValueError("it gives its new words no probability")
    except (ValueError, TypeError, LookupError) as error:
        raise ModelError(
            f"{file.name} has a damaged table of counts: {error}. Export it again."
        ) from error
    return tables


def blend(other: float, share: float, own: float) -> float:
    """Return the mix's log-probability of a token, given the other model's."""
    return math.log(share * math.exp(other) + own + SMALLEST)


def blend_all(others: NDArray[np.floating], shares: Chances, own: Chances) -> Chances:
    """`blend` for arrays."""
    log_probs: Chances = np.log(shares * np.exp(others, dtype=np.float64) + own + SMALLEST)
    return log_probs


def table_log_probs(tables: Sequence[Table], ids: NDArray[np.integer]) -> Chances:
    """Return each token's log-probability without the network, in sentences that end in `</s>`."""
    log_probs: Chances = table_log_probs_by_depth(tables, ids, [MOST_DEPTH])[0]
    return log_probs


def table_log_probs_by_depth(
    tables: Sequence[Table], ids: NDArray[np.integer], depths: Sequence[int]
) -> Chances:
    """Return `table_log_probs` [len(depths), N] for several depths, from one look-up.

    A depth is the most tokens of context to use, so 1 gives the probabilities of bigrams.
    """
    weights = np.ones_like(tables[0].weights)
    weights[:, 0] = 1 - UNCOUNTED_SHARE
    chances = np.full((len(depths), len(ids)), 1 / tables[0].size)
    for table in tables[0].weighted(weights), *tables[1:]:
        contexts = table.contexts_in(ids)
        ratios = table.ratios(contexts, ids.astype(np.int64))
        for row, depth in zip(chances, depths, strict=True):
            shares, factors = table.factors(contexts * (np.arange(table.depth) < depth))
            own = np.einsum("ij,ij->i", factors[:, : depth + 1], ratios[:, : depth + 1])
            row[:] = shares * row + own + SMALLEST
    log_probs: Chances = np.log(chances)
    return log_probs


def _starts(codes: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return 0, where each context's entries begin, and their end. Parts keep the memory low."""
    parts = [
        (codes[first : first + _BYTES_AT_ONCE] >= IS_FIRST).nonzero()[0].astype(np.int32) + first
        for first in range(0, len(codes), _BYTES_AT_ONCE)
    ]
    return np.concatenate([[0], *parts, [len(codes)]], dtype=np.int32)


def _numbering(codes: NDArray[np.uint8]) -> tuple[NDArray[np.uint32], int]:
    """Return what gives a code's number as a context in one look-up, and how many there are.

    Each value is for eight codes: 256 times the contexts before them, plus a bit for each that
    is a context.
    """
    flags = np.packbits(codes & IS_CONTEXT, bitorder="little")
    counts = _FLAGS_UP_TO[:, -1][flags]
    packed = counts.cumsum(dtype=np.uint32)
    total = packed.item(-1)
    packed -= counts
    packed <<= 8
    packed |= flags
    return packed, total
