"""The beam search over the syllable lattice. A key adds one column, and backspace removes it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import merge
from typing import NamedTuple

from ..state import State
from ..vocabulary.ids import END
from .beam import Beam, Conversion, extend
from .learned import Match, Matcher
from .memory import UserMemory
from .spelling import Edge, Kind, Speller, fold_key
from .tables import Tables

SEPARATORS, TONES, CLAUSE_ENDS = "' ", "12345", ",.!?;:，。！？；：\n"
PASSING_COST = 15.0  # for a letter that is in no syllable
MOST_CARRIED = 8  # conversions that go on past a digit or a punctuation mark


class Option(NamedTuple):
    """A conversion that is not built yet: `parent` followed by a unit, or by a learned word."""

    rank: float
    score: float
    text: str
    parent: Conversion
    last: int | Match


@dataclass
class Column:
    """The place after some key. Each field depends on no key beyond the next one."""

    edges: list[Edge] = field(default_factory=list)  # the syllables that may end here
    matches: list[Match] = field(default_factory=list)  # the learned words that get this far
    # Conversions that no syllable ends, after a separator or a key that passes through.
    carried: list[Conversion] = field(default_factory=list)
    has_leading_match: bool = False
    abandoned: bool = False  # whether the next key fits no reading of the keys before it
    separates: bool = False
    is_exact: bool = True  # whether the keys so far split into whole syllables
    beam: Beam | None = None
    best: Conversion | None = None


class Search:
    def __init__(self, tables: Tables, speller: Speller, memory: UserMemory, state: State) -> None:
        self.tables, self.speller = tables, speller
        self.typed = self.keys = ""  # as they came, and folded
        root = Conversion(0.0, "", None, tables.model.start(state), [])
        self.columns = [Column(carried=[root], beam=Beam(tables, [root]), best=root)]
        self._memory, self._matcher = memory, Matcher(memory, tables.readings)

    def push(self, key: str) -> None:
        """Extend the search by one key."""
        self.typed += key
        self.keys += fold_key(key)
        end = len(self.keys)
        spelled = self.speller.edges(self.keys)
        edges = [edge for edge in spelled if self.beam(end - edge.length).conversions]
        if not edges and (edges := [edge for edge in spelled if edge.length == 1]):
            # The key abandons a syllable, which then counts as it stands: `zho` in `zhowen`.
            self.columns[-1].abandoned, self.columns[-1].beam = True, None
        column = Column(edges)
        if edges:
            column.is_exact = any(self.is_exact(edge, end) for edge in edges)
            for edge in edges:
                column.matches += self._matcher.extend(self.matches(end - edge.length), edge, end)
                if edge.kind is Kind.WHOLE:
                    column.matches += self._matcher.begin(edge, end)
        else:
            self._carry(column)
        column.has_leading_match = any(match.is_leading for match in column.matches)
        self.columns.append(column)
        column.best = self._best(column)

    def pop(self) -> None:
        """Undo the last key."""
        self.typed, self.keys = self.typed[:-1], self.keys[:-1]
        self.columns.pop()
        if self.keys:
            # Both were decided knowing the key that is now gone.
            self.columns[-1].abandoned, self.columns[-1].beam = False, None

    @property
    def best(self) -> Conversion:
        """The best conversion of all the keys."""
        assert self.columns[-1].best is not None
        return self.columns[-1].best

    def is_exact(self, edge: Edge, end: int) -> bool:
        """Whether an edge ends a split of the keys into whole syllables."""
        return edge.kind is Kind.WHOLE and self.columns[end - edge.length].is_exact

    def edges(self, end: int) -> list[Edge]:
        """Return the syllables that may end at a place, given the key after it."""
        edges, keys, following = self.columns[end].edges, self.keys[:end], self.keys[end : end + 1]
        if not following.isalpha() or self.columns[end].abandoned:
            # Keys that spell whole syllables mean those, however likely a longer one is.
            return [edge for edge in edges if self.is_exact(edge, end)] or self.last_edges(end)
        return [edge for edge in edges if self.speller.may_precede(edge, keys, following)]

    def last_edges(self, end: int) -> list[Edge]:
        """Return all the syllables that may end the keys. There an initial counts as unfinished."""
        return [edge for edge in self.columns[end].edges if edge.kind is not Kind.INITIAL]

    def is_spelled(self, end: int) -> bool:
        """Whether a whole syllable ends at a place, or no letter follows it."""
        column = self.columns[end]
        whole = any(edge.kind is Kind.WHOLE for edge in column.edges)
        return whole or column.separates or not self.keys[end : end + 1].isalpha()

    def matches(self, end: int) -> list[Match]:
        """Return the learned words that reach a place, given the key after it."""
        column = self.columns[end]
        if column.separates or not len(self._memory):
            return column.matches
        edges = self.edges(end)
        matches = [match for match in column.matches if match.edges[-1] in edges]
        # Most initials turn into syllables, so words begin at one only once it is seen to stay.
        for edge in edges:
            if edge.kind is not Kind.WHOLE and end < len(self.keys):
                matches += self._matcher.begin(edge, end)
        return matches

    def may_cut(self, end: int) -> bool:
        """Whether a candidate may end at a place. It takes the separators after it along."""
        keys = self.keys
        if keys[end : end + 2].isdigit() and end + 1 < len(keys):
            return True
        splits_number = end < len(keys) and keys[end - 1 : end + 1].isdigit()
        return end == len(keys) or not (self.columns[end + 1].separates or splits_number)

    def beam(self, end: int) -> Beam:
        """Return the conversions worth extending at a place that has a key after it."""
        column = self.columns[end]
        if column.beam is None:
            column.beam = self._select(end, self.edges(end))
        return column.beam

    def options(self, end: int, edges: list[Edge], count: int, margin: float) -> Iterator[Option]:
        """Yield the ways to end with one of `edges`, best first: at most `count` for each edge.

        If a letter follows, they are ranked with their prospects of becoming a dictionary word.
        """
        prospects = self.tables.prospects.get(self.keys[end : end + 1])
        matches = [m for m in self.columns[end].matches if m.is_whole and m.edges[-1] in edges]
        learned = sorted(map(self._as_learned, matches), key=_falling)
        best = learned[0].rank if learned else -math.inf
        found: list[Iterable[Option]] = [learned]
        for edge in edges:
            beam = self.beam(end - edge.length)
            if beam.best - edge.cost < best - margin:
                continue
            scores = beam.scores(edge.low, edge.high)
            ranks = (
                scores if prospects is None else scores + prospects[edge.low : edge.high]
            ).ravel()
            top = ranks.max().item() - edge.cost
            best = max(best, top)
            if top >= best - margin:
                places = (ranks >= best - margin + edge.cost).nonzero()[0]
                places = places[(-ranks[places]).argsort(kind="stable")[:count]]
                options = self._along(edge, beam, places.tolist(), ranks[places].tolist())
                found.append(self._lift(options, matches) if matches else options)
        for option in merge(*found, key=_falling) if learned or len(found) != 2 else found[1]:
            if option.rank < best - margin - 1e-3:
                return
            yield option

    def build(self, option: Option, end: int) -> Conversion:
        """Return the conversion that an option stands for."""
        _, score, _, conversion, last = option
        if isinstance(last, int):
            return extend(self.tables, conversion, last, end, score)
        for character, syllable, place in zip(
            last.entry.text, last.syllables, last.ends, strict=True
        ):
            cursor = self.tables.model.after(conversion.cursor, character)
            conversion = conversion.then(score, character, place, syllable, cursor)
        return conversion

    def _select(self, end: int, edges: list[Edge]) -> Beam:
        if not edges:
            return Beam(self.tables, self.columns[end].carried)
        weights = self.tables.weights
        kept: dict[str, Conversion] = {}
        for option in self.options(end, edges, 3 * weights.beam, weights.margin):
            if (ending := option.text[-weights.history :]) not in kept:
                kept[ending] = self.build(option, end)
                if len(kept) == weights.beam:
                    break
        return Beam(self.tables, sorted(kept.values(), key=lambda kept: -kept.score))

    def _along(
        self, edge: Edge, beam: Beam, places: list[int], ranks: list[float]
    ) -> Iterator[Option]:
        characters = self.tables.readings.characters
        scores = beam.scores(edge.low, edge.high)
        for place, rank in zip(places, ranks, strict=True):
            row, column = divmod(place, edge.high - edge.low)
            parent, unit = beam.conversions[row], edge.low + column
            text, score = parent.text + characters[unit], scores.item(row, column)
            yield Option(rank - edge.cost, score - edge.cost, text, parent, unit)

    def _as_learned(self, match: Match) -> Option:
        """A learned word has a least score of its own, however unlikely the model finds it."""
        weights, parent = self.tables.weights, self.beam(match.start).conversions[0]
        least = weights.learned if len(match.syllables) > 1 else weights.learned_character
        score = parent.score + least + weights.floor_lift * match.strength - match.cost
        return Option(score, score, parent.text + match.entry.text, parent, match)

    def _lift(self, options: Iterable[Option], matches: list[Match]) -> list[Option]:
        lifts = {m.entry.text: self.tables.weights.lift * m.strength for m in matches}
        lengths = {len(text) for text in lifts}
        lifted = []
        for rank, score, text, parent, last in options:
            lift = max([lifts.get(text[-length:], 0) for length in lengths])
            lifted.append(Option(rank + lift, score + lift, text, parent, last))
        return sorted(lifted, key=_falling)

    def _best(self, column: Column) -> Conversion:
        if column.carried:
            return column.carried[0]
        end = len(self.keys)
        return self.build(next(self.options(end, self.edges(end), 4, 1.0)), end)

    def _carry(self, column: Column) -> None:
        """Fill the column of a key that is in no syllable: it separates, or it passes through."""
        end, key = len(self.keys), self.keys[-1]
        previous = self.columns[-1]
        ends_syllable = any(edge.kind is Kind.WHOLE for edge in previous.edges)
        follows_pinyin = bool(previous.edges) or previous.separates
        if (key in SEPARATORS and follows_pinyin) or (key in TONES and ends_syllable):
            kept = self.beam(end - 1).conversions
            column.carried = [old.separated(end) for old in kept]
            column.matches = [match.separated(end) for match in self.matches(end - 1)]
            column.separates, column.is_exact = True, previous.is_exact
            return
        start = end - 1
        if key.isdigit() and previous.separates and self.keys[-2].isdigit():
            start -= 1  # What looked like a tone begins a number.
        best = self.columns[start].best
        assert best is not None
        rivals = [] if key.isalpha() else self.beam(start).conversions[:MOST_CARRIED]
        column.carried = [best, *(rival for rival in rivals if rival.text != best.text)]
        for place in range(start, end):
            column.carried = [self._pass(conversion, place) for conversion in column.carried]

    def _pass(self, parent: Conversion, place: int) -> Conversion:
        key, cursor = self.typed[place], parent.cursor
        if not self.keys[place].isalnum():
            tokens = self.tables.encoder.encode_context(key) or [END] * (key in CLAUSE_ENDS)
            cursor = self.tables.model.after_tokens(cursor, tokens)
        score = parent.score - PASSING_COST * self.keys[place].isalpha()
        return parent.then(score, key, place + 1, "", cursor)


def _falling(option: Option) -> float:
    return -option.rank
