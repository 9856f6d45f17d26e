from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.prefix_tree import PrefixTree


@settings(max_examples=200)
@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=6), min_size=1, max_size=12))
def test_each_distinct_prefix_is_one_edge_and_sums_come_back_in_order(sequences):
    tree = PrefixTree(sequences)
    prefixes, level = [], None
    for first, end in pairwise(tree.levels):
        pairs = zip(tree.sources[first:end], tree.inputs[first:end], strict=True)
        level = [(*(level[source] if level else ()), token) for source, token in pairs]
        prefixes += level
    edges = [(*prefixes[node], t) for node, t in zip(tree.nodes, tree.targets, strict=True)]
    wanted = [[tuple(s[:length]) for length in range(2, len(s) + 1)] for s in sequences]
    assert sorted(edges) == sorted({prefix for path in wanted for prefix in path})
    assert np.array_equal(tree.nodes, np.arange(len(prefixes)).repeat(np.diff(tree.edges)))

    scores = dict(zip(edges, np.random.default_rng(0).random(len(edges)), strict=True))
    totals = tree.totals(np.array(list(scores.values())))
    assert np.allclose(totals, [sum(map(scores.get, path)) for path in wanted])
