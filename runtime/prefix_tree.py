"""Sequences of ids merged by their shared beginnings, so that each is computed once."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray


class PrefixTree:
    """The tree of some sequences. Each is a root's number and then at least one id.

    An *edge* is a distinct prefix and the id after it: one score. A *node* is a prefix that
    something follows: one step of the network. Both are numbered depth by depth.

    Attributes:
        levels: The first node of each depth, then the number of nodes.
        sources: [nodes] The row that a node starts from: among the roots at depth 0, and
            otherwise among the nodes of the depth before.
        inputs: [nodes] The id that a node feeds to its source; at depth 0, its root's number.
        edges: [nodes + 1] The first edge that leaves each node, then the number of edges.
        nodes: [edges] The node that an edge leaves.
        targets: [edges] The id that an edge scores.
    """

    def __init__(self, sequences: Sequence[Sequence[int]]) -> None:
        self._order = sorted(range(len(sequences)), key=sequences.__getitem__)  # type: ignore[arg-type]
        ordered = [sequences[index] for index in self._order]
        lengths = np.fromiter(map(len, ordered), np.int64, len(ordered))
        ids = np.fromiter(chain.from_iterable(ordered), np.int64)
        self._starts = lengths.cumsum() - lengths
        places = np.arange(len(ids))
        depths = places - self._starts.repeat(lengths)

        # In sorted order, a sequence shares most with the one just before it.
        before = np.concatenate([[0], lengths[:-1]]).repeat(lengths)
        same = (depths < before) & (ids == ids[places - before])
        shared = np.minimum.reduceat(np.where(same, len(ids), depths), self._starts)
        new = depths >= shared.repeat(lengths)

        # Depth by depth, a shared prefix comes right after its first occurrence.
        by_depth = np.argsort(depths, kind="stable")
        prefixes = np.empty_like(ids)
        prefixes[by_depth] = new[by_depth].cumsum() - 1
        firsts = by_depth[new[by_depth]]
        self._roots = int(np.count_nonzero(new[self._starts]))
        self._prefixes = prefixes

        ends = firsts[self._roots :]
        self.targets = ids[ends]
        parents, edges, self.nodes = np.unique(
            prefixes[ends - 1], return_index=True, return_inverse=True
        )
        self.edges = np.append(edges, len(ends))
        self.inputs = ids[firsts[parents]]
        node_depths = depths[firsts[parents]]
        levels = np.searchsorted(node_depths, np.arange(node_depths[-1] + 2))
        self.levels: list[int] = levels.tolist()
        self.sources = self.inputs.copy()
        inner = slice(self._roots, None)
        self.sources[inner] = (
            self.nodes[parents[inner] - self._roots] - levels[node_depths[inner] - 1]
        )

    def totals(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        """Sum the edges' scores along each sequence, in the order that the sequences came."""
        by_prefix = np.concatenate([np.zeros(self._roots), scores])
        totals = np.empty(len(self._order))
        totals[self._order] = np.add.reduceat(by_prefix[self._prefixes], self._starts)
        return totals
