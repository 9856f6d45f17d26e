"""The conversions that reach one place in the keys, and the scores of all that may follow them."""

from typing import Any, NamedTuple

import numpy as np

from ..engines.interface import Floats
from .tables import Tables

# The last character's end in the keys and its syllable, and the trail before it. Conversions share
# their trails, or memory would follow the square of the keys.
Trail = tuple[int, str, "Trail"] | None


class Conversion(NamedTuple):
    """Text for the keys up to some place."""

    score: float
    text: str
    trail: Trail
    cursor: Any
    # The dictionary words that may be under way: a node, and the score of the best split into
    # words before it, less that of the best split up to here.
    words: list[tuple[int, float]]

    @property
    def ends(self) -> list[int]:
        """Where each character's keys end."""
        return [end for end, _ in self._steps()]

    @property
    def syllables(self) -> tuple[str, ...]:
        """Each character's syllable, which is empty for a key that passed through."""
        return tuple([syllable for _, syllable in self._steps()])

    def separated(self, end: int) -> "Conversion":
        """Return the conversion after a separator, which goes with the syllable before it."""
        assert self.trail is not None
        return self._replace(trail=(end, *self.trail[1:]))

    def then(
        self, score: float, character: str, end: int, syllable: str, cursor: Any
    ) -> "Conversion":
        """Return the conversion that is one character longer, with no word under way."""
        return Conversion(score, self.text + character, (end, syllable, self.trail), cursor, [])

    def _steps(self) -> list[tuple[int, str]]:
        steps, trail = [], self.trail
        while trail:
            end, syllable, trail = trail
            steps.append((end, syllable))
        return steps[::-1]


class Beam:
    """Conversions, the best first. The model runs on them in one batch, and only if asked."""

    def __init__(self, tables: Tables, conversions: list[Conversion]) -> None:
        self.conversions = conversions
        self.best = conversions[0].score if conversions else -np.inf
        self._tables = tables
        self._scores: dict[str, tuple[int, Floats]] = {}

    def scores(self, low: int, high: int) -> Floats:
        """Return the score [B, high − low] of each conversion followed by each unit."""
        letter = self._tables.readings.syllables[low][0]
        if letter not in self._scores:
            # The next keys only narrow the syllable, so they need no more than its first letter.
            first, last = self._tables.readings.span(letter, whole=False)
            self._scores[letter] = first, self._score(first, last)
        first, scores = self._scores[letter]
        return scores[:, low - first : high - first]

    def _score(self, low: int, high: int) -> Floats:
        tables = self._tables
        lexicon, word_scores = tables.lexicon, tables.word_scores
        gains = np.empty((len(self.conversions), high - low), np.float32)
        gains[:] = word_scores[low + 1 : high + 1]
        for row, conversion in zip(gains, self.conversions, strict=True):
            for node, before in conversion.words:
                first, last = lexicon.children(node, low, high)
                if first < last:
                    columns = lexicon.units[first:last] - low
                    row[columns] = np.maximum(row[columns], word_scores[first:last] + before)
        gains += tables.model.log_probs([c.cursor for c in self.conversions], low, high)
        unseen = tables.pairs.unseen([c.text for c in self.conversions], low, high)
        gains -= unseen * np.float32(tables.weights.unseen_pair)
        gains += np.array([[conversion.score] for conversion in self.conversions], np.float32)
        return gains


def extend(tables: Tables, parent: Conversion, unit: int, end: int, score: float) -> Conversion:
    """Return `parent` followed by a unit."""
    words, gain = [(unit + 1, 0.0)], tables.word_scores.item(unit + 1)
    for node, before in parent.words:
        child, last = tables.lexicon.children(node, unit, unit + 1)
        if child < last:
            words.append((child, before))
            gain = max(gain, before + tables.word_scores.item(child))
    character, syllable = tables.readings.characters[unit], tables.readings.syllables[unit]
    cursor = tables.model.after(parent.cursor, character)
    longer = parent.then(score, character, end, syllable, cursor)
    longer.words.extend([(node, before - gain) for node, before in words])
    return longer
