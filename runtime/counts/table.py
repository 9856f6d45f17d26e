"""A table of n-grams, read where it lies in the model file. docs/counts.md gives the format.

A *context* is a run of tokens that the table has successors for, and it goes by a number. Number
0 means that there is none. A place in a text has one context of each length, from one token up to
`Table.depth`, so "contexts" are always [..., depth] with the shortest first.
"""

from bisect import bisect_left
from collections.abc import Sequence
from copy import copy
from itertools import repeat
from math import exp, log
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ModelError
from ..files.model_file import ModelFile
from ..vocabulary.ids import END

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]
Chances = NDArray[np.float64]
LogProbs = NDArray[np.floating]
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
_FEW = 250
# Up to so many rows, Python for each is faster than numpy for all: for part of a `step`, or all.
_FEW_ROWS, _FEW_STEPS = 8, 16
# Of a lone table's unigram probability, this is shared evenly, for the tokens that it never saw.
UNCOUNTED_SHARE = 0.01
# A table is indexed in parts of these sizes, which keeps the memory low.
_ENTRIES_AT_ONCE, _BYTES_AT_ONCE = 1 << 14, 1 << 17
# By a byte of flags, lowest bit first, and a bit: how many flags are set up to and including it.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
_FLAGS_UP_TO = _BITS.cumsum(1, np.uint8)
_FLAG_COUNTS: list[list[int]] = _FLAGS_UP_TO.tolist()
_POWERS, _BIT_LENGTHS = 1 << np.arange(8), np.array([n.bit_length() for n in range(256)], np.int64)
# Added to every probability, so that none has an infinite logarithm. float32 can hold it.
SMALLEST = 1e-37
_RATIOS: list[float] = RATIOS.tolist()


class Table:
    """Interpolated n-gram probabilities, and the weights that mix them into another model.

    The mix is P(w) = share × P_other(w) + own(w), where `share` and `own` depend on the contexts.
    A context's *backoff* is the part of the probability that it leaves to shorter ones.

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
        self.entry_codes = codes[self.size :]
        # Context n has the entries from starts[n] to starts[n + 1].
        self.starts = _starts(self.entry_codes)
        self._numbering, contexts = _numbering(codes)
        if len(self.starts) != contexts + 2 or self.starts[1] != 0:
            raise ValueError("its contexts and their entries do not pair up")
        self._check()
        # Working out every backoff would slow the start, so a zero stands for one that is not
        # known yet. One extra value at the end is set once all are known.
        self._backoffs = np.zeros(len(self.starts), np.float32)
        self._backoffs[0] = 1
        is_context = codes[: self.size] & IS_CONTEXT > 0
        self._of_token = is_context.cumsum(dtype=np.int32) * is_context
        self.single_contexts = int(np.count_nonzero(is_context))  # those of one token
        alone = RATIOS.take(codes[: self.size])
        self.unigrams: Chances = alone / alone.sum()
        self.nowhere: Contexts = (0,) * self.depth
        self._lengths = tuple(range(self.depth, 0, -1))
        # A memoryview gives Python's own numbers, several times faster than an array does.
        self._views = tuple(
            array.data
            for array in (
                self.starts,
                self.words,
                self.entry_codes,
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
        return int(np.diff(self.starts).max())

    def step(self, contexts: Contexts, token: int, other: float) -> tuple[float, Contexts]:
        """Return the mix's ln P(token), given the other model's, and the contexts after it."""
        starts, words, codes, numbering, backoffs, of_token = self._views
        after, weights, share, own, left = [*self.nowhere], None, 1.0, 0.0, 1.0
        after[0] = of_token[token]
        for length in self._lengths:
            if context := contexts[length - 1]:
                if weights is None:
                    weights = self._weight_rows[length]
                weight, end = weights[length], starts[context + 1]
                kept = left * (backoffs[context] or self._backoff(context))
                share -= weight * (left - kept)
                left, entry = kept, bisect_left(words, token, starts[context], end)
                if entry < end and words[entry] == token:
                    own += weight * kept * _RATIOS[code := codes[entry]]
                    if code & IS_CONTEXT and length < self.depth:
                        packed = numbering[(entry := self.size + entry) >> 3]
                        after[length] = (packed >> 8) + _FLAG_COUNTS[packed & 255][entry & 7]
        if self.uses_unigrams:
            left *= (weights or self._weight_rows[0])[0]
            share, own = share - left, own + left * self.unigrams.item(token)
        return log(share * exp(other) + own + SMALLEST), after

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

    def steps(self, contexts: Ids, tokens: Ids, others: LogProbs) -> tuple[Chances, Ids]:
        """`step` at many places [N, depth], each with its own token."""
        entries = self._find(contexts, tokens)
        return self._mix(contexts, entries, tokens, others), self._after(entries[:, :-1], tokens)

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

    def warm_up(self) -> None:
        """Work out every context's backoff now, in about 4 ms for a million entries."""
        if not self._backoffs.item(-1):
            parts = np.arange(0, len(self.words), _ENTRIES_AT_ONCE, dtype=np.int32)
            for context in (self.starts[1:].searchsorted(parts) + 1).tolist():
                # Even if it seems known, as another thread may be halfway through writing its part.
                if context < len(self.starts) - 1:
                    self._backoff(context)
            self._backoffs[-1] = 1

    def masses(self, contexts: Ids) -> tuple[Chances, Ids]:
        """Return what is left [B, depth + 2] below each length, and the longest length [B].

        Column k + 1 less column k is the probability that comes from the context of k tokens.
        """
        self.warm_up()
        backoffs = self._backoffs.take(contexts)
        left = np.ones((len(contexts), self.depth + 2))
        left[:, 0] = 0
        np.multiply.accumulate(backoffs[:, ::-1], 1, np.float64, left[:, -2:0:-1])
        # numpy is slow to take the maximum of short rows, so each row is read as a binary number.
        return left, _BIT_LENGTHS.take((contexts > 0) @ _POWERS[: self.depth])

    def factors(self, contexts: Ids) -> tuple[Chances, Chances]:
        """Return `share` [B], and the factors [B, depth + 1] that turn `ratios` into `own`."""
        if len(contexts) <= _FEW_ROWS:
            rows = np.array(list(map(self.factors_at, contexts.tolist())))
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

    def mix(self, contexts: Ids, targets: Ids, others: LogProbs) -> Chances:
        """Return just the first result of `steps`: ln P(targets[i] | contexts[i])."""
        if len(targets) <= _FEW_STEPS:
            found = map(self.step, contexts.tolist(), targets.tolist(), others.tolist())
            return np.array([log_prob for log_prob, _ in found])
        return self._mix(contexts, self._find(contexts, targets), targets, others)

    def factors_at(self, contexts: Contexts) -> list[float]:
        """Return the `factors` of one place, and then its `share`."""
        backoffs, weights = self._views[4], None
        factors, share, left = [0.0] * (self.depth + 2), 1.0, 1.0
        for length in self._lengths:
            if context := contexts[length - 1]:
                weights, before = weights or self._weight_rows[length], left
                left *= backoffs[context] or self._backoff(context)
                share -= weights[length] * (before - left)
                factors[length] = weights[length] * left
        factors[0] = (weights or self._weight_rows[0])[0] * left
        factors[-1] = share - factors[0]
        return factors

    def _mix(self, contexts: Ids, entries: Ids, targets: Ids, others: LogProbs) -> Chances:
        shares, factors = self.factors(contexts)
        own = np.einsum("ij,ij->i", factors, self._ratios_of(entries, targets))
        log_probs: Chances = np.log(shares * np.exp(others, dtype=np.float64) + own + SMALLEST)
        return log_probs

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
        places, lasts = self.starts.take(own), self.starts[1:].take(own) - 1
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
            ratios[:, 1:] = RATIOS.take(self.entry_codes.take(entries)) * (entries >= 0)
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

    def _backoff(self, context: int) -> float:
        """Work out the backoffs of a context and its neighbours, and return its own."""
        part = self.starts.item(context) // _ENTRIES_AT_ONCE
        bounds = np.array([part, part + 1], np.int32) * _ENTRIES_AT_ONCE
        first, end = self.starts[1:-1].searchsorted(bounds) + 1
        starts = self.starts[first : end + 1]
        ratios = RATIOS.take(self.entry_codes[starts[0] : starts[-1]])
        sums = np.add.reduceat(ratios, starts[:-1] - starts[0])
        self._backoffs[first:end] = 1 / (1 + sums)
        return self._backoffs.item(context)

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
