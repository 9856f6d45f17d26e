"""Tables of counts as graph nodes, laid out so that a look-up takes one probe.

In a model file the entries of a context are sorted, and a graph needs some forty nodes to search
them, which is more than a step of the network has. Here a perfect hash gives each entry a *slot*
among those of its context:

    slot = first[context] + (scramble(word) // divisor[first[context] + word]) % length[context]

The divisors are chosen at export so that no two entries share a slot. A word that the context
lacks lands on another word's slot, or on an empty one. The probabilities are those of
`runtime/counts/table.py`, and the contexts keep their numbers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import IS_CONTEXT, IS_FIRST, RATIOS, SMALLEST, Table
from lmtool.runtime.graph.builder import Graph

Ids = NDArray[np.int64]

# scramble(word) = (word + 1) × MULTIPLIER % PRIME + 2^30, which int32 can hold.
MULTIPLIER, PRIME, OFFSET = 663_608_943, 1_073_741_789, 1 << 30
# A context has a spare slot for every so many entries, or its last would need thousands of tries.
ENTRIES_A_SPARE = 16
MOST_DIVISOR = 1 << 14


class HashedCounts:
    """One or more tables as one mix: P(w) = share × P_network(w) + own(w).

    A state holds each table's contexts as floats, the shortest first, and zeros mean none.
    """

    def __init__(self, graph: Graph, tables: Sequence[Table]) -> None:
        self._graph, self.size = graph, tables[0].size
        op, ints = graph.op, graph.ints
        ids = op("Unsqueeze", graph.range(0, self.size), ints([1]))
        scrambled = op("Mod", op("Mul", op("Add", ids, ints(1)), ints(MULTIPLIER)), ints(PRIME))
        # [V, 1]. Gathering from these also checks the range of an id, and gives it a last axis.
        self._words = [
            graph.cast(own, np.int32) for own in (ids, op("Add", scrambled, ints(OFFSET)))
        ]
        self._tables = [_HashedTable(graph, table) for table in tables]
        # The longest context of a table has no part in the next token's.
        self.widths = [width for table in tables for width in (table.depth - 1, 1)]

    def advance(self, columns: Sequence[str], token: str) -> list[str]:
        """Return each table's int32 contexts [B, depth] after feeding `token` [B].

        `columns` are those of the state, cut by `widths`.
        """
        word = self._word(token)
        pairs = zip(self._tables, columns[::2], strict=True)
        return [table.advance(shorter, token, word) for table, shorter in pairs]

    def of_candidates(self, contexts: Sequence[str], candidates: str, log_probs: str) -> str:
        """Return the mix's log-probabilities of ids [B, K], given the network's."""
        own = partial(_HashedTable.own, word=self._word(candidates))
        return self.blend(log_probs, *self._mix(contexts, own))

    def spread(self, contexts: Sequence[str]) -> tuple[str, str]:
        """Return `share` [B, 1], and `own` [B, V]."""
        return self._mix(contexts, _HashedTable.spread)

    def blend(self, log_probs: str, share: str, own: str) -> str:
        """Return the mix's log-probabilities, given the network's."""
        op = self._graph.op
        shared = op("Mul", op("Exp", log_probs), share)
        return op("Log", op("Sum", shared, own, self._graph.floats(SMALLEST)))

    def _word(self, ids: str) -> "_Word":
        return _Word(*(self._graph.op("Gather", table, ids) for table in self._words))

    def _mix(self, contexts: Sequence[str], own_of: Callable[..., str]) -> tuple[str, str]:
        op, share, own = self._graph.op, "", ""
        for table, found in zip(self._tables, contexts, strict=True):
            weights = table.weigh(found)
            added = own_of(table, weights)
            if own:  # This table is mixed into the earlier mix, which has its own floor.
                floored = op("Add", own, self._graph.floats(SMALLEST))
                added = op("Add", op("Mul", floored, weights.share), added)
            own = added
            share = op("Mul", share, weights.share) if share else weights.share
        return share, own


class _Word(NamedTuple):
    """int32 [..., 1]"""

    id: str
    scrambled: str


class _Weights(NamedTuple):
    """What one table makes of its contexts, whatever the next word is."""

    contexts: str  # [B, 1, depth]
    factors: str  # [B, 1, depth] What turns an entry's ratio into its probability.
    unigram: str  # [B, 1] The same for the words' own probabilities, if the table uses those.
    share: str  # [B, 1]


class _HashedTable:
    """The stored arrays of one table, and those that ONNX Runtime derives as it loads the graph."""

    def __init__(self, graph: Graph, table: Table) -> None:
        self._graph, self._table = graph, table
        op, ints = graph.op, graph.ints
        codes = table.codes[table.size :]
        owners = np.cumsum(codes & IS_FIRST > 0, dtype=np.int64)
        lengths, slots, divisors = _hash(owners, table.words.astype(np.int64), table.size)

        def by_slot(values: NDArray[Any]) -> NDArray[Any]:
            laid = np.zeros(lengths.sum(), values.dtype)
            laid[slots] = values
            return laid

        def numbered(size: int, places: Ids, first: int) -> str:
            """Return `size` zeros, but for the numbers from `first` on at `places`."""
            zeros = op("Expand", graph.constant(0, np.int32), ints([size]))
            bounds = (graph.constant(n, np.int32) for n in (first, first + len(places), 1))
            return op("ScatterElements", zeros, graph.varints(places), op("Range", *bounds))

        self._lengths, self._divisors = graph.varints(lengths), graph.varints(divisors)
        self._firsts = op("CumSum", self._lengths, ints(0), exclusive=1)
        self._words = graph.varints(by_slot(table.words))
        self._ratios = op(
            "Gather", graph.floats(RATIOS), graph.varints(by_slot(codes % IS_CONTEXT))
        )

        # Contexts are numbered from the shortest to the longest. Those of n tokens end at ends[n].
        singles = np.flatnonzero(table.codes[: table.size] & IS_CONTEXT)
        ends = [1, 1 + len(singles)]
        while len(ends) <= table.depth:
            ends.append(ends[1] + int(np.count_nonzero(codes[owners < ends[-1]] & IS_CONTEXT)))
        # The context that each token is, and each entry of a context that is not of the longest.
        self._of_token = op("Unsqueeze", numbered(table.size, singles, 1), ints([1]))
        self._of_slot = numbered(lengths[: ends[-2]].sum(), slots[codes & IS_CONTEXT > 0], ends[1])

        # Contexts of one *kind* have as many tokens, and the same sum of ratios. Kinds are few.
        tokens = np.repeat(np.arange(len(ends)), np.diff([0, *ends]))
        sums = np.bincount(owners, RATIOS[codes], len(lengths)).astype(np.float32)
        keys = tokens << 32 | sums.view(np.int32)
        _, examples, kinds = np.unique(keys, return_index=True, return_inverse=True)
        self._kinds, self._sums = graph.varints(kinds), graph.floats(sums[examples])
        self._log_backoffs = op("Neg", op("Log", op("Add", self._sums, graph.floats(1))))
        tokens_by_kind = graph.varints(tokens[examples])
        self._weights, self._unigram_weights = (
            op("Gather", graph.floats(weights), tokens_by_kind)
            for weights in (table.weights[:, 1:], table.weights[:, 0])
        )
        if table.uses_unigrams:
            by_code = np.zeros(256)
            by_code[table.codes[: table.size]] = table.unigrams
            token_codes = graph.cast(graph.constant(table.codes[: table.size], np.uint8), np.int32)
            self._unigrams = op("Gather", graph.floats(by_code), token_codes)

    def advance(self, shorter: str, token: str, word: _Word) -> str:
        """Return the contexts [B, depth], given the state's first depth − 1 before `token`."""
        graph = self._graph
        slots = self._find(graph.cast(shorter, np.int32), word)
        single = graph.op("Gather", self._of_token, token)
        return graph.op("Concat", single, graph.op("Gather", self._of_slot, slots), axis=1)

    def weigh(self, contexts: str) -> _Weights:
        """Return the weights of `contexts` [B, depth]."""
        graph, op, table = self._graph, self._graph.op, self._table
        contexts = op("Unsqueeze", contexts, graph.ints([1]))
        kinds = op("Gather", self._kinds, contexts)
        log_backoffs = op("Gather", self._log_backoffs, kinds)
        left = op("Exp", op("MatMul", log_backoffs, graph.floats(np.tri(table.depth))))
        longest = op("ReduceMax", kinds, axes=[2], keepdims=0)
        factors = op("Mul", op("Gather", self._weights, longest), left)
        taken = self._total(op("Mul", factors, op("Gather", self._sums, kinds)))
        share, unigram = op("Sub", graph.floats(1), taken), ""
        if table.uses_unigrams:
            weight = op("Gather", self._unigram_weights, longest)
            unigram = op("Mul", weight, op("Gather", left, graph.ints(0), axis=2))
            share = op("Sub", share, unigram)
        return _Weights(contexts, factors, unigram, share)

    def own(self, weights: _Weights, word: _Word) -> str:
        """Return `own` [B, K] of words [B, K, 1]."""
        op = self._graph.op
        ratios = op("Gather", self._ratios, self._find(weights.contexts, word))
        own = self._total(op("Mul", ratios, weights.factors))
        if weights.unigram:
            unigrams = self._total(op("Gather", self._unigrams, word.id))
            own = op("Add", own, op("Mul", unigrams, weights.unigram))
        return own

    def spread(self, weights: _Weights) -> str:
        """Return `own` [B, V]. A row at a time, as a slice is much faster than a gather."""
        graph, op, table = self._graph, self._graph.op, self._table
        firsts = op("Gather", self._firsts, weights.contexts)
        fed = [firsts, op("Add", firsts, op("Gather", self._lengths, weights.contexts))]
        fed.append(weights.factors)
        inputs = [f"{name}.row" for name in fed]

        def one_row() -> list[str]:
            columns = (
                graph.ops(table.depth, "Split", op("Squeeze", name, graph.ints([0])))
                for name in inputs
            )
            words, chances = [], []
            for first, end, factor in zip(*columns, strict=True):
                words.append(op("Slice", self._words, first, end))
                chances.append(op("Mul", op("Slice", self._ratios, first, end), factor))
            zeros = op("Expand", graph.floats(0), graph.ints([table.size]))
            joined = (op("Concat", *parts, axis=0) for parts in (words, chances))
            return [op("ScatterElements", zeros, *joined, reduction="add")]

        own = f"{firsts}.own"
        graph.scan(graph.body(inputs, one_row), [], fed, [own])
        return (
            op("Add", own, op("Mul", self._unigrams, weights.unigram)) if weights.unigram else own
        )

    def _find(self, contexts: str, word: _Word) -> str:
        """Return each word's slot in each context, or 0, which is empty. The shapes broadcast."""
        graph, op = self._graph, self._graph.op
        firsts = op("Gather", self._firsts, contexts)
        divisors = op("Gather", self._divisors, op("Add", firsts, word.id))
        places = op(
            "Mod", op("Div", word.scrambled, divisors), op("Gather", self._lengths, contexts)
        )
        slots = op("Add", firsts, places)
        is_found = op("Equal", op("Gather", self._words, slots), word.id)
        return op("Where", is_found, slots, graph.constant(0, np.int32))

    def _total(self, values: str) -> str:
        return self._graph.op("ReduceSum", values, self._graph.ints([2]), keepdims=0)


def _hash(owners: Ids, words: Ids, size: int) -> tuple[Ids, Ids, Ids]:
    """Return each context's number of slots, each entry's slot, and the divisors.

    `owners` is each entry's context. Context 0, which means none, gets one empty slot.
    """
    lengths = np.maximum(np.bincount(owners, minlength=1), 1)
    lengths += lengths // ENTRIES_A_SPARE
    while (placed := _place(owners, words, lengths, size)) is None:
        lengths += lengths // 2
    return lengths, *placed


def _place(owners: Ids, words: Ids, lengths: Ids, size: int) -> tuple[Ids, Ids] | None:
    """Return the slots and the divisors, or None if some entries fit with no divisor.

    The entries that read one divisor are a *group*. Large groups are placed first, while most
    slots are free, and all groups of one size try each divisor side by side.
    """
    firsts = (lengths.cumsum() - lengths)[owners]
    readers, scrambled = firsts + words, (words + 1) * MULTIPLIER % PRIME + OFFSET
    slots, divisors = firsts.copy(), np.ones(lengths.sum() + size, np.int64)
    is_free, claims = np.ones(lengths.sum(), np.bool_), np.zeros(lengths.sum(), np.int64)
    spans = lengths[owners]
    entries = np.flatnonzero(spans > 1)  # Any divisor suits the others.
    entries = entries[readers[entries].argsort()]
    sizes = np.bincount(readers[entries])[readers[entries]]
    for count in np.unique(sizes)[::-1]:
        groups, divisor = entries[sizes == count].reshape(-1, count), 0
        while len(groups):
            if (divisor := divisor + 1) > MOST_DIVISOR:
                return None
            tried = firsts[groups] + scrambled[groups] // divisor % spans[groups]
            fitting = np.flatnonzero(is_free[tried].all(1))
            claims[tried[fitting]] = fitting[:, None]
            # Where several groups want one slot, the last to claim it has it.
            won = fitting[(claims[tried[fitting]] == fitting[:, None]).all(1)]
            slots[groups[won]], is_free[tried[won]] = tried[won], False
            divisors[readers[groups[won, 0]]] = divisor
            groups = np.delete(groups, won, 0)
    return slots, divisors
