"""The model file's dictionary: which characters each syllable may stand for, and the words."""

import math
from bisect import bisect_left
from collections.abc import Container, Mapping, Sequence
from itertools import islice, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = 0
HUM = "嗯"  # It is listed under `en`, and also typed as `ng`.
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
        # The range of the units of each syllable, and of those with each first letter.
        self.spans: dict[str, tuple[int, int]] = {}
        self.letter_spans: dict[str, tuple[int, int]] = {}
        for syllable in self.inventory:
            listed = self._all[syllable]
            # A syllable that the model has never met still needs one character to stand for it.
            own = [c for c in listed if c in known or c == HUM] or listed[:1]
            low, high = self.spans[syllable] = len(self.syllables), len(self.syllables) + len(own)
            self.letter_spans[syllable[0]] = self.letter_spans.get(syllable[0], (low,))[0], high
            self.characters += own
            self.syllables += [syllable] * len(own)
        self.letter_spans[""] = 0, len(self.characters)
        self.log_shares = np.zeros(len(self.characters), np.float32)  # ln P(syllable | character)
        self.units: dict[str, list[int]] = {}  # each character's, the commonest first
        for unit, character in enumerate(self.characters):
            self.units.setdefault(character, []).append(unit)
            if character in shares:
                self.log_shares[unit] = math.log(shares[character][self.syllables[unit]])
        for character in shares.keys() & self.units.keys():
            order = list(shares[character])
            self.units[character].sort(key=lambda unit: order.index(self.syllables[unit]))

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

    def spelled(self, word: str, letters: str) -> list[str]:
        """Return the ways to type a word that are `letters` when run together, as in "likun"."""
        return [way for way in self.of_word(word) if way.replace(" ", "") == letters]

    def _of(self, character: str, likely: bool) -> list[str]:
        """Return a character's syllables, the commonest first where that is known."""
        if character.isascii() or not character.isalpha():  # A mark is not typed.
            return [character.lower() * (character.isascii() and character.isalnum())]
        if character in self._known and character in self.units:
            least = math.log(LIKELY_SHARE) if likely else -math.inf
            return [self.syllables[u] for u in self.units[character] if self.log_shares[u] >= least]
        return [syllable for syllable, listed in self._all.items() if character in listed]


class Lexicon:
    """The dictionary's words, as a trie over units that is held in arrays.

    Node n has the key `parent × number of units + unit`. The nodes are numbered in the order of
    their keys, so a node's children are neighbours, and a binary search finds them.
    """

    def __init__(self, groups: Sequence[tuple[int, int, str]], readings: Readings) -> None:
        self._readings = readings
        self._width = len(readings.characters)
        units, lengths, counts = _parse(groups, readings)
        starts = lengths.cumsum() - lengths
        levels = [np.array([-1]), np.arange(self._width)]  # Every unit has a node: its number + 1.
        nodes = units[starts] + 1
        for depth in range(1, lengths.max(initial=0)):
            longer = (lengths > depth).nonzero()[0]
            keys = nodes[longer] * self._width + units[starts[longer] + depth]
            level, places = np.unique(keys, return_inverse=True)
            nodes[longer] = places + sum(map(len, levels))
            levels.append(level)
        self._keys = np.concatenate(levels)
        self._bisectable = self._keys.data
        self.units = (self._keys % self._width).astype(np.int32)

        own = np.bincount(nodes, counts, len(self._keys))
        uses = np.bincount(units, counts.repeat(lengths), self._width) - own[1 : self._width + 1]
        # A character that stands alone is listed once, whichever way it is read.
        _, characters = np.unique(readings.characters, return_inverse=True)
        alone = np.bincount(characters, own[1 : self._width + 1])[characters]
        own[1 : self._width + 1] = alone * np.exp(readings.log_shares) + 1
        uses += own[1 : self._width + 1]
        self.unit_log_probs = np.log(uses / uses.sum()).astype(np.float32)
        with np.errstate(divide="ignore"):
            # ln P(word), which is -inf for a node that only begins words.
            self.log_probs = np.log(own / own.sum()).astype(np.float32)
        # In a list of candidates, a character counts with its uses inside words.
        self.listed_log_probs = self.log_probs.copy()
        self.listed_log_probs[1 : self._width + 1] = self.unit_log_probs
        children = np.bincount(self._keys[1:] // self._width, minlength=len(self._keys))
        self.goes_on = (children > 0).tobytes()  # whether a longer word begins with each node
        self._edges = np.cumsum([len(level) for level in levels]).tolist()

    def sums(self, values: NDArray[np.float32], first: int = 0) -> NDArray[np.float32]:
        """Return for each node the sum of the `values` of its units, from the `first` on."""
        sums = np.zeros(len(self._keys), np.float32)
        for low, high in pairwise(self._edges[first:]):
            sums[low:high] = (
                sums[self._keys[low:high] // self._width] + values[self.units[low:high]]
            )
        return sums

    def prospects(self, scores: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        """Return, for each letter, the most that each unit can gain by beginning a word whose
        second syllable begins with that letter. `scores` are the nodes' own."""
        best = scores.copy()
        for low, high in reversed(list(pairwise(self._edges[2:]))):
            np.maximum.at(best, self._keys[low:high] // self._width, best[low:high])
        pairs = slice(self._width + 1, self._edges[min(2, len(self._edges) - 1)])
        firsts = self._keys[pairs] // self._width
        letters, rows = np.unique([s[0] for s in self._readings.syllables], return_inverse=True)
        gains = np.zeros((len(letters), self._width), np.float32)
        np.maximum.at(gains, (rows[self.units[pairs]], firsts - 1), best[pairs] - scores[firsts])
        return dict(zip(letters.tolist(), gains, strict=True))

    def child(self, node: int, unit: int) -> int:
        """Return the node that follows `node` by a unit, or else the root."""
        key = node * self._width + unit
        place = bisect_left(self._bisectable, key, 0, len(self._keys) - 1)
        return place if self._bisectable[place] == key else ROOT

    def all_children(
        self, nodes: NDArray[np.int64], low: int, high: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the nodes that follow `nodes` by a range of units, and their parents' indexes."""
        firsts, lasts = (self._keys.searchsorted(nodes * self._width + n) for n in (low, high))
        counts = lasts - firsts
        parents = np.arange(len(nodes)).repeat(counts)
        return np.arange(len(parents)) + (lasts - counts.cumsum())[parents], parents

    def path(self, node: int) -> list[int]:
        """Return the units that lead to `node`."""
        units = []
        while node != ROOT:
            node, unit = divmod(self._bisectable[node], self._width)
            units.append(unit)
        return units[::-1]


def _parse(
    groups: Sequence[tuple[int, int, str]], readings: Readings
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the units of all the words in a row, and each word's length and count."""
    text = "".join(words for _, _, words in groups)
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)
    is_rank = codes <= ord("9")
    ranks = np.append(np.where(is_rank, codes - ord("0"), 0)[1:], 0)[: len(codes)]
    firsts = np.zeros(ord(max(readings.units)) + 1, np.int64)
    ranked: list[int] = []
    for character, own in readings.units.items():
        firsts[ord(character)] = len(ranked)
        ranked += own
    units = np.array(ranked)[(firsts[codes] + ranks)[~is_rank]]
    sizes = [(len(words) - sum(map(words.count, "123456789"))) // n for n, _, words in groups]
    lengths, counts = np.array([group[:2] for group in groups], np.int64).reshape(-1, 2).T
    return units, lengths.repeat(sizes), counts.repeat(sizes)
