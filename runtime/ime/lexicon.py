"""Dictionary words, which score a conversion beside the model and supply shorter candidates."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .readings import Readings
from .weights import Weights

ROOT = 0


class Lexicon:
    """A trie over units, in arrays. Node n is reached by `keys[n] = parent × units + unit`."""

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
        self._edges = np.cumsum([len(level) for level in levels]).tolist()

    def scores(self, weights: Weights) -> NDArray[np.float32]:
        """Return what each node adds to a conversion that uses it as a word."""
        apart = np.zeros(len(self._keys), np.float32)
        for low, high in pairwise(self._edges):
            parents = self._keys[low:high] // self._width
            apart[low:high] = apart[parents] + self.unit_log_probs[self.units[low:high]]
        scores: NDArray[np.float32] = weights.word * self.log_probs - weights.character * apart
        scores[1 : self._width + 1] += weights.reading * self._readings.log_shares - weights.split
        scores[self._width + 1 :] -= weights.split
        return scores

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

    def children(self, node: int, low: int, high: int) -> tuple[int, int]:
        """Return the range of the nodes that follow `node` by the units from `low` to `high`."""
        base = node * self._width
        first = bisect_left(self._bisectable, base + low)
        last = min(first + high - low, len(self._keys))
        return first, bisect_left(self._bisectable, base + high, first, last)

    def all_children(
        self, nodes: NDArray[np.int64], low: int, high: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """`children` of many nodes: return each child, and the index of its parent."""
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
