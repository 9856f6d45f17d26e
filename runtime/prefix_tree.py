"""Sequences of tokens merged by their shared beginnings, so that each is computed once."""

from itertools import pairwise

import numpy as np

from .files.model_file import MAX_VOCABULARY
from .vocabulary.ids import Ids, ids_of, spelled
from .vocabulary.sequences import Sequences


class PrefixTree:
    """The tree of some sequences, each of which has at least one token and follows some root.

    An *edge* is a distinct prefix and the token after it: one score. A *node* is a prefix that
    something follows: one step of the network. Both are numbered depth by depth, and the first
    nodes are the roots. "a b" and "a c" from one root make two nodes and three edges.

    Attributes:
        levels: The first node of each depth, then the number of nodes.
        parents: [nodes] The node before each node. It means nothing for a root.
        inputs: [nodes] The token that leads from there to the node.
        edges: [nodes + 1] The first edge that leaves each node, then the number of edges.
        nodes: [edges] The node that an edge leaves.
        targets: [edges] The id that an edge scores.
        token_edges: [tokens] The edge of each of the sequences' tokens.
    """

    def __init__(self, roots: Ids, sequences: Sequences) -> None:
        """`roots` has each sequence's root. They are numbered from 0, and none is left out."""
        given = sequences.preceded(roots)
        keys = _keys(given)
        order = _sorted(keys, given.lengths)
        lengths = given.lengths[order]
        starts = lengths.cumsum() - lengths
        places = np.arange(len(keys))
        depths = places - starts.repeat(lengths)
        given_starts = given.lengths.cumsum() - given.lengths
        origins = given_starts[order].repeat(lengths) + depths
        keys = keys[origins]

        # In sorted order, a sequence shares most with the one just before it.
        before = np.concatenate([[0], lengths[:-1]]).repeat(lengths)
        same = (depths < before) & (keys == keys[places - before])
        shared = np.minimum.reduceat(np.where(same, len(keys), depths), starts)
        new = depths >= shared.repeat(lengths)

        # Depth by depth, a shared prefix comes right after its first occurrence.
        # numpy sorts integers of up to 16 bits in linear time.
        by_depth = depths.astype(np.min_scalar_type(lengths.max())).argsort(kind="stable")
        new_by_depth = new[by_depth]
        prefixes = np.empty_like(places)
        prefixes[by_depth] = new_by_depth.cumsum() - 1
        firsts = by_depth[new_by_depth]
        root_count = int(np.count_nonzero(new[starts]))

        ends = firsts[root_count:]
        self.targets = ids_of(given.tokens[origins[ends]])
        # The edges of a node are neighbours.
        left = prefixes[ends - 1]
        begins = np.ones(len(ends) + 1, np.bool_)
        np.not_equal(left[1:], left[:-1], out=begins[1:-1])
        self.edges = begins.nonzero()[0]
        self.nodes = begins[:-1].cumsum() - 1
        node_prefixes = left[self.edges[:-1]]
        node_places = firsts[node_prefixes]
        self.inputs = given.tokens[origins[node_places]]
        self.parents = self.nodes.take(node_prefixes - root_count, mode="clip")
        node_depths = depths[node_places]
        self.levels: list[int] = node_depths.searchsorted(np.arange(node_depths[-1] + 2)).tolist()
        edges = np.empty_like(places)
        edges[origins] = prefixes - root_count
        self.token_edges = edges[edges >= 0]


def _keys(sequences: Sequences) -> Ids:
    """Return a number for each token, by which two spelled words differ too."""
    places, _, numbers = spelled(sequences.tokens)
    keys = ids_of(sequences.tokens)
    if places:
        keys[places] = np.add(numbers, MAX_VOCABULARY)
    return keys


def _sorted(keys: Ids, lengths: Ids) -> Ids:
    """Return the order that sorts the sequences."""
    # Big-endian bytes compare as their numbers do, and many times faster than lists.
    data, bounds = keys.astype(">u4").tobytes(), (4 * lengths).cumsum().tolist()
    texts = [data[first:end] for first, end in pairwise([0, *bounds])]
    return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)
