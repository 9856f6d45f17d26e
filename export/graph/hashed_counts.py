"""Tables of counts as graph nodes, laid out for few nodes and few bytes.

In a model file the entries of a context are sorted, and a graph needs some forty nodes to search
them, which is more than a step of the network has. Here each context has a run of *slots*, filled
by cuckoo hashing. A word's entry, if the context has one, is in one of the slots

    first[context] + hashes[word] % length[context]

and a node reads all of those at once. An empty slot holds 0, and any other holds

    (2 × word + is_context) × number of codes + code

The *code* stands for the entry's ratio and its context's *column*, which is 0 for a context of one
token, 1 for two, and so on. A context's *number* is the slot of the entry that spells it: "the cat"
goes by the slot that holds "cat" in the run of "the". So finding a token in one context gives the
next context. Number 0 means no context, and `1 + token` is that token alone. The probabilities are
those of `runtime/counts/table.py`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import IS_CONTEXT, IS_FIRST, LEVELS, RATIOS, SMALLEST, Table
from lmtool.runtime.errors import InputError
from lmtool.runtime.graph.builder import Graph

from .counts import blend, unigrams

Ids = NDArray[np.int64]

# hashes[word] = (word + 1) × MULTIPLIERS % PRIME
MULTIPLIERS = np.array([663_608_943, 444_758_417, 786_034_117, 253_476_059])
PRIME = 1_073_741_789
# Four hashes can fill 97% of the slots, so a context has a spare one for every so many entries.
ENTRIES_A_SPARE = 24
# A context whose entries have not settled after so many moves gets more slots.
MOST_MOVES = 100
# A state holds a context's number as float32.
MOST_CONTEXTS = 1 << 24
# A slot holds an int32, and a word takes up to 2 × MOST_DEPTH × LEVELS of its values.
MOST_HASHED_WORDS = 1 << 21


class HashedCounts:
    """One or more tables as one mix: P(w) = share × P_network(w) + own(w).

    Each table has its own int32 *contexts* [B, depth], the shortest first.
    """

    def __init__(self, graph: Graph, tables: Sequence[Table]) -> None:
        self._graph, self.size = graph, tables[0].size
        if self.size > MOST_HASHED_WORDS:
            raise InputError(
                f"With a table of counts, this target takes at most {MOST_HASHED_WORDS:,} tokens, "
                f"and the model has {self.size:,}. Train with fewer, or with --counts no."
            )
        self._tables = [_HashedTable(graph, table) for table in tables]
        self.depths = [table.depth for table in tables]

    def advance(self, shorter: Sequence[str], token: str) -> list[str]:
        """Return each table's contexts after ids [B].

        `shorter` has each table's earlier contexts without the longest, as float32 [B, depth − 1].
        """
        graph, found = self._graph, []
        for table, own in zip(self._tables, shorter, strict=True):
            longer = table.extend(graph.cast(own, np.int32), token)
            found.append(graph.op("Concat", table.alone(token), longer, axis=1))
        return found

    def along(self, tokens: str) -> list[str]:
        """Return the contexts [T × N, depth] after each of the ids [T, N] of N texts.

        This needs no loop, as each column follows from the one before it, a token earlier.
        """
        graph, found = self._graph, []
        for table, depth in zip(self._tables, self.depths, strict=True):
            columns = [table.alone(tokens)]
            while len(columns) < depth:
                before = graph.op("Pad", columns[-1], graph.ints([1, 0, 0, -1, 0, 0]))
                columns.append(table.extend(before, tokens))
            found.append(graph.op("Flatten", graph.op("Concat", *columns, axis=2), axis=2))
        return found

    def of_candidates(self, contexts: Sequence[str], candidates: str, log_probs: str) -> str:
        """Return the mix's log-probabilities of ids [B, K], given the network's."""
        graph, own = self._graph, partial(_HashedTable.own, words=candidates)
        contexts = [graph.op("Unsqueeze", found, graph.ints([1])) for found in contexts]
        return blend(graph, log_probs, *self._mix(contexts, own, axis=2))

    def spread(self, contexts: Sequence[str]) -> tuple[str, str]:
        """Return `share` [B, 1], and `own` [B, V]."""
        return self._mix(contexts, _HashedTable.spread, axis=1)

    def _mix(
        self, contexts: Sequence[str], own_of: Callable[..., str], axis: int
    ) -> tuple[str, str]:
        """Return `share` and `own` of all the tables. `own_of(table, weights)` gives one's own."""
        op, share, own = self._graph.op, "", ""
        for table, found in zip(self._tables, contexts, strict=True):
            weights = table.weigh(found, axis)
            added = own_of(table, weights)
            if own:  # This table is mixed into the earlier mix, which has its own floor.
                floored = op("Add", own, self._graph.floats(SMALLEST))
                added = op("Add", op("Mul", floored, weights.share), added)
            own = added
            share = op("Mul", share, weights.share) if share else weights.share
        return share, own


class _Weights(NamedTuple):
    """What one table makes of its contexts, whatever the next word is."""

    firsts: str  # Each context's first slot. This and the next two have the contexts' shape.
    lengths: str  # How many slots it has.
    factors: str  # What turns an entry's ratio into its probability.
    unigram: str  # [B, 1] The same for the words' own probabilities, if the table uses those.
    share: str  # [B, 1]


class _HashedTable:
    """The stored arrays of one table, and those that ONNX Runtime derives as it loads the graph."""

    def __init__(self, graph: Graph, table: Table) -> None:
        self._graph, self._table = graph, table
        op, ints = graph.op, graph.ints
        words, stored = table.words.astype(np.int64), table.codes[table.size :]
        owners = np.cumsum(stored & IS_FIRST > 0, dtype=np.int64)
        lengths, places = _hash(owners, words)
        numbers, firsts, columns = _lay_out(table, owners, lengths, places)

        # Each pair of a column and a level that occurs gets a code. Code 0 has a ratio of 0, so an
        # empty slot adds nothing, though it reads as an entry for word 0.
        pairs = np.append(0, columns[owners] * LEVELS + stored % LEVELS)
        used, codes = np.unique(pairs, return_inverse=True)
        slots = np.zeros(1 + table.size + lengths.sum(), np.int64)
        keys = 2 * words + (stored & IS_CONTEXT > 0)
        slots[firsts[owners] + places] = keys * len(used) + codes[1:]
        self._slots, self._code_count = graph.varints(slots), len(used)
        # These two are indexed by `is_context × number of codes + code`.
        self._ratios, self._columns = np.tile(RATIOS[used % LEVELS], 2), np.tile(used // LEVELS, 2)

        # Contexts with the same number of slots and the same sum of ratios are of one *kind*, and
        # each stores only its kind. The commonest kinds come first, as small numbers take fewer
        # bytes. Kind 0 is for the slots that are not contexts, and kind 1 for slot 0.
        sums = np.bincount(owners, RATIOS[stored], len(lengths)).astype(np.float32)
        keys = lengths[1:] << 32 | sums[1:].view(np.int32)
        _, examples, kinds, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        order = np.argsort(-counts, kind="stable")
        examples, by_slot = 1 + examples[order], np.zeros(numbers.max() + 1, np.int64)
        by_slot[numbers] = np.append(1, 2 + order.argsort()[kinds])
        if len(by_slot) > MOST_CONTEXTS:
            raise InputError(
                f"A table of {len(words):,} n-grams is too large for this target. Export the run "
                "with a lower --size."
            )
        self._kinds, self._sums = graph.varints(by_slot), graph.floats([0, 0, *sums[examples]])
        self._log_backoffs = op("Neg", op("Log", op("Add", self._sums, graph.floats(1))))
        own = graph.varints(lengths[examples])
        # No length is 0. Another graph's state may name a slot that is not a context, and a
        # remainder by 0 would kill the host's process on ONNX Runtime 1.24.
        self._lengths = op("Concat", graph.varints([1, 1]), own, axis=0)
        # The runs lie in the order of their contexts' numbers, so a running sum of their widths
        # gives each one's first slot. Context 0 counts for the 1 + V slots before the first run.
        widths = op("Concat", graph.varints([0, 1 + table.size]), own, axis=0)
        self._firsts = op("CumSum", op("Gather", widths, self._kinds), ints(0), exclusive=1)

        # The rest are indexed by word. A Gather from them also checks an id's range, and the axis
        # of length 1 that it adds broadcasts over the contexts.
        ranks = op("Unsqueeze", graph.range(1, table.size + 1), ints([1]))
        hashes = op("Mod", op("Mul", ranks, ints(MULTIPLIERS[:, None, None])), ints(PRIME))
        self._hashes = graph.cast(hashes, np.int32)
        is_context = graph.constant(table.codes[: table.size, None] & IS_CONTEXT, np.bool_)
        self._alone = op("Where", is_context, graph.cast(ranks, np.int32), self._int(0))
        if table.uses_unigrams:
            token_codes = graph.cast(graph.constant(table.codes[: table.size], np.uint8), np.int32)
            self._unigrams = unigrams(graph, table, token_codes)

    def alone(self, token: str) -> str:
        """Return the context [..., 1] that each id is by itself."""
        return self._graph.op("Gather", self._alone, token)

    def extend(self, shorter: str, token: str) -> str:
        """Return the contexts [..., C] that the `shorter` ones and their ids [...] make."""
        op = self._graph.op
        lengths = op("Gather", self._lengths, op("Gather", self._kinds, shorter))
        slots = self._probe(op("Gather", self._firsts, shorter), lengths, token)
        found = op("Div", op("Gather", self._slots, slots), self._int(self._code_count))
        is_found = op("Equal", found, self._by_word(token, 1, 2))
        # A Where node would take twice as long as these two.
        slots = op("Mul", self._graph.cast(is_found, np.int32), slots)
        return op("ReduceMax", slots, axes=[0], keepdims=0)

    def weigh(self, contexts: str, axis: int) -> _Weights:
        """Return the weights of `contexts`: [B, depth] if `axis` is 1, or [B, 1, depth] if 2."""
        graph, op, table = self._graph, self._graph.op, self._table
        firsts, kinds = op("Gather", self._firsts, contexts), op("Gather", self._kinds, contexts)
        log_backoffs = op("Gather", self._log_backoffs, kinds)
        # Each context's backoff times those of the longer ones. ONNX has no running product.
        left = op("Exp", op("MatMul", log_backoffs, graph.floats(np.tri(table.depth))))
        # The slots of longer contexts lie later. Without any context, the weights do not matter.
        longest = op("ArgMax", firsts, axis=axis, keepdims=0)
        factors = op("Mul", op("Gather", graph.floats(table.weights[1:, 1:]), longest), left)
        taken = self._total(op("Mul", factors, op("Gather", self._sums, kinds)), axis)
        share, unigram = op("Sub", graph.floats(1), taken), ""
        if table.uses_unigrams:
            has_any = op("Min", op("ReduceMax", firsts, axes=[axis]), self._int(1))
            row = op("Add", op("ArgMax", firsts, axis=axis), graph.cast(has_any, np.int64))
            weight = op("Gather", graph.floats(table.weights[:, 0]), row)
            unigram = op("Mul", weight, op("Gather", left, graph.ints([0]), axis=axis))
            unigram = self._total(unigram, axis)
            share = op("Sub", share, unigram)
        return _Weights(firsts, op("Gather", self._lengths, kinds), factors, unigram, share)

    def own(self, weights: _Weights, words: str) -> str:
        """Return `own` [B, K] of ids [B, K]."""
        graph, op, stride = self._graph, self._graph.op, len(self._ratios)
        entries = op("Gather", self._slots, self._probe(weights.firsts, weights.lengths, words))
        codes = op("Sub", entries, self._by_word(words, 0, stride))
        # Another word's entry gives a number below or past the codes, and both ends have no ratio.
        codes = op("Clip", codes, self._int(0), self._int(stride))
        ratios = op("Gather", graph.floats([*self._ratios, 0]), codes)
        own = self._total(op("Mul", op("ReduceMax", ratios, axes=[0], keepdims=0), weights.factors))
        if weights.unigram:
            own = op("Add", own, op("Mul", op("Gather", self._unigrams, words), weights.unigram))
        return own

    def spread(self, weights: _Weights) -> str:
        """Return `own` [B, V]. A row at a time, as a slice is much faster than a gather."""
        graph, op, table = self._graph, self._graph.op, self._table
        ends = op("Add", weights.firsts, weights.lengths)
        bounds = op("Concat", weights.firsts, ends, axis=1)
        by_column = self._ratios * (self._columns == np.arange(table.depth)[:, None])
        by_code = op("MatMul", weights.factors, graph.floats(by_column))
        stride = self._int(len(self._ratios))

        def one_row(bounds: str, by_code: str) -> list[str]:
            cuts = graph.ops(2 * table.depth, "Split", bounds)
            pairs = zip(cuts[: table.depth], cuts[table.depth :], strict=True)
            entries = op("Concat", *(op("Slice", self._slots, *pair) for pair in pairs), axis=0)
            chances = op("GatherElements", by_code, op("Mod", entries, stride))
            zeros = op("Expand", graph.floats(0), graph.ints([table.size]))
            words = op("Div", entries, stride)
            return [op("ScatterElements", zeros, words, chances, reduction="add")]

        (own,) = graph.repeat(one_row, [], [bounds, by_code])
        return (
            op("Add", own, op("Mul", self._unigrams, weights.unigram)) if weights.unigram else own
        )

    def _probe(self, firsts: str, lengths: str, words: str) -> str:
        """Return the slots [hashes, ..., contexts] that can hold the entries of ids [...]."""
        op = self._graph.op
        return op("Add", op("Mod", op("Gather", self._hashes, words, axis=1), lengths), firsts)

    def _by_word(self, words: str, first: int, stride: int) -> str:
        """Return `first + stride × words` as int32 [..., 1], in one node."""
        graph, end = self._graph, first + stride * self._table.size
        values = graph.op("Range", *map(self._int, (first, end, stride)))
        return graph.op("Gather", graph.op("Unsqueeze", values, graph.ints([1])), words)

    def _total(self, values: str, axis: int = 2) -> str:
        """Sum [B, K, depth] to [B, K], or with `axis` 1, [B, depth] to [B, 1].

        The axis is not given as −1, which ONNX Runtime 1.24 misreads if K is 0.
        """
        return self._graph.op("ReduceSum", values, self._graph.ints([axis]), keepdims=2 - axis)

    def _int(self, value: int) -> str:
        return self._graph.constant(value, np.int32)


def _hash(owners: Ids, words: Ids) -> tuple[Ids, Ids]:
    """Return each context's number of slots, and each entry's place among its context's.

    `owners` is each entry's context, as the model file numbers them.
    """
    lengths, places = np.bincount(owners, minlength=1), np.zeros_like(words)
    lengths += lengths // ENTRIES_A_SPARE
    entries = np.flatnonzero(lengths[owners] > 1)
    while len(entries):
        own = owners[entries]
        places[entries] = _settle(own, words[entries], lengths)
        crowded = np.unique(own[places[entries] < 0])
        lengths[crowded] += 1 + lengths[crowded] // ENTRIES_A_SPARE
        entries = entries[np.isin(own, crowded)]
    return lengths, places


def _settle(owners: Ids, words: Ids, lengths: Ids) -> Ids:
    """Return each entry's place in its context, or −1 if it found none.

    Each homeless entry takes a free one of its slots, or else turns another entry out of one.
    """
    random, firsts = np.random.default_rng(0), (lengths.cumsum() - lengths)[owners]
    holders, homeless = np.full(lengths.sum(), -1), np.arange(len(words))
    places = np.zeros_like(words)
    for _ in range(MOST_MOVES):
        choices = (words[homeless] + 1) * MULTIPLIERS[:, None] % PRIME % lengths[owners[homeless]]
        appeal = random.random(choices.shape) + (holders[firsts[homeless] + choices] < 0)
        places[homeless] = np.take_along_axis(choices, appeal.argmax(0)[None], 0)[0]
        slots = firsts[homeless] + places[homeless]
        earlier, holders[slots] = holders[slots], homeless
        has_won = holders[slots] == homeless
        homeless = np.append(homeless[~has_won], earlier[has_won & (earlier >= 0)])
    places[homeless] = -1
    return places


def _lay_out(table: Table, owners: Ids, lengths: Ids, places: Ids) -> tuple[Ids, Ids, Ids]:
    """Return the number, the first slot and the column of each of the model file's contexts.

    The file lists them from the shortest to the longest, and its codes flag them in that order.
    A context's number depends on where its parent's run begins, so the columns go in turn.
    """
    spelling = np.flatnonzero(table.codes & IS_CONTEXT)
    numbers, firsts, columns = np.zeros((3, len(lengths)), np.int64)
    # The tokens alone are like the entries of context 0, from slot 1 on.
    parents = np.append(np.zeros(table.size, np.int64), owners)[spelling]
    places = np.append(1 + np.arange(table.size), places)[spelling]
    # In the file's numbering, the contexts of column c run from ends[c + 1] up to ends[c + 2].
    ends = [0, 1]
    for _ in range(table.depth):
        ends.append(1 + int(np.count_nonzero(parents < ends[-1])))
    for column, (low, high) in enumerate(pairwise(ends[1:])):
        numbers[low:high] = firsts[parents[low - 1 : high - 1]] + places[low - 1 : high - 1]
        order = low + numbers[low:high].argsort()
        used = 1 + table.size + lengths[:low].sum()
        firsts[order], columns[order] = used + lengths[order].cumsum() - lengths[order], column
    return numbers, firsts, columns
