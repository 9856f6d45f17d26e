from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.prefix_tree import PrefixTree
from lmtool.runtime.vocabulary.ids import UNKNOWN
from lmtool.runtime.vocabulary.sequences import Sequences

TOKENS = st.lists(st.sampled_from([0, UNKNOWN, 300, "zebra", "yak"]), min_size=1, max_size=5)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 1), TOKENS), min_size=1, max_size=12))
def test_each_distinct_prefix_is_one_edge_and_each_token_finds_its_own(branches):
    given_roots, sequences = zip(*branches, strict=True)
    roots = np.unique(given_roots, return_inverse=True)[1]
    tree = PrefixTree(roots, Sequences.of(sequences))
    nodes = [(root,) for root in range(tree.levels[1])]
    for depth, (first, end) in enumerate(pairwise(tree.levels[1:]), 2):
        nodes += [(*nodes[tree.parents[n]], tree.inputs[n]) for n in range(first, end)]
        assert {len(node) for node in nodes[first:]} == {depth}
    wanted = [
        (root, *tokens[: length + 1])
        for root, tokens in zip(roots, sequences, strict=True)
        for length in range(len(tokens))
    ]
    assert len(tree.targets) == len(set(wanted))
    assert len(nodes) == len({prefix[:-1] for prefix in wanted})
    assert np.array_equal(tree.nodes, np.arange(len(nodes)).repeat(np.diff(tree.edges)))
    for prefix, edge in zip(wanted, tree.token_edges, strict=True):
        assert nodes[tree.nodes[edge]] == prefix[:-1]
        assert tree.targets[edge] == (UNKNOWN if isinstance(prefix[-1], str) else prefix[-1])
