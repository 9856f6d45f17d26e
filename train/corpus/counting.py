"""Counts whose memory is bounded, however many one-off strings a corpus has."""

from collections import Counter
from collections.abc import Mapping

MOST_TYPES = 2_000_000


def add_counts(total: Counter[str], counts: Mapping[str, int]) -> None:
    """Add `counts` to `total`. If that grows too large, forget its rarer half."""
    total.update(counts)
    if len(total) > MOST_TYPES:
        for key in sorted(total, key=total.__getitem__)[: len(total) // 2]:
            del total[key]
