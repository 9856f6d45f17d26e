"""How unlikely it is that one word was typed for another, and which words are worth asking.

A cost is a negative natural log-probability, on the scale of the language model's scores.
"""

import math
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engines.interface import Floats, Ids

LONGEST = 24  # letters in a word that is corrected or offered as a correction
# The rows of a QWERTY keyboard, and how many keys each is shifted to the right.
ROWS = {"qwertyuiop": 0.0, "asdfghjkl": 0.25, "zxcvbnm": 0.75}
ABOVE_THE_SPACE_BAR = "cvbnm"
LEFT_HAND = "qwertasdfgzxcvb"
VOWELS = "aeiouy"

# Tables have a row for each of these. The first stands for any other character.
_KEYS = "?abcdefghijklmnopqrstuvwxyz' -"
_OTHER, _APOSTROPHE, _SPACE = map(_KEYS.index, "?' ")
_LAST_LATIN = 0x24F
_PAIR_BUCKETS = 127
_UNLISTED_USE = 1e-4  # of the words that begin in some way and are not in the vocabulary
Codes = NDArray[np.uint16]


class Costs(NamedTuple):
    """Every tuned number of the corrector. `benchmarks.correction --fit` prints new ones."""

    # A wrong key.
    same_row: float = 4.34
    next_row: float = 5.06
    other_vowel: float = 5.39
    wrong_key: float = 5.61
    wrong_first: float = -0.66  # added at the first letter
    # A key too many.
    brushed: float = 5.7  # in a row with, and next to, the key before or after it
    doubled: float = 5.58
    extra_key: float = 6.14
    extra_first: float = 0.0  # This and the next two are added.
    extra_last: float = -0.81
    extra_early: float = -1.68  # The key comes again after the next one, as in "tehe".
    # Both kinds are likelier if the fingers were on their way to another word: see `Habits`.
    habit: float = 0.51
    run: float = -1.7  # added for two wrong keys, or two extra ones, in a row
    # A letter left out.
    undoubled: float = 2.19
    missing_in_cluster: float = 3.35  # a consonant after a consonant, or a vowel after a vowel
    missing_key: float = 4.2
    missing_first: float = 3.18
    # Two letters in the wrong order.
    swapped_across_hands: float = 4.93
    swapped_in_a_hand: float = 6.27
    # The words themselves.
    slip: float = -2.14  # for any word but the typed one; below 0, as a second edit costs more
    name: float = 1.29  # a word that usually has a capital, when none was typed
    # For each nat by which ln(rank) is past ln 1000. A corpus's rare words include its own typos.
    rarity: float = 0.48
    typed_rarity: float = -0.13
    # A typed word that the vocabulary lacks. These are added to the score of `<unk>`.
    unknown: float = -5.77
    unknown_letters: float = 0.3  # times the log-probability of its spelling
    inflected: float = 1.76  # if it is a listed word with a common ending
    # Added to a typed word that the vocabulary has, so that few right words are changed.
    caution: float = 2.93
    sharpness: float = 0.8  # turns differences of score into probabilities


# Lists of slips hold none of these, so they are set by judgement. A mark is an apostrophe or an
# accent.
MISSING_MARK, STRAY_MARK = 0.3, 5.0
MISSING_SPACE, KEY_FOR_SPACE, STRAY_SPACE = 4.0, 5.5, 4.0
MISSING_LAST = 2.0  # added to the cost of a missing letter
CHEAPEST = 1.0  # No habit makes a wrong or an extra key cost less.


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
        vowels = np.array([key in VOWELS for key in _KEYS])
        self._wrong = wrong = np.full(distances.shape, costs.wrong_key, np.float32)  # [key, letter]
        for fits, cost in (
            (distances == 1, costs.same_row),
            ((distances > 1) & (distances < 1.3), costs.next_row),
            (vowels[:, None] & vowels, costs.other_vowel),
        ):
            wrong[fits] = np.minimum(wrong[fits], cost)
        wrong[[_KEYS.index(key) for key in ABOVE_THE_SPACE_BAR], _SPACE] = KEY_FOR_SPACE
        # By the letter before and the letter itself. A space stands before a word.
        missing = np.where(vowels[:, None] == vowels, costs.missing_in_cluster, costs.missing_key)
        np.fill_diagonal(missing, costs.undoubled)
        missing[_SPACE] = costs.missing_first
        missing[_OTHER, _OTHER] = costs.missing_key
        missing[:, [_APOSTROPHE, _SPACE]] = MISSING_MARK, MISSING_SPACE
        self._missing = missing.astype(np.float32)

    def distances(
        self, typed: str, words: Codes, habits: Sequence[float], *, unfinished: bool = False
    ) -> Floats:
        """Return the cost [N] of the edits that turn each of `words` [LONGEST, N] into `typed`.

        `habits` has what `Habits.of` says of each key. If `typed` is `unfinished`, any number of
        a word's last letters may be missing for free.
        """
        lengths = (words > 0).sum(0)
        words = words[: max(2, lengths.max())]
        letters, ends = _keys(words), (lengths - 1, np.arange(len(lengths)))
        missing = np.empty(words.shape, np.float32)  # the cost of leaving out each letter
        missing[0] = self._missing[_SPACE].take(letters[0])
        missing[1:] = self._missing.take(letters[:-1] * len(_KEYS) + letters[1:])
        missing[ends] += MISSING_LAST
        discounts = [self.costs.habit * habit for habit in habits]
        ones, twos = self._replacement_costs(typed, words, letters, discounts)
        extras = self._extra_costs(typed, discounts)
        # `row[j]` is the cost of the keys so far against a word's first j letters, less the cost
        # of leaving all j out. In those terms, leaving letters out is a running minimum.
        ones -= missing
        twos -= missing[1:] + missing[:-1]
        row = before = np.zeros((len(words) + 1, words.shape[1]), np.float32)
        for place, extra in enumerate(extras):
            new = row + extra
            np.minimum(new[1:], row[:-1] + ones[place], out=new[1:])
            if place:
                np.minimum(new[2:], before[:-2] + twos[place - 1], out=new[2:])
                run = max(extras[place - 1] + extra + self.costs.run, CHEAPEST)
                np.minimum(new, before + run, out=new)
            before, row = row, np.minimum.accumulate(new)
        totals: Floats = row[1:] + missing.cumsum(0)
        least: Floats = np.where(words > 0, totals, np.inf).min(0) if unfinished else totals[ends]
        return least

    def _replacement_costs(
        self, typed: str, words: Codes, letters: Ids, discounts: list[float]
    ) -> tuple[Floats, Floats]:
        """Return the costs [T, L, N] of a key for a letter, and [T-1, L-1, N] of two for two."""
        costs, codes = self.costs, encode([typed])[: len(typed), 0]
        keys, same = _keys(codes), codes[:, None, None] == words
        by_key = self._wrong[keys] - np.array(discounts, np.float32)[:, None]
        by_key[0] += costs.wrong_first
        np.maximum(by_key, CHEAPEST, out=by_key)
        for place, key in enumerate(typed):
            if key.isascii() and key.isalpha():  # It may stand for the same letter with an accent.
                by_key[place, keys[place]] = MISSING_MARK
        ones = by_key.take(letters, axis=1)
        ones[same] = 0
        is_wrong = ones >= CHEAPEST
        twos = ones[:-1, :-1] + ones[1:, 1:]
        np.maximum(
            twos + costs.run, CHEAPEST, out=twos, where=is_wrong[:-1, :-1] & is_wrong[1:, 1:]
        )
        swaps = [
            costs.swapped_in_a_hand
            if (first in LEFT_HAND) == (second in LEFT_HAND)
            else costs.swapped_across_hands
            for first, second in pairwise(typed)
        ]
        crossed = same[1:, :-1] & same[:-1, 1:]
        np.minimum(twos, np.array(swaps, np.float32)[:, None, None], out=twos, where=crossed)
        return ones, twos

    def _extra_costs(self, typed: str, discounts: list[float]) -> list[float]:
        """Return the cost of each key, had it been pressed by accident."""
        costs, found = self.costs, []
        keys = [_OTHER, *(max(0, _KEYS.find(letter)) for letter in typed), _OTHER]
        for place, letter in enumerate(typed):
            before, key, after = keys[place : place + 3]
            is_brushed = self._touching[key][before] or self._touching[key][after]
            cost = costs.brushed if is_brushed else costs.extra_key
            cost = costs.doubled if typed[place - 1 : place] == letter else cost
            cost += costs.extra_first * (place == 0) + costs.extra_last * (place == len(typed) - 1)
            cost += costs.extra_early * (typed[place + 2 : place + 3] == letter)
            cost = max(cost - discounts[place], CHEAPEST)
            found.append(
                STRAY_MARK if key == _APOSTROPHE else STRAY_SPACE if key == _SPACE else cost
            )
        return found


class Spellings:
    """Lower-case words, indexed by their length and by the letters and pairs that they hold."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.codes = encode(words)
        letters = _letter_buckets(self.codes)
        lengths = np.count_nonzero(letters, axis=0)
        # The tables have the shortest words first, so that a search reads one stretch of them.
        self._order = lengths.argsort(kind="stable")
        self._lengths, letters = lengths[self._order].astype(np.int8), letters[:, self._order]
        self._starts = self._lengths.searchsorted(np.arange(LONGEST + 5)).tolist()
        columns = np.arange(len(words))
        self._counts = np.zeros((len(_KEYS), len(words)), np.int8)
        self._pairs = np.zeros((_PAIR_BUCKETS, len(words)), np.int8)
        for row, pairs in zip(letters, _pair_buckets(letters), strict=True):
            self._counts[row, columns] += 1
            self._pairs[pairs, columns] = 1
        self._holds = np.minimum(self._counts, 1)

    def near(self, typed: str, *, unfinished: bool = False) -> tuple[Ids, Floats]:
        """Return the places of the words that may be a few edits away, and a guess at each cost.

        The letters that two words do not share are a lower bound on their edit distance.
        """
        letters = _letter_buckets(encode([typed])[: len(typed), 0])
        counts = Counter(filter(None, letters.tolist()))
        length = counts.total()
        most = 1 if unfinished else 2 + (length > 5)
        end = len(self.words) if unfinished else self._starts[length + most + 1]
        span = slice(self._starts[max(0, length - most)], end)
        edits = np.full(end - span.start, length, np.int8)
        if not unfinished:
            longer = self._starts[length]
            edits[longer - span.start :] = self._lengths[longer:end]
        for letter, count in counts.items():
            if count == 1:
                edits -= self._holds[letter, span]
            else:
                edits -= np.minimum(self._counts[letter, span], np.full_like(edits, count))
        found = (edits <= most).nonzero()[0]
        pairs = self._pairs[_pair_buckets(letters), span].take(found, axis=1).sum(0, np.int8)
        guesses = np.float32(3) * edits[found] + np.float32(1.5) * (len(typed) - pairs)
        return self._order[span][found], guesses


def _letter_buckets(codes: Codes) -> Ids:
    """Return a number below `len(_KEYS)` for each letter of any script, and 0 for other keys."""
    keys = _keys(codes)
    return np.where(codes > _LAST_LATIN, codes % 26 + 1, keys * (keys < _APOSTROPHE))


def _pair_buckets(letters: Ids) -> Ids:
    """Hash each letter together with the one before it."""
    pairs = letters.copy()
    pairs[1:] += letters[:-1] * 37
    return pairs % _PAIR_BUCKETS


class Habits:
    """Which key usually comes next in a vocabulary's words.

    A wrong or extra key tends to be a usual one: "thei" is typed for "that" more often than "thaq".
    """

    def __init__(self, spellings: Spellings, ranks: Ids) -> None:
        size = len(_KEYS)
        keys = np.full((LONGEST + 3, len(ranks)), _SPACE)
        keys[2:-1] = np.where(spellings.codes > 0, _keys(spellings.codes), _SPACE)
        trigrams = (keys[:-2] * size + keys[1:-1]) * size + keys[2:]
        trigrams = trigrams[np.vstack([spellings.codes[:1], spellings.codes]) > 0]
        counts = np.bincount(trigrams, minlength=size**3).reshape(size, size, size)
        chances = np.full(size, 1 / size)
        for order in counts.sum((0, 1)), counts.sum(0), counts:
            chances = (order + 5 * chances) / (order.sum(-1, keepdims=True) + 5)
        self._trigrams = chances
        # By Zipf's law, a word's use falls with its rank. Sorted words that begin alike lie
        # together, so their use is a difference of running totals.
        uses = sorted(zip(spellings.words, (1 / (ranks + 10)).tolist(), strict=True))
        self._words = [word for word, _ in uses]
        self._totals = list(accumulate((use for _, use in uses), initial=0.0))

    def of(self, typed: str) -> list[float]:
        """Return the log of how many times likelier each key is, where it stands, than any key."""
        low, high, use, found = 0, len(self._words), self._totals[-1], []
        for end, chance in enumerate(self._chances(typed), 1):
            low = bisect_left(self._words, typed[:end], low, high)
            high = bisect_left(self._words, typed[:end] + "\U0010ffff", low, high)
            before, use = use, self._totals[high] - self._totals[low]
            in_words = (use + _UNLISTED_USE * chance) / (before + _UNLISTED_USE)
            found.append(math.log(20 * (0.7 * in_words + 0.25 * chance) + 0.03))
        return found

    def log_prob(self, word: str) -> float:
        """Return how much a string looks like the words: "zorbing" does, and "wlaknig" does not."""
        return sum(map(math.log, self._chances(word + " ")))

    def _chances(self, text: str) -> list[float]:
        """Return the probability of each character after the two before it."""
        keys = _keys(np.array([min(ord(c), 0xFFFF) for c in "  " + text], np.uint16))
        chances: list[float] = self._trigrams[keys[:-2], keys[1:-1], keys[2:]].tolist()
        return chances
