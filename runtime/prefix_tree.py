"""Sequences of ids merged by their shared beginnings, so that each is computed once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .vocabulary.sequences import Sequences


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

    def __init__(self, sequences: Sequences | Sequence[Sequence[int]]) -> None:
        given = sequences if isinstance(sequences, Sequences) else Sequences.of(sequences)
        self._order, ids = _sorted(given)
        self._lengths = lengths = given.lengths[self._order]
        self._starts = lengths.cumsum() - lengths
        places = np.arange(len(ids))
        depths = places - self._starts.repeat(lengths)

        # In sorted order, a sequence shares most with the one just before it.
        before = np.concatenate([[0], lengths[:-1]]).repeat(lengths)
        same = (depths < before) & (ids == ids[places - before])
        shared = np.minimum.reduceat(np.where(same, len(ids), depths), self._starts)
        new = depths >= shared.repeat(lengths)

        # Depth by depth, a shared prefix comes right after its first occurrence.
        # numpy sorts integers of up to 16 bits in linear time.
        by_depth = depths.astype(np.min_scalar_type(lengths.max())).argsort(kind="stable")
        new_by_depth = new[by_depth]
        prefixes = np.empty_like(places)
        prefixes[by_depth] = new_by_depth.cumsum() - 1
        firsts = by_depth[new_by_depth]
        self._roots = int(np.count_nonzero(new[self._starts]))
        self._prefixes = prefixes

        ends = firsts[self._roots :]
        self.targets = ids[ends].astype(np.int64)
        # The edges of a node are neighbours.
        left = prefixes[ends - 1]
        begins = np.ones(len(ends) + 1, np.bool_)
        np.not_equal(left[1:], left[:-1], out=begins[1:-1])
        self.edges = begins.nonzero()[0]
        self.nodes = begins[:-1].cumsum() - 1
        parents = left[self.edges[:-1]]
        node_places = firsts[parents]
        self.inputs = ids[node_places].astype(np.int64)
        node_depths = depths[node_places]
        levels = np.searchsorted(node_depths, np.arange(node_depths[-1] + 2))
        self.levels: list[int] = levels.tolist()
        self.sources = self.inputs.copy()
        inner = slice(self._roots, None)
        self.sources[inner] = (
            self.nodes[parents[inner] - self._roots] - levels[node_depths[inner] - 1]
        )

    def paths(self, depth: int, steps: int) -> NDArray[np.int64]:
        """Return rows [paths, steps] that between them hold each node of `steps` depths.

        A row follows a sequence down from `depth`. Past its end, it holds the number of nodes.
        """
        going = self._lengths > depth + 1
        lasts, depths = self._lengths[going, None] - 1, np.arange(depth + 1, depth + 1 + steps)
        places = self._starts[going, None] + np.minimum(depths, lasts)
        nodes = self.nodes[self._prefixes[places] - self._roots]
        new = np.ones(len(nodes), np.bool_)
        np.not_equal(nodes[1:, -1], nodes[:-1, -1], out=new[1:])
        return np.where(depths <= lasts, nodes, self.levels[-1])[new]

    def totals(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        """Sum the edges' scores along each sequence, in the order that the sequences came."""
        by_prefix = np.concatenate([np.zeros(self._roots), scores])
        totals = np.empty(len(self._order))
        totals[self._order] = np.add.reduceat(by_prefix[self._prefixes], self._starts)
        return totals


def _sorted(sequences: Sequences) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Return the order that sorts the sequences, and their ids in that order."""
    # Big-endian bytes compare as their numbers do, and many times faster than lists.
    data, bounds = sequences.ids.astype(">u4").tobytes(), (4 * sequences.lengths).cumsum().tolist()
    keys = [data[first:end] for first, end in pairwise([0, *bounds])]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    ids = np.frombuffer(b"".join(map(keys.__getitem__, order)), ">u4")
    return np.array(order, np.int64), ids.astype(np.uint32)
