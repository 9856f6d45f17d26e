"""Which characters each syllable may stand for."""

import math
from bisect import bisect_left
from collections.abc import Container, Mapping
from itertools import islice, product
from typing import Any

import numpy as np

# Of a word that comes without its pinyin: the most readings, and the most of the likely ones.
MOST_READINGS, MOST_LIKELY = 16, 4
LIKELY_SHARE = 0.02


class Readings:
    """Numbers the *units* of the search: each character with one of its syllables.

    Units are sorted by syllable, so those that begin with the same letters form one range.
    """

    def __init__(self, section: Mapping[str, Any], known: Container[str]) -> None:
        """`known` holds the characters that the model can score."""
        self._all: dict[str, str] = section["syllables"]
        self._known = known
        self._choices: dict[tuple[str, bool], list[str]] = {}
        shares = {character: dict(pairs) for character, pairs in section["shares"].items()}
        self.inventory = sorted(self._all)
        self.characters: list[str] = []
        self.syllables: list[str] = []
        for syllable in self.inventory:
            listed = self._all[syllable]
            # A syllable that the model has never met still needs one character to stand for it.
            own = [character for character in listed if character in known] or listed[:1]
            self.characters += own
            self.syllables += [syllable] * len(own)
        self.log_shares = np.zeros(len(self.characters), np.float32)  # ln P(syllable | character)
        self.units: dict[str, list[int]] = {}  # each character's, the commonest first
        for unit, character in enumerate(self.characters):
            self.units.setdefault(character, []).append(unit)
            if character in shares:
                self.log_shares[unit] = math.log(shares[character][self.syllables[unit]])
        for character in shares.keys() & self.units.keys():
            order = list(shares[character])
            self.units[character].sort(key=lambda unit: order.index(self.syllables[unit]))

    def span(self, letters: str, *, whole: bool) -> tuple[int, int]:
        """Return the range of units whose syllable is `letters`, or else begins with them."""
        after = letters + (" " if whole else "~")
        return bisect_left(self.syllables, letters), bisect_left(self.syllables, after)

    def between(self, low: int, high: int) -> list[str]:
        """Return the syllables of a range of units."""
        first, last = (bisect_left(self.inventory, self.syllables[n]) for n in (low, high - 1))
        return self.inventory[first : last + 1]

    def unknown(self, syllable: str) -> list[str]:
        """Return the characters of a syllable that the model lacks, the commoner ones first."""
        return [character for character in self._all[syllable] if character not in self._known]

    def of_word(self, word: str, *, likely: bool = False) -> list[str]:
        """Return the ways to type a word, such as "t xu", or none if a character has no reading."""
        for character in word:
            if (character, likely) not in self._choices:
                self._choices[character, likely] = self._of(character, likely)
        ways = product(*[self._choices[character, likely] for character in word])
        kept = islice(ways, MOST_LIKELY if likely else MOST_READINGS)
        return [" ".join(filter(None, way)) for way in kept]

    def _of(self, character: str, likely: bool) -> list[str]:
        """Return a character's syllables, the commonest first where that is known."""
        if character.isascii() or not character.isalpha():  # A mark is not typed.
            return [character.lower() * character.isalpha()]
        if character in self._known and character in self.units:
            least = math.log(LIKELY_SHARE) if likely else -math.inf
            return [self.syllables[u] for u in self.units[character] if self.log_shares[u] >= least]
        return [syllable for syllable, listed in self._all.items() if character in listed]
