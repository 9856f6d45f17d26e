"""How unlikely it is that one word was typed for another, and which words are worth asking.

A cost is a negative natural log-probability, on the scale of the language model's scores.
"""

import math
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engines.interface import Floats, Ids

LONGEST = 24  # letters in a word that is corrected or offered as a correction
# The rows of a QWERTY keyboard, and how many keys each is shifted to the right.
ROWS = {"qwertyuiop": 0.0, "asdfghjkl": 0.25, "zxcvbnm": 0.75}
ABOVE_THE_SPACE_BAR = "cvbnm"
VOWELS, RARE_KEYS = "aeiouy", "jqxzvk"

# Tables have a row for each of these. The first stands for any other character.
_KEYS = "?abcdefghijklmnopqrstuvwxyz' -"
_OTHER, _APOSTROPHE, _SPACE, _HYPHEN = map(_KEYS.index, "?' -")
_LAST_LATIN = 0x24F
_PAIR_BUCKETS = 127
Codes = NDArray[np.uint16]


class Costs(NamedTuple):
    """Every tuned number of the corrector. `benchmarks.correction --fit` prints new ones."""

    # A wrong key.
    same_row: float = 3.48
    next_row: float = 3.92
    other_vowel: float = 3.72
    wrong_key: float = 4.13
    wrong_first: float = -0.31  # added at the first letter
    # A key too many.
    brushed: float = 4.49  # in a row with, and next to, the key before or after it
    extra_key: float = 4.75
    extra_first: float = 0.34
    extra_echo: float = -1.04  # added if the key is doubled, or elsewhere in the word too
    rare_key: float = 1.24  # added to a wrong or extra key that is seldom needed
    # A letter left out.
    undoubled: float = 2.61
    missing_vowel: float = 2.96
    missing_key: float = 3.27
    missing_first: float = -1.01
    # Two letters in the wrong order.
    swapped: float = 4.07
    swapped_vowels: float = 3.53
    # What speaks for the word as it was typed.
    slip: float = 1.1  # charged once to any other word; 0.5 above the fit, to spare right words
    # For each nat by which ln(rank) is past ln 1000. A corpus's rare words include its own typos.
    rarity: float = 0.3
    typed_rarity: float = -0.61
    unknown: float = -6.59
    unknown_letters: float = 0.29  # the weight of an unknown word's spelling
    sharpness: float = 0.94  # turns differences of score into probabilities


# Lists of slips hold none of these, so they are set by judgement. A mark is an apostrophe or an
# accent.
MISSING_MARK, STRAY_MARK = 0.3, 4.0
MISSING_SPACE, KEY_FOR_SPACE, STRAY_SPACE = 2.5, 4.0, 3.0
MISSING_LAST = 1.5  # added to the cost of a missing letter


def plain(text: str) -> str:
    """Return `text` without its accents."""
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))


def encode(words: Sequence[str]) -> Codes:
    """Return the code points [LONGEST, words] of lower-case words, padded with zeros."""
    points = np.array(words, f"U{LONGEST}").view(np.uint32).reshape(len(words), LONGEST)
    return np.minimum(points, 0xFFFF).astype(np.uint16).T


@cache
def _key_table() -> Ids:
    return np.array([max(0, _KEYS.find(plain(chr(c)) or "?")) for c in range(_LAST_LATIN + 1)])


def _keys(codes: Codes) -> Ids:
    """Return each character's place in `_KEYS`. An accented letter is on its plain letter's key."""
    return _key_table().take(codes, mode="clip")


def _key_distances() -> NDArray[np.float64]:
    """Return how many keys' widths lie between any two of `_KEYS`; infinity if one is no letter."""
    places = np.full(len(_KEYS), np.nan, complex)
    for height, (row, shift) in enumerate(ROWS.items()):
        places[[_KEYS.index(key) for key in row]] = np.arange(len(row)) + shift + 1j * height
    distances: NDArray[np.float64] = abs(places[:, None] - places)
    distances[np.isnan(distances)] = np.inf
    return distances


class Keyboard:
    """An edit distance in which each edit costs what `Costs` says."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        distances = _key_distances()
        self._touching = (distances == 1).tolist()
        self._is_vowel = vowels = np.array([key in VOWELS for key in _KEYS])
        wrong = np.full(distances.shape, costs.wrong_key, np.float32)
        for fits, cost in (
            (distances == 1, costs.same_row),
            ((distances > 1) & (distances < 1.3), costs.next_row),
            (vowels[:, None] & vowels, costs.other_vowel),
        ):
            wrong[fits] = np.minimum(wrong[fits], cost)
        wrong[[_KEYS.index(key) for key in RARE_KEYS]] += costs.rare_key
        wrong[[_KEYS.index(key) for key in ABOVE_THE_SPACE_BAR], _SPACE] = KEY_FOR_SPACE
        self._wrong = wrong
        self._missing = np.where(vowels, costs.missing_vowel, costs.missing_key).astype(np.float32)
        self._missing[[_APOSTROPHE, _SPACE]] = MISSING_MARK, MISSING_SPACE

    def distances(self, typed: str, words: Codes, *, unfinished: bool = False) -> Floats:
        """Return the cost [N] of the edits that turn each of `words` [LONGEST, N] into `typed`.

        If `typed` is `unfinished`, any number of a word's last letters may be missing for free.
        """
        lengths = np.count_nonzero(words, axis=0)
        words = words[: max(2, lengths.max())]
        missing = self._missing_costs(words, lengths)
        wrong, swapped = self._pair_costs(typed, words)
        # `row[j]` is the cost of the keys so far against a word's first j letters, less the cost
        # of leaving all j out. In those terms, leaving letters out is a running minimum.
        wrong -= missing
        swapped -= missing[1:] + missing[:-1]
        row = before = np.zeros((len(words) + 1, words.shape[1]), np.float32)
        for place, extra in enumerate(self._extra_costs(typed)):
            new = row + extra
            np.minimum(new[1:], row[:-1] + wrong[place], out=new[1:])
            if place:
                np.minimum(new[2:], before[:-2] + swapped[place - 1], out=new[2:])
            before, row = row, np.minimum.accumulate(new)
        totals: Floats = row[1:] + missing.cumsum(0)
        least: Floats
        if unfinished:
            least = np.where(words > 0, totals, np.inf).min(0)
        else:
            least = totals[lengths - 1, np.arange(len(lengths))]
        return least

    def _missing_costs(self, words: Codes, lengths: Ids) -> Floats:
        """Return the cost [L, N] of leaving out each letter."""
        missing: Floats = self._missing[_keys(words)]
        missing[0] += self.costs.missing_first
        missing[lengths - 1, np.arange(len(lengths))] += MISSING_LAST
        missing[1:][words[1:] == words[:-1]] = self.costs.undoubled
        return missing

    def _pair_costs(self, typed: str, words: Codes) -> tuple[Floats, Floats]:
        """Return the costs [T, L, N] of each key for each letter, and [T-1, L-1, N] of swaps."""
        codes = encode([typed])[: len(typed), 0]
        keys, same = _keys(codes), codes[:, None, None] == words
        by_key = self._wrong[keys]
        unaccented = ((codes < 128) & (keys != _OTHER)).nonzero()[0]
        by_key[unaccented, keys[unaccented]] = MISSING_MARK
        wrong = by_key.take(_keys(words), axis=1)
        wrong[:, 0] += self.costs.wrong_first
        wrong[same] = 0
        vowels = self._is_vowel[keys]
        swap = np.where(vowels[1:] & vowels[:-1], self.costs.swapped_vowels, self.costs.swapped)
        crossed = same[1:, :-1] & same[:-1, 1:]
        return wrong, np.where(crossed, swap.astype(np.float32)[:, None, None], np.float32(np.inf))

    def _extra_costs(self, typed: str) -> list[float]:
        """Return the cost of each key, had it been pressed by accident."""
        costs, found = self.costs, []
        keys = [_OTHER, *(max(0, _KEYS.find(letter)) for letter in typed), _OTHER]
        for place, letter in enumerate(typed):
            before, key, after = keys[place : place + 3]
            is_brushed = self._touching[key][before] or self._touching[key][after]
            cost = costs.brushed if is_brushed else costs.extra_key
            cost += costs.extra_first * (place == 0) + costs.rare_key * (letter in RARE_KEYS)
            cost += costs.extra_echo * (typed.count(letter) > 1)
            found.append({_APOSTROPHE: STRAY_MARK, _SPACE: STRAY_SPACE}.get(key, cost))
        return found


class Spellings:
    """Lower-case words, indexed by the letters and the pairs of letters that they hold."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.codes = encode(words)
        letters = _letter_buckets(self.codes)
        self._lengths = np.count_nonzero(letters, axis=0).astype(np.int8)
        columns = np.arange(len(words))
        self._letters = np.zeros((len(_KEYS), len(words)), np.int8)
        self._pairs = np.zeros((_PAIR_BUCKETS, len(words)), np.int8)
        for row, pairs in zip(letters, _pair_buckets(letters), strict=True):
            self._letters[row, columns] += 1
            self._pairs[pairs, columns] = 1

    def near(self, typed: str, *, unfinished: bool = False) -> tuple[Ids, Floats]:
        """Return the places of the words that may be a few edits away, and a guess at each cost.

        The letters that two words do not share are a lower bound on their edit distance.
        """
        letters = _letter_buckets(encode([typed]))[: len(typed)]
        counts = np.bincount(letters[:, 0]).tolist()
        length, shared = sum(counts[1:]), np.zeros(len(self.words), np.int8)
        for letter, count in enumerate(counts):
            if letter and count:
                shared += np.minimum(self._letters[letter], np.int8(count))
        edits = (length if unfinished else np.maximum(self._lengths, np.int8(length))) - shared
        most = 1 if unfinished else 2 + (length > 5)
        places = (edits <= most).nonzero()[0]
        pairs = self._pairs[_pair_buckets(letters)[:, 0]].take(places, axis=1).sum(0, np.int8)
        guesses = np.float32(3) * edits[places] + np.float32(1.5) * (len(typed) - pairs)
        return places, guesses


def _letter_buckets(codes: Codes) -> Ids:
    """Return a number below `len(_KEYS)` for each letter of any script, and 0 for other keys."""
    keys = _keys(codes)
    return np.where(codes > _LAST_LATIN, codes % 26 + 1, keys * (keys < _APOSTROPHE))


def _pair_buckets(letters: Ids) -> Ids:
    """Hash each letter together with the one before it."""
    pairs = letters.copy()
    pairs[1:] += letters[:-1] * 37
    return pairs % _PAIR_BUCKETS


class LetterTrigrams:
    """How much a string looks like some words: "zorbing" does, and "wlaknig" does not."""

    def __init__(self, words: Codes) -> None:
        size = len(_KEYS)
        trigrams = self._trigrams(words)[np.vstack([words[:1], words]) > 0]
        counts = np.bincount(trigrams, minlength=size**3).reshape(size, size, size)
        probabilities = np.full(size, 1 / size)
        for order in counts.sum((0, 1)), counts.sum(0), counts:
            probabilities = (order + 5 * probabilities) / (order.sum(-1, keepdims=True) + 5)
        self._log_probs = np.log(probabilities).ravel()

    def log_prob(self, word: str) -> float:
        trigrams = self._trigrams(encode([word]))[: len(word) + 1]
        return math.fsum(self._log_probs[trigrams[:, 0]])

    @staticmethod
    def _trigrams(words: Codes) -> Ids:
        """Number each letter with the two before it. Spaces stand around the word."""
        size = len(_KEYS)
        keys = np.full((LONGEST + 3, words.shape[1]), _SPACE)
        keys[2:-1] = np.where(words > 0, _keys(words), _SPACE)
        trigrams: Ids = (keys[:-2] * size + keys[1:-1]) * size + keys[2:]
        return trigrams
