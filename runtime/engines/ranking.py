"""Finding the best few values of each row, without sorting the rest."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .interface import Floats, Found, Ids


def kth_best(scores: Floats, count: int) -> Floats:
    """Return the count-th best along the last axis, or minus infinity if there are fewer."""
    if count > scores.shape[-1]:
        return np.full(scores.shape[:-1], -np.inf, np.float32)
    scores = scores.copy()
    scores.partition(-count)
    return scores[..., -count]


def places(mask: NDArray[np.bool_]) -> tuple[Ids, Ids]:
    """Return the rows and columns where `mask` is true. `nonzero` is slow in two dimensions."""
    return np.divmod(mask.ravel().nonzero()[0], mask.shape[1])


def joined(parts: Sequence[Found]) -> Found:
    """Return several findings as one."""
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
    rows, ids, scores = map(np.concatenate, zip(*parts, strict=True))
    return rows, ids, scores


def best_of_each_row(found: Found, rows: int, count: int) -> tuple[Floats, Ids]:
    """Return the scores and ids [rows, count], best first. Each row must have so many."""
    owners, ids, scores = found
    order = (-scores).argsort()
    if rows == 1:
        best = order[None, :count]
    else:
        # numpy sorts integers of up to 16 bits in linear time.
        order = order[owners[order].astype(np.min_scalar_type(rows)).argsort(kind="stable")]
        counts = np.bincount(owners)
        best = order[(counts.cumsum() - counts)[:, None] + np.arange(count)]
    return scores.take(best), ids.take(best)
