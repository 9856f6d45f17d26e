"""The candidate list, in the order that input methods give it. Only what is read is computed."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from .beam import Conversion
from .leading import LeadingWords
from .learned import Match
from .memory import UserMemory
from .search import Search

# How many other conversions of all the keys follow the best, if they are this close to it.
RIVALS, RIVAL_MARGIN = 2, 2.5
WIDEST_MARGIN = 40.0


class PinyinCandidate(NamedTuple):
    """Text, and the leading keys that it consumes."""

    text: str
    keys: str
    syllables: tuple[str, ...]  # one for each character; empty for a key that passes through


class Candidates:
    def __init__(self, search: Search, memory: UserMemory) -> None:
        self._search, self._memory = search, memory
        self._leading = LeadingWords(search)

    def listing(self) -> Iterator[PinyinCandidate]:
        """Yield whole conversions, then leading words from long to short, then rare characters."""
        return _distinct(self._everything()) if self._search.keys else iter(())

    def sentences(self, count: int) -> list[PinyinCandidate]:
        """Return up to `count` conversions of all the keys, the best first."""
        if not self._search.keys:
            return []
        others = map(self._whole, self._rivals(count, WIDEST_MARGIN, closing=True))
        return list(islice(_distinct(chain(self._first(), others)), count))

    def _everything(self) -> Iterator[PinyinCandidate]:
        search = self._search
        yield from self._first()
        best = search.best
        if re.search("[A-Za-z]", best.text):  # It may not be pinyin at all.
            yield PinyinCandidate(search.typed, search.typed, ("",) * len(search.typed))
        rivals = self._rivals(RIVALS + 2, RIVAL_MARGIN, closing=False)
        longer = (rival for rival in rivals if len(rival.text) > 1 and rival.text != best.text)
        yield from map(self._whole, islice(longer, RIVALS))

        worded = self._leading.ends()
        learned = [end for end, column in enumerate(search.columns) if column.has_leading_match]
        cuts = set(best.ends)
        ends = [end for end in {*worded, *learned} if end in cuts or search.is_spelled(end)]
        ends.sort(key=lambda end: (end not in cuts, -end))
        for end in filter(search.may_cut, ends):
            yield from map(self._remembered, self._learned(end))
            if end in worded:
                yield from self._words(end)
        for end in ends:
            yield from self._unknown_characters(end)

    def _first(self) -> Iterator[PinyinCandidate]:
        """Keys that spell a learned word in full mean the one that was chosen last."""
        search = self._search
        for match in self._learned(len(search.keys)):
            text, uses = match.entry.text, match.entry.uses
            if not match.cost and (len(text) > 1 or uses > 1 or text not in search.tables.known):
                yield self._remembered(match)
        yield self._whole(search.best)

    def _rivals(self, count: int, margin: float, *, closing: bool) -> Iterator[Conversion]:
        search, end = self._search, len(self._search.keys)
        yield from (c for c in search.columns[end].carried if c.score >= search.best.score - margin)
        edges = search.edges(end) if closing else search.last_edges(end)
        for option in search.options(end, edges, count, margin):
            yield search.build(option, end)

    def _learned(self, end: int) -> list[Match]:
        matches = [match for match in self._search.matches(end) if match.is_leading]
        return sorted(matches, key=lambda m: (m.cost, -self._memory.recency(m.entry)))

    def _words(self, end: int) -> Iterator[PinyinCandidate]:
        tables, keys = self._search.tables, self._search.typed[:end]
        for units in self._leading.words(end):
            text = "".join([tables.readings.characters[unit] for unit in units])
            if text[0] in tables.known:
                syllables = tuple([tables.readings.syllables[unit] for unit in units])
                yield PinyinCandidate(text, keys, syllables)

    def _unknown_characters(self, end: int) -> Iterator[PinyinCandidate]:
        search, readings = self._search, self._search.tables.readings
        last = next(place for place in range(end, len(search.keys) + 1) if search.may_cut(place))
        for edge in sorted(search.edges(end), key=lambda edge: edge.cost):
            for syllable in readings.between(edge.low, edge.high) if edge.length == end else ():
                for character in readings.unknown(syllable):
                    yield PinyinCandidate(character, search.typed[:last], (syllable,))

    def _remembered(self, match: Match) -> PinyinCandidate:
        keys = self._search.typed[: match.ends[-1]]
        return PinyinCandidate(match.entry.text, keys, tuple(match.syllables))

    def _whole(self, conversion: Conversion) -> PinyinCandidate:
        return PinyinCandidate(conversion.text, self._search.typed, conversion.syllables)


def _distinct(candidates: Iterable[PinyinCandidate]) -> Iterator[PinyinCandidate]:
    seen = set()
    for candidate in candidates:
        if (identity := candidate[:2]) not in seen:
            seen.add(identity)
            yield candidate
