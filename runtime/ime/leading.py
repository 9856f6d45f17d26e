"""The dictionary words and characters with which the keys may begin."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engines.interface import Floats
from .search import Search
from .spelling import LONGEST_SYLLABLE


class Reached(NamedTuple):
    """The lexicon's nodes that fit the keys up to some place."""

    nodes: NDArray[np.int64]
    # What the context and the keys add to the dictionary's own ln P(word).
    boosts: Floats


NOTHING = Reached(np.empty(0, np.int64), np.empty(0, np.float32))


class LeadingWords:
    """Walks the lexicon along the start of a search. Later keys leave the work as it is."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._keys = ""
        self._reached = [NOTHING]

    def ends(self) -> list[int]:
        """Return the places up to which some word, or the beginning of one, fits the keys."""
        keys, reached = self._search.keys, self._reached
        # A place holds only while the keys up to it, and the one after it, stay the same.
        while len(reached) > 1 and keys[: len(reached)] != self._keys[: len(reached)]:
            reached.pop()
        while len(reached) <= len(keys) and (
            len(reached) <= LONGEST_SYLLABLE
            or any(len(nodes) for nodes, _ in reached[-LONGEST_SYLLABLE:])
        ):
            reached.append(self._reach(len(reached)))
        self._keys = keys
        return [end for end, (nodes, _) in enumerate(reached) if len(nodes)]

    def words(self, end: int) -> Iterator[list[int]]:
        """Yield the units of each word that ends at one of `ends`, the likeliest first."""
        lexicon = self._search.tables.lexicon
        nodes, boosts = self._reached[end]
        is_unit = nodes <= len(lexicon.unit_log_probs)
        own = np.where(
            is_unit, lexicon.unit_log_probs[lexicon.units[nodes]], lexicon.log_probs[nodes]
        )
        costs = -(boosts + own)
        for node in nodes[costs.argsort(kind="stable")[: np.isfinite(costs).sum()]].tolist():
            yield lexicon.path(node)

    def _reach(self, end: int) -> Reached:
        search, lexicon = self._search, self._search.tables.lexicon
        if search.columns[end].separates:
            return self._reached[end - 1]
        found = []
        for length, _, low, high, cost in search.edges(end):
            if length == end:
                boosts = search.beam(0).scores(low, high)[0] - lexicon.unit_log_probs[low:high]
                found.append(Reached(np.arange(low + 1, high + 1), boosts - cost))
            elif len((before := self._reached[end - length]).nodes):
                nodes, parents = lexicon.all_children(before.nodes, low, high)
                found.append(Reached(nodes, before.boosts[parents] - cost))
        if len(found) > 1:
            return Reached(*map(np.concatenate, zip(*found, strict=True)))
        return found[0] if found else NOTHING
