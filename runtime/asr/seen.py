"""Which runs of two and three tokens the training text held, as a Bloom filter.

A recogniser's mistakes in Chinese are mostly homophones in rare words and names. A network forgets
what it read only once, and that one sighting is what tells the right character from the wrong.
"""

import base64
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..files.model_file import ModelFile
from ..vocabulary.ids import FIRST_WORD

SECTION = "seen"
HASHES = 4
MOST_BYTES = 16_000_000
TOKENS_AT_ONCE = 1 << 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class SeenRuns:
    """The filter. It never forgets a run, and takes about one new run in 30 for a seen one."""

    def __init__(self, bits: NDArray[np.uint8]) -> None:
        if not len(bits):
            raise ValueError("the filter is empty")
        self._bits = bits

    @classmethod
    def of(cls, ids: NDArray[np.integer[Any]]) -> Self:
        """Remember the runs in a stream of ids."""
        # Text of N characters has about 17 N^0.75 distinct runs, and each gets seven bits.
        bits = np.zeros(8 * min(round(15 * len(ids) ** 0.75), MOST_BYTES), np.bool_)
        for first in range(0, len(ids), TOKENS_AT_ONCE):
            for keys, _ in _runs(ids[first : first + TOKENS_AT_ONCE + 2]):
                for places in _places(keys, len(bits)):
                    bits[places] = True
        return cls(np.packbits(bits, bitorder="little"))

    @classmethod
    def read(cls, file: ModelFile) -> Self | None:
        """Return the filter of a model file, if it has one."""
        if SECTION not in file:
            return None
        with file.interpreting():
            return cls(np.frombuffer(base64.b64decode(file.json(SECTION)), np.uint8))

    def to_json(self) -> str:
        return base64.b64encode(self._bits.tobytes()).decode()

    def count_new(self, ids: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
        """Return how many of the two runs that end at each id were never seen."""
        counts = np.zeros(len(ids), np.int64)
        for keys, ends in _runs(ids):
            seen = np.ones(len(keys), np.bool_)
            for places in _places(keys, 8 * len(self._bits)):
                seen &= self._bits[places >> 3] >> (places & 7) & 1 == 1
            counts[ends] += ~seen
        return counts


def _runs(ids: NDArray[np.integer[Any]]) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.intp]]]:
    """Yield the key and the last place of each pair, then each triple, with no control token."""
    keys = own = ids.astype(np.uint64)
    whole = is_word = ids >= FIRST_WORD
    for before in 1, 2:
        keys, whole = keys[:-1] * _MIXER + own[before:], whole[:-1] & is_word[before:]
        yield keys[whole], whole.nonzero()[0] + before


def _places(keys: NDArray[np.uint64], size: int) -> Iterator[NDArray[np.int64]]:
    for _ in range(HASHES):
        keys = (keys ^ keys >> np.uint64(29)) * _MIXER
        yield (keys >> np.uint64(32)).astype(np.int64) % size
