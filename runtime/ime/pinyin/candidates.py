"""The candidate list, in the order that input methods give it. Only what is read is computed."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...engines.interface import Floats
from ..memory import UserMemory
from ..user_file import Entry
from .lattice import SEPARATORS, TONES, Match, Node
from .search import Conversion, Search
from .spelling import LONGEST_SPELLING, Kind

# How many other conversions of all the keys follow the best, if they are this close to it.
RIVALS, RIVAL_MARGIN = 2, 2.5
WIDEST_MARGIN = 40.0
BEFORE_IMPORTED = 2  # words of the dictionary that come before the imported ones for the same keys
COMMON_TOKENS = 5000  # A rarer English word is not worth a place of its own in the list.
LEADING_KEYS = 128  # A word of the user's that begins at the first key is followed for this many.
_ADDRESS = re.compile(r"www\.|https?:|[\w.+-]+@[\w-]+\.\w")
_SLIPS = Kind.SLIP, Kind.SWAPPED


class PinyinCandidate(NamedTuple):
    """Text, and the leading keys that it consumes."""

    text: str
    keys: str
    syllables: tuple[str, ...]  # one for each character; empty for a key that passes through


class Reached(NamedTuple):
    """The lexicon's nodes that fit the keys from the first to some place."""

    nodes: NDArray[np.int64]
    boosts: Floats  # what the context and the keys add to the dictionary's own ln P(word)


class Candidates:
    """The candidates of the keys that a search holds now."""

    def __init__(self, search: Search, memory: UserMemory) -> None:
        self._search, self._memory = search, memory
        self._tables, self._lattice = search.tables, search.lattice
        self._conversions = search.conversions(RIVALS + 2, RIVAL_MARGIN)
        self.steps = self._conversions[0].steps()  # of the best conversion

    def as_typed(self) -> PinyinCandidate:
        """Return the keys themselves."""
        typed = self._lattice.typed
        return PinyinCandidate(typed, typed, ("",) * len(typed))

    def sentences(self, count: int) -> Iterator[PinyinCandidate]:
        """Yield conversions of all the keys, the best first. Some may be alike."""
        yield from self._first()
        for conversion in self._search.conversions(2 * count, WIDEST_MARGIN):
            yield self._joined(conversion.steps())

    def listing(self) -> Iterator[PinyinCandidate]:
        """Yield whole conversions, then leading words from long to short, then rare characters."""
        lattice, steps = self._lattice, self.steps
        yield from self._first()
        if any(not step.syllable and step.text.isalpha() for step in steps):
            yield self._joined([step._replace(text=self._usual(step.text)) for step in steps])
            yield self.as_typed()
        elif lattice.keys in self._tables.latin and any(step.kind in _SLIPS for step in steps):
            yield self.as_typed()
        yield from islice(self._rivals(), RIVALS)

        reached, cuts = self._leading(), {step.end for step in steps}
        own = {n.end: n for n in lattice.nodes[:LEADING_KEYS] if n.words and self._has_own(n)}
        literals = self._leading_literals()
        ends = {end for end in {*reached, *own, *literals} if end in cuts or self._is_spelled(end)}
        ordered = sorted(ends | literals.keys(), key=lambda end: (end not in cuts, -end))
        for end in ordered:
            if end in literals:
                yield literals[end]
            if lattice.may_cut(end) and not self._splits_tone(end, cuts):
                words = self._kept_words(reached.get(end, []), lattice.nodes[end])
                yield from self._with_own(words, own[end]) if end in own else words
        for end in ordered:
            yield from self._unknown_characters(end)

    def _first(self) -> Iterator[PinyinCandidate]:
        """Yield the head of the list: an address, learned words, and the best conversion."""
        if _ADDRESS.match(self._lattice.keys):
            yield self.as_typed()
        for entry, match in self._own_words(self._lattice.close()):
            text = entry.text
            is_sure = len(text) > 1 or entry.uses > 1 or text not in self._tables.known
            if entry.uses and is_sure and not match.cost:
                yield self._remembered(entry, match)
        yield self._joined(self.steps)

    def _rivals(self) -> Iterator[PinyinCandidate]:
        best, *others = self._conversions
        least = best.score - RIVAL_MARGIN
        others += self._search.unfinished(RIVALS + 2, least)
        for rival in sorted(others, key=lambda rival: -rival.score):
            if rival.score >= least and len(rival.tail) > 1:
                candidate = self._joined(rival.steps())
                if rival.tail != best.tail or candidate.text != self._joined(self.steps).text:
                    yield candidate

    def _usual(self, text: str) -> str:
        """Return an English word as the corpus writes it: KTV, iPhone."""
        known = self._tables.latin.get(text)
        return self._tables.spelling(known[0]) if known else text

    def _is_spelled(self, end: int) -> bool:
        """Whether a whole syllable ends at a place, or no letter follows it."""
        node = self._lattice.nodes[end]
        return (
            node.separator is not None
            or node.following not in self._lattice.speller.letters
            or any(edge.kind is Kind.WHOLE for edge in node.edges)
        )

    def _splits_tone(self, end: int, cuts: set[int]) -> bool:
        """Whether the best conversion takes the next key for a tone, or the last for a number."""
        nodes = self._lattice.nodes
        if nodes[end].separator:
            return end - 1 in cuts
        return end + 1 < len(nodes) and bool(nodes[end + 1].separator) and end not in cuts

    def _has_own(self, node: Node) -> bool:
        return any(not match.source.end for _, match in node.words)

    def _own_words(self, node: Node) -> list[tuple[Entry, Match]]:
        words = [(entry, match) for entry, match in node.words if not match.source.end]
        return sorted(words, key=lambda word: (word[1].cost, -self._memory.recency(word[0])))

    def _with_own(self, words: Iterator[PinyinCandidate], node: Node) -> Iterator[PinyinCandidate]:
        own = self._own_words(node)
        imported = [word for word in own if not word[0].uses]
        yield from (self._remembered(*word) for word in own if word[0].uses)
        yield from islice(words, BEFORE_IMPORTED)
        yield from (self._remembered(*word) for word in imported if len(word[0].text) > 1)
        yield from words
        yield from (self._remembered(*word) for word in imported)

    def _leading_literals(self) -> dict[int, PinyinCandidate]:
        """Return the English words and numbers with which the keys may begin, by their ends."""
        found = {}
        for node in self._lattice.nodes[3:16]:
            for edge in node.edges:
                if edge.token and edge.token < COMMON_TOKENS and not edge.source.end:
                    typed = self._lattice.typed[: node.end]
                    found[node.end] = PinyinCandidate(typed, typed, ("",) * node.end)
        count = next((n for n, step in enumerate(self.steps) if step.syllable), 0)
        if count:
            found[self.steps[count - 1].end] = self._joined(self.steps[:count])
        return found

    def _leading(self) -> dict[int, list[Reached]]:
        """Walk the lexicon along the keys, and along the best conversion if that has a slip."""
        found: dict[int, list[Reached]] = {}
        last = 0
        for node in self._lattice.nodes[1:]:
            if node.end > last + LONGEST_SPELLING:
                break
            if node.leading is None:
                node.leading = list(self._reach(node))
            if node.leading:
                found[last := node.end] = node.leading
        steps = self.steps[:LONGEST_SPELLING]
        if any(step.kind in _SLIPS for step in steps):
            before = None
            for step in steps:
                span = self._tables.readings.spans.get(step.syllable)
                if not span:
                    break
                before = self._step(before, *span, 0.0)
                if step.kind is not Kind.SWAPPED:
                    found[step.end] = [*found.get(step.end, ()), before]
        return found

    def _reach(self, node: Node) -> Iterator[Reached]:
        nodes = self._lattice.nodes
        if node.separator is not None:
            yield from nodes[node.end - 1].leading or ()
        for source, kind, spelling, cost, *_ in node.edges:
            if spelling and kind is not Kind.SLIP and source is nodes[source.end]:
                for before in _merged(source.leading) if source.end else [None]:
                    found = self._step(before, spelling.low, spelling.high, cost + spelling.cost)
                    if len(found.nodes):
                        yield found

    def _step(self, before: Reached | None, low: int, high: int, cost: float) -> Reached:
        lexicon = self._tables.lexicon
        if before is None:
            letter = self._tables.readings.syllables[low][0]
            first = self._tables.readings.letter_spans[letter][0]
            scores = self._lattice.nodes[0].beam.scores(1, letter)[0, low - first : high - first]
            boosts = scores - lexicon.unit_log_probs[low:high]
            return Reached(np.arange(low + 1, high + 1), boosts - cost)
        nodes, parents = lexicon.all_children(before.nodes, low, high)
        return Reached(nodes, before.boosts[parents] - cost)

    def _kept_words(self, reached: list[Reached], node: Node) -> Iterator[PinyinCandidate]:
        """Return `_words`, cached in the node unless a slip makes them depend on later keys."""
        if reached is not node.leading:
            return self._words(reached, node.end)
        words: Iterator[PinyinCandidate]
        node.listed, words = tee(node.listed or self._words(reached, node.end))
        return words

    def _words(self, reached: list[Reached], end: int) -> Iterator[PinyinCandidate]:
        """Yield the words and the characters that are reached, the likeliest first."""
        lexicon, readings = self._tables.lexicon, self._tables.readings
        for nodes, boosts in _merged(reached):
            costs = -(boosts + lexicon.listed_log_probs[nodes])
            for node in nodes[costs.argsort(kind="stable")[: np.isfinite(costs).sum()]].tolist():
                units = lexicon.path(node)
                text = "".join([readings.characters[unit] for unit in units])
                if text[0] in self._tables.known:
                    syllables = tuple([readings.syllables[unit] for unit in units])
                    yield PinyinCandidate(text, self._lattice.typed[:end], syllables)

    def _unknown_characters(self, end: int) -> Iterator[PinyinCandidate]:
        lattice, readings = self._lattice, self._tables.readings
        cuts = {step.end for step in self.steps}
        last = end
        while last < len(lattice.keys) and (
            not lattice.may_cut(last) or self._splits_tone(last, cuts)
        ):
            last += 1
        if lattice.keys[end:last].strip(SEPARATORS + TONES * (end not in cuts)):
            return
        edges = [e for e in lattice.nodes[end].edges if not e.source.end and e.kind not in _SLIPS]
        for spelling in sorted(filter(None, (e.spelling for e in edges)), key=lambda s: s.cost):
            for syllable in spelling.syllables:
                for character in readings.unknown(syllable):
                    yield PinyinCandidate(character, lattice.typed[:last], (syllable,))

    def _remembered(self, entry: Entry, match: Match) -> PinyinCandidate:
        syllables = (
            entry.pinyin.split(" ") if entry.is_regular else _spread(entry.text, entry.pinyin)
        )
        keys = self._lattice.typed[: match.steps[-1][0]]
        return PinyinCandidate(entry.text, keys, tuple(syllables))

    def _joined(self, steps: list[Conversion]) -> PinyinCandidate:
        text = "".join([step.text for step in steps])
        syllables = [step.syllable for step in steps]
        if len(text) > len(steps):
            syllables = [*chain.from_iterable(_spread(s.text, s.syllable) for s in steps)]
        return PinyinCandidate(text, self._lattice.typed[: steps[-1].end], tuple(syllables))


def _spread(text: str, pinyin: str) -> list[str]:
    """Return a syllable for each character of a word like T恤: the first gets all the pinyin."""
    return [pinyin, *[""] * (len(text) - 1)]


def _merged(reached: Iterable[Reached] | None) -> list[Reached]:
    found = list(reached or ())
    if len(found) > 1:
        return [Reached(*map(np.concatenate, zip(*found, strict=True)))]
    return found
