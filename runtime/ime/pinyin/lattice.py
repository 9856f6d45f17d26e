"""Every plausible way to read the keys. A key adds one node, and backspace removes it.

The model plays no part here. Each way has a rough *estimate*, from how common its syllables are,
and the search scores only those whose estimate is near the best. That is why slips and English
words cost little time in keys that have none.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..memory import UserMemory, WordIndex
from ..user_file import LONGEST_TEXT, Entry
from .spelling import LONGEST_SPELLING, Kind, Speller, Spelling, fold_key
from .tables import LONGEST_LATIN, Tables

SEPARATORS, TONES, VOWELS = "' ", "12345", "aeiouy"
LONGEST_NUMBER = 24
# An English word that the model lacks could begin at any key. Only this many starts are followed.
UNKNOWN_STARTS = 3
_NUMBER = re.compile(r"\d+(?:[.:]\d+)*%?\Z")


class Edge(NamedTuple):
    """The keys from `source` to some later node, read as a syllable or as themselves."""

    source: "Node"
    kind: Kind
    spelling: Spelling | None  # None for a literal
    cost: float  # beyond that of the spelling
    estimate: float  # of the best way through the edge
    token: int | None = None  # of a literal that is a word of the model


class Match(NamedTuple):
    """Keys that may be the beginning of one of the user's own `words`.

    The keys start at the node `source`, and have so far spelled `code`, as in "li " for 李堃.
    """

    words: WordIndex
    code: str
    source: "Node"
    steps: tuple[tuple[int, Kind], ...]  # where each syllable ends, and how it was read
    cost: float


class Node:
    """The place after the first `end` keys.

    The fields that `open` sets also depend on the next key, so they are worked out again whenever
    that key changes.
    """

    def __init__(self, end: int) -> None:
        self.end = end
        self.readings: list[Edge] = []  # every edge that ends here
        self.is_exact = True  # whether the letters since the last other key are whole syllables
        self.separator: float | None = None  # the cost, if the key may just end a syllable
        self.has_tones = False  # whether some digit so far may be a tone
        self.unknown: list[tuple[Node, float]] = []  # where an unknown word began, and its cost
        self.swapped: Node | None = None  # the place between the last two keys, were they swapped
        self.open("")

    def open(self, following: str) -> None:
        """Drop what was worked out for another next key."""
        self.following = following
        self.edges: list[Edge] = []  # the readings that are worth scoring
        self.estimate = 0.0
        self.matches: list[Match] = []
        self.words: list[tuple[Entry, Match]] = []  # the user's words that end here
        self.beam: Any = None  # The search keeps the conversions that end here in this.
        # The candidate list keeps in these the dictionary words that the keys up to here may
        # spell, and the candidates that it has made of them.
        self.leading: Any = None
        self.listed: Any = None


class Lattice:
    """The keys that wait, and a node for each place in them."""

    def __init__(self, tables: Tables, speller: Speller, memory: UserMemory) -> None:
        self.speller, self._tables, self._weights = speller, tables, tables.weights
        self._used, self._imported = memory.codes()
        self._indexes = [index for index in (self._used, self._imported) if index.entries]
        self.typed = self.keys = ""  # as they came, and folded
        self.nodes = [Node(0)]
        self._is_closed = True

    def push(self, key: str) -> None:
        """Add a key."""
        folded = fold_key(key)
        self._settle(self.nodes[-1], folded)
        self.typed, self.keys = self.typed + key, self.keys + folded
        node = Node(len(self.keys))
        node.has_tones = self.nodes[-1].has_tones
        if folded in self.speller.letters:
            self._read_syllables(node)
        if folded.isalpha():
            self._read_english(node)
        else:
            self._read_other(node)
        self.nodes.append(node)
        self._is_closed = False

    def truncate(self, length: int) -> None:
        """Keep only the first keys."""
        if length < len(self.keys):
            self.typed, self.keys = self.typed[:length], self.keys[:length]
            del self.nodes[length + 1 :]
            self._is_closed = False

    def close(self) -> Node:
        """Return the last node, with the edges that hold if no more keys come."""
        if not self._is_closed:
            self._settle(self.nodes[-1], "")
            self._is_closed = True
        return self.nodes[-1]

    def unfinished(self) -> list[Edge]:
        """Return the edges that take a whole last syllable for part of one, as `xia` of `xiang`."""
        node = self.close()
        whole = [edge.source for edge in node.edges if edge.kind is Kind.WHOLE]
        return [e for e in node.readings if e.kind is Kind.UNFINISHED and e.source in whole]

    def may_cut(self, end: int) -> bool:
        """Whether a candidate may end after `end` keys: not before a separator or in a number."""
        if end == len(self.keys):
            return True
        return (
            self.keys[end] not in SEPARATORS or not self.keys[end - 1].isalnum()
        ) and not self.keys[end - 1 : end + 1].isdigit()

    def _settle(self, node: Node, following: str) -> None:
        """Choose a node's edges: its readings that fit the next key and are near the best one."""
        if not node.end:
            return
        node.open(following)
        weights, edges = self._weights, list(self._holding(node, following))
        if node.is_exact and weights.trusts_exact and self.keys[node.end - 1].isalpha():
            kinds = (Kind.WHOLE, Kind.INITIAL) if following.isalpha() else (Kind.WHOLE,)
            edges = [e for e in edges if e.kind in kinds and (e.source.is_exact or len(kinds) > 1)]
        best = max([edge.estimate for edge in edges])
        if node.separator is not None:
            best = max(best, self.nodes[node.end - 1].estimate)
        node.estimate = best
        doubt = best - (weights.second_guess if node.is_exact else weights.doubt)
        for edge in edges:
            if edge.kind is Kind.WHOLE and edge.source.is_exact:
                least = best - weights.exact_doubt
            elif edge.kind is Kind.LITERAL and not self.keys[node.end - 1].isalpha():
                least = -math.inf
            else:
                least = doubt
            if edge.estimate >= least or edge.estimate == best:
                node.edges.append(edge)
        if self._indexes:
            self._match(node)

    def _holding(self, node: Node, following: str) -> Iterator[Edge]:
        """Yield the readings that are possible before the key `following`, which may be none."""
        goes_on = following in self.speller.letters
        whole = None if goes_on else [e.source for e in node.readings if e.kind is Kind.WHOLE]
        for edge in node.readings:
            if edge.kind is Kind.UNFINISHED:
                # Keys that spell whole syllables mean those, however likely a longer one is.
                if whole is not None and not node.is_exact and edge.source not in whole:
                    yield edge
            elif edge.kind is Kind.INITIAL:
                typed = self.keys[edge.source.end : node.end]
                if goes_on and not self.speller.goes_on(typed, following):
                    yield edge
            elif edge.kind is Kind.SLIP and not following and edge.source.end == node.end - 1:
                continue  # A last letter is taken to begin a syllable.
            elif goes_on or edge.kind is not Kind.ABANDONED:
                yield edge

    def _read_syllables(self, node: Node) -> None:
        keys, end, spellings = self.keys, node.end, self.speller.spellings
        first = max(0, end - LONGEST_SPELLING)
        is_lower = self.typed[first:] == keys[first:]
        node.is_exact = False
        for start in range(first, end):
            source = self.nodes[start]
            for spelling in spellings(keys[start:]):
                kind = spelling.kind
                cost = 0.0 if is_lower else self._capitals_cost(start, kind)
                if kind is Kind.INITIAL and start and source.is_exact:
                    cost += self._weights.late_initial
                estimate = source.estimate + spelling.estimate - cost
                node.readings.append(Edge(source, kind, spelling, cost, estimate))
                if kind is Kind.WHOLE and source.is_exact:
                    node.is_exact = True
        if self.speller.allows_slips and is_lower:
            self._read_swaps(node, first)

    def _read_swaps(self, node: Node, first: int) -> None:
        """Read two keys that were swapped across a syllable boundary, as in `wmoen` for `women`."""
        keys, end, spellings = self.keys, node.end, self.speller.spellings
        between, cost = Node(end - 1), self._weights.slip
        if keys[-2:-1] in self.speller.letters and keys[-2] != keys[-1]:
            for start in range(first, end - 1):
                source = self.nodes[start]
                for spelling in spellings(keys[start:-2] + keys[-1]):
                    if spelling.kind is Kind.WHOLE:
                        estimate = source.estimate + spelling.estimate - cost
                        between.edges.append(Edge(source, Kind.SWAPPED, spelling, cost, estimate))
        if between.edges:
            between.estimate = max([edge.estimate for edge in between.edges])
            least = between.estimate - self._weights.doubt / 2
            between.edges = [edge for edge in between.edges if edge.estimate >= least]
            between.is_exact, node.swapped = False, between
        for after in [*self.nodes[max(2, first) :], node]:
            if source := after.swapped:  # type: ignore[assignment]
                for spelling in spellings(keys[after.end - 2] + keys[after.end :]):
                    if spelling.kind is Kind.WHOLE or spelling.kind is Kind.UNFINISHED:
                        estimate = source.estimate + spelling.estimate
                        node.readings.append(Edge(source, spelling.kind, spelling, 0.0, estimate))

    def _capitals_cost(self, start: int, kind: Kind) -> float:
        """Return the cost of reading keys with capitals as pinyin. It is least for `NiHao`."""
        typed, cost = self.typed[start:], self._weights.capital
        if kind is Kind.WHOLE:
            return cost * (typed[0].isupper() + 2 * sum(map(str.isupper, typed[1:])))
        return cost * 3 * sum(map(str.isupper, typed))

    def _read_english(self, node: Node) -> None:
        weights, keys, previous = self._weights, self.keys, self.nodes[-1]
        for start in range(max(0, node.end - LONGEST_LATIN), node.end):
            if known := self._tables.latin.get(keys[start:]):
                token, estimate, abbreviation_cost = known
                source, typed = self.nodes[start], self.typed[start:]
                cost = weights.english + abbreviation_cost if typed.islower() else 0.0
                if typed.isascii():
                    estimate += source.estimate - cost
                    node.readings.append(Edge(source, Kind.LITERAL, None, cost, estimate, token))
        first_cost = weights.unknown_word + weights.english * self.typed[-1].islower()
        begun = [
            (source, cost + self._letter_cost(self.typed[max(source.end, node.end - 3) :]))
            for source, cost in [*previous.unknown, (previous, first_cost)]
        ]
        begun.sort(key=lambda pair: pair[1] - pair[0].estimate)
        node.unknown = begun[:UNKNOWN_STARTS]
        for source, cost in node.unknown:
            if node.end - source.end <= 2 and self.typed[source.end :].islower():
                cost += 2 * weights.abbreviation
            node.readings.append(Edge(source, Kind.LITERAL, None, cost, source.estimate - cost))

    def _letter_cost(self, letters: str) -> float:
        """Return the cost of the last of up to three letters of a word that the model lacks."""
        cost = self._weights.letter
        if not letters.isascii():
            return 3 * cost
        if letters[-1].isupper():
            return cost * (2.5 if letters[-2:-1].islower() else 0.6)
        if len(letters) == 3 and letters[:2].isupper():
            return 3 * cost
        # A run of consonants is more likely pinyin's initials.
        consonants = len(letters) - 1 - max(map(letters.rfind, VOWELS))
        return cost * (1, 1, 2, 4)[consonants]

    def _read_other(self, node: Node) -> None:
        """Read a key that is no letter. It stands for itself, or it ends a syllable."""
        key, previous = self.keys[-1], self.nodes[-1]
        source, cost = previous, 0.0
        if node.readings:  # a layout's semicolon
            cost = self._weights.unknown_word
        elif key in SEPARATORS:
            node.separator, node.is_exact = 0.0, previous.is_exact
        elif number := _NUMBER.search(self.keys, max(0, node.end - LONGEST_NUMBER)):
            source, cost = self.nodes[number.start()], self._weights.number
            if key in TONES:
                self._read_tone(node, previous)
        node.readings.append(Edge(source, Kind.LITERAL, None, cost, source.estimate - cost))

    def _read_tone(self, node: Node, previous: Node) -> None:
        """Let a digit be a tone, if tones were typed from the first syllable on.

        So the 3 of `ni3` may be a tone, but that of `xiawu3` is a number.
        """
        starts = [edge.source for edge in previous.readings if edge.kind is Kind.WHOLE]
        is_regular = any(
            start.separator is not None or not self.keys[start.end - 1 : start.end].isalnum()
            for start in starts
        )
        if is_regular or (starts and node.has_tones):
            node.separator = self._weights.tone * (1 if is_regular else 1.5)
            node.has_tones, node.is_exact = True, previous.is_exact

    def _match(self, node: Node) -> None:
        """Follow the user's words along the edges that end at a node."""
        if node.separator is not None:
            for match in self.nodes[node.end - 1].matches:
                steps = *match.steps[:-1], (node.end, match.steps[-1][1])
                node.matches.append(match._replace(steps=steps))
        for edge in node.edges:
            if edge.spelling:
                earlier = edge.source.matches
                if edge.kind is not Kind.UNFINISHED:
                    earlier = earlier + [Match(i, "", edge.source, (), 0.0) for i in self._indexes]
                for match in earlier:
                    node.matches += self._extend(match, edge, edge.spelling, node.end)
        found = node.matches.copy()
        for start in range(node.end - 1, max(-1, node.end - 1 - LONGEST_TEXT), -1):
            if not self.keys[start].isalnum():
                break
            for index in self._indexes:
                if (code := self.keys[start : node.end]) in index.entries:
                    steps = ((node.end, Kind.WHOLE),)
                    found.append(Match(index, code, self.nodes[start], steps, 0.0))
        node.words = [(entry, m) for m in found for entry in m.words.entries.get(m.code, ())]

    def _extend(self, match: Match, edge: Edge, spelling: Spelling, end: int) -> Iterator[Match]:
        """Yield `match` with each syllable of `spelling` that some word of the user's has next."""
        words, code, source, steps, cost = match
        # Nearly any initials begin some word of a long list.
        if words is self._imported and edge.kind is not Kind.WHOLE and len(steps) < 2:
            return
        if edge.kind is Kind.WHOLE or edge.kind is Kind.SLIP:
            found = [
                syllable
                for syllable in spelling.syllables
                if words.first_from(longer := f"{code}{syllable} ").startswith(longer)
            ]
        else:  # Step from each syllable that some word has here to the next.
            found, name = [], code + next(iter(spelling.syllables))
            while (name := words.first_from(name)).startswith(code) and name:
                syllable, space, _ = name[len(code) :].partition(" ")
                if syllable > next(reversed(spelling.syllables)):
                    break
                found += [syllable] * (bool(space) and syllable in spelling.syllables)
                name = f"{code}{syllable}!"
        for syllable in found:
            own = cost + spelling.syllables[syllable]
            yield Match(words, f"{code}{syllable} ", source, (*steps, (end, edge.kind)), own)
