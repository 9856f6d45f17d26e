"""Finding the user's own words in the keys."""

import math
from collections.abc import Iterable
from functools import lru_cache
from heapq import nlargest
from typing import NamedTuple

from .memory import Entry, UserMemory
from .readings import Readings
from .spelling import Edge, Kind

# Of the words that begin with one initial, only the most used are followed.
MOST_MATCHES = 48


class Match(NamedTuple):
    """A learned word whose first syllables fit the keys from `start`."""

    entry: Entry
    syllables: list[str]
    start: int
    edges: tuple[Edge, ...]
    ends: tuple[int, ...]

    @property
    def is_whole(self) -> bool:
        return len(self.edges) == len(self.syllables)

    @property
    def is_leading(self) -> bool:
        """Whether it is a whole word at the start of the keys."""
        return not self.start and self.is_whole

    @property
    def cost(self) -> float:
        return sum(edge.cost for edge in self.edges)

    @property
    def strength(self) -> float:
        """1 for a word chosen once, and at most 3. A lone character says less about the user."""
        return min(3.0, 1 + math.log(self.entry.uses)) * (1 if len(self.syllables) > 1 else 0.2)

    def separated(self, end: int) -> "Match":
        """Return the match after a separator, which goes with the syllable before it."""
        return self._replace(ends=(*self.ends[:-1], end))


class Matcher:
    """It serves one search, during which the memory does not change."""

    def __init__(self, memory: UserMemory, readings: Readings) -> None:
        self._memory, self._readings = memory, readings
        self._beginning = lru_cache(maxsize=None)(self._find)

    def begin(self, edge: Edge, end: int) -> list[Match]:
        """Return the matches whose first syllable is `edge`."""
        return [Match(*word, end - edge.length, (edge,), (end,)) for word in self._beginning(edge)]

    def extend(self, earlier: Iterable[Match], edge: Edge, end: int) -> list[Match]:
        """Return the matches that `edge` continues."""
        first, last = self._readings.syllables[edge.low], self._readings.syllables[edge.high - 1]
        return [
            Match(entry, syllables, start, (*edges, edge), (*ends, end))
            for entry, syllables, start, edges, ends in earlier
            if len(edges) < len(syllables) and first <= syllables[len(edges)] <= last
        ]

    def _find(self, edge: Edge) -> list[tuple[Entry, list[str]]]:
        groups = (
            self._memory.group(("pinyin", s)) for s in self._readings.between(edge.low, edge.high)
        )
        entries = [entry for group in groups for entry in group]
        if edge.kind is not Kind.WHOLE:
            entries = nlargest(MOST_MATCHES, reversed(entries), key=lambda entry: entry.uses)
        return [(entry, entry.pinyin.split(" ")) for entry in entries]
