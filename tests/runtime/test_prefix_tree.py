from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.prefix_tree import PrefixTree

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=6), min_size=1, max_size=12)


@settings(max_examples=200)
@given(SEQUENCES)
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


@given(SEQUENCES, st.integers(1, 4))
def test_paths_hold_each_node_of_their_depths_after_its_parent(sequences, steps):
    tree = PrefixTree(sequences)
    levels, size = tree.levels, tree.levels[-1]
    for depth in range(len(levels) - 1):
        paths = tree.paths(depth, steps)
        end = levels[min(depth + steps, len(levels) - 1)]
        assert set(paths.ravel()) - {size} == set(range(levels[depth], end))
        assert (paths[1:] != paths[:-1]).any(1).all()
        for path in paths:
            for own, (parent, node) in enumerate(pairwise(path), depth):
                assert node == size or parent == levels[own] + tree.sources[node]
