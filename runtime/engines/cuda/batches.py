"""Cutting the rows, scores and trees of a call into replays."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...prefix_tree import PrefixTree
from ..interface import Ids
from ..parts import blocks
from .replays import PICK_BUCKETS, ROW_BUCKETS

# The most values in a batch's widest array.
BATCH_VALUES = 1 << 25
# A replay costs as much as a small step, so steps of up to so many rows go several to a replay.
NARROW = 256
# The steps of such a replay. Each number needs a graph of its own.
STEP_BUCKETS = 1, 4, 8


def batches(first: int, end: int, width: int = 1) -> Iterator[slice]:
    """Cut rows into the largest buckets that values of `width` columns allow."""
    fitting = bisect_right(ROW_BUCKETS, BATCH_VALUES // width)
    return blocks(first, end, ROW_BUCKETS[max(fitting - 1, 0)])


def steps_for(remaining: int) -> int:
    """Return how many steps the next narrow replay should have."""
    return next((steps for steps in STEP_BUCKETS if steps >= remaining), STEP_BUCKETS[-1])


def picks(rows: Ids, columns: Ids, width: int) -> Iterator[tuple[Ids, Ids, Ids]]:
    """Batch the rows that are named, to read `columns` of their outputs [rows, width].

    Yields the rows of a replay, which of the arguments' items it answers, and their flat places.
    """
    order = rows.argsort(kind="stable")
    rows, is_new = rows[order], np.ones(len(rows) + 1, np.bool_)
    np.not_equal(rows[1:], rows[:-1], out=is_new[1:-1])
    firsts = is_new.nonzero()[0]
    places = (is_new[:-1].cumsum() - 1) * width + columns[order]
    for batch in batches(0, len(firsts) - 1, width):
        own = rows[firsts[batch]]
        for asked in blocks(firsts[batch.start], firsts[batch.stop], PICK_BUCKETS[-1]):
            yield own, order[asked], places[asked] - batch.start * width


def tree_steps(tree: PrefixTree) -> Iterator[tuple[int, Ids]]:
    """Yield the depth and the nodes [B, D] of each replay, as `PrefixTree.paths` gives them."""
    widths, depth = [end - first for first, end in pairwise(tree.levels)], 0
    while depth < len(widths):
        steps = steps_for(len(widths) - depth)
        # Paths do what they share twice, which costs a narrow batch less than regrouping does.
        is_narrow = max(widths[depth : depth + steps]) <= NARROW
        if is_narrow and len(paths := tree.paths(depth, steps)) <= 2 * NARROW:
            yield depth, paths
            depth += steps
        else:
            for nodes in batches(*tree.levels[depth : depth + 2]):
                yield depth, np.arange(nodes.start, nodes.stop)[:, None]
            depth += 1
