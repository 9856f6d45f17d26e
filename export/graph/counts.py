"""Tables of counts as graph nodes, for the hosts that run a graph without lmtool.

They compute what `runtime/counts/table.py` does. A graph stores a table's two arrays as the
runtime reads them, and ONNX Runtime folds the nodes that index them once, as it loads the graph.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper

from lmtool.runtime.counts.table import IS_CONTEXT, IS_FIRST, RATIOS, SMALLEST, Table
from lmtool.runtime.graph.builder import Graph, renamed
from lmtool.runtime.graph.stored import COUNTS, NETWORK
from lmtool.runtime.vocabulary.ids import UNKNOWN

# ONNX has no binary search. Each round of this one reads so many entries side by side.
PROBES = 16


def array_names(number: int) -> tuple[str, str]:
    """Return the names of the constants that hold a table's codes and words."""
    return f"{COUNTS}{number}.codes", f"{COUNTS}{number}.words"


def blend(graph: Graph, log_probs: str, share: str, own: str) -> str:
    """Return a mix's log-probabilities, given the network's."""
    mixed = graph.op("Add", graph.op("Mul", graph.op("Exp", log_probs), share), own)
    return graph.op("Log", graph.op("Add", mixed, graph.floats(SMALLEST)))


def unigrams(graph: Graph, table: Table, token_codes: str) -> str:
    """Return each token's own probability [V], given its code as int32."""
    by_code = np.zeros(256)
    by_code[table.codes[: table.size]] = table.unigrams
    return graph.op("Gather", graph.floats(by_code), token_codes)


class Counts:
    """One or more tables as one mix: P(w) = share × P_network(w) + own(w).

    `contexts` are float32 [B, columns], as a state holds them, and zeros mean none.
    """

    def __init__(self, graph: Graph, tables: Sequence[Table]) -> None:
        self._graph = graph
        self._tables = [_TableNodes(graph, table, number) for number, table in enumerate(tables)]
        self._depths = [table.depth for table in tables]
        self.columns, self.size = sum(self._depths), tables[0].size

    def advance(self, contexts: str, token: str) -> str:
        """Return the contexts after feeding `token` int64 [B]."""
        graph = self._graph
        token = graph.cast(graph.op("Unsqueeze", token, graph.ints([1])), np.int32)
        after = [part for table, own in self._each(contexts) for part in table.advance(own, token)]
        return graph.cast(graph.op("Concat", *after, axis=1), np.float32)

    def mix_whole(self, contexts: str) -> tuple[str, str]:
        """Return the network's share [B, 1], and the tables' own probabilities [B, V]."""
        op, share, own = self._graph.op, "", ""
        for table, part in self._each(contexts):
            left, factors, unigram_factor = table.factors(part)
            found = table.own_whole(part, factors, unigram_factor)
            own = op("Add", op("Mul", own, left), found) if own else found
            share = op("Mul", share, left) if share else left
        return share, own

    def _each(self, contexts: str) -> Iterator[tuple["_TableNodes", str]]:
        parts = self._graph.split(self._graph.cast(contexts, np.int32), self._depths)
        return zip(self._tables, parts, strict=True)


class _TableNodes:
    """One table. Its entries are numbered from 1, and entry 0 is an empty one, for context 0."""

    def __init__(self, graph: Graph, table: Table, number: int) -> None:
        self._graph, self._table = graph, table
        op, ints = graph.op, graph.ints
        codes, words = array_names(number)
        # onnxruntime-web's WebGPU bundle has no 16-bit integers.
        graph.constants[codes] = table.codes
        graph.constants[words] = table.words.view(np.uint8).reshape(-1, table.words.itemsize)
        powers = self._int(256 ** np.arange(table.words.itemsize))
        wide = op("Mul", graph.cast(words, np.int32), powers)
        self._words = self._after_zero(op("ReduceSum", wide, ints([1]), keepdims=0))

        def flags(codes: str, flag: int) -> str:
            return op("Gather", self._int(np.arange(256) & flag > 0), codes)

        def cut(values: str) -> tuple[str, str]:
            tokens = op("Slice", values, ints([0]), ints([table.size]))
            return tokens, op("Slice", values, ints([table.size]), ints([len(table.codes)]))

        codes = graph.cast(codes, np.int32)
        is_context = flags(codes, IS_CONTEXT)
        self._of_token, of_entry = cut(op("Mul", op("CumSum", is_context, ints(0)), is_context))
        self._of_entry = self._after_zero(of_entry)
        token_codes, codes = cut(codes)
        self._ratios = self._after_zero(op("Gather", graph.floats(RATIOS), codes))
        owners = self._after_zero(op("CumSum", flags(codes, IS_FIRST), ints(0)))
        contexts = ints([np.count_nonzero(table.codes & IS_CONTEXT) + 1])
        self._sums = self._add_up(contexts, owners, self._ratios, np.float32)
        self._log_backoffs = op("Neg", op("Log", op("Add", self._sums, graph.floats(1))))
        ones = op("Expand", self._int(1), ints([len(table.words) + 1]))
        self._lengths = self._add_up(contexts, owners, ones, np.int32)
        self._firsts = op("CumSum", self._lengths, ints(0), exclusive=1)
        self._lasts = op("Sub", op("CumSum", self._lengths, ints(0)), self._int(1))
        self._unigrams = unigrams(graph, table, token_codes)

    def advance(self, contexts: str, token: str) -> list[str]:
        """Return the columns of the contexts after `token` [B, 1]."""
        op, ints, depth = self._graph.op, self._graph.ints, self._table.depth
        after = [op("Gather", self._of_token, token)]
        if depth > 1:
            shorter = op("Slice", contexts, ints([0]), ints([depth - 1]), ints([1]))
            after.append(op("Gather", self._of_entry, self._find(shorter, token)))
        return after

    def factors(self, contexts: str) -> tuple[str, str, str]:
        """Return `share` [B, 1], each context's factor [B, depth], and any unigram's [B, 1]."""
        graph, op, table = self._graph, self._graph.op, self._table
        log_backoffs = op("Gather", self._log_backoffs, contexts)
        left = op("Exp", op("MatMul", log_backoffs, graph.floats(np.tri(table.depth))))
        lengths = op("Mul", op("Min", contexts, self._int(1)), self._int(range(1, table.depth + 1)))
        longest = op("ReduceMax", lengths, axes=[1], keepdims=0)
        factors = op("Mul", op("Gather", graph.floats(table.weights[:, 1:]), longest), left)
        masses = op("Mul", factors, op("Gather", self._sums, contexts))
        share, unigram = op("Sub", graph.floats(1), op("ReduceSum", masses, graph.ints([1]))), ""
        if table.uses_unigrams:
            weight = op("Gather", graph.floats(table.weights[:, :1]), longest)
            unigram = op("Mul", weight, op("Gather", left, graph.ints([0]), axis=1))
            share = op("Sub", share, unigram)
        return share, factors, unigram

    def own_whole(self, contexts: str, factors: str, unigram: str) -> str:
        """Return `own` [B, V]. The entries of all the contexts are laid end to end."""
        graph, op, ints, table = self._graph, self._graph.op, self._graph.ints, self._table
        flat, zero, one = op("Reshape", contexts, ints([-1])), self._int(0), self._int(1)
        lengths = op("Gather", self._lengths, flat)
        begins = op("CumSum", lengths, ints(0), exclusive=1)
        total = op("ReduceSum", lengths, keepdims=0)
        count = op("Unsqueeze", graph.cast(total, np.int64), ints([0]))
        marks = self._add_up(count, begins, op("Min", begins, one), np.int32)
        owners = op("CumSum", marks, ints(0))
        shifts = op("Sub", op("Gather", self._firsts, flat), begins)
        entries = op("Add", op("Range", zero, total, one), op("Gather", shifts, owners))
        ratios = op("Gather", self._ratios, entries)
        chances = op("Mul", ratios, op("Gather", op("Reshape", factors, ints([-1])), owners))
        rows = op("Mul", op("Div", owners, self._int(table.depth)), self._int(table.size))
        places = op("Add", rows, op("Gather", self._words, entries))
        size = op("Mul", op("Shape", contexts, end=1), ints([table.size]))
        own = op("Reshape", self._add_up(size, places, chances, np.float32), ints([-1, table.size]))
        return op("Add", own, op("Mul", self._unigrams, unigram)) if unigram else own

    def _find(self, contexts: str, tokens: str) -> str:
        """Return the entry of each token in each context, or 0. The two shapes broadcast."""
        graph, op = self._graph, self._graph.op
        contexts, tokens = (op("Unsqueeze", ids, graph.ints([-1])) for ids in (contexts, tokens))
        places, lasts = op("Gather", self._firsts, contexts), op("Gather", self._lasts, contexts)
        stride = 1
        while stride * PROBES < self._table.most_successors():
            stride *= PROBES
        while stride:
            probes = op("Min", op("Add", places, self._int(stride * np.arange(PROBES))), lasts)
            if stride > 1:
                is_past = op("Greater", op("Gather", self._words, probes), tokens)
                places = op("ReduceMax", op("Where", is_past, places, probes), axes=[-1])
            stride //= PROBES
        is_found = graph.cast(op("Equal", op("Gather", self._words, probes), tokens), np.int32)
        return op("ReduceMax", op("Mul", is_found, probes), axes=[-1], keepdims=0)

    def _add_up(self, shape: str, places: str, values: str, dtype: type[np.generic]) -> str:
        zeros = self._graph.op("Expand", self._graph.constant(0, dtype), shape)
        return self._graph.op("ScatterElements", zeros, places, values, reduction="add")

    def _after_zero(self, values: str) -> str:
        return self._graph.op("Pad", values, self._graph.ints([1, 0]))

    def _int(self, value: object) -> str:
        return self._graph.constant(np.asarray(value), np.int32)


def with_counts(network: onnx.ModelProto, size: int, tables: Sequence[Table]) -> onnx.ModelProto:
    """Return the step graph of a network of `size` tokens, mixed with `tables`.

    The contexts are the last columns of its state. `stored_network` undoes this.
    """
    graph, model = Graph(COUNTS), onnx.ModelProto()
    model.CopyFrom(network)
    step, op = model.graph, graph.op
    ports = {port.name: port for port in [*step.input, *step.output]}
    inner = {name: NETWORK + name for name in ports}
    for name, port in ports.items():
        step.value_info.append(helper.make_value_info(inner[name], port.type))
    counts = Counts(graph, tables)
    widths = {name: port.type.tensor_type.shape.dim[-1] for name, port in ports.items()}
    state, contexts = graph.split("state", [widths["state"].dim_value, counts.columns])
    widths["state"].dim_value += counts.columns
    widths["next_state"].dim_value += counts.columns
    widths["log_probs"].dim_value = counts.size

    op("Identity", state, name=inner["state"])
    is_known = op("Less", "token", graph.ints(size))
    op("Where", is_known, "token", graph.ints(UNKNOWN), name=inner["token"])
    before = graph.nodes[:]
    contexts = counts.advance(contexts, "token")
    op("Identity", op("Concat", inner["next_state"], contexts, axis=1), name="next_state")
    padding = graph.ints([0, 0, 0, counts.size - size])
    log_probs = op("Pad", inner["log_probs"], padding, graph.floats(np.log(SMALLEST)))
    op("Identity", blend(graph, log_probs, *counts.mix_whole(contexts)), name="log_probs")

    own = [renamed(node, lambda name: inner.get(name, name)) for node in step.node]
    del step.node[:]
    step.node.extend([*before, *own, *graph.nodes[len(before) :]])
    step.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in graph.constants.items()
    )
    return model
